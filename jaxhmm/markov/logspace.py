"""Forward-backward on logarithms: exact for any transitions, zeros included.

Steps are checkpointed, or a gradient would keep a [time, state, state] array.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxhmm.markov.chain import Chain
from jaxhmm.numerics import logsumexp, normalise_logs, safe_divide, safe_log


def log_forward(chain: Chain) -> tuple[Float[Array, "time state"], Float[Array, " time"]]:
    """Return log p(x_t | y_0..t) and log p(y_t | y_0..t-1), less the chain's shifts."""
    log_transitions = safe_log(chain.transitions)

    @jax.checkpoint
    def step(log_belief: Array, frame: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        scores, linked = frame
        joint = scores + jnp.where(linked, logsumexp(log_belief[:, None] + log_transitions, axis=0), 0)
        log_sum = logsumexp(joint)
        log_belief = joint - jnp.where(log_sum == -jnp.inf, 0, log_sum)
        return log_belief, (log_belief, log_sum)

    return lax.scan(step, jnp.zeros_like(chain.scores[0]), (chain.scores, chain.linked))[1]


def forward(chain: Chain) -> tuple[Float[Array, "time state"], Float[Array, " time"]]:
    """Return p(x_t | y_0..t) and log p(y_t | y_0..t-1), less the chain's shifts."""
    log_beliefs, log_sums = log_forward(chain)
    return jnp.exp(log_beliefs), log_sums


def forward_backward(chain: Chain) -> tuple[Array, Array, Array, Array]:
    """Return what `forward` does, then the posteriors and the expected transition counts."""
    log_beliefs, log_sums = log_forward(chain)
    log_transitions = safe_log(chain.transitions)

    @jax.checkpoint
    def step(carry: tuple[Array, Array], frame: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (following, counts), (log_belief, continues) = carry, frame
        # p(x_t | x_t+1, y_0..t) lies in [0, 1], so from here on probabilities are safe.
        kernel, _ = normalise_logs(log_belief[:, None] + log_transitions, axis=0)
        pairs = jnp.where(continues, kernel * following, 0)
        posterior = jnp.where(continues, pairs.sum(1), jnp.exp(log_belief))
        posterior = safe_divide(posterior, posterior.sum())
        return (posterior, counts + pairs), posterior

    start = jnp.zeros_like(log_beliefs[0]), jnp.zeros_like(log_transitions)
    (_, counts), posteriors = lax.scan(step, start, (log_beliefs, chain.continues), reverse=True)
    return jnp.exp(log_beliefs), log_sums, posteriors, counts
