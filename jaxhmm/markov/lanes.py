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
from jaxtyping import Array, Bool, Shaped

LANE, WARM_UP = 304, 48  # frames; rows a power of two apart would compete for the cache
FEWEST_LANES = 16  # fewer do not repay their compilation
ROUNDINGS = 32  # by which two values may differ and be the same

Outputs = Shaped[Array, "time ..."]


class Recursion(NamedTuple):
    """`step(constants, value, frame)` returns the next value and an output."""

    step: Callable[[Any, Array, Any], tuple[Array, Array]]
    reverse: bool = False
    in_logs: bool = False  # so values are compared by their difference, not their ratio

    def run(self, constants: Any, start: Array, frames: Any) -> tuple[Array, Outputs]:
        return lax.scan(partial(self.step, constants), start, frames, reverse=self.reverse)


def scan(recursion: Recursion, constants: Any, start: Array, frames: Any) -> Outputs:
    """Return the output at each frame."""
    if len(jax.tree.leaves(frames)[0]) < FEWEST_LANES * LANE:
        return recursion.run(constants, start, frames)[1]
    return _in_lanes(recursion, constants, start, frames)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _in_lanes(recursion: Recursion, constants: Any, start: Array, frames: Any) -> Outputs:
    count, backwards = len(jax.tree.leaves(frames)[0]), recursion.reverse
    lanes, spare = -(-count // LANE), -count % LANE
    order = jnp.arange(lanes)[:: -1 if backwards else 1]
    together = jax.vmap(partial(recursion.step, constants))

    def cut(leaf: Array) -> Array:
        padding = [(spare, 0) if backwards else (0, spare)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding).reshape(lanes, LANE, *leaf.shape[1:])

    def handed_on(ends: Array) -> Array:
        return jnp.roll(ends, -1 if backwards else 1, axis=0).at[order[0]].set(start)

    def wrong(begins: Array, ends: Array) -> Bool[Array, " lane"]:
        tolerance = ROUNDINGS * jnp.finfo(start.dtype).eps if jnp.issubdtype(start.dtype, jnp.floating) else 0
        close = jnp.isclose(begins, handed_on(ends), tolerance, tolerance * recursion.in_logs, equal_nan=True)
        return ~close.reshape(lanes, -1).all(1)

    def repair(lanes: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        begins, ends, outputs = lanes
        lane = order[wrong(begins, ends)[order].argmax()]
        begin = handed_on(ends)[lane]
        end, output = recursion.run(constants, begin, jax.tree.map(lambda leaf: leaf[lane], frames))
        return begins.at[lane].set(begin), ends.at[lane].set(end), outputs.at[lane].set(output)

    def advance(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        time = LANE - 1 - done if backwards else done
        values, output = together(
            carry[0], jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, time, 1, False), frames)
        )
        return values, lax.dynamic_update_index_in_dim(carry[1], output, time, 1)

    frames, values = jax.tree.map(cut, frames), jnp.broadcast_to(start, (lanes, *start.shape))
    like = jax.eval_shape(together, values, jax.tree.map(lambda leaf: leaf[:, 0], frames))[1]
    outputs = jnp.zeros((lanes, LANE, *like.shape[1:]), like.dtype)
    begins = handed_on(lax.fori_loop(LANE - WARM_UP, LANE, advance, (values, outputs))[0])
    first_run = begins, *lax.fori_loop(0, LANE, advance, (begins, outputs))
    *_, outputs = lax.while_loop(lambda lanes: wrong(*lanes[:2]).any(), repair, first_run)
    outputs = outputs.reshape(lanes * LANE, *outputs.shape[2:])
    return outputs[spare:] if backwards else outputs[:count]


@_in_lanes.defjvp
def _derivative(recursion: Recursion, primals: tuple, tangents: tuple) -> tuple[Outputs, Outputs]:
    """A loop of unknown length cannot be run backwards, so differentiate the plain scan."""
    return jax.jvp(lambda *arguments: recursion.run(*arguments)[1], primals, tangents)
