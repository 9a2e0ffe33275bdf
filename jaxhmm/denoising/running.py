"""Enhancing the blocks of recordings. Several calls are in flight at once, each from its own thread.

On a CPU that uses every core. On an accelerator it overlaps the transfers of one call with the work of another.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxhmm._runtime.compiling import block_options
from jaxhmm._runtime.parallel import in_parallel, map_rows
from jaxhmm.denoising.blocks import Block, Source, blocks
from jaxhmm.denoising.layout import Layout, choose_layout
from jaxhmm.denoising.plan import Plan
from jaxhmm.denoising.samples import limited
from jaxhmm.denoising.staged import Run, clean_block
from jaxhmm.devices import on_cpu, own_forms
from jaxhmm.logmax.estimator import LogMax
from jaxhmm.media.reading import Chunk
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.pipeline.enhance import enhance
from jaxhmm.pipeline.kinds import Model

HUGE_VALUES = 2**25  # samples times channels; larger blocks take gigabytes, so only one is in flight


class Samples(NamedTuple):
    """The blocks of one call. They travel separately, so that the host need not copy them into one array."""

    rows: tuple[Float[Array, "samples channel"], ...]
    factors: Float[np.ndarray, " row"]  # bring each row to the scale of its plan


Cleaned = Float[Array, "row samples channel"]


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


class Call(NamedTuple):
    """Blocks of one shape, the index of each one's task, and the rows of the program that cleans them."""

    indices: tuple[int, ...]
    blocks: tuple[Block, ...]
    rows: int


def enhance_blocks(samples: Samples, plan: Plan, rate: int) -> Cleaned:
    """Enhance blocks, each with its own noise and level in `plan`."""

    def clean(row: Array, factor: Array, noise: ARHMM | None, level: Array | None) -> Array:
        limit = plan.max_attenuation
        result = enhance(
            row * factor, plan.speech, noise, plan.estimator, level=level, rate=rate, max_attenuation=limit
        )
        return result.waveform.astype(row.dtype) / factor

    return map_rows(clean, jnp.stack(samples.rows), samples.factors, plan.noise, plan.level)


@cache
def _jitted(function: Callable[..., Any], settings: tuple[str, ...], cpu: bool) -> Callable[..., Any]:
    return jax.jit(function, static_argnames=settings, compiler_options=block_options() if cpu else None)


def run_jitted(function: Callable[..., Any], *arrays: Any, **settings: Any) -> Any:
    """The usual `Run`. The command line has one that keeps what it compiled."""
    return _jitted(function, tuple(settings), on_cpu())(*arrays, **settings)


def _is_staged(plan: Plan) -> bool:
    return on_cpu() and type(plan.estimator) is LogMax


def _arrange(task: Task) -> tuple[Layout, int, bool]:
    """Return a recording's layout, the silence to put before it, and whether its last block may be padded."""
    source, (speech, _, estimator, *_), _ = task
    hop, context = speech.framing.at_rate(source.rate).hop, estimator.context(estimator.causal)
    # Where frames fall can tip a doubtful word, so an opening silence must not move them.
    lead = -source.onset % (context.grid * hop) if context.grid > 1 and source.onset >= 2 * hop else 0
    return (
        choose_layout(lead + source.length, source.channels, hop, context, _is_staged(task.plan)),
        lead,
        context.padding,
    )


def _calls(tasks: Sequence[Task]) -> Iterator[Call]:
    """Cut recordings into calls. On an accelerator, the blocks of a batch that are alike share one."""

    def cut(index: int) -> Iterator[Call]:
        layout, lead, padding = _arrange(tasks[index])
        rows = layout.rows if len(tasks) > 1 and padding else 1
        return (Call((index,), (block,), rows) for block in blocks(tasks[index].source, layout, lead, padding))

    order = sorted(range(len(tasks)), key=lambda index: (tasks[index].source.channels, tasks[index].source.length))
    calls = chain.from_iterable(map(cut, order))
    for (rows, *_), alike in groupby(calls, lambda c: (c.rows, c.blocks[0].size, c.blocks[0].source.channels)):
        while group := list(islice(alike, rows)):
            yield Call(tuple(call.indices[0] for call in group), tuple(call.blocks[0] for call in group), rows)


def _to_host(cleaned: Cleaned) -> np.ndarray:
    """Fetch through pinned memory, which an accelerator writes to directly and JAX keeps for the next call."""
    (device,) = cleaned.devices()
    if not on_cpu() and any(memory.kind == "pinned_host" for memory in device.addressable_memories()):
        cleaned = jax.device_put(cleaned, cleaned.sharding.with_memory_kind("pinned_host"))
    return np.asarray(cleaned)


def _clean(run: Run, plans: list[Plan], call: Call, rows: Sequence[Chunk], factors: Sequence[float]) -> Sequence[Chunk]:
    def filled(values: Sequence[Any]) -> tuple[Any, ...]:
        return (*values, *[values[-1]] * (call.rows - len(values)))

    block = call.blocks[0]
    if _is_staged(plans[0]):
        heard = max(-block.start, 0) + len(block.samples)
        return [clean_block(run, rows[0], factors[0], plans[0], block.source.rate, block.own, heard)]
    samples = Samples(filled(jax.device_put(rows)), np.array(filled(factors), np.float32))
    noise, level = jax.tree.map(lambda *leaves: np.stack(leaves), *((plan.noise, plan.level) for plan in filled(plans)))
    return list(
        _to_host(run(enhance_blocks, samples, plans[0]._replace(noise=noise, level=level), rate=block.source.rate))
    )


def _run(run: Run, finish: Callable[[Piece], Any], tasks: Sequence[Task], speech: Model, call: Call) -> list[Any]:
    rows, factors = zip(*(block.as_row() for block in call.blocks), strict=True)
    with own_forms():
        cleaned = _clean(
            run, [tasks[index].plan._replace(speech=speech) for index in call.indices], call, rows, factors
        )

    finished = []
    for index, block, factor, clean in zip(call.indices, call.blocks, factors, cleaned, strict=False):
        source, _, ceiling = tasks[index]
        # A NaN fills its whole frame, so one sample in each hop shows it.
        if not np.isfinite(clean[block.own][:: speech.framing.at_rate(source.rate).hop]).all():
            raise ValueError("the result is not finite: the model holds absurd values, or the estimator returned NaN")
        if factor != source.scale:
            clean = np.multiply(clean, 1 / source.scale, dtype=source.scaling_type)
        if ceiling is not None:
            clean = limited(clean, ceiling, source.rate)
        finished.append(finish(Piece(index, block.start + block.own.start, clean[block.own])))
    return finished


def run_tasks(
    tasks: Sequence[Task], run: Run = run_jitted, finish: Callable[[Piece], Any] = lambda piece: piece
) -> Iterator[Any]:
    """Clean recordings that share their rate and settings, and yield `finish(piece)` for the pieces of each in order.

    `finish` runs in the thread that made the piece.
    """
    if not tasks:
        return
    huge = any(_arrange(task)[0].size * task.source.channels > HUGE_VALUES for task in tasks)
    clean, calls = partial(_run, run, finish, tasks, jax.device_put(tasks[0].plan.speech)), _calls(tasks)
    for finished in map(clean, calls) if huge else in_parallel(clean, calls):
        yield from finished
