"""The codebook-constrained Wiener filter (CMAP paper, section 3.2), which CMAP and IWF share."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxhmm.estimators.base import Iterate
from jaxhmm.estimators.problem import AREstimator, Problem
from jaxhmm.models.arhmm import ARHMM


class CodebookEstimator(AREstimator):
    """An estimator that needs a gain-normalised speech model with a codebook."""

    def check(self, speech: ARHMM, noise: ARHMM | None) -> None:
        if speech.codebook is None or not speech.gain_normalised:
            raise ValueError(
                f'{type(self).__name__} needs a gain-normalised speech model with a codebook, such as "ar-16k" or one '
                'trained by that recipe; this model serves the methods "map", "amap" and "mmse"'
            )
        super().check(speech, noise)

    def default_model(self, rate: int) -> str:
        return "ar-16k"


def nearest_codewords(problem: Problem, current: Iterate, clean_encoded: bool) -> Int[Array, " time"]:
    """Find the codeword closest in Itakura-Saito distance, each at its best gain (eq. 11)."""
    assert problem.codebook is not None
    power = problem.clean if clean_encoded else current.filters**2 * problem.noisy
    if power is None:
        raise ValueError("a clean-encoded bound needs the clean speech: pass enhance(..., clean=clean)")
    return (problem.codebook.whitened(power) * jnp.exp(problem.codebook.log_variances))[:, 0].argmin(1)


def codeword_responses(problem: Problem, codewords: Int[Array, " time"]) -> Float[Array, "time bin"]:
    """Look up |C(w)|^2."""
    assert problem.codebook is not None
    return problem.codebook.precisions[0, codewords]


def constrained_filters(
    problem: Problem, codewords: Int[Array, " time"], gains: Float[Array, " time"]
) -> Float[Array, "time bin"]:
    """Return f / (f + V) with f = gain / |C|^2 (eqs. 12 and 13)."""
    return gains[:, None] / (gains[:, None] + problem.noise_psd * codeword_responses(problem, codewords))
