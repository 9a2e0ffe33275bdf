"""Pairs of clean and noisy clips, mixed afresh for every training step."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy import fft

from jaxhmm.training.logmax import noises
from jaxhmm.training.logmax.noises import RATE, Sound, decibels, unit

# How often each thing happens to a clip.
CLEAN, NOISE_ONLY, BAND_LIMITED, PAUSE, ROOM, CHANGE, SECOND_NOISE = 0.07, 0.02, 0.18, 0.35, 0.12, 0.15, 0.35
NOISE_KINDS = {"recorded": 0.36, "knocks": 0.24, "babble": 0.19, "hiss": 0.09, "hum": 0.08, "notes": 0.04}
SNR_DB = (-3, 22)
REUSE = 4  # mixtures that each sound appears in, since making one costs half as much as learning from it


def _voice(rng: Generator, speech: Sequence[Sound], size: int) -> Sound:
    voice = noises.varied(rng, speech, size, speed=1.18, spread_db=rng.uniform(0, 4))
    if rng.random() < ROOM:
        voice = noises.reverberant(rng, voice, rng.uniform(0.1, 0.4), rng.uniform(6, 18))
    if rng.random() < PAUSE:
        length = rng.uniform(0.05, 0.45) * size
        distance = abs(np.arange(size, dtype=np.float32) - np.float32(rng.choice([length / 2, rng.uniform(0, size)])))
        voice *= np.clip((distance - np.float32(length / 2)) / (0.05 * RATE), 0.003, 1)
    return voice


def _noise(rng: Generator, speech: Sequence[Sound], recordings: Sequence[Sound], size: int) -> Sound:
    kind = rng.choice(list(NOISE_KINDS), p=list(NOISE_KINDS.values()))
    if kind == "recorded" and recordings:
        sound = noises.varied(rng, recordings, size, speed=1.6, spread_db=rng.uniform(0, 7))
    elif kind == "babble":
        sound = noises.babble(rng, speech, size)
    else:
        sound = {"knocks": noises.knocks, "hum": noises.hum, "notes": noises.notes}.get(kind, noises.hiss)(rng, size)
    if rng.random() < SECOND_NOISE:
        return unit(unit(sound) + _noise(rng, speech, recordings, size) * decibels(rng.uniform(-15, 0)))
    return unit(sound)


def _changing(rng: Generator, make: Callable[[], Sound]) -> Sound:
    """Now and then, switch in mid-clip to another sound at another level."""
    sound = make()
    if rng.random() < CHANGE:
        cut = rng.integers(len(sound))
        sound[cut:] = make()[cut:] * decibels(rng.uniform(-9, 9))
    return sound


def _mix(rng: Generator, voice: Sound, noise: Sound) -> Float[np.ndarray, "2 samples"]:
    if rng.random() < BAND_LIMITED:
        frequencies = fft.rfftfreq(len(voice), 1 / RATE).astype(np.float32)
        top = rng.uniform(3400, 4000) if rng.random() < 0.7 else rng.uniform(4000, 7500)
        bottom = rng.uniform(80, 300) if rng.random() < 0.5 else 1.0
        passband = np.clip((top - frequencies) / 200, 0, 1) * np.minimum(frequencies / bottom, 1) ** 3
        voice = fft.irfft(fft.rfft(voice) * passband)
        if rng.random() < 0.85:
            noise = fft.irfft(fft.rfft(noise) * passband)
    kind = rng.random()
    voice = unit(voice) * (kind > NOISE_ONLY)
    noisy = voice + unit(noise) * decibels(-rng.uniform(*SNR_DB)) * (kind < 1 - CLEAN)
    return np.stack([voice, noisy], dtype=np.float32) / np.float32(np.std(noisy) + 1e-12)


def mixtures(
    rng: Generator, speech: Sequence[Sound], recordings: Sequence[Sound], size: int, count: int
) -> Iterator[Float[np.ndarray, "2 samples"]]:
    """Yield `count` pairs of a clean clip and its noisy version, the noisy one at unit RMS."""
    pool = -(-count // REUSE)
    voices = [_changing(rng, lambda: _voice(rng, speech, size)) for _ in range(pool)]
    sounds = [_changing(rng, lambda: _noise(rng, speech, recordings, size)) for _ in range(pool)]
    for index in range(count):
        yield _mix(rng, voices[index % pool], sounds[(index + 17 * (index // pool)) % pool])
