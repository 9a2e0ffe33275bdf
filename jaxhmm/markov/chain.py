"""The form in which every recursion sees its problem."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxhmm.numerics import as_float, finite_max, safe_log


class Chain(NamedTuple):
    """A chain whose initial probabilities are folded into the scores of each first frame.

    Padding is a run of one-frame sequences, so the recursions need no mask.
    """

    transitions: Float[Array, "state state"]
    scores: Float[Array, "time state"]  # at most 0, so that float32 keeps their differences
    shifts: Float[Array, " time"]  # what was taken from each frame's scores
    linked: Bool[Array, " time"]  # a transition leads into this frame
    first: Bool[Array, " time"]  # a real sequence begins here
    observed: Bool[Array, " time"]

    @property
    def continues(self) -> Bool[Array, " time"]:
        """Whether a transition leads out of each frame."""
        return jnp.roll(self.linked, -1)


def find_links(
    observed: Bool[Array, " time"], starts: ArrayLike | None
) -> tuple[Bool[Array, " time"], Bool[Array, " time"]]:
    """Mark the frames that begin a sequence, and those that a transition leads into."""
    time = jnp.arange(len(observed))
    inside = time <= jnp.where(observed, time, -1).max()
    first = inside & ((time == 0) | (False if starts is None else jnp.asarray(starts, bool)))
    return first, inside & ~first


def make_chain(
    initial: ArrayLike, transitions: ArrayLike, scores: ArrayLike, mask: ArrayLike | None, starts: ArrayLike | None
) -> Chain:
    """Check the shapes of the public arguments and put them in the recursions' form."""
    initial, transitions, scores = jnp.asarray(initial), jnp.asarray(transitions), as_float(scores)
    if initial.ndim != 1 or transitions.shape != 2 * initial.shape or scores.shape[1:] != initial.shape:
        raise ValueError(
            "expected initial [state], transitions [state, state] and scores [time, state], but got shapes "
            f"{initial.shape}, {transitions.shape} and {scores.shape}; use jax.vmap for a batch"
        )
    if len(scores) == 0:
        raise ValueError("the chain needs at least one frame of scores")
    for name, flags in (("mask", mask), ("starts", starts)):
        if flags is not None and jnp.shape(flags) != scores.shape[:1]:
            raise ValueError(f"{name} must have shape {scores.shape[:1]}, not {jnp.shape(flags)}")

    dtype = jnp.result_type(initial, transitions, scores)
    observed = jnp.ones(len(scores), bool) if mask is None else jnp.asarray(mask, bool)
    first, linked = find_links(observed, starts)

    scores = jnp.where(observed[:, None], scores, 0)
    scores += jnp.where(linked[:, None], 0, safe_log(initial.astype(dtype)))
    shifts = finite_max(scores, axis=1)
    return Chain(transitions.astype(dtype), scores - shifts, shifts[:, 0], linked, first, observed)
