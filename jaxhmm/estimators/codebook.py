"""The codebook-constrained Wiener filter (CMAP paper, section 3.2), which CMAP and IWF share."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxhmm.estimators.problem import FLOOR, AREstimator, Problem
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.numerics import matmul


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


def nearest_codewords(problem: Problem, estimate: Float[Array, "time bin"], clean_encoded: bool) -> Int[Array, " time"]:
    """Find the codeword closest to an estimate's power in Itakura-Saito distance, each at its best gain (eq. 11)."""
    assert problem.codebook is not None
    power = problem.clean if clean_encoded else estimate
    if power is None:
        raise ValueError("a clean-encoded bound needs the clean speech: pass enhance(..., clean=clean)")
    codebook = problem.codebook
    distances = matmul(power, (codebook.precisions[0] * jnp.exp(codebook.log_variances.T) * codebook.bin_weights).T)
    # This is `argmin`, which XLA does not vectorise on a CPU.
    count = distances.shape[1]
    numbers = jnp.arange(count, dtype=distances.dtype)
    return jnp.where(distances == distances.min(1, keepdims=True), numbers, count - 1).min(1).astype(int)


def codeword_responses(problem: Problem, codewords: Int[Array, " time"]) -> Float[Array, "time bin"]:
    """Look up |C(w)|^2."""
    assert problem.codebook is not None
    return problem.codebook.precisions[0, codewords]


def gains_for_power(
    problem: Problem, codewords: Int[Array, " time"], power: Float[Array, "time bin"]
) -> Float[Array, " time"]:
    """Return the gains at which the codewords' spectra have the same mean as `power`."""
    return jnp.maximum(
        problem.speech.mean(power) / problem.speech.mean(1 / codeword_responses(problem, codewords)), FLOOR
    )


def constrained_filters(
    problem: Problem, codewords: Int[Array, " time"], gains: Float[Array, " time"], floor: float
) -> Float[Array, "time bin"]:
    """Return f / (f + V) with f = gain / |C|^2 + floor V. With no floor, these are eqs. 12 and 13."""
    noise = problem.noise_psd * codeword_responses(problem, codewords)
    speech = gains[:, None] + floor * noise
    return speech / (speech + noise)
