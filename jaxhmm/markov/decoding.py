"""Single paths through the chain: the most likely one, and draws from the posterior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxhmm.markov import lanes
from jaxhmm.markov.chain import Chain, make_chain
from jaxhmm.markov.logspace import log_forward
from jaxhmm.numerics import finite_max, safe_log
from jaxhmm.short_axes import max_over


class Decoded(NamedTuple):
    """A state for each frame. Entries after the last observed frame mean nothing."""

    path: Int[Array, " time"]
    log_probability: Float[Array, ""]  # log p(most likely path, y)


def _reach(linked: Bool[Array, " time"], like: Array) -> Float[Array, " time"]:
    """The bound of a clamp that zeroes what crosses no link. XLA does not vectorise a `where` that differs by lane."""
    return jnp.where(linked, jnp.inf, 0).astype(like.dtype)


def _extend(log_transitions: Array, best: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
    scores, reach = frame
    # Without the shift, totals outgrow the differences that float32 must resolve.
    arriving = max_over(best[:, None] + log_transitions, 0)[0] - finite_max(best, axis=0)
    best = scores + lax.clamp(-reach, arriving, reach)
    return best, best


def _best_so_far(chain: Chain) -> tuple[Float[Array, "time state"], Float[Array, ""]]:
    """Score the best path into each state, relative to the frame before, and the best path overall."""
    start, frames = jnp.zeros_like(chain.scores[0]), (chain.scores, _reach(chain.linked, chain.scores))
    best = lanes.scan(lanes.Recursion(_extend, in_logs=True), safe_log(chain.transitions), start, frames)
    # The shifts are constants, so a sequence's last frame carries the gradient of its whole path.
    steps = max_over(jnp.where(chain.continues[:, None], lax.stop_gradient(best), best), 1)[:, 0] + chain.shifts
    return best, jnp.where(chain.linked | chain.first, steps, 0).sum()


def _step_back(arrivals: Array, following: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
    merit, reach = frame
    state = jnp.argmax(merit + lax.clamp(-reach, arrivals[following], reach))
    return state, state


def _trace_back(chain: Chain, merits: Float[Array, "time state"]) -> Int[Array, " time"]:
    """Choose, from the end, the state that maximises its merit plus the log transition to its successor."""
    arrivals, merits = lax.stop_gradient((safe_log(chain.transitions).T, merits))
    return lanes.scan(
        lanes.Recursion(_step_back, reverse=True),
        arrivals,
        jnp.zeros((), int),
        (merits, _reach(chain.continues, merits)),
    )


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
