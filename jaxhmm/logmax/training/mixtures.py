"""Noisy clips, mixed afresh for every training step.

Making a sound costs about as much as learning from it on a CPU, and far more than on an accelerator. So the host makes
a pool of sounds for many steps, and the device pairs, colours and mixes them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, PRNGKeyArray

from jaxhmm._runtime.parallel import in_parallel
from jaxhmm.logmax.estimator import LogMax
from jaxhmm.logmax.model import FRAMING
from jaxhmm.logmax.training.noises import bystanders, noise
from jaxhmm.logmax.training.sounds import RATE, Recordings, unit
from jaxhmm.logmax.training.wanted import Wanted, wanted
from jaxhmm.models.noise import fit_noise

# How often each thing happens to a clip.
CLEAN, NOISE_ONLY, BAND_LIMITED, BURST, MUTE, SAMPLE, WRONG_SAMPLE = 0.06, 0.035, 0.16, 0.03, 0.09, 0.25, 0.15
BYSTANDERS, BYSTANDER_SNR_DB = 0.2, 2  # the share of the noises; the least SNR at which they are mixed
REACH = 40  # frames. Further than this from the wanted sound, a bystander may be the next speaker
COLOUR_KNOTS = np.geomspace(60, RATE / 2, 9)  # Hz


class Pool(NamedTuple):
    """Sounds to mix. A noise is a quarter longer than a clip, and the rest serves as its sample."""

    wanted: Wanted
    noises: Float[np.ndarray, "*clip more_samples"]
    are_bystanders: Float[np.ndarray, "*clip"]  # 1 or 0


class Mixture(NamedTuple):
    """One example to learn from."""

    clean: Float[Array, " samples"]
    noisy: Float[Array, " samples"]
    weights: Float[Array, " time"]  # bring the noisy frames to about unit power; 0 where anything may come out
    sample_psd: Float[Array, " bin"]  # of a sample of the noise; 0 if there is none
    tolerance: Float[Array, ""]  # the relative error that counts as none
    worth: Float[Array, ""]  # a factor on the penalty for erasing it
    interrupted: Bool[Array, ""] | bool = False  # a lone noise falls in one of its pauses


def make_pool(seed: list[int], recordings: Recordings, size: int, count: int) -> Pool:
    """Make `count` wanted clips of `size` samples, and as many noises."""

    def make(index: int) -> Pool:
        rng = np.random.default_rng([*seed, index])
        talking, longer = rng.random() < BYSTANDERS, size + size // 4
        sound = (bystanders if talking else noise)(rng, recordings, longer)
        return Pool(wanted(rng, recordings, size), unit(sound), np.array(talking, np.float32))

    return jax.tree.map(lambda *leaves: np.stack(leaves, dtype=np.float32), *in_parallel(make, range(count)))


class _Dice:
    """Independent random numbers, drawn all at once because each draw is a kernel of its own."""

    def __init__(self, key: PRNGKeyArray) -> None:
        self._values, self._used = jax.random.uniform(key, (80,), jnp.float32), 0

    def uniform(self, low: Array | float, high: Array | float) -> Float[Array, ""]:
        self._used += 1
        return low + (high - low) * jax.lax.index_in_dim(self._values, self._used - 1, keepdims=False)

    def chance(self, probability: float) -> Array:
        return self.uniform(0, 1) < probability

    def below(self, count: int) -> Array:
        return jnp.minimum(self.uniform(0, count).astype(int), count - 1)

    def gain(self, low_db: Array | float, high_db: Array | float) -> Float[Array, ""]:
        return 10 ** (self.uniform(low_db, high_db) / 20)


def _rms(sound: Array) -> Array:
    return jnp.sqrt(jnp.mean(sound**2)) + 1e-12


def _filtered(dice: _Dice, sound: Array, spread_db: float, passband: tuple[Array, Array]) -> Array:
    """Colour at random, cut to a band, and bring back to the same RMS."""
    frequencies, (bottom, top) = np.fft.rfftfreq(len(sound), 1 / RATE).astype(np.float32), passband
    place = jnp.asarray(np.interp(frequencies, COLOUR_KNOTS, range(len(COLOUR_KNOTS))), jnp.float32)
    colour = sum(
        dice.gain(-spread_db, spread_db) * jnp.maximum(1 - abs(knot - place), 0) for knot in range(len(COLOUR_KNOTS))
    )
    response = colour * jnp.clip((top - frequencies) / 200, 0, 1) * jnp.minimum(frequencies / bottom, 1) ** 3
    spectrum: Complex[Array, " frequency"] = jnp.fft.rfft(sound) * response
    filtered = jnp.fft.irfft(spectrum, len(sound))
    return filtered * _rms(sound) / _rms(filtered)


def _near(voice: Float[Array, " samples"], weights: Float[Array, " time"]) -> Bool[Array, " time"]:
    """Mark the frames within `REACH` of one in which the voice is no more than 10 dB under its usual level."""
    loud = jnp.pad((voice.reshape(-1, FRAMING.hop) ** 2).mean(1), (0, 1)) * weights**2 > 0.1
    return jax.lax.reduce_window(loud, False, jnp.logical_or, (2 * REACH + 1,), (1,), "SAME")


def mix(key: PRNGKeyArray, pool: Pool) -> Mixture:
    """Draw a wanted clip and a noise, send them through a channel, and now and then add a burst or a mute."""
    dice, (count, size) = _Dice(key), pool.wanted.sound.shape
    index = dice.below(count)
    voice, mishap, weights, snr_db, tolerance, worth = (leaf[index] for leaf in pool.wanted)
    index = dice.below(count)
    sound, talking = jnp.roll(pool.noises[index], dice.below(size)), pool.are_bystanders[index] > 0
    snr_db = jnp.where(talking, jnp.maximum(snr_db, BYSTANDER_SNR_DB), snr_db)
    other = pool.noises[dice.below(count)]

    top = jnp.where(dice.chance(0.7), dice.uniform(3400, 4000), dice.uniform(4000, 7500))
    bottom, limited = jnp.where(dice.chance(0.5), dice.uniform(80, 300), 1), dice.chance(BAND_LIMITED)

    def passband(limited: Array) -> tuple[Array, Array]:
        return jnp.where(limited, bottom, 1), jnp.where(limited, top, RATE)

    fate = dice.uniform(0, 1)
    voice = _filtered(dice, voice, 3, passband(limited)) * (fate > NOISE_ONLY)
    sound = _filtered(dice, sound, 5, passband(limited & dice.chance(0.85)))
    level = jnp.where(fate > NOISE_ONLY, dice.gain(-snr_db[1], -snr_db[0]), 1) * (fate < 1 - CLEAN)
    noisy = voice + mishap + level * sound[:size]
    weights *= ~talking | _near(voice, weights)
    weights /= jnp.sqrt((fate > NOISE_ONLY) + level**2 + 1e-12)

    # Users' samples may be at another gain, of another noise, or have speech in them.
    wrong = jnp.where(dice.chance(0.7), other[size:] * dice.gain(-35, 0), voice[: len(sound) - size] * weights.min())
    sample = level * sound[size:] * dice.gain(-3, 3) + dice.chance(WRONG_SAMPLE) * wrong
    sample *= jnp.where(dice.chance(WRONG_SAMPLE), dice.gain(-20, 10), 1)
    sample_psd = fit_noise(sample, FRAMING, LogMax.noise_order).spectra[0, 0]

    seconds, frame_seconds = jnp.arange(size) / RATE, jnp.arange(len(weights)) * FRAMING.hop / RATE
    hiss = jax.random.normal(jax.random.fold_in(key, 0), (size,), jnp.float32)
    start, event = dice.uniform(-0.1, 1) * size / RATE, dice.uniform(0, 1)

    def during(times: Array, length: Array, margin: float = 0) -> Array:
        return (times > start - margin) & (times < start + length + margin)

    # A blast far over the speech: it may go or stay, but the speech around it must stay.
    length = 0.02 * 35 ** dice.uniform(0, 1)
    decay = jnp.exp(-jnp.clip((seconds - start) / length, 0, 1) * jnp.maximum(dice.uniform(-3, 5), 0))
    burst = jnp.where(dice.chance(0.4), hiss, other[:size]) * decay * during(seconds, length)
    noisy += (event < BURST) * burst * dice.gain(12, 45)
    weights *= ~((event < BURST) & during(frame_seconds, length, margin=FRAMING.length / RATE))

    # A muted microphone leaves dither. The noise that follows is still noise, even if nobody speaks for a while.
    length, opening = dice.uniform(0.5, 5), dice.chance(0.4)

    def muted_at(times: Array) -> Array:
        return (event > 1 - MUTE) & jnp.where(opening, times < 0.7 * start, during(times, length))

    muted = muted_at(seconds)
    waiting = voice * muted_at(seconds - jnp.clip(dice.uniform(-2, 3), 0, length))
    voice, noisy = voice - waiting, noisy - waiting
    dither = hiss * level * dice.gain(-85, -25)
    return Mixture(
        jnp.where(muted, 0, voice),
        jnp.where(muted, dither, noisy),
        weights,
        dice.chance(SAMPLE) * sample_psd,
        tolerance,
        worth,
        mishap.any(),
    )
