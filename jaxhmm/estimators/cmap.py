"""Constrained MAP (CMAP paper, section 3 and Fig. 1)."""

from dataclasses import dataclass

import jax.numpy as jnp

from jaxhmm.estimators.base import Estimate, Iterate
from jaxhmm.estimators.codebook import CodebookEstimator, constrained_filters, nearest_codewords
from jaxhmm.estimators.map import from_noisy, reestimate
from jaxhmm.estimators.problem import Problem, iterate


@dataclass(frozen=True)
class CMAP(CodebookEstimator):
    """A gain-adapted MAP step, then the nearest codeword's Wiener filter on the noisy frame. No objective.

    The paper stops where the SNR against the clean speech is best; this takes a fixed count.

    Attributes:
        iterations: How many steps to take.
        clean_encoded: Choose codewords from the clean speech: the bound CL-CMAP.
    """

    iterations: int = 2
    clean_encoded: bool = False

    def step(self, problem: Problem, current: Iterate) -> tuple[Iterate, None]:
        estimate, _ = reestimate(problem, current)
        assert estimate.gains is not None
        codewords = nearest_codewords(problem, estimate, self.clean_encoded)
        return estimate._replace(
            filters=constrained_filters(problem, codewords, estimate.gains), codewords=codewords
        ), None

    def solve(self, problem: Problem) -> Estimate:
        start = from_noisy(problem)._replace(codewords=jnp.zeros(len(problem.mask), int))
        return iterate(self.step, problem, start, self.iterations)
