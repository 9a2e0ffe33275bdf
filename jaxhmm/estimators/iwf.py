"""Codebook-constrained iterative Wiener filtering: the CMAP paper's baseline, which has no HMM."""

from dataclasses import dataclass

import jax.numpy as jnp

from jaxhmm.estimators.base import Estimate, Iterate
from jaxhmm.estimators.codebook import CodebookEstimator, codeword_responses, constrained_filters, nearest_codewords
from jaxhmm.estimators.problem import FLOOR, Problem, iterate


@dataclass(frozen=True)
class IWF(CodebookEstimator):
    """Filter the noisy frame with the codeword nearest the last estimate, scaled to the power above the noise:

        gain = mean_w max(|Z|^2 - V, 0) / mean_w (1 / |C|^2)

    Attributes:
        iterations: How many steps to take.
        clean_encoded: Choose codewords from the clean speech: the bound CL-IWF.
    """

    iterations: int = 3
    clean_encoded: bool = False

    def step(self, problem: Problem, current: Iterate) -> tuple[Iterate, None]:
        codewords = nearest_codewords(problem, current, self.clean_encoded)
        excess = problem.speech.mean(jnp.maximum(problem.noisy - problem.noise_psd, 0))
        gains = jnp.maximum(excess / problem.speech.mean(1 / codeword_responses(problem, codewords)), FLOOR)
        return Iterate(constrained_filters(problem, codewords, gains), None, gains, codewords), None

    def solve(self, problem: Problem) -> Estimate:
        ones = jnp.ones_like(problem.noisy)
        return iterate(self.step, problem, Iterate(ones, None, ones[:, 0], jnp.zeros(len(ones), int)), self.iterations)
