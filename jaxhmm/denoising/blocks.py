"""Overlapping blocks of a few fixed sizes: constant memory, few compilations, and work for every core."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxhmm.denoising.samples import peak
from jaxhmm.estimators.base import Context
from jaxhmm.io.reading import Chunk, open_audio

# XLA's scratch space for a larger block passes 32 MiB, which glibc maps afresh for every call.
BLOCK_FRAMES = (512, 1024, 2048)
BLOCK_VALUES = 2**19  # samples times channels; larger blocks are used only to outweigh their margins
KEPT_VALUES = 2**21


@dataclass(frozen=True)
class Source:
    """Audio that can be read several times, with what a first reading found."""

    chunks: Iterable[Chunk]
    rate: int
    channels: int
    length: int
    peak: float
    onset: int  # the samples of digital silence that it opens with
    full_scale: float | None  # 1 in a file, and the largest magnitude of an integer type; unknown for floats

    @property
    def scale(self) -> float:
        """The power of two that brings the peak near 1, so that float32 serves any level."""
        return 2.0 ** -int(np.clip(np.frexp(self.peak)[1], -1000, 1000))

    @property
    def scaling_type(self) -> type:
        """The narrowest type that holds the samples both before and after scaling."""
        return np.float32 if 1e-30 < self.scale < 1e30 else np.float64


def survey(
    chunks: Iterable[Chunk], rate: int, channels: int, name: str = "audio", full_scale: float | None = None
) -> Source:
    """Read the audio once, to check and measure it. A short recording is then kept in memory."""
    length, largest, onset, kept = 0, 0.0, 0, []
    for chunk in chunks:
        silent, largest = largest == 0, max(largest, peak(chunk, name))
        if silent and largest:
            onset = length + int((chunk != 0).argmax()) // channels
        length += len(chunk)
        if length * channels <= KEPT_VALUES:
            kept.append(chunk)
    return Source(
        kept if length * channels <= KEPT_VALUES else chunks, rate, channels, length, largest, onset, full_scale
    )


def file_source(path: Path) -> Source:
    """Read a file through once, so that damage is found before anything is written."""
    audio = open_audio(path)
    return survey(audio, audio.rate, audio.channels, full_scale=1.0)


class Block(NamedTuple):
    """Scaled samples, zero-padded to the block size."""

    samples: Chunk
    start: int  # of the block in the recording
    own: slice  # the samples that this block answers for; the rest are context


def blocks(source: Source, hop: int, context: Context, lead: int = 0) -> Iterator[Block]:
    """Cut blocks that begin on a whole frame, each with the `context` around its own frames.

    Frames are counted from `lead` samples before the recording.
    """
    before, after = (-(-max(frames, 2) // context.grid) * context.grid for frames in context[:2])
    length, least = lead + source.length, 1.9 * (before + after)
    choices: tuple[int, ...] = BLOCK_FRAMES if least <= BLOCK_FRAMES[-1] else (*BLOCK_FRAMES, 2 * (before + after))
    choices = tuple(-(-frames // context.grid) * context.grid for frames in choices)
    sizes = [frames * hop for frames in choices if frames >= least or length <= frames * hop]
    affordable = [size for size in sizes if size * source.channels <= BLOCK_VALUES] or sizes[:1]
    size = next((size for size in affordable if length <= size), affordable[-1])
    shared, start, filled, first = (before + after) * hop, -lead, lead, lead
    samples = np.zeros((size, source.channels), np.float32)
    for chunk in source.chunks:
        while len(chunk):
            if filled == size:
                yield Block(samples, start, slice(first, size - after * hop))
                carried, samples = samples[size - shared :], np.zeros_like(samples)
                samples[:shared], start, filled, first = carried, start + size - shared, shared, before * hop
            taken, chunk = chunk[: size - filled], chunk[size - filled :]
            np.multiply(taken, source.scale, out=samples[filled : filled + len(taken)], dtype=source.scaling_type)
            filled += len(taken)
    if filled:
        yield Block(samples if context.padding else samples[:filled], start, slice(first, filled))
