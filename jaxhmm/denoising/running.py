"""Enhancing the blocks of recordings: one to a thread on a CPU, and many in one call on an accelerator."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxhmm.denoising.blocks import Block, Source, blocks
from jaxhmm.denoising.plan import Plan
from jaxhmm.denoising.samples import limited
from jaxhmm.estimators.pipeline import enhance
from jaxhmm.io.reading import Chunk
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.parallel import in_parallel, map_rows, on_cpu

ACCELERATOR_VALUES = 2**26  # samples times channels in one call

Samples = Float[Array, "block samples channel"]
Program = Callable[[Samples, Plan, int], Samples]  # `enhance_blocks`, or a saved form of it
Group = list[tuple[int, Block]]  # blocks of one shape, each with the index of its task


class Task(NamedTuple):
    """A recording, how to clean it, and any magnitude that the result must stay under."""

    source: Source
    plan: Plan
    ceiling: float | None


class Piece(NamedTuple):
    """Clean samples, and where they belong."""

    task: int
    start: int
    samples: Chunk


@partial(jax.jit, static_argnames="rate")
def enhance_blocks(samples: Samples, plan: Plan, rate: int) -> Samples:
    """Enhance blocks, each with its own noise and level in `plan`."""

    def one(block: Array, noise: ARHMM | None, level: Array | None) -> Array:
        limit = plan.max_attenuation
        return enhance(
            block, plan.speech, noise, plan.estimator, level=level, rate=rate, max_attenuation=limit
        ).waveform

    return map_rows(one, samples, plan.noise, plan.level)


def _cut(task: Task) -> Iterator[Block]:
    source, (speech, _, estimator, *_), _ = task
    hop = speech.framing.at_rate(source.rate).hop
    context = estimator.context(estimator.causal)
    # Where frames fall can tip a doubtful word, so an opening silence must not move them.
    aligned = context.grid > 1 and source.onset >= 2 * hop
    return blocks(source, hop, context, lead=-source.onset % (context.grid * hop) if aligned else 0)


def _groups(tasks: Sequence[Task]) -> Iterator[Group]:
    order = sorted(range(len(tasks)), key=lambda index: (tasks[index].source.channels, tasks[index].source.length))
    numbered = ((index, block) for index in order for block in _cut(tasks[index]))
    for shape, alike in groupby(numbered, lambda item: item[1].samples.shape):
        size = 1 if on_cpu() else 4 ** int(np.log2(max(ACCELERATOR_VALUES / np.prod(shape), 1)) / 2)
        while group := list(islice(alike, size)):
            yield group


def _run_group(program: Program, tasks: Sequence[Task], group: Group) -> list[Piece]:
    # Repeating the last block, up to a power of 4, bounds the number of compilations.
    padded = group + group[-1:] * (4 ** -(-(len(group) - 1).bit_length() // 2) - len(group))
    samples, noise, level = jax.tree.map(
        lambda *leaves: np.stack(leaves) if leaves[1:] else np.asarray(leaves[0])[None],
        *((block.samples, tasks[index].plan.noise, tasks[index].plan.level) for index, block in padded),
    )
    source, plan, _ = tasks[group[0][0]]
    waveforms, pieces = np.asarray(program(samples, plan._replace(noise=noise, level=level), source.rate)), []
    for (index, block), waveform in zip(group, waveforms, strict=False):
        source, _, ceiling = tasks[index]
        clean = np.multiply(waveform, 1 / source.scale, dtype=source.scaling_type)
        clean = clean if ceiling is None else limited(clean, ceiling, source.rate)
        pieces.append(Piece(index, block.start + block.own.start, clean[block.own]))
    return pieces


def run_tasks(tasks: Sequence[Task], program: Program = enhance_blocks) -> Iterator[Piece]:
    """Clean recordings that share their rate and settings. The pieces of each come in order."""
    for pieces in in_parallel(partial(_run_group, program, tasks), _groups(tasks)):
        yield from pieces
