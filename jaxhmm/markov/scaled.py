"""Forward-backward on rescaled probabilities: fast, and exact while no transition is tiny."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxhmm.markov.chain import Chain
from jaxhmm.numerics import matmul, safe_divide, safe_log

# Up to this size, a product written as a sum fuses with the rest of a step and beats a library call.
FUSED_STATES = 16


def is_exact(chain: Chain) -> Bool[Array, ""]:
    """Whether underflow is harmless here.

    Each state is predicted with probability at least `a = min(transitions)`, so what underflows changes the
    next prediction by a relative `tiny / a**2` at most. The bound below makes that less than rounding.
    """
    return chain.transitions.min() > jnp.finfo(chain.transitions.dtype).tiny ** (1 / 3)


def _sweep(
    matrix: Float[Array, "state state"],
    evidence: Float[Array, "time state"],
    linked: Bool[Array, " time"],
    reverse: bool,
) -> tuple[Float[Array, "time state"], Float[Array, " time"]]:
    """Run `message = (message @ matrix) * evidence`, returning the normalised messages and their sums."""

    def step(message: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
        evidence, linked = frame
        small = len(matrix) <= FUSED_STATES
        predicted = (message[:, None] * matrix).sum(0) if small else matmul(message, matrix)
        message = jnp.where(linked, safe_divide(predicted, message.sum()), 1) * evidence
        return message, message

    _, messages = lax.scan(step, jnp.ones_like(evidence[0]), (evidence, linked), reverse=reverse)
    sums = messages.sum(1)
    return messages * safe_divide(1.0, sums)[:, None], sums


def forward(chain: Chain) -> tuple[Float[Array, "time state"], Float[Array, " time"]]:
    """Return p(x_t | y_0..t) and log p(y_t | y_0..t-1), less the chain's shifts."""
    beliefs, sums = _sweep(chain.transitions, jnp.exp(chain.scores), chain.linked, reverse=False)
    return beliefs, safe_log(sums)


def forward_backward(chain: Chain) -> tuple[Array, Array, Array, Array]:
    """Return what `forward` does, then the posteriors and the expected transition counts."""
    beliefs, log_sums = forward(chain)
    continues = chain.continues[:, None]
    # p(y_t.. | x_t) obeys the forward recursion, run backwards on the transposed matrix.
    future, _ = _sweep(chain.transitions.T, jnp.exp(chain.scores), chain.continues, reverse=True)
    following = jnp.where(continues, jnp.roll(future, -1, axis=0), 0)
    backward = jnp.where(continues, matmul(following, chain.transitions.T), 1)
    weighted = beliefs * safe_divide(1.0, (beliefs * backward).sum(1, keepdims=True))
    return beliefs, log_sums, weighted * backward, chain.transitions * matmul(weighted.T, following)
