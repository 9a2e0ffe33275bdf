"""The public arguments of a chain: their checks, and the form in which every recursion sees them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxhmm.numerics import as_float, finite_max, safe_log

SUM_TOLERANCE = 5e-3  # admits probabilities that were rounded to bfloat16


class Chain(NamedTuple):
    """A chain whose initial probabilities are folded into the scores of each first frame.

    Padding is a run of one-frame sequences, so the recursions need no mask.
    """

    initial: Float[Array, " state"]
    transitions: Float[Array, "*time state state"]  # if they vary: out of each frame, and ones where none leads out
    scores: Float[Array, "time state"]  # at most 0, so that float32 keeps their differences
    shifts: Float[Array, " time"]  # what was taken from each frame's scores
    openings: Float[Array, "opening state"]  # `scores` without `initial`, up to the last frame that may be a first
    linked: Bool[Array, " time"]  # a transition leads into this frame
    first: Bool[Array, " time"]  # a real sequence begins here
    observed: Bool[Array, " time"]
    inside: Bool[Array, " time"]  # this frame belongs to a sequence, observed or not

    @property
    def continues(self) -> Bool[Array, " time"]:
        """Whether a transition leads out of each frame."""
        return jnp.roll(self.linked, -1)


def check_probabilities(initial: ArrayLike, transitions: ArrayLike) -> None:
    """Refuse counts, logarithms and the like. Traced values cannot be seen, and pass."""
    for name, given in (("initial", initial), ("each row of transitions", transitions)):
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given)):
            continue
        values = np.atleast_1d(np.asarray(given, float))
        if not (values >= 0).all():
            remedy = "" if np.isnan(values).any() else "; if these are logarithms, pass their exponentials"
            raise ValueError(f"{name} must hold probabilities, but {values.min():.3g} is among them{remedy}")
        errors = values.sum(-1).ravel() - 1
        if (abs(errors) > SUM_TOLERANCE).any():
            raise ValueError(
                f"{name} must hold probabilities that sum to 1, not to {1 + errors[abs(errors).argmax()]:.4g}; "
                "if these are counts, divide them by their sum"
            )


def find_links(
    observed: Bool[Array, " time"], starts: ArrayLike | None
) -> tuple[Bool[Array, " time"], Bool[Array, " time"]]:
    """Mark the frames that begin a sequence, and those that a transition leads into."""
    return _links(_until_last(observed), starts)


def _until_last(observed: Bool[Array, " time"]) -> Bool[Array, " time"]:
    time = jnp.arange(len(observed))
    return time <= jnp.where(observed, time, -1).max()


def _links(inside: Bool[Array, " time"], starts: ArrayLike | None) -> tuple[Bool[Array, " time"], Bool[Array, " time"]]:
    first = inside & ((jnp.arange(len(inside)) == 0) | (False if starts is None else jnp.asarray(starts, bool)))
    return first, inside & ~first


def as_arrays(initial: ArrayLike, transitions: ArrayLike, scores: ArrayLike) -> tuple[Array, Array, Array]:
    """Check the shapes, and bring all three to one floating type."""
    initial, transitions, scores = jnp.asarray(initial), jnp.asarray(transitions), as_float(scores)
    square = 2 * initial.shape
    if (
        initial.ndim != 1
        or scores.shape[1:] != initial.shape
        or transitions.shape not in (square, (len(scores) - 1, *square))
    ):
        raise ValueError(
            "expected initial [state], transitions [state, state] or [time - 1, state, state], and "
            f"scores [time, state], but got shapes {initial.shape}, {transitions.shape} and {scores.shape}; "
            "use jax.vmap for a batch"
        )
    if scores.size == 0:
        raise ValueError("the chain needs at least one frame of scores")
    dtype = jnp.result_type(initial, transitions, scores)
    return initial.astype(dtype), transitions.astype(dtype), scores.astype(dtype)


def make_chain(
    initial: Array, transitions: Array, scores: Array, mask: ArrayLike | None, starts: ArrayLike | None
) -> Chain:
    """Put the public arguments, after `as_arrays`, in the recursions' form."""
    for name, flags in (("mask", mask), ("starts", starts)):
        if flags is not None and np.shape(flags) != scores.shape[:1]:
            raise ValueError(f"{name} must have shape {scores.shape[:1]}, not {np.shape(flags)}")

    observed = jnp.ones(len(scores), bool) if mask is None else jnp.asarray(mask, bool)
    # Without a mask, XLA would spend seconds of compiling on finding the end of a long sequence.
    inside = observed if mask is None else _until_last(observed)
    first, linked = _links(inside, starts)
    if transitions.ndim == 3:
        transitions = jnp.where(linked[1:, None, None], transitions, 1)
        transitions = jnp.pad(transitions, ((0, 1), (0, 0), (0, 0)), constant_values=1)

    scores = jnp.where(observed[:, None], scores, 0)
    opening = slice(1 if starts is None else None)
    folded = scores.at[opening].add(jnp.where(first[opening, None], safe_log(initial), 0))
    shifts = finite_max(folded, axis=1)
    openings = (scores - shifts)[opening]
    return Chain(initial, transitions, folded - shifts, shifts[:, 0], openings, linked, first, observed, inside)
