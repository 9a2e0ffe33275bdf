"""Single paths through the chain: the most likely one, and draws from the posterior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxhmm.markov.chain import Chain, make_chain
from jaxhmm.markov.logspace import log_forward
from jaxhmm.numerics import finite_max, safe_log


class Decoded(NamedTuple):
    """A state for each frame. Entries after the last observed frame mean nothing."""

    path: Int[Array, " time"]
    log_probability: Float[Array, ""]  # log p(most likely path, y)


def _best_so_far(chain: Chain) -> tuple[Float[Array, "time state"], Float[Array, ""]]:
    """Score the best path into each state, relative to the frame before, and the best path overall."""
    log_transitions = safe_log(chain.transitions)

    def step(best: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
        scores, linked = frame
        # Without the shift, totals outgrow the differences that float32 must resolve.
        arriving = (best[:, None] + log_transitions).max(0) - finite_max(best, axis=0)
        best = scores + jnp.where(linked, arriving, 0)
        return best, best

    _, best = lax.scan(step, jnp.zeros_like(chain.scores[0]), (chain.scores, chain.linked))
    # The shifts are constants, so a sequence's last frame carries the gradient of its whole path.
    steps = jnp.where(chain.continues[:, None], lax.stop_gradient(best), best).max(1) + chain.shifts
    return best, jnp.where(chain.linked | chain.first, steps, 0).sum()


def _trace_back(chain: Chain, merits: Float[Array, "time state"]) -> Int[Array, " time"]:
    """Choose, from the end, the state that maximises its merit plus the log transition to its successor."""
    arrivals = safe_log(chain.transitions).T

    def step(following: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
        merit, continues = frame
        state = jnp.argmax(merit + jnp.where(continues, arrivals[following], 0))
        return state, state

    return lax.scan(step, jnp.argmax(merits[-1]), (merits, chain.continues), reverse=True)[1]


@jax.jit
def viterbi(
    initial: ArrayLike,
    transitions: ArrayLike,
    scores: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    starts: ArrayLike | None = None,
) -> Decoded:
    """Find the most likely path. See `jaxhmm.markov` for the arguments."""
    chain = make_chain(initial, transitions, scores, mask, starts)
    best, log_probability = _best_so_far(chain)
    return Decoded(_trace_back(chain, best), log_probability)


@jax.jit
def viterbi_online(
    initial: ArrayLike,
    transitions: ArrayLike,
    scores: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    starts: ArrayLike | None = None,
) -> Decoded:
    """Find, for each frame, the state in which the most likely path up to that frame ends."""
    best, log_probability = _best_so_far(make_chain(initial, transitions, scores, mask, starts))
    return Decoded(best.argmax(1), log_probability)


@jax.jit
def sample_path(
    key: PRNGKeyArray,
    initial: ArrayLike,
    transitions: ArrayLike,
    scores: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    starts: ArrayLike | None = None,
) -> Int[Array, " time"]:
    """Draw a path from p(x | y) by filtering forwards and sampling backwards."""
    chain = make_chain(initial, transitions, scores, mask, starts)
    log_beliefs, _ = log_forward(chain)
    # Gumbel noise turns each arg max of the trace back into a draw.
    return _trace_back(chain, log_beliefs + jax.random.gumbel(key, log_beliefs.shape, log_beliefs.dtype))
