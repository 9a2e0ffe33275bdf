"""Inference in the log-max model. All levels are logs of band power, and only their differences matter."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid
from jaxtyping import Array, Float

from jaxhmm.dsp.bands import to_bands, to_bins
from jaxhmm.estimators.logmax.timeline import Timeline
from jaxhmm.models.logmax import BANDS, BINS, PITCH_BINS, FilterWeights, FirstGuess, PitchChain, SpeechPass, Tuning
from jaxhmm.models.maximum import maximum_scores
from jaxhmm.numerics import matmul

Bands = Float[Array, "time band"]
Bins = Float[Array, "time bin"]

DYNAMIC_RANGE = 1e-7  # of a frame's bins, under its mean power
SILENCE = 1e-30
NOISE_SAMPLE_FRAMES = 20  # what a known noise spectrum is worth
# Scales that give every parameter a similar effect per unit, so that one learning rate suits all.
CUE_SCALE, TEMPLATE_SCALE, MIXING_SCALE, POSTERIOR_SCALE = 0.025, 0.1, 0.1, 8


class Features(NamedTuple):
    """What is measured of each frame."""

    bands: Bands  # y, the log of each band's mean power
    log_power: Bins
    sounding: Float[Array, "time 1"]  # 0 in digital silence
    valid: Float[Array, "time 1"]  # 0 there and beside it, where a frame is partly empty


class Scene(NamedTuple):
    """The slowly varying unknowns."""

    noise: Bands  # nu, the location of the noise's logistic density
    spread: Bands  # tau, its scale
    level: Bands  # g, the speaker's level and colour


class Speech(NamedTuple):
    """What a pass infers about the speech."""

    posteriors: Float[Array, "time region*state"]
    expected: Bands  # m, the posterior mean of its log power
    log_odds: Bands  # lambda, that it is the louder in a band
    presence: Bands  # rho, the same as a probability, corrected by state and voicing


class Inference(NamedTuple):
    filters: Bins  # of the timeline's settled frames
    posteriors: Float[Array, "time state"]
    noise: Bands
    pitch_posteriors: Float[Array, "time pitch"]


def spread_to_bins(values: Bands) -> Bins:
    return matmul(values, to_bins(BANDS, BINS))


def average_to_bands(values: Bins) -> Bands:
    return matmul(values, to_bands(BANDS, BINS))


def measure(timeline: Timeline, power: Bins) -> Features:
    """Take logs above a floor that is relative to the frame."""
    bands = average_to_bands(power)
    mean = bands.mean(1, keepdims=True)
    floor, sounding = DYNAMIC_RANGE * mean + SILENCE, (mean > 0).astype(power.dtype)
    valid = sounding * timeline.previous(sounding) * timeline.following(sounding)
    return Features(jnp.log(bands + floor), jnp.log(power + floor), sounding, valid)


def guess_scene(
    timeline: Timeline, guess: FirstGuess, features: Features, known_noise: Float[Array, " band"] | None = None
) -> tuple[Scene, Bands, Float[Array, "time 1"]]:
    """Find the noise as the low mode of each band, and the level from what stands above it.

    Also returns how likely each band is to hold noise alone, and the broadband log SNR.
    """
    power = timeline.mean(jnp.exp(features.bands), features.valid, guess.smoothing_memory, slow=False)
    smoothed = jnp.log(power + SILENCE)
    prior: dict[str, Any] = {} if known_noise is None else {"prior": known_noise, "prior_frames": NOISE_SAMPLE_FRAMES}
    noise = timeline.mean(smoothed, features.valid, guess.noise_memories[0], **prior)
    for memory, threshold in zip(guess.noise_memories[1:], guess.noise_thresholds, strict=True):
        quiet = features.valid * sigmoid(2 * (threshold - smoothed + noise))
        noise = timeline.mean(smoothed, quiet, memory, **prior)

    noise_power = jnp.exp(noise)
    excess = jnp.maximum(power - noise_power, 0.01 * power)
    loudness = features.valid * jnp.sqrt(excess.mean(1, keepdims=True))
    speech_power = timeline.mean(excess, loudness, guess.level_memory) + SILENCE
    noise_level = jnp.log(noise_power.mean(1, keepdims=True))
    level = jnp.maximum(jnp.log(speech_power.mean(1, keepdims=True)) + guess.level_offset, noise_level - 2)
    colour = jnp.log(speech_power) - level - guess.average_speech
    # The last term switches off bands that the channel has emptied.
    levels = level + guess.colour_share * colour - 1.5 * jnp.log(1 + jnp.exp(jnp.minimum(-5 - colour, 80)))
    return Scene(noise + guess.noise_offset, jnp.full_like(noise, 0.5), levels), quiet, level - noise_level


def _ripple_filter() -> Float[np.ndarray, "bin bin"]:
    """The matrix that takes from each bin the mean of those around it."""
    nearby = np.maximum(1 - abs(np.arange(PITCH_BINS)[:, None] - np.arange(PITCH_BINS)) / 7, 0)
    return (np.eye(PITCH_BINS) - nearby / nearby.sum(0)).astype(np.float32)


def track_pitch(
    timeline: Timeline, pitch: PitchChain, above_noise: Float[Array, "time pitch_bin"]
) -> tuple[Float[Array, "time pitch"], Bins, Bands]:
    """Infer the pitch. Return its posteriors, the comb they predict, and how well each band fits that comb."""
    ripple = matmul(above_noise, _ripple_filter())
    (posteriors,) = timeline.posteriors(pitch.transitions[None], matmul(ripple, TEMPLATE_SCALE * pitch.templates)[None])
    comb = matmul(posteriors, pitch.combs)
    return posteriors, comb, matmul(ripple * comb[:, :PITCH_BINS], to_bands(BANDS, BINS)[:PITCH_BINS])


def _excess(features: Features, scene: Scene) -> Bands:
    """How far each band stands above the noise."""
    return features.sounding * jnp.clip(features.bands - scene.noise, -2, 8)


def decode_speech(
    timeline: Timeline, model: SpeechPass, features: Features, scene: Scene, voicing: Bands, earlier: list[Array]
) -> Speech:
    """Run each region's chain on the density of max(speech, noise), and on cues that include `earlier` posteriors."""
    regions = len(model.transitions)

    def split(values: Array) -> Array:
        return values.reshape(len(values), regions, -1).swapaxes(0, 1)

    def join(values: Array) -> Array:
        return values.swapaxes(0, 1).reshape(values.shape[1], -1)

    y, scales = features.bands, jnp.exp(model.scales)
    masking = scales * (sigmoid((scene.noise - y) / scene.spread) / scene.spread + 1e-3)
    scores = jax.vmap(maximum_scores)(split((y - scene.level) / scales), split(model.means / scales), split(masking))
    excess = _excess(features, scene)
    cues = jnp.hstack(
        [excess, excess - timeline.previous(excess), timeline.following(excess) - excess, voicing, *earlier]
    )
    scores = jnp.exp(model.sharpness) * scores + split(matmul(cues, CUE_SCALE * model.cue_scores))
    posteriors = timeline.posteriors(model.transitions, features.valid * scores)

    expected = join(matmul(posteriors, split(model.means))) + scene.level
    log_odds = jnp.log((sigmoid((expected - y) / scales) + 1e-6) / masking)
    bias = join(matmul(posteriors, split(model.presence_bias))) + model.presence_voicing * voicing
    return Speech(join(posteriors), expected, log_odds, sigmoid(log_odds + bias))


