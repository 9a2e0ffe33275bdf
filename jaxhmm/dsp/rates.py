"""Moving between a recording's frequency bins and a model's, so that nothing is resampled.

Frames of the same duration have bins at the same frequencies; the rate only sets how many there are.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from jaxhmm.dsp.framing import Framing
from jaxhmm.numerics import abs_squared

# Just under half the rate, anti-aliasing filters have removed the signal; the band below this speaks for it.
PASSBAND = 0.9


def covered_bins(recording: Framing, model: Framing) -> Bool[np.ndarray, " bin"]:
    """Mark the model's bins that the recording has."""
    return np.arange(model.num_bins) < recording.num_bins


def to_model_power(
    spectra: Complex[Array, "channel time recording_bin"], recording: Framing, model: Framing
) -> Float[Array, "time bin"]:
    """Average power over channels on the model's bins, repeating the top of the band in those not covered."""
    spectra = spectra[..., : model.num_bins]
    power = abs_squared(spectra).mean(0) * (model.length / recording.length**2)
    return _continue(
        power, model.num_bins, slice(int(PASSBAND**2 * power.shape[1]), int(PASSBAND * power.shape[1]) + 1)
    )


def to_recording_filter(
    filters: Float[Array, "time bin"], recording: Framing, model: Framing
) -> Float[Array, "time recording_bin"]:
    """Cut a filter to the recording's bins, or continue it with its mean gain in the top octave."""
    top = slice(model.num_bins // 2, int(PASSBAND * model.num_bins) + 1)
    return _continue(filters[:, : recording.num_bins], recording.num_bins, top)


def _continue(values: Float[Array, "time bin"], num_bins: int, source: slice) -> Float[Array, "time more"]:
    missing = num_bins - values.shape[1]
    if missing == 0:
        return values
    return jnp.hstack([values, jnp.repeat(values[:, source].mean(1, keepdims=True), missing, axis=1)])
