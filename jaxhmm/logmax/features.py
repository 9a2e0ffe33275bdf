"""What the log-max estimator measures of each frame. Levels are natural logs of power: 1 is 4.3 dB."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxhmm.logmax.bands import to_bands, to_bins
from jaxhmm.logmax.model import BANDS, BINS, PITCH_BINS
from jaxhmm.logmax.timeline import Timeline
from jaxhmm.numerics import matmul

Bands = Float[Array, "time band"]
Bins = Float[Array, "time bin"]
LowBins = Float[Array, "time pitch_bin"]
PerFrame = Float[Array, "time 1"]

DYNAMIC_RANGE = 1e-7  # of a frame's bins, under its mean power
SILENCE = 1e-30  # keeps logs finite
DEEPEST_RIPPLE = -3

# Scales that give every parameter a similar effect per unit, so that one learning rate suits all.
CUE_SCALE, TEMPLATE_SCALE, MIXING_SCALE, POSTERIOR_SCALE, TRAIT_SCALE = 0.025, 0.1, 0.1, 8, 3


class Features(NamedTuple):
    """The measurements that need no parameters."""

    bands: Bands  # y, the log of each band's mean power
    log_power: LowBins
    ripple: Bins  # r, what the bands leave out of the log power: mostly harmonics
    sounding: PerFrame  # 0 in digital silence
    valid: PerFrame  # 0 there and beside it, where a frame is partly empty


def spread_to_bins(values: Bands, bins: int = BINS) -> Float[Array, "time some_bin"]:
    """Interpolate band values to the lowest `bins` bins."""
    return matmul(values, to_bins(BANDS, BINS)[:, :bins])


def average_to_bands(values: Float[Array, "*time some_bin"]) -> Float[Array, "*time band"]:
    """Average the lowest bins into bands. Bins that are not given count as 0."""
    return matmul(values, to_bands(BANDS, BINS)[: values.shape[-1]])


def sum_of_bands(values: Bins) -> PerFrame:
    """Add up what `average_to_bands` gives."""
    return matmul(values, to_bands(BANDS, BINS).sum(1, keepdims=True))


def low(values: Bins) -> LowBins:
    """The bins in which harmonics can be told apart."""
    return values[:, :PITCH_BINS]


def measure(timeline: Timeline, power: Bins) -> Features:
    """Take logs above a floor that is relative to the frame, so that only differences of levels matter."""
    band_power = average_to_bands(power)
    mean = band_power.mean(1, keepdims=True)
    floor, sounding = DYNAMIC_RANGE * mean + SILENCE, (mean > 0).astype(power.dtype)
    valid = sounding * timeline.previous("sounding", sounding) * timeline.following(sounding)
    bands, log_power = jnp.log(band_power + floor), jnp.log(low(power) + floor)
    # With the log taken last, XLA stores the ripple. Otherwise it stores both of its terms.
    ratio = jnp.where(sounding, (power + floor) * jnp.exp(-spread_to_bins(bands)), 1)
    ripple = jnp.log(jnp.maximum(ratio, math.exp(DEEPEST_RIPPLE)))
    return Features(bands, log_power, ripple, sounding, valid)
