"""Filtering and smoothing (MAP paper eqs. 22 to 27)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxhmm.markov import logspace, scaled
from jaxhmm.markov.chain import Chain, make_chain
from jaxhmm.numerics import matmul


class Filtered(NamedTuple):
    """What the past says about each frame."""

    beliefs: Float[Array, "time state"]  # p(x_t | y_0..t); 0 where masked
    log_likelihood: Float[Array, ""]


class Smoothed(NamedTuple):
    """What the whole sequence says about each frame."""

    posteriors: Float[Array, "time state"]  # p(x_t | y); 0 where masked
    log_likelihood: Float[Array, ""]
    beliefs: Float[Array, "time state"]  # p(x_t | y_0..t); 0 where masked
    initial_counts: Float[Array, " state"]  # expected number of sequences that begin in each state
    transition_counts: Float[Array, "state state"]  # sum over t of p(x_t-1, x_t | y)


def _log_likelihood(chain: Chain, log_sums: Float[Array, " time"]) -> Float[Array, ""]:
    # One sum after the scan: a running total would lose float32's digits on a long sequence.
    return jnp.where(chain.linked | chain.first, log_sums + chain.shifts, 0).sum()


@jax.jit
def filter(
    initial: ArrayLike,
    transitions: ArrayLike,
    scores: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    starts: ArrayLike | None = None,
) -> Filtered:
    """Run the forward recursion. See `jaxhmm.markov` for the arguments."""
    chain = make_chain(initial, transitions, scores, mask, starts)
    beliefs, log_sums = lax.cond(scaled.is_exact(chain), scaled.forward, logspace.forward, chain)
    return Filtered(jnp.where(chain.observed[:, None], beliefs, 0), _log_likelihood(chain, log_sums))


@jax.jit
def smooth(
    initial: ArrayLike,
    transitions: ArrayLike,
    scores: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    starts: ArrayLike | None = None,
) -> Smoothed:
    """Run the forward and backward recursions. See `jaxhmm.markov` for the arguments.

    The gradient of `log_likelihood` with respect to `scores` is `posteriors`.
    """
    chain = make_chain(initial, transitions, scores, mask, starts)
    beliefs, log_sums, posteriors, counts = lax.cond(
        scaled.is_exact(chain), scaled.forward_backward, logspace.forward_backward, chain
    )
    return Smoothed(
        posteriors=jnp.where(chain.observed[:, None], posteriors, 0),
        log_likelihood=_log_likelihood(chain, log_sums),
        beliefs=jnp.where(chain.observed[:, None], beliefs, 0),
        initial_counts=posteriors[0]
        if starts is None and mask is None
        else matmul(chain.first.astype(counts.dtype), posteriors),
        transition_counts=counts,
    )
