"""Random sounds, for the kinds of noise that a few recordings cannot cover. All are at the model's rate."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy import fft

from jaxhmm.models.logmax import FRAMING

RATE = FRAMING.rate
Sound = Float[np.ndarray, " samples"]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def decibels(value: np.ndarray | float) -> np.ndarray:
    return np.exp(np.float32(np.log(10) / 20) * np.asarray(value, np.float32))


def unit(sound: Sound) -> Sound:
    """Scale to unit RMS, unless silent."""
    return sound / np.float32(np.sqrt(np.mean(np.square(sound))) + 1e-12)


def white(rng: Generator, size: int) -> Sound:
    return rng.standard_normal(size, np.float32)


def wander(rng: Generator, size: int, knots: int) -> Sound:
    """A random curve of unit spread, straight between `knots` points."""
    heights, span = white(rng, knots + 2), -(-size // (knots + 1))
    return (heights[:-1, None] + np.diff(heights)[:, None] * np.arange(span, dtype=np.float32) / span).ravel()[:size]


def equaliser(rng: Generator, num_bins: int, spread_db: float) -> Float[np.ndarray, " bin"]:
    """A random gain curve with a tilt and bumps, smooth in log frequency."""
    octaves = np.log2(np.linspace(60, RATE / 2, 256) / 60) / np.log2(RATE / 120)
    curve = spread_db * (
        wander(rng, 256, int(rng.integers(2, 14)))[(octaves * 255).astype(int)] + 2 * rng.normal() * octaves
    )
    return np.repeat(decibels(np.convolve(np.pad(curve, 1, "edge"), [0.25, 0.5, 0.25], "valid")), -(-num_bins // 256))[
        :num_bins
    ]


def coloured(rng: Generator, sound: Sound, spread_db: float) -> Sound:
    spectrum = fft.rfft(sound)
    return fft.irfft(spectrum * equaliser(rng, len(spectrum), spread_db), len(sound))


def excerpt(rng: Generator, recordings: Sequence[Sound], size: int) -> Sound:
    """Cut `size` samples, starting anywhere, and loop a recording that is too short."""
    recording = recordings[int(rng.integers(len(recordings)))]
    start = rng.integers(max(len(recording) - size, len(recording) // 2) + 1)
    cut = recording[start : start + size]
    return np.asarray(np.concatenate([cut, np.resize(recording[:size], size - len(cut))]), np.float32)


def varied(rng: Generator, recordings: Sequence[Sound], size: int, speed: float, spread_db: float) -> Sound:
    """An excerpt at up to `speed` times faster or slower, equalised."""
    spectrum = fft.rfft(
        excerpt(rng, recordings, fft.next_fast_len(int(size * log_uniform(rng, 1 / speed, speed)), real=True))
    )
    spectrum = spectrum[: size // 2 + 1]
    return unit(fft.irfft(spectrum * equaliser(rng, size // 2 + 1, spread_db)[: len(spectrum)], size))


def reverberant(rng: Generator, sound: Sound, decay_seconds: float, direct_db: float) -> Sound:
    """Convolve, circularly, with a direct path and a tail that falls by 60 dB in `decay_seconds`."""
    length = min(int(decay_seconds * RATE), len(sound))
    response = unit(white(rng, length) * decibels(np.linspace(0, -60, length))) / np.float32(np.sqrt(length))
    response[0] = decibels(direct_db)
    return unit(fft.irfft(fft.rfft(sound) * fft.rfft(response, len(sound)), len(sound)))


def hiss(rng: Generator, size: int) -> Sound:
    """Coloured noise, steady or swelling."""
    spectrum = white(rng, 2 * (size // 2 + 1)).view(np.complex64)
    slope = np.linspace(1, 80, len(spectrum), dtype=np.float32) ** np.float32(-rng.uniform(0, 1))
    sound = fft.irfft(spectrum * slope * equaliser(rng, len(spectrum), rng.uniform(0, 9)), size)
    knots = int(log_uniform(rng, 0.3, 15) * size / RATE)
    return sound * decibels(wander(rng, size, knots) * rng.choice([0, rng.uniform(0, 8)]))


def _harmonic(rng: Generator, frequency: Sound) -> Sound:
    """A tone of random timbre that follows `frequency` in Hz."""
    period = 4096
    count = int(np.clip(RATE / 2 / frequency.max(), 1, log_uniform(rng, 1, 80)))
    partials = (
        white(rng, 2 * count).view(np.complex64)
        * decibels(6 * white(rng, count))
        / np.arange(1, count + 1) ** rng.uniform(0, 1.5)
    )
    cycle = unit(fft.irfft(np.concatenate([[0], partials]), period).astype(np.float32))
    return cycle[(np.cumsum(frequency, dtype=float) * (period / RATE)).astype(int) % period]


def hum(rng: Generator, size: int) -> Sound:
    """Motors and whines, over some hiss."""
    tones = [
        _harmonic(
            rng,
            log_uniform(rng, 25, rng.choice([300, 5000]))
            * (1 + log_uniform(rng, 1e-4, 0.03) * wander(rng, size, int(rng.integers(1, 9)))),
        )
        for _ in range(rng.integers(1, 4))
    ]
    return unit(np.sum(tones, axis=0)) + unit(hiss(rng, size)) * decibels(rng.uniform(-20, 8))


def notes(rng: Generator, size: int) -> Sound:
    """Struck and held tones: music, beeps and squeaks."""
    sound, centre, glide = np.zeros(size, np.float32), log_uniform(rng, 150, 2500), rng.choice([0, 0.1])
    for start in rng.integers(size - 1, size=rng.integers(2, 25)):
        length = min(int(log_uniform(rng, 0.08, 1.5) * RATE), size - start)
        pitch = centre * 2 ** (rng.integers(-12, 13) / 12 + glide * wander(rng, length, 3))
        sound[start : start + length] += _harmonic(rng, pitch) * decibels(np.linspace(0, -rng.uniform(3, 50), length))
    return reverberant(rng, sound, rng.uniform(0.1, 1), rng.uniform(-3, 12))


def knocks(rng: Generator, size: int) -> Sound:
    """Impacts, random or regular, lone or in crackling clusters: keys, steps, crockery, machinery."""
    sound = np.zeros(size, np.float32)
    for _ in range(rng.integers(1, 4)):
        gap, jitter = log_uniform(rng, 0.07, 2) * RATE, rng.choice([0.02, 0.3, 1])
        times = np.cumsum(gap * np.exp(jitter * rng.normal(size=int(size / gap) + 1))) + rng.integers(size)
        grains = int(rng.choice([1, log_uniform(rng, 2, 60)]))
        times = times[:, None] + rng.exponential(log_uniform(rng, 0.01, 0.1) * RATE, (len(times), grains))
        impulses = np.zeros(size, np.float32)
        impulses[times.astype(int) % size] = decibels(
            rng.uniform(1, 7) * rng.normal(size=(len(times), 1))
        ) * rng.laplace(size=times.shape)
        length = min(int(log_uniform(rng, 0.01, 0.7) * RATE), size)
        body = white(rng, length)
        for _ in range(rng.choice([0, int(rng.integers(1, 8))])):
            body += rng.uniform(0, 4) * np.sin(
                2 * np.pi * log_uniform(rng, 50, 7000) / RATE * np.arange(length, dtype=np.float32)
            )
        envelope = decibels(np.linspace(0, -60, length)) + decibels(np.linspace(rng.uniform(0, 20), -400, length))
        spectrum = fft.rfft(impulses) * fft.rfft(body * envelope, size)
        slope = np.linspace(1, 80, len(spectrum), dtype=np.float32) ** np.float32(-rng.uniform(0, 1.2))
        sound += unit(fft.irfft(spectrum * slope * equaliser(rng, len(spectrum), 7), size)) * decibels(
            rng.uniform(-10, 0)
        )
    return unit(sound) + unit(hiss(rng, size)) * decibels(rng.uniform(-35, -3))


def babble(rng: Generator, speech: Sequence[Sound], size: int) -> Sound:
    """Other people talking, across a room."""
    voices = [
        unit(excerpt(rng, speech, size)) * decibels(3 * rng.normal()) for _ in range(int(log_uniform(rng, 1, 14)))
    ]
    direct_db = rng.uniform(-15, -3 if len(voices) < 3 else 8)
    crowd = reverberant(rng, np.sum(voices, axis=0), rng.uniform(0.4, 1.8), direct_db)
    return unit(coloured(rng, crowd, 5)) + unit(hiss(rng, size)) * decibels(rng.uniform(-30, -3))
