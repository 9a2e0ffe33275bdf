"""`jaxhmm train`."""

import dataclasses
import hashlib
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxhmm.cli.terminal import Overwrite, check_free, note, say
from jaxhmm.denoising.methods import open_model
from jaxhmm.dsp.framing import Framing
from jaxhmm.io.checkpoints import Checkpoint
from jaxhmm.io.models import save
from jaxhmm.io.reading import find_audio
from jaxhmm.io.spool import Spool, utterances
from jaxhmm.limits import check_rate
from jaxhmm.models.logmax import LogMaxHMM
from jaxhmm.training import loop
from jaxhmm.training.recipes import RECIPES, LogMaxRecipe, Recipe

REPORT_SECONDS = 3  # between progress lines, and between checkpoints

AR, LOGMAX = "AR recipes: ", "logmax-16k: "


def _adjusted(name: str, changes: dict[str, Any]) -> Recipe | LogMaxRecipe:
    """Apply the options that were given to a named recipe."""
    if name not in RECIPES:
        raise ValueError(f"the recipe must be one of {', '.join(RECIPES)}, not {name!r}")
    recipe, changes = RECIPES[name], {key: value for key, value in changes.items() if value is not None}
    if isinstance(recipe, Recipe) and changes.keys() & {"rate", "frame_length"}:
        framing = recipe.framing.at_rate(check_rate(changes.pop("rate", recipe.framing.rate)))
        changes["framing"] = Framing(framing.rate, changes.pop("frame_length", framing.length))
        changes["framing"].hop  # noqa: B018  (refuses a length that could not denoise)
    if "stages" in changes:
        changes["stages"] = tuple(stage.strip() for stage in changes["stages"].split(","))
    if stray := changes.keys() - {field.name for field in dataclasses.fields(recipe)}:
        raise ValueError(f"--{min(stray).replace('_', '-')} does not apply to the recipe {name}")
    return dataclasses.replace(recipe, **changes)


class _Reporter:
    """Prints progress and saves checkpoints, now and then."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.last = checkpoint, 0.0
        self.history: list[tuple[str, int, float]] = []

    def __call__(self, state: Any) -> None:
        stage, iteration, value = state[:3]
        self.history.append((stage, iteration, value))
        converged = getattr(state, "converged", False)
        if converged or iteration == 1 or time.monotonic() - self.last > REPORT_SECONDS:
            measure = f"log-likelihood {value:.7g}" if isinstance(state, loop.Progress) else f"loss {value:.4f}"
            note(f"{stage:9} step {iteration:5}  {measure}{'  converged' * converged}")
            self.checkpoint.write(state)
            self.last = time.monotonic()


def train(
    inputs: Annotated[
        list[Path], typer.Argument(help="Files or folders of clean speech; of noise for a noise recipe.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    recipe: Annotated[str, typer.Option(help=f"One of {', '.join(RECIPES)}. The other options change it.")] = "ar-8k",
    states: Annotated[int | None, typer.Option(help=AR + "states.")] = None,
    mixtures: Annotated[int | None, typer.Option(help=AR + "mixtures in each state.")] = None,
    order: Annotated[int | None, typer.Option(help=AR + "the order of each process.")] = None,
    rate: Annotated[int | None, typer.Option(help=AR + "the model's rate in Hz.")] = None,
    frame_length: Annotated[int | None, typer.Option(help=AR + "samples in a frame.")] = None,
    stages: Annotated[str | None, typer.Option(help=AR + "some of vq,segmental,baum.")] = None,
    density: Annotated[
        str | None, typer.Option(help=AR + "autocorrelation, or exact for the covariance method.")
    ] = None,
    codewords: Annotated[int | None, typer.Option(help=AR + "the size of CMAP's codebook.")] = None,
    max_iterations: Annotated[int | None, typer.Option(help=AR + "the most steps in a stage.")] = None,
    noise: Annotated[
        list[Path] | None, typer.Option(help=LOGMAX + "a file or folder of noise; may be repeated.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help=LOGMAX + "gradient steps for the offline form.")] = None,
    causal_steps: Annotated[int | None, typer.Option(help=LOGMAX + "gradient steps for the causal form.")] = None,
    seed: Annotated[int | None, typer.Option(help=LOGMAX + "the seed of its mixtures.")] = None,
    start: Annotated[
        str | None, typer.Option(help="A model to continue from, or fine-tune: a file or a bundled name.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the model and its convergence to this image.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a speech or noise model. The same command, run again, resumes an interrupted run."""
    changes = {
        "states": states, "mixtures": mixtures, "order": order, "rate": rate, "frame_length": frame_length,
        "stages": stages, "density": density, "codewords": codewords, "max_iterations": max_iterations,
        "steps": steps, "causal_steps": causal_steps, "seed": seed,
    }  # fmt: skip
    settings, first = _adjusted(recipe, changes), None if start is None else open_model(start)
    if first is not None and isinstance(first, LogMaxHMM) != isinstance(settings, LogMaxRecipe):
        raise ValueError(f"{start} is not of the kind that the recipe {recipe} trains; choose its --recipe")
    if noise and not isinstance(settings, LogMaxRecipe):
        raise ValueError("--noise applies to the recipe logmax-16k; a noise model is `train NOISE --recipe noise-16k`")
    check_free(output, overwrite)
    if plot:
        from jaxhmm.cli import figures

        figures.check_image(plot, overwrite)

    files = [[path for given in group for path in find_audio(given)] for group in (inputs, noise or [])]
    identity = (
        version("jaxhmm"),
        settings,
        start,
        [[(path.name, path.stat().st_size) for path in group] for group in files],
    )
    checkpoint = Checkpoint(
        output.with_name(output.name + ".checkpoint"), hashlib.sha256(ascii(identity).encode()).hexdigest()
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    store = partial(Spool, folder=output.parent)
    audio, noises = (store(utterances(group, settings.framing.rate)) for group in files)
    minutes = [sum(map(len, group)) / settings.framing.rate / 60 for group in (audio, noises)]
    data = f"{len(files[0])} files, {minutes[0]:.1f} min" + (
        f"; noise: {len(files[1])} files, {minutes[1]:.1f} min" if noise else ""
    )
    note(f"training on {data}" + f", resuming from {checkpoint.path}" * checkpoint.path.exists())

    report = _Reporter(checkpoint)
    run: Any
    if isinstance(settings, LogMaxRecipe):
        from jaxhmm.training.logmax import refine

        resume = checkpoint.read(refine.Refinement, lambda model: refine.OPTIMISER.init(model.offline))
        run = partial(refine.train_logmax, audio, noises)
    else:
        resume, run = checkpoint.read(loop.Progress), partial(loop.train, audio, store=store)
    model = run(settings, start=first, progress=report, resume=resume)

    provenance = {"trained by": f"jaxhmm {version('jaxhmm')}", "data": data, "recipe": dataclasses.asdict(settings)}
    save(model, output, provenance | ({"started from": Path(start).name} if start else {}))
    checkpoint.path.unlink(missing_ok=True)
    say(f"wrote {output}")
    if plot:
        figures.plot_training(model, report.history, plot)
