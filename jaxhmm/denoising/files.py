"""Denoising files and folders without losing anything."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxhmm.denoising.blocks import survey
from jaxhmm.denoising.plan import Settings, make_plan
from jaxhmm.denoising.running import Program, Task, run_tasks
from jaxhmm.io.reading import Chunk, find_audio, open_audio
from jaxhmm.io.writing import can_write, format_like, write_audio


class Job(NamedTuple):
    source: Path
    target: Path


def denoise_file(job: Job, settings: Settings, program: Program, progress: Callable[[float], object]) -> None:
    """Write a clean copy in the source's rate, channels, length and sample format. `progress` gets the share done."""
    audio = open_audio(job.source)
    format_like(audio, job.target)  # refuse a wrong suffix before the long part
    source = survey(audio, audio.rate, audio.channels)
    format, plan = format_like(audio, job.target, source.length), make_plan(source, settings)

    def chunks() -> Iterator[Chunk]:
        for _, start, chunk in run_tasks([Task(source, plan, format.ceiling)], program):
            yield chunk
            progress((start + len(chunk)) / source.length)

    write_audio(job.target, chunks(), format)


def _identity(path: Path) -> str:
    """Names that differ only in case or in how accents are composed are one file on macOS and Windows."""
    return unicodedata.normalize("NFC", str(path.resolve())).casefold()


def list_jobs(inputs: Sequence[Path], output: Path, into_folder: bool) -> list[Job]:
    """Pair each input file with its output. A folder's structure is kept, under its name if there are several."""
    if not into_folder:
        return [Job(inputs[0], output)]
    if output.is_file() or (can_write(output) and not output.is_dir()):
        raise ValueError(f"a folder or several inputs need a folder as the output, not {output}")

    jobs: list[Job] = []
    for given in inputs:
        if not given.is_dir():
            jobs.append(Job(given, output / given.name))
            continue
        root = output / given.resolve().name if len(inputs) > 1 else output
        # Results of an earlier run into a folder inside the input are not inputs.
        nested = output.resolve() != given.resolve() and output.resolve().is_relative_to(given.resolve())
        files = [path for path in find_audio(given) if not (nested and path.resolve().is_relative_to(output.resolve()))]
        jobs += (Job(path, root / path.relative_to(given)) for path in files)

    def as_wav(target: Path) -> Path:
        return target if can_write(target) else target.with_suffix(".wav")

    claims = Counter(_identity(as_wav(job.target)) for job in jobs)
    for index, (source, target) in enumerate(jobs):
        contested = not can_write(target) and claims[_identity(as_wav(target))] > 1
        jobs[index] = Job(source, target.with_name(target.name + ".wav") if contested else as_wav(target))
    _check_distinct(jobs)
    return jobs


def _check_distinct(jobs: Sequence[Job]) -> None:
    owners: dict[str, Job] = {}
    readers = {job.source.resolve(): job for job in jobs}
    for job in jobs:
        if (owner := owners.setdefault(_identity(job.target), job)) is not job:
            raise ValueError(
                f"{owner.source} and {job.source} would both be written to {job.target}; "
                "rename one, or denoise them separately"
            )
        if readers.get(job.target.resolve(), job) is not job:
            raise ValueError(
                f"the result of {job.source} would replace the input {job.target}; choose another output folder"
            )
