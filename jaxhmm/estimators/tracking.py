"""The noise and the speech level as they are known at each frame, for the causal form of the AR estimators."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxhmm.dsp import ar
from jaxhmm.dsp.level import speech_level
from jaxhmm.dsp.observation import frame_powers
from jaxhmm.numerics import safe_divide

MEMORY = 512  # frames, or 4 s with the bundled models
STRETCH = 16  # frames that one estimate of the noise averages; the pauses in speech are mostly longer


def _recent(values: Float[Array, "time *rest"], count: int, missing: float = 0.0) -> Float[Array, "time count *rest"]:
    """Gather for each frame itself and the frames before it, latest first."""
    padded = jnp.concatenate([jnp.full((count - 1, *values.shape[1:]), missing, values.dtype), values])
    return padded[jnp.arange(len(values))[:, None] + np.arange(count)[::-1]]


def track_noise(power: Float[Array, "time bin"], order: int) -> Float[Array, "time lag"]:
    """Return for each frame the mean autocorrelation of the quietest stretch in memory."""
    lags = ar.autocorrelation(power, order)
    counts = _recent((lags[:, 0] > 0).astype(power.dtype), STRETCH).sum(1)
    stretches = safe_divide(_recent(lags, STRETCH).sum(1), counts[:, None])
    # A stretch that silence or the start has cut short serves only while there is no longer one.
    counts = _recent(counts, MEMORY)
    loudness = jnp.where(counts == counts.max(1, keepdims=True), _recent(stretches[:, 0], MEMORY), jnp.inf)
    return stretches[jnp.arange(len(power)) - loudness.argmin(1)]


def track_level(power: Float[Array, "time bin"], noise_powers: Float[Array, " time"]) -> Float[Array, " time"]:
    """Return for each frame the active RMS of the speech in memory."""
    return jax.vmap(speech_level)(_recent(frame_powers(power), MEMORY), noise_powers)
