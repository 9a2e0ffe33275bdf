"""The log-max model: HMMs of log band powers, under which noisy speech is the maximum of speech and noise.

Parameters are unconstrained, so that gradient descent can move them: scales are logs, transitions are logits,
and a `memory` is the logit of a time constant's share of `LONGEST_MEMORY`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxhmm.dsp.framing import Framing
from jaxhmm.limits import MAX_PASSES, MAX_STATES

FRAMING = Framing(16000, 512, "sqrt-hann")
BANDS, BINS = 48, FRAMING.num_bins
PITCHES = np.geomspace(70, 400, 63)  # Hz; one more state is unvoiced
PITCH_BINS = 128  # up to 4 kHz
STATE_CUES, FILTER_CUES = 4, 4
LONGEST_MEMORY = 60  # frames on each side; it bounds the context that a block of a long recording needs

PerBand = Float[Array, " band"]
Passes = tuple[tuple[int, int], ...]


class FirstGuess(NamedTuple):
    """How noise and level are found before any chain has run."""

    smoothing_memory: PerBand
    noise_memories: Float[Array, "round band"]
    noise_thresholds: Float[Array, "round band"]  # how far above the noise a band still counts as noise
    noise_offset: PerBand
    level_memory: Float[Array, ""]
    level_offset: Float[Array, ""]
    average_speech: PerBand
    colour_share: PerBand


class PitchChain(NamedTuple):
    """A chain over pitches."""

    transitions: Float[Array, "pitch pitch"]
    templates: Float[Array, "pitch_bin pitch"]  # scores the ripple of the spectrum above the noise
    combs: Float[Array, "pitch bin"]  # the ripple that each pitch predicts


class SpeechPass(NamedTuple):
    """Speech HMMs, and how their posteriors reestimate the noise and the speaker's level.

    The bands are split evenly into regions, each with a chain of its own.
    """

    transitions: Float[Array, "region state state"]
    means: Float[Array, "state band"]  # of log band power, relative to the level
    scales: PerBand
    sharpness: Float[Array, ""]  # of the scores; under 1, since bands are correlated
    cue_scores: Float[Array, "cue region*state"]
    presence_bias: Float[Array, "state band"]
    presence_voicing: PerBand
    slow_memory: PerBand
    fast_memory: PerBand
    spill: Float[Array, "band band"]  # lets bands free of speech speak for covered ones
    noise_offset: PerBand
    spread_prior: PerBand
    level_memory: PerBand
    level_step: Float[Array, "band band"]


class FilterWeights(NamedTuple):
    """The logit of the filter, as a linear function of what was inferred."""

    cues: Float[Array, "cue neighbour_band"]  # for the frame before, this one and the next
    by_state: Float[Array, "state term band"]  # offset; slopes of SNR, ripple and comb
    ripples: Float[Array, "source bin"]  # of the frame before, the next, and the noise
    floor: Float[Array, " bin"]
    clean_snr: Float[Array, ""]  # above which a recording is left alone


class Tuning(NamedTuple):
    """All parameters of one form of the estimator."""

    first_guess: FirstGuess
    pitch: PitchChain
    passes: tuple[SpeechPass, ...]
    filter: FilterWeights


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LogMaxHMM:
    """The same model tuned twice: for whole recordings, and for causal use."""

    offline: Tuning
    causal: Tuning
    framing: Framing = FRAMING

    @property
    def passes(self) -> Passes:
        """The regions, and the states in each, of each pass."""
        return tuple((speech.transitions.shape[0], speech.transitions.shape[1]) for speech in self.offline.passes)


def check_passes(layout: Passes) -> None:
    """Refuse a layout that is too large, or that the estimator cannot run."""
    fits = all(
        regions > 0 and BANDS % regions == 0 and 2 <= count <= MAX_STATES // regions for regions, count in layout
    )
    if not (fits and 1 <= len(layout) <= MAX_PASSES and layout[-1][0] == 1):
        raise ValueError(
            f"a log-max model has 1 to {MAX_PASSES} passes, each of regions that divide {BANDS} and 2 to {MAX_STATES} "
            f"states in all, the last with one region; not {layout}"
        )


def untrained(layout: Passes) -> Tuning:
    """Starting values for everything but the speech HMMs, which are flat."""
    check_passes(layout)

    def bands(value: float) -> np.ndarray:
        return np.full(BANDS, value)

    def memory(frames: float) -> float:
        return float(np.log(frames / (LONGEST_MEMORY - frames)))

    first_guess = {
        "smoothing_memory": bands(memory(2.5)),
        "noise_memories": np.stack([bands(memory(frames)) for frames in (45, 30, 30, 30)]),
        "noise_thresholds": np.full((3, BANDS), 0.5),
        "noise_offset": bands(-0.1),
        "level_memory": memory(52),
        "level_offset": np.log(0.6),
        "average_speech": bands(0),
        "colour_share": bands(0.1),
    }
    frequencies = np.linspace(0, FRAMING.rate / 2, BINS)
    combs = np.vstack([np.cos(2 * np.pi * frequencies / PITCHES[:, None]), np.zeros(BINS)])
    glides = np.exp(-abs(np.arange(len(PITCHES))[:, None] - np.arange(len(PITCHES))) / 1.3) + 1e-4
    moves = np.full((len(combs), len(combs)), 0.1)
    moves[:-1, :-1] = 0.9 * glides / glides.sum(1, keepdims=True)
    moves[-1, :-1], moves[-1, -1] = 0.1 / len(PITCHES), 0.9
    pitch = {
        "transitions": np.log(moves),
        "templates": (combs / (1 + (frequencies / 1000) ** 2)).T[:PITCH_BINS],
        "combs": combs,
    }
    sizes = [regions * count for regions, count in layout]
    passes = [
        {
            "transitions": np.zeros((regions, count, count)),
            "means": np.zeros((count, BANDS)),
            "scales": bands(np.log(0.7)),
            "sharpness": np.log(0.2 * regions**0.4),
            "cue_scores": np.zeros((STATE_CUES * BANDS + sum(sizes[:index]), sizes[index])),
            "presence_bias": np.zeros((count, BANDS)),
            "presence_voicing": bands(0.3),
            "slow_memory": bands(memory(30)),
            "fast_memory": bands(memory(4.5)),
            "spill": np.zeros((BANDS, BANDS)),
            "noise_offset": bands(0),
            "spread_prior": bands(np.log(0.5)),
            "level_memory": bands(memory(52)),
            "level_step": np.zeros((BANDS, BANDS)),
        }
        for index, (regions, count) in enumerate(layout)
    ]
    filter_weights = {
        "cues": np.zeros((FILTER_CUES * BANDS + sum(sizes), 3 * BANDS)),
        "by_state": np.tile(np.array([0, 0.2, 0.1, 0.3])[:, None], (layout[-1][1], 1, BANDS)),
        "ripples": np.zeros((3, BINS)),
        "floor": np.full(BINS, -3.5),
        "clean_snr": 7.0,
    }

    def build(kind: type, values: dict) -> Any:
        return kind(**{name: np.asarray(value, np.float32) for name, value in values.items()})

    return Tuning(
        build(FirstGuess, first_guess),
        build(PitchChain, pitch),
        tuple(build(SpeechPass, values) for values in passes),
        build(FilterWeights, filter_weights),
    )
