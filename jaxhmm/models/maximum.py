"""The score of a log band power that is the maximum of logistic speech and any noise.

With F the speech's distribution function, s its scale and h the noise's density over its distribution
function, the maximum's density is `F (1 - F + s h)` times factors that no speech state changes.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxhmm.numerics import matmul
from jaxhmm.short_axes import add_all

OUTLIER = 1e-4  # the least that a band contributes
BANDS_PER_LOG = 8  # OUTLIER to this power is still a normal float32


def _exponentials(observed: Array, means: Array) -> tuple[Array, Array]:
    """States share their scales, so exp(mean - observed) splits into a frame term and a state term."""
    return jnp.exp(-jnp.clip(observed, -40, 40)).T, jnp.exp(jnp.clip(means, -40, 40)).T


def _band_factor(frame_term: Array, state_term: Array, masking: Array) -> tuple[Array, Array]:
    below = 1 / (1 + state_term[:, None] * frame_term)
    return below, below * (1 - below + masking) + OUTLIER


@jax.custom_vjp
def maximum_scores(
    observed: Float[Array, "time band"], means: Float[Array, "state band"], masking: Float[Array, "time band"]
) -> Float[Array, "time state"]:
    """Sum `log F (1 - F + masking)` over bands, where `F = sigmoid(observed - means)`, both in units of s."""
    factors = [_band_factor(*band)[1] for band in zip(*_exponentials(observed, means), masking.T, strict=True)]
    groups = range(0, len(factors), BANDS_PER_LOG)
    return add_all(jnp.log(math.prod(factors[start : start + BANDS_PER_LOG])) for start in groups).T


def _backward(inputs: tuple[Array, Array, Array], cotangent: Float[Array, "time state"]) -> tuple[Array, Array, Array]:
    """One band at a time: automatic differentiation would keep several [time, state, band] arrays."""
    observed, means, masking = inputs
    weights = cotangent.T

    def one_band(band: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        below, factor = _band_factor(*band)
        by_masking = weights * below / factor
        by_observed = by_masking * (1 - below) * (1 - 2 * below + band[2])
        over_states, over_time = jnp.ones_like(band[1]), jnp.ones_like(band[0])
        return (matmul(over_states, by_observed), -matmul(by_observed, over_time), matmul(over_states, by_masking))

    by_observed, by_means, by_masking = lax.map(one_band, (*_exponentials(observed, means), masking.T))
    return by_observed.T * (abs(observed) < 40), by_means.T * (abs(means) < 40), by_masking.T


maximum_scores.defvjp(lambda *inputs: (maximum_scores(*inputs), inputs), _backward)