def reestimate_scene(timeline: Timeline, model: SpeechPass, features: Features, scene: Scene, speech: Speech) -> Scene:
    """Learn the noise from the bands that speech leaves free, and the level from those that it holds."""
    y, identity = features.bands, jnp.eye(BANDS, dtype=features.bands.dtype)
    free, held = features.valid * (1 - speech.presence) ** 2, features.valid * speech.presence
    slow = timeline.mean(y, free, model.slow_memory, prior=scene.noise, prior_frames=0.5)
    fast = timeline.mean(y - slow, free, model.fast_memory, slow=False, prior=0.0, prior_frames=0.1)
    noise = slow + matmul(fast, 0.5 * identity + MIXING_SCALE * model.spill) + model.noise_offset
    # A logistic density's variance is 3.3 times its squared scale.
    variance = timeline.mean(
        (y - noise) ** 2 / 3.3, free, model.slow_memory, prior=jnp.exp(2 * model.spread_prior), prior_frames=20
    )
    error = timeline.mean(y - speech.expected, held, model.level_memory, prior=0.0, prior_frames=10)
    return Scene(
        noise, jnp.sqrt(variance), scene.level + matmul(error, 0.7 * identity + MIXING_SCALE * model.level_step)
    )


def design_filter(
    timeline: Timeline,
    weights: FilterWeights,
    features: Features,
    scene: Scene,
    speech: Speech,
    ripples: tuple[Bins, Bins, Bins],
    more_cues: list[Array],
    snr: Float[Array, "time 1"],
) -> Bins:
    """A logistic function of the evidence in each band and bin, over a frame and its two neighbours."""
    ripple, noise_ripple, comb = ripples
    excess, margin = (_excess(features, scene), features.sounding * jnp.clip(speech.expected - scene.noise, -8, 8))
    cues = jnp.hstack([excess, margin, features.sounding * 4 * (speech.presence - 0.5), *more_cues])
    for_next, for_own, for_previous = jnp.split(matmul(cues, CUE_SCALE * weights.cues), 3, axis=1)
    by_state = matmul(speech.posteriors, weights.by_state.reshape(len(weights.by_state), -1))
    offset, snr_slope, ripple_slope, comb_slope = jnp.split(by_state, 4, axis=1)
    own = 0.3 * speech.log_odds + 0.2 * margin + offset + snr_slope * excess + for_own + timeline.previous(for_next)

    logits = spread_to_bins(timeline.settled(own) + timeline.after_settled(for_previous))
    logits += timeline.settled(
        spread_to_bins(ripple_slope) * ripple
        + spread_to_bins(comb_slope) * comb
        + weights.ripples[0] * timeline.previous(ripple)
        + weights.ripples[2] * noise_ripple
    )
    logits += weights.ripples[1] * timeline.after_settled(ripple)
    clean = sigmoid(1.5 * (timeline.settled(snr) - weights.clean_snr))
    return 1 - (1 - clean) * (1 - sigmoid(weights.floor)) * sigmoid(-logits)


