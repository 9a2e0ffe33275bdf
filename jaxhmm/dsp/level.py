"""The level of speech while it is active, which pauses do not lower."""

import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxhmm.numerics import safe_divide

HALF_ACTIVE = 0.03  # a frame 15 dB under the active level counts as half active
NOISE_MARGIN = 1.3  # steady noise seldom rises this far above its mean in one frame
LOWEST_SNR = 0.01  # speech is taken to be no more than 20 dB under the noise


def active_power(powers: Float[Array, " time"], weights: ArrayLike = 1.0) -> Float[Array, ""]:
    """Divide the total power by a soft count of the frames near the result. Silence gives 0."""
    peak = lax.stop_gradient(powers.max())
    relative = safe_divide(powers, peak)

    def refine(_: Array, active: Array) -> Array:
        activity = safe_divide(relative, relative + HALF_ACTIVE * active)
        return safe_divide((weights * relative).sum(), (weights * activity).sum())

    return peak * lax.fori_loop(0, 10, refine, jnp.ones_like(peak))


def speech_level(noisy_powers: Float[Array, " time"], noise_power: Float[Array, ""]) -> Float[Array, ""]:
    """Estimate the active RMS of the speech in noisy frames. Silence gives 1."""
    power = active_power(jnp.maximum(noisy_powers - NOISE_MARGIN * noise_power, 0)) + LOWEST_SNR * noise_power
    return jnp.sqrt(jnp.where(power == 0, 1, power))
