"""`jaxhmm denoise`."""

import os
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxhmm.cli.cluster import Part, parse_share
from jaxhmm.cli.memory import share_one_heap
from jaxhmm.cli.terminal import USER_ERRORS, Overwrite, check_free, complain, note, plain, progress_bar
from jaxhmm.limits import DEFAULT_ATTENUATION, check_attenuation

if TYPE_CHECKING:
    from jaxhmm.denoising.files import Job
    from jaxhmm.denoising.plan import Settings

METHOD_NAMES = ("logmax", "mmse", "cmap", "map", "amap")  # for --help, which must not import JAX
SHORT_FILE_BYTES = 2**20


def denoise(
    inputs: Annotated[list[Path], typer.Argument(help="Audio files or folders, or - for standard input.")],
    output: Annotated[str, typer.Option("--output", "-o", help="A file, a folder, or - for standard output.")],
    method: Annotated[
        str | None, typer.Option(help=f"One of {', '.join(METHOD_NAMES)}. By default the best for the models given.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="A speech model: a file or a bundled name.")] = None,
    noise: Annotated[Path | None, typer.Option(help="An audio file of the noise alone, or a noise model.")] = None,
    causal: Annotated[bool, typer.Option("--causal", help="Use the causal form of the method.")] = False,
    max_attenuation: Annotated[
        float, typer.Option(metavar="DB", help="Lower nothing by more than this; inf lifts the limit.")
    ] = DEFAULT_ATTENUATION,
    rate: Annotated[
        int | None, typer.Option(help="In a pipe: the audio is raw 16-bit PCM at this rate, not WAV.")
    ] = None,
    channels: Annotated[int, typer.Option(help="In a pipe of raw PCM: its channels.")] = 1,
    plot: Annotated[Path | None, typer.Option(help="Draw the first 30 s of one input to this image.")] = None,
    part: Part = "1/1",
    overwrite: Overwrite = False,
    skip_existing: Annotated[
        bool, typer.Option("--skip-existing", help="Pass over inputs whose output exists.")
    ] = False,
) -> None:
    """Reduce the noise in recordings of speech."""
    from jaxhmm.cli.pipe import denoise_pipe
    from jaxhmm.denoising.files import list_jobs
    from jaxhmm.denoising.methods import open_model
    from jaxhmm.denoising.plan import Settings, open_noise
    from jaxhmm.estimators.methods import as_estimator
    from jaxhmm.io.reading import open_audio
    from jaxhmm.io.writing import format_like

    if method is not None:
        as_estimator(method)
    check_attenuation(max_attenuation)
    if output == "-" or Path("-") in inputs:
        if (inputs, output) != ([Path("-")], "-") or method not in (None, "logmax") or noise or plot:
            raise ValueError("a pipe is `jaxhmm denoise - -o -`, with the method logmax and no --noise or --plot")
        return denoise_pipe(model, max_attenuation, rate, channels)
    if rate is not None or channels != 1:
        raise ValueError("--rate and --channels describe raw audio in a pipe; a file gives its own")

    into_folder = len(inputs) > 1 or inputs[0].is_dir() or Path(output).is_dir() or output.endswith(("/", os.sep))
    jobs = parse_share(part).of(list_jobs(inputs, Path(output), into_folder))
    if not all(map(_is_short, jobs)):
        share_one_heap()
    known_noise = None if noise is None else open_noise(noise)
    settings = Settings(method, None if model is None else open_model(model), known_noise, causal, max_attenuation)
    if plot:
        from jaxhmm.cli.figures import check_image, plot_denoising

        if len(jobs) != 1:
            raise ValueError("--plot takes one input file")
        check_image(plot, overwrite)
        check_free(jobs[0].target, overwrite or skip_existing)
        format_like(open_audio(jobs[0].source), jobs[0].target)
        plot_denoising(jobs[0].source, settings, plot)

    outcomes = _run_jobs(jobs, settings, overwrite, skip_existing)
    if len(jobs) > 1:
        note(", ".join(f"{outcomes[outcome]} {outcome}" for outcome in ("written", "skipped", "failed")))
    raise typer.Exit(outcomes["failed"] > 0)


def _is_short(job: "Job") -> bool:
    return os.access(job.source, os.R_OK) and job.source.stat().st_size < SHORT_FILE_BYTES


def _run_jobs(jobs: Sequence["Job"], settings: "Settings", overwrite: bool, skip_existing: bool) -> Counter[str]:
    """Count the files written, skipped and failed. Short files share the cores, as a long one's blocks do."""
    from jaxhmm.cli.cache import enhance_from_cache
    from jaxhmm.denoising.files import Job, denoise_file
    from jaxhmm.parallel import in_parallel

    outcomes = Counter[str]()
    with progress_bar() as bar:
        task = bar.add_task("", total=len(jobs))

        def attempt(job: Job) -> str | Exception:
            def show(share: float) -> None:
                bar.update(task, description=plain(job.source.name), completed=outcomes.total() + share)

            try:
                if skip_existing and job.target.is_file():
                    return "skipped"
                check_free(job.target, overwrite)
                denoise_file(job, settings, enhance_from_cache, show)
            except USER_ERRORS as error:
                named = isinstance(error, OSError) or any(str(path) in str(error) for path in job)
                return error if named else ValueError(f"{job.source}: {str(error) or 'out of memory'}")
            return "written"

        for short, alike in groupby(jobs, _is_short):
            for outcome in in_parallel(attempt, alike) if short else map(attempt, alike):
                if isinstance(outcome, Exception):
                    complain(outcome)
                outcomes["failed" if isinstance(outcome, Exception) else outcome] += 1
    return outcomes