def infer(timeline: Timeline, tuning: Tuning, power: Bins, noise_psd: Float[Array, " bin"] | None = None) -> Inference:
    """Guess the scene, track the pitch, alternate speech and scene in each pass, and design the filter."""
    features = measure(timeline, power)
    known_noise = None if noise_psd is None else jnp.log(average_to_bands(noise_psd) + SILENCE)
    scene, quiet, snr = guess_scene(timeline, tuning.first_guess, features, known_noise)

    ripple = features.sounding * jnp.maximum(features.log_power - spread_to_bins(features.bands), -3)
    noise_ripple = timeline.mean(ripple, quiet.mean(1, keepdims=True), tuning.first_guess.level_memory)
    noise = matmul(scene.noise, to_bins(BANDS, BINS)[:, :PITCH_BINS]) + noise_ripple[:, :PITCH_BINS]
    above_noise = features.valid * jnp.maximum(features.log_power[:, :PITCH_BINS] - noise - 0.5, 0)
    pitch_posteriors, comb, voicing = track_pitch(timeline, tuning.pitch, above_noise)

    states: list[Array] = []
    for model in tuning.passes:
        speech = decode_speech(timeline, model, features, scene, voicing, states)
        states.append(POSTERIOR_SCALE * features.sounding * speech.posteriors)
        scene = reestimate_scene(timeline, model, features, scene, speech)
    filters = design_filter(
        timeline, tuning.filter, features, scene, speech, (ripple, noise_ripple, comb), [voicing, *states], snr
    )
    return Inference(filters, speech.posteriors, scene.noise, pitch_posteriors)
