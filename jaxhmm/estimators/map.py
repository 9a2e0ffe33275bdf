"""MAP reestimation of the waveform (MAP paper, section IV), with gain adaptation (CMAP paper, section 2.3)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxhmm.estimators.base import Estimate, Iterate
from jaxhmm.estimators.problem import FLOOR, AREstimator, Problem, iterate
from jaxhmm.models import assignment


def from_noisy(problem: Problem) -> Iterate:
    """Start from y(0) = z. A frame's first gain is its residual power under the component that fits it best."""
    whitened = problem.speech.whitened(problem.noisy)
    gains = jnp.maximum(whitened.min((1, 2)), FLOOR) if problem.gain_adapted else None
    return Iterate(jnp.ones_like(problem.noisy), jnp.zeros_like(whitened), gains)


def reestimate(
    problem: Problem, current: Iterate, assign: assignment.Assign = assignment.posterior
) -> tuple[Iterate, Float[Array, ""]]:
    """Take one EM step, and return it with log p(y) + log p_noise(z - y) of the current estimate.

    Eq. 33 in the frequency domain is the harmonic mean of the components' Wiener filters:

        H = 1 / (1 + V sum_j q_j / (gain S_j))

    and the new gain (CMAP paper eq. 9) is `sum_j q_j mean_w |H Z|^2 / S_j`.
    """
    speech, noisy, gains = problem.speech, problem.noisy, current.gains
    assigned = assign(speech, speech.scores(current.filters**2 * noisy, gains), problem.mask, causal=problem.causal)
    noise_scores = problem.noise_scores((1 - current.filters) ** 2 * noisy)
    objective = assigned.log_likelihood + (noise_scores * problem.mask).sum()

    precision = speech.mean_precision(assigned.weights)
    filters = 1 / (1 + problem.noise_psd * (precision if gains is None else precision / gains[:, None]))
    if gains is not None:
        gains = jnp.maximum(speech.mean(filters**2 * noisy * precision), FLOOR)
    return current._replace(filters=filters, weights=assigned.weights, gains=gains), objective


@dataclass(frozen=True)
class MAP(AREstimator):
    """Exact MAP (eq. 33), gain-adapted if the speech model is gain-normalised.

    The MAP paper's stopping rule is `MAP(tolerance=1e-5)`.

    Attributes:
        iterations: How many steps to take, or the most to take if there is a tolerance. By default 6, where
            the SNR levels off; 50 with a tolerance; and 3 with gain adaptation, which collapses if iterated on.
        tolerance: Stop when the objective's relative change is this small. It rules out `jax.grad`.
    """

    iterations: int | None = None
    tolerance: float | None = None

    def step(self, problem: Problem, current: Iterate) -> tuple[Iterate, Array]:
        return reestimate(problem, current)

    def solve(self, problem: Problem) -> Estimate:
        default = 3 if problem.gain_adapted else 6 if self.tolerance is None else 50
        iterations = default if self.iterations is None else self.iterations
        return iterate(self.step, problem, from_noisy(problem), iterations, self.tolerance)


@dataclass(frozen=True)
class AMAP(MAP):
    """Approximate MAP (eq. 14): the same step along the most likely states and mixtures."""

    def step(self, problem: Problem, current: Iterate) -> tuple[Iterate, Array]:
        return reestimate(problem, current, assignment.best_path)
