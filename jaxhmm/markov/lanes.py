"""A scan over time that runs in parallel, for recursions that forget where they started.

A long sequence is cut into lanes, which advance together. Each lane warms up on the end of the one before. Where that
does not bring it, within rounding, to the value at which the one before really ends, it is run again from that value.
So the result is the plain scan's, and a chain that never forgets costs little more than one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Shaped

from jaxhmm.markov.batches import in_every_row
from jaxhmm.markov.semirings import Semiring
from jaxhmm.markov.steps import Frame

LANE, WARM_UP = 304, 48  # frames; rows a power of two apart would compete for the cache
FEWEST_LANES, MOST_LANES = 16, 1024  # fewer do not repay their compilation, and each repair looks at all
ROUNDINGS = 32  # by which two values may differ and be the same

Outputs = Shaped[Array, "time ..."]


class Recursion(NamedTuple):
    """`step(ring, constants, value, frame)` returns the next value and an output."""

    step: Callable[[Semiring, Any, Array, Any], tuple[Array, Array]]
    ring: Semiring
    reverse: bool = False

    def run(self, constants: Any, start: Array, frames: Frame) -> tuple[Array, Outputs]:
        step: Callable = partial(self.step, self.ring, constants)
        if self.ring.in_logs:  # or a gradient would keep a [time, state, state] array
            step = jax.checkpoint(step, prevent_cse=False)
        return lax.scan(step, start, frames, reverse=self.reverse)


Scan = Callable[[Recursion, Any, Array, Any], Outputs]


class _Lanes(NamedTuple):
    begins: Shaped[Array, "lane ..."]
    ends: Shaped[Array, "lane ..."]
    outputs: Shaped[Array, "lane time ..."]


def plain_scan(recursion: Recursion, constants: Any, start: Array, frames: Frame) -> Outputs:
    """Return the output at each frame, one frame after another."""
    return recursion.run(constants, start, frames)[1]


def is_long(frames: Frame) -> bool:
    """Whether `scan` will use lanes."""
    return len(frames.evidence) >= FEWEST_LANES * LANE


def scan(recursion: Recursion, constants: Any, start: Array, frames: Frame) -> Outputs:
    """Return the output at each frame. The result cannot be differentiated."""
    return (_in_lanes if is_long(frames) else plain_scan)(recursion, constants, start, frames)


def _in_lanes(recursion: Recursion, constants: Any, start: Array, frames: Frame) -> Outputs:
    count, backwards = len(frames.evidence), recursion.reverse
    length = max(LANE, count // MOST_LANES | 1)
    spare = -count % length

    def cut(leaf: Array) -> Array:
        padding = [(spare, 0) if backwards else (0, spare)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding).reshape(-1, length, *leaf.shape[1:])

    frames = jax.tree.map(cut, frames)
    starts = jnp.broadcast_to(start, ((count + spare) // length, *start.shape))
    warmed, _ = _run_all(recursion, constants, starts, frames, skip=length - WARM_UP)
    guesses = _handed_on(warmed, start, backwards)
    lanes = _Lanes(guesses, *_run_all(recursion, constants, guesses, frames))
    lanes = _repaired(recursion, constants, start, frames, lanes)
    outputs = lanes.outputs.reshape(-1, *lanes.outputs.shape[2:])
    return outputs[spare:] if backwards else outputs[:count]


def _handed_on(ends: Array, start: Array, backwards: bool) -> Array:
    """What each lane should begin with."""
    return jnp.concatenate([ends[1:], start[None]] if backwards else [start[None], ends[:-1]])


def _run_all(recursion: Recursion, constants: Any, begins: Array, frames: Frame, skip: int = 0) -> tuple[Array, Array]:
    """Step through all lanes, but for their first `skip` frames, and return their ends and outputs.

    Indexing in place spares `scan`'s transposes.
    """
    length = frames.evidence.shape[1]

    step = jax.vmap(partial(recursion.step, recursion.ring, constants))

    def time_after(done: ArrayLike) -> ArrayLike:
        return length - 1 - done if recursion.reverse else done

    def fetch(done: ArrayLike) -> Any:
        return jax.tree.map(
            partial(
                lax.dynamic_index_in_dim, index=time_after(done), axis=1, keepdims=False, allow_negative_indices=False
            ),
            frames,
        )

    def advance(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        values, output = step(carry[0], fetch(done))
        return values, lax.dynamic_update_index_in_dim(
            carry[1], output, time_after(done), 1, allow_negative_indices=False
        )

    output = jax.eval_shape(step, begins, fetch(skip))[1]
    outputs = jnp.zeros((len(begins), length, *output.shape[1:]), output.dtype)
    return lax.fori_loop(skip, length, advance, (begins, outputs))


def _repaired(recursion: Recursion, constants: Any, start: Array, frames: Frame, lanes: _Lanes) -> _Lanes:
    """Run again, in order, each lane that did not begin where the one before it ends."""
    order = jnp.arange(len(lanes.ends))[:: -1 if recursion.reverse else 1]
    tolerance = ROUNDINGS * jnp.finfo(start.dtype).eps if jnp.issubdtype(start.dtype, jnp.floating) else 0

    def wrong(lanes: _Lanes) -> Bool[Array, " lane"]:
        wanted = _handed_on(lanes.ends, start, recursion.reverse)
        close = jnp.isclose(lanes.begins, wanted, tolerance, tolerance * recursion.ring.in_logs, equal_nan=True)
        return ~in_every_row(close.reshape(len(order), -1).all(1))

    def repair(lanes: _Lanes) -> _Lanes:
        lane = order[wrong(lanes)[order].argmax()]
        begin = _handed_on(lanes.ends, start, recursion.reverse)[lane]
        its_frames = jax.tree.map(lambda leaf: leaf[lane], frames)
        again = _Lanes(begin, *recursion.run(constants, begin, its_frames))
        return jax.tree.map(lambda old, new: old.at[lane].set(new), lanes, again)

    return lax.while_loop(lambda lanes: wrong(lanes).any(), repair, lanes)
