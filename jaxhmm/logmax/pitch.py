"""The chain over pitches."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxhmm.logmax.features import (
    TEMPLATE_SCALE,
    Bands,
    Bins,
    Features,
    average_to_bands,
    low,
    spread_to_bins,
)
from jaxhmm.logmax.model import PITCH_BINS, PitchChain
from jaxhmm.logmax.timeline import Timeline
from jaxhmm.numerics import matmul

NOISE_MARGIN = 0.5  # by which a bin must pass the noise to count
HARMONIC_WIDTH = 7  # bins on each side, over which harmonics average out


class Pitch(NamedTuple):
    """What is inferred about the pitch."""

    posteriors: Float[Array, "time pitch"]
    comb: Bins  # c, the ripple that they predict
    voicing: Bands  # v, how well each band fits that comb


def _peak_filter() -> Float[np.ndarray, "pitch_bin pitch_bin"]:
    """The matrix that takes from each bin the mean of those around it."""
    nearby = np.maximum(1 - abs(np.arange(PITCH_BINS)[:, None] - np.arange(PITCH_BINS)) / HARMONIC_WIDTH, 0)
    return (np.eye(PITCH_BINS) - nearby / nearby.sum(0)).astype(np.float32)


def track_pitch(timeline: Timeline, chain: PitchChain, features: Features, noise: Bands, noise_ripple: Bins) -> Pitch:
    """Score the peaks that stand above the noise against each pitch's template, and run the chain."""
    floor = spread_to_bins(noise, PITCH_BINS) + low(noise_ripple) + NOISE_MARGIN
    peaks = matmul(features.valid * jnp.maximum(features.log_power - floor, 0), _peak_filter())
    scores = matmul(peaks, TEMPLATE_SCALE * chain.templates) + features.valid * chain.bias
    (posteriors,) = timeline.posteriors("pitch", chain.transitions[None], scores[None])
    comb = matmul(posteriors, chain.combs)
    return Pitch(posteriors, comb, average_to_bands(peaks * low(comb)))
