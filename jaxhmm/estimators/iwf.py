"""Codebook-constrained iterative Wiener filtering: the CMAP paper's baseline, which has no HMM."""

from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp

from jaxhmm.dsp import ar
from jaxhmm.estimators.base import Estimate, Iterate
from jaxhmm.estimators.codebook import CodebookEstimator, constrained_filters, gains_for_power, nearest_codewords
from jaxhmm.estimators.map import FILTER_FLOOR, check_settings
from jaxhmm.estimators.problem import FLOOR, Problem, iterate


@dataclass(frozen=True)
class IWF(CodebookEstimator):
    """Filter the noisy frame with the codeword nearest the last estimate, at that estimate's LPC residual power.

    Attributes:
        iterations: How many steps to take.
        clean_encoded: Choose codewords from the clean speech, which gives the bound CL-IWF.
        floor: The codeword's spectrum is raised by this share of the noise's, as in `CMAP`. The paper has 0.
        gain: "lpc" reestimates the gain at each step, as iterative Wiener filters do. "excess" scales the codeword
            to the noisy frame's power above the noise, `mean_w max(|Z|^2 - V, 0)`; CL-IWF then does not iterate.

    >>> IWF(clean_encoded=True).gain
    'lpc'
    """

    iterations: int = 3
    clean_encoded: bool = False
    floor: float = FILTER_FLOOR
    gain: Literal["lpc", "excess"] = "lpc"

    def step(self, problem: Problem, current: Iterate) -> tuple[Iterate, None]:
        power = current.filters**2 * problem.noisy
        codewords = nearest_codewords(problem, power, self.clean_encoded)
        if self.gain == "lpc":
            gains = jnp.maximum(ar.levinson(ar.autocorrelation(power, problem.codebook_order))[1], FLOOR)
        else:
            gains = gains_for_power(problem, codewords, jnp.maximum(problem.noisy - problem.noise_psd, 0))
        return Iterate(constrained_filters(problem, codewords, gains, self.floor), None, gains, codewords), None

    def solve(self, problem: Problem) -> Estimate:
        check_settings(self.floor)
        if self.gain not in ("lpc", "excess"):
            raise ValueError(f'gain must be "lpc" or "excess", not {self.gain!r}')
        ones = jnp.ones_like(problem.noisy)
        return iterate(self.step, problem, Iterate(ones, None, ones[:, 0], jnp.zeros(len(ones), int)), self.iterations)
