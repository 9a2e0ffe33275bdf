"""Codebook-constrained iterative Wiener filtering: the CMAP paper's baseline, which has no HMM."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxhmm.estimators.base import (
    FLOOR,
    Estimate,
    Iterate,
    Problem,
    Recording,
    iterate,
    pose,
    require_ar,
    require_steady,
)
from jaxhmm.estimators.codebook import codeword_responses, constrained_filters, nearest_codewords, require_codebook
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.numerics import static


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class IWF:
    """Filter the noisy frame with the codeword nearest the last estimate, scaled to the power above the noise:

        gain = mean_w max(|Z|^2 - V, 0) / mean_w (1 / |C|^2)

    Attributes:
        iterations: How many steps to take.
        clean_encoded: Choose codewords from the clean speech: the bound CL-IWF.
    """

    iterations: int = static(3)
    clean_encoded: bool = static(False)

    def step(self, problem: Problem, current: Iterate) -> tuple[Iterate, None]:
        codewords = nearest_codewords(problem, current, self.clean_encoded)
        excess = problem.speech.mean(jnp.maximum(problem.noisy - problem.noise_psd, 0))
        gains = jnp.maximum(excess / problem.speech.mean(1 / codeword_responses(problem, codewords)), FLOOR)
        return Iterate(constrained_filters(problem, codewords, gains), None, gains, codewords), None

    def __call__(self, recording: Recording, speech: ARHMM, noise: ARHMM) -> Estimate:
        require_ar(speech, noise)
        require_codebook(speech, "IWF")
        require_steady(noise, "IWF")
        problem = pose(recording, speech, noise)
        ones = jnp.ones_like(problem.noisy)
        return iterate(self.step, problem, Iterate(ones, None, ones[:, 0], jnp.zeros(len(ones), int)), self.iterations)
