"""Forward-backward on rescaled probabilities: fast, and exact while no transition is tiny."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxhmm.markov import lanes
from jaxhmm.markov.chain import Chain
from jaxhmm.numerics import matmul, safe_divide, safe_log
from jaxhmm.short_axes import row_times_matrix, sum_over


def is_exact(chain: Chain) -> Bool[Array, ""]:
    """Whether underflow is harmless here.

    Each state is predicted with probability at least `a = min(transitions)`, so what underflows changes the
    next prediction by a relative `tiny / a**2` at most. The bound below makes that less than rounding.
    """
    return chain.transitions.min() > jnp.finfo(chain.transitions.dtype).tiny ** (1 / 3)


def _predict(matrix: Array, predicted: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
    evidence, leads_on = frame
    message = predicted * evidence
    moved = row_times_matrix(message, matrix)
    # Arithmetic, since XLA does not vectorise a `where` that differs from lane to lane.
    return moved * (leads_on / (sum_over(message, 0) + jnp.finfo(message.dtype).tiny)) + (1 - leads_on), predicted


def _predictions(
    matrix: Float[Array, "state state"],
    evidence: Float[Array, "time state"],
    leads_on: Bool[Array, " time"],
    reverse: bool,
) -> Float[Array, "time state"]:
    """Run `predicted = normalise(predicted * evidence) @ matrix`, which is 1 where no transition leads in."""
    frames = evidence, leads_on.astype(evidence.dtype)
    return lanes.scan(lanes.Recursion(_predict, reverse), matrix, jnp.ones_like(evidence[0]), frames)


def _normalised(values: Float[Array, "time state"]) -> tuple[Float[Array, "time state"], Float[Array, "time 1"]]:
    sums = sum_over(values, 1)
    return values * safe_divide(1.0, sums), sums


def forward(chain: Chain) -> tuple[Float[Array, "time state"], Float[Array, " time"]]:
    """Return p(x_t | y_0..t) and log p(y_t | y_0..t-1), less the chain's shifts."""
    evidence = jnp.exp(chain.scores)
    beliefs, sums = _normalised(evidence * _predictions(chain.transitions, evidence, chain.continues, reverse=False))
    return beliefs, safe_log(sums[:, 0])


def forward_backward(chain: Chain) -> tuple[Array, Array, Array, Array]:
    """Return what `forward` does, then the posteriors and the expected transition counts."""
    (beliefs, log_sums), evidence = forward(chain), jnp.exp(chain.scores)
    # p(y_t+1.. | x_t) obeys the forward recursion, run backwards on the transposed matrix.
    backward = _predictions(chain.transitions.T, evidence, chain.linked, reverse=True)
    posteriors, sums = _normalised(beliefs * backward)
    leaving = beliefs * safe_divide(chain.continues[:, None].astype(sums.dtype), sums)
    arriving, _ = _normalised(evidence * backward)
    return beliefs, log_sums, posteriors, chain.transitions * matmul(leaving[:-1].T, arriving[1:])
