"""What is measured of a waveform: its spectra, and their power on a model's bins."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Complex, Float

from jaxhmm.dsp import ar, rates, stft
from jaxhmm.dsp.framing import Framing
from jaxhmm.limits import check_layout
from jaxhmm.numerics import as_float, matmul


def observe(
    waveform: ArrayLike, framing: Framing, rate: int | None = None
) -> tuple[Complex[Array, "channel time recording_bin"], Float[Array, "time bin"]]:
    """Analyse a waveform at `rate` in frames that last as long as the framing's. Return spectra and power."""
    waveform = as_float(waveform)
    check_layout(waveform.shape)
    recording = framing.at_rate(rate)
    spectra = stft.analyse(waveform[None] if waveform.ndim == 1 else waveform.T, recording)
    return spectra, rates.to_model_power(spectra, recording, framing)


def frame_powers(power: Float[Array, "*batch bin"]) -> Float[Array, "*batch"]:
    """Return each frame's mean square. A frame where it is 0, padding or digital silence, counts as missing."""
    return matmul(power, jnp.asarray(ar.bin_weights(power.shape[-1]), power.dtype))
