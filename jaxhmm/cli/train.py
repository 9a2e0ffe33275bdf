"""`jaxhmm train`."""

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxhmm.cli.cluster import Part, joined, parse_share
from jaxhmm.cli.memory import keep_heap, share_one_heap
from jaxhmm.cli.terminal import Overwrite, check_free
from jaxhmm.limits import check_rate

if TYPE_CHECKING:
    from jaxhmm.logmax.training.recipe import LogMaxRecipe
    from jaxhmm.training.recipes import Recipe

RECIPE_NAMES = ("logmax-16k", "ar-8k", "ar-16k", "noise-8k", "noise-16k")  # for --help, which must not import JAX
# On a CPU, compile each scan as one kernel, which halves a step, and leave the threads to the clips.
TRAINING_FLAGS = (
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000 "
    "--xla_disable_hlo_passes=cpu-parallel-task-assigner"
)
AR, LOGMAX = "AR recipes: ", "logmax-16k: "


def _adjusted(name: str, changes: dict[str, Any]) -> "Recipe | LogMaxRecipe":
    """Apply the options that were given to a named recipe."""
    from jaxhmm.dsp.framing import Framing
    from jaxhmm.pipeline.kinds import RECIPES
    from jaxhmm.training.recipes import Recipe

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


def train(
    inputs: Annotated[
        list[Path], typer.Argument(help="Files or folders of clean speech; of noise for a noise recipe.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    recipe: Annotated[
        str, typer.Option(help=f"One of {', '.join(RECIPE_NAMES)}. The other options change it.")
    ] = "ar-8k",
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
    singing: Annotated[
        list[Path] | None, typer.Option(help=LOGMAX + "a file or folder of clean singing to keep; may be repeated.")
    ] = None,
    music: Annotated[
        list[Path] | None, typer.Option(help=LOGMAX + "a file or folder of clean music to keep; may be repeated.")
    ] = None,
    rooms: Annotated[
        list[Path] | None, typer.Option(help=LOGMAX + "a file or folder of rooms' impulse responses; may be repeated.")
    ] = None,
    clips: Annotated[int | None, typer.Option(help=LOGMAX + "mixtures of 5 or 10 s in each step.")] = None,
    steps: Annotated[int | None, typer.Option(help=LOGMAX + "gradient steps for the offline form.")] = None,
    causal_steps: Annotated[int | None, typer.Option(help=LOGMAX + "gradient steps for the causal form.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help=LOGMAX + "the peak; --start takes 0.15 of it.")] = None,
    seed: Annotated[int | None, typer.Option(help=LOGMAX + "the seed of its mixtures.")] = None,
    start: Annotated[
        str | None, typer.Option(help="A model to continue from, or fine-tune: a file or a bundled name.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the model and its convergence to this image.")] = None,
    part: Part = "1/1",
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="With --part: where process 1 listens.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a speech or noise model. The same command, run again, resumes an interrupted run."""
    from jaxhmm.cli.training_run import run_training
    from jaxhmm.logmax.training.recipe import LogMaxRecipe

    changes = {
        "states": states, "mixtures": mixtures, "order": order, "rate": rate, "frame_length": frame_length,
        "stages": stages, "density": density, "codewords": codewords, "max_iterations": max_iterations,
        "steps": steps, "causal_steps": causal_steps, "clips": clips, "learning_rate": learning_rate,
        "seed": seed,
    }  # fmt: skip
    settings, share = _adjusted(recipe, changes), parse_share(part)
    if isinstance(settings, LogMaxRecipe):
        if share.processes > 1:
            raise ValueError("--part applies to the AR recipes; logmax-16k trains in one process")
        os.environ["XLA_FLAGS"] = f"{TRAINING_FLAGS} {os.environ.get('XLA_FLAGS', '')}"
        keep_heap()
    elif noise:
        raise ValueError("--noise applies to the recipe logmax-16k; a noise model is `train NOISE --recipe noise-16k`")
    elif singing or music or rooms:
        raise ValueError("--singing, --music and --rooms apply to the recipe logmax-16k")
    else:
        share_one_heap()
    check_free(output, overwrite)
    if plot:
        from jaxhmm.cli import figures

        figures.check_image(plot, overwrite)

    extras = {"noise": noise or [], "singing": singing or [], "music": music or [], "rooms": rooms or []}
    with joined(coordinator, share):
        model, history = run_training(inputs, extras, output, settings, start, share)
    if plot and share.rank == 0:
        figures.plot_training(model, history, plot)
