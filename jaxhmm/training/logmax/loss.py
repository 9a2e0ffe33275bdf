"""What refinement minimises: errors in the enhanced waveform's spectrum. It imitates no quality score."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from jaxhmm.dsp import stft
from jaxhmm.dsp.observation import observe
from jaxhmm.estimators.logmax.estimator import infer_recording
from jaxhmm.models.logmax import BINS, FRAMING, Tuning

COMPRESSION = 0.3
EMPHASIS = (1 / (1 + np.linspace(0, FRAMING.rate / 2, BINS) / 1875)).astype(np.float32)


def _power(spectra: Complex[Array, "time bin"]) -> Float[Array, "time bin"]:
    return spectra.real**2 + spectra.imag**2


def spectral_loss(clean: Complex[Array, "time bin"], estimate: Complex[Array, "time bin"]) -> Float[Array, ""]:
    """Sum the log errors of compressed magnitudes, with and without phase, and of the plain spectra.

    Each error is relative to the clean signal, or to a small constant if the clip holds only noise.
    """
    clean_power, power = _power(clean) + 1e-6, _power(estimate) + 1e-6
    product = clean.real * estimate.real + clean.imag * estimate.imag
    clean_magnitude, magnitude = (jnp.exp(COMPRESSION / 2 * jnp.log(values)) for values in (clean_power, power))
    cosine = product / jnp.sqrt(clean_power * power)
    compressed = clean_magnitude**2 + magnitude**2 - 2 * clean_magnitude * magnitude * (0.7 + 0.3 * cosine)

    def relative(error: Array, reference: Array, least: float) -> Array:
        return (error * EMPHASIS).mean() / jnp.maximum((reference * EMPHASIS).mean(), least)

    plain = relative(_power(estimate - clean), clean_power, 10.0)
    return jnp.log(relative(compressed, clean_magnitude**2, 0.2) + 4e-3) + 0.15 * jnp.log(plain + 1e-3)


def clip_loss(tuning: Tuning, pair: Float[Array, "2 samples"], causal: bool) -> Float[Array, ""]:
    """Enhance a noisy clip of unit RMS, and compare it with the clean one."""
    clean, noisy = pair
    spectra, power = observe(noisy, FRAMING)
    filters = infer_recording(tuning, power, causal).filters
    enhanced = stft.synthesise(spectra[0] * filters, FRAMING, len(noisy))
    return spectral_loss(stft.analyse(clean, FRAMING), stft.analyse(enhanced, FRAMING))
