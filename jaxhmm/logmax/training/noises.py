"""Noise to train on: recordings, and synthetic kinds that a few recordings cannot cover."""

import numpy as np
from numpy.random import Generator
from scipy import fft

from jaxhmm.logmax.training.rooms import reverberant
from jaxhmm.logmax.training.sounds import (
    RATE,
    Recordings,
    Sound,
    coloured,
    decibels,
    equaliser,
    excerpt,
    faded,
    log_uniform,
    pick,
    timbre,
    tone,
    unit,
    varied,
    wander,
    white,
)

KINDS = {"recorded": 0.42, "babble": 0.23, "knocks": 0.18, "hiss": 0.07, "mains": 0.08, "motor": 0.02}
SECOND_NOISE, CHANGE = 0.33, 0.12  # how often each happens to a clip


def hiss(rng: Generator, size: int) -> Sound:
    """Coloured noise, steady or swelling."""
    spectrum = white(rng, 2 * (size // 2 + 1)).view(np.complex64)
    slope = np.linspace(1, 80, len(spectrum), dtype=np.float32) ** np.float32(-rng.uniform(0, 1))
    sound = fft.irfft(spectrum * slope * equaliser(rng, len(spectrum), rng.uniform(0, 9)), size)
    knots = int(log_uniform(rng, 0.3, 15) * size / RATE)
    return sound * decibels(wander(rng, size, knots) * rng.choice([0, rng.uniform(0, 8)]))


def mains(rng: Generator, size: int) -> Sound:
    """From a plain hum to a buzz. Unlike a held vowel, it has one of four pitches, and goes on under the speech."""
    numbers = np.arange(1, log_uniform(rng, 1.5, 12) if rng.random() < 0.3 else rng.uniform(12, 80))
    levels = numbers ** -rng.uniform(0, 1.6) * decibels(rng.uniform(0, 6) * white(rng, len(numbers)))
    levels[1::2] *= rng.choice([1, 1, rng.random()])  # a symmetric load has weak even harmonics
    phases = np.exp(2j * np.pi * (rng.random(len(numbers)) if rng.random() < 0.7 else rng.choice([0, 0.25])))
    pitch = np.full(size, rng.choice([50, 60, 100, 120]) * (1 + 0.002 * rng.normal()))
    return tone(levels * phases, pitch) + unit(hiss(rng, size)) * decibels(rng.uniform(-45, -3))


def motor(rng: Generator, size: int) -> Sound:
    """Motors and whines, over some hiss. They are lower or higher than a voice, since a held note is wanted."""
    sound = np.zeros(size, np.float32)
    for _ in range(rng.integers(1, 4)):
        drift = log_uniform(rng, 1e-4, 0.03) * wander(rng, size, int(rng.integers(1, 9)))
        pitch = log_uniform(rng, 25, 85) if rng.random() < 0.7 else log_uniform(rng, 900, 5000)
        sound += tone(timbre(rng), pitch * (1 + drift))
    return unit(sound) + unit(hiss(rng, size)) * decibels(rng.uniform(-20, 8))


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


def mishap(rng: Generator, recordings: Recordings, size: int) -> Sound:
    """One slam, a few clicks, or a gust of wind, in at most `size` samples."""
    kind = pick(rng, {"recorded": 0.45, "slam": 0.2, "clicks": 0.23, "gust": 0.12})
    length = min(int(RATE * (rng.uniform(0.6, 2.5) if kind == "gust" else log_uniform(rng, 0.15, 1.5))), size)
    if kind == "recorded" and recordings.noise:
        source = max((excerpt(rng, recordings.noise, 4 * RATE) for _ in range(4)), key=lambda cut: unit(cut).max())
        return faded(np.roll(source, RATE // 30 - abs(source).argmax())[:length], 0.01, 0.8 * length / RATE)
    frequencies = fft.rfftfreq(length, 1 / RATE).astype(np.float32)
    corner, steepness = log_uniform(rng, 60, 700 if kind == "gust" else 6000), rng.uniform(1, 3)
    dull = fft.irfft(fft.rfft(white(rng, length)) / (1 + (frequencies / corner) ** np.float32(steepness)), length)
    if kind == "gust":
        return dull * np.hanning(length).astype(np.float32) * decibels(rng.uniform(0, 5) * wander(rng, length, 15))
    if kind == "clicks":
        impulses = np.zeros(length, np.float32)
        impulses[rng.integers(length, size=rng.integers(1, 7))] = 1
        ring = int(log_uniform(rng, 2, 2500))
        sound = np.convolve(impulses, white(rng, ring) * decibels(np.linspace(0, -40, ring)))[:length]
    else:
        sound = dull * decibels(np.linspace(0, -rng.uniform(40, 80), length))
    return coloured(rng, sound, rng.uniform(0, 5))


def babble(rng: Generator, recordings: Recordings, size: int) -> Sound:
    """A crowd across a room. It has four voices or more, since a lone voice is never noise."""
    count = int(log_uniform(rng, 4, 18))
    voices = np.sum([unit(excerpt(rng, recordings.speech, size)) * decibels(3 * rng.normal()) for _ in range(count)], 0)
    crowd = reverberant(rng, recordings.rooms, voices, rng.uniform(0.3, 1.7), rng.uniform(-12, 10))
    return unit(coloured(rng, crowd, 6)) + unit(hiss(rng, size)) * decibels(rng.uniform(-30, -5))


def bystanders(rng: Generator, recordings: Recordings, size: int) -> Sound:
    """One to three people who talk on and off in the same room. They count as noise only beside a louder talker."""
    voices = [
        varied(rng, recordings.speech, size, speed=1.45, spread_db=3)
        * decibels(rng.uniform(0, 8) * wander(rng, size, int(rng.uniform(0.5, 3) * size / RATE)))
        for _ in range(rng.integers(1, 4))
    ]
    heard = reverberant(rng, recordings.rooms, np.sum(voices, axis=0), rng.uniform(0.3, 1.3), rng.uniform(-14, 4))
    return unit(coloured(rng, heard, 5)) + unit(hiss(rng, size)) * decibels(rng.uniform(-28, -4))


def _blend(rng: Generator, recordings: Recordings, size: int) -> Sound:
    kind = pick(rng, KINDS)
    if kind == "recorded" and recordings.noise:
        sound = varied(rng, recordings.noise, size, speed=1.6, spread_db=rng.uniform(0, 7))
    elif kind == "babble":
        sound = babble(rng, recordings, size)
    else:
        sound = {"knocks": knocks, "mains": mains, "motor": motor}.get(kind, hiss)(rng, size)
    if rng.random() < SECOND_NOISE:
        return unit(unit(sound) + _blend(rng, recordings, size) * decibels(rng.uniform(-15, 0)))
    return unit(sound)


def noise(rng: Generator, recordings: Recordings, size: int) -> Sound:
    """One or more noises at unit RMS, which now and then give way in mid-clip to others at another level."""
    sound = _blend(rng, recordings, size)
    if rng.random() < CHANGE:
        cut = rng.integers(size)
        sound[cut:] = _blend(rng, recordings, size)[cut:] * decibels(rng.uniform(-9, 9))
    return unit(sound)
