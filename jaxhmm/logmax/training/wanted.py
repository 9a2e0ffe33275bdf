"""Sound that a denoiser must keep: speech, and also whispers, held notes, music, large rooms and quiet talkers."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy import fft, ndimage, signal

from jaxhmm.dsp.stft import num_frames
from jaxhmm.logmax.model import FRAMING
from jaxhmm.logmax.training import music
from jaxhmm.logmax.training.noises import mishap
from jaxhmm.logmax.training.rooms import reverberant
from jaxhmm.logmax.training.sounds import (
    RATE,
    Recordings,
    Sound,
    coloured,
    decibels,
    faded,
    high_passed,
    log_uniform,
    pick,
    tone,
    unit,
    varied,
    wander,
    white,
)

KINDS = {
    "speech": 0.76,
    "cry": 0.03,
    "whisper": 0.015,
    "singing": 0.04,
    "music": 0.035,
    "drums": 0.015,
    "room": 0.04,
    "step": 0.065,
}
SNR_DB = {
    "speech": (-3, 22), "whisper": (10, 45), "singing": (12, 42), "music": (18, 42), "drums": (22, 42),
    "cry": (15, 42), "room": (8, 40), "step": (5, 30),
}  # fmt: skip
# The relative error under which a clip stops pulling on the model. Sounds other than speech come with little noise, so
# without more room they would take most of the gradient, for errors that nobody hears.
SPEECH_TOLERANCE, OTHER_TOLERANCE = 0.004, 0.015
# A held note is so like a hum, and a quiet talker so like the pause after a loud one, that erasing them must cost more.
FRAGILE, FRAGILE_WORTH = ("singing", "cry", "room", "step"), 3
# How often each thing happens to a clip.
LIGHT_NOISE, SMALL_ROOM, PAUSE, NEW_TALKER, SYNTHETIC, LOUDSPEAKER = 0.06, 0.12, 0.35, 0.3, 0.4, 0.35
INFRASOUND = 0.2  # of the talkers
MISHAP = 0.12  # of the clips of speech


class Wanted(NamedTuple):
    """A clip to keep, and how to mix and judge it."""

    sound: Float[np.ndarray, "*clip samples"]
    mishap: Float[np.ndarray, "*clip samples"]  # a lone noise in one of its pauses, or silence
    weights: Float[np.ndarray, "*clip time"]  # bring each frame to the level of the quietest talker, whose RMS is 1
    snr_db: Float[np.ndarray, "*clip 2"]  # the lowest and the highest at which to mix it
    tolerance: Float[np.ndarray, "*clip"]
    worth: Float[np.ndarray, "*clip"]


def _stretch(rng: Generator, size: int, shortest: float, longest: float) -> slice:
    """A random stretch of so many seconds, which is at an end of the clip more often than by chance."""
    length = min(int(rng.uniform(shortest, longest) * RATE), size)
    start = int(np.clip(rng.integers(-RATE, size - length + RATE), 0, size - length))
    return slice(start, start + length)


def _splice(rng: Generator, sound: Sound, where: slice, other: Float[np.ndarray, " enough"]) -> None:
    """Put the start of `other` in place of a stretch, with or without a breath on each side."""
    length = where.stop - where.start
    before, after = (int(rng.choice([0, rng.uniform(0, min(0.6 * RATE, length / 4))])) for _ in range(2))
    sound[: where.start], sound[where.stop :] = (
        faded(sound[: where.start], 1e-4, 0.03),
        faded(sound[where.stop :], 0.03, 1e-4),
    )
    sound[where] = np.pad(faded(other[: length - before - after], *rng.uniform(0.005, 0.1, 2)), (before, after))


def _infrasound(rng: Generator, size: int) -> Sound:
    """What breath and handling leave under 35 Hz in many clean recordings. Nobody hears it, so it need not go."""
    slow = fft.rfftfreq(size, 1 / RATE) < rng.uniform(15, 35)
    sound = fft.irfft(fft.rfft(white(rng, size)) * slow, size)
    return unit(sound * decibels(4 * wander(rng, size, 4 * size // RATE)))


def _talker(rng: Generator, recordings: Recordings, size: int) -> Sound:
    voice = varied(rng, recordings.speech, size, speed=1.18, spread_db=rng.uniform(0, 4))
    if rng.random() < INFRASOUND:
        voice = unit(voice + _infrasound(rng, size) * decibels(rng.uniform(-24, -11)))
    if rng.random() < SMALL_ROOM:
        return reverberant(rng, recordings.rooms, voice, rng.uniform(0.1, 0.4), rng.uniform(6, 18))
    return voice


def _in_large_room(rng: Generator, recordings: Recordings, sound: Sound) -> Sound:
    heard = reverberant(rng, recordings.rooms, sound, log_uniform(rng, 0.4, 3), rng.uniform(-18, 6))
    heard = high_passed(heard, rng.uniform(150, 900)) if rng.random() < LOUDSPEAKER else heard
    return unit(coloured(rng, heard, rng.uniform(0, 6)))


def _whispered(rng: Generator, voice: Sound) -> Sound:
    """Give noise the voice's spectral envelope, from frames too short to show harmonics, and thin out the bass."""
    spectra, breath = (signal.stft(sound, nperseg=192)[2] for sound in (voice, white(rng, len(voice))))
    power = ndimage.gaussian_filter(abs(spectra) ** 2, (rng.uniform(0.8, 1.6), 1))
    whisper = signal.istft(breath * power ** np.float32(rng.uniform(0.35, 0.5)))[1][: len(voice)]
    return unit(high_passed(whisper.astype(np.float32), rng.uniform(300, 1600)))


def _cry(rng: Generator, recordings: Recordings, size: int) -> Sound:
    """A shout or a scream: a high voice, gliding, rough and overdriven."""
    if rng.random() < 0.4:
        voice = varied(rng, recordings.singing or recordings.speech, size, speed=2.2, spread_db=4)
    else:
        glide = rng.uniform(0.03, 0.3) * wander(rng, size, 5) + log_uniform(rng, 0.003, 0.08) * wander(
            rng, size, size // 80
        )
        voice = tone(np.arange(1, 30) ** -rng.uniform(0, 1.5) + 0j, log_uniform(rng, 250, 2200) * 2**glide)
        roughness = decibels(rng.uniform(0, 6) * wander(rng, size, size // 150))
        voice = music.resonated(rng, (voice + white(rng, size) * decibels(rng.uniform(-30, -3))) * roughness)
    voice = high_passed(np.tanh(log_uniform(rng, 0.2, 4) * voice), rng.uniform(300, 1000))
    return unit(faded(voice, *rng.uniform(0.02, 0.15, 2)))


def _song(rng: Generator, recordings: Recordings, kind: str, size: int) -> tuple[Sound, bool]:
    """Singing, music or drums, and whether it could go on for ever without becoming a hum."""
    given = getattr(recordings, kind, ())
    if rng.random() < SYNTHETIC or not given:
        sound, endless = getattr(music, kind)(rng, size), kind != "singing"
    else:
        sound, endless = varied(rng, given, size, speed=1.45, spread_db=rng.uniform(0, 5)), True
    if kind == "music" and rng.random() < 0.3:
        other = pick(rng, {"music": 0.3, "drums": 0.4, "singing": 0.3})
        sound = unit(sound + _song(rng, recordings, other, size)[0] * decibels(rng.uniform(-8, 4)))
    if rng.random() < 0.25:
        sound = reverberant(rng, recordings.rooms, sound, rng.uniform(0.3, 1.7), rng.uniform(-7, 12))
    return unit(sound), endless


def _interrupt(rng: Generator, recordings: Recordings, sound: Sound) -> Sound:
    """Make a pause in the sound, and return a lone noise that falls inside it."""
    pause, noise = _stretch(rng, len(sound), 1, min(4, 0.5 * len(sound) / RATE + 1)), np.zeros_like(sound)
    _splice(rng, sound, pause, noise)
    room = pause.stop - pause.start
    event = mishap(rng, recordings, room * 4 // 5)
    start = pause.start + int(rng.uniform(0.15, 0.85) * (room - len(event)))
    loudest = np.sqrt(ndimage.uniform_filter1d(event**2, RATE // 10, mode="constant").max()) + 1e-9
    noise[start : start + len(event)] = event / loudest * decibels(rng.uniform(-12, 18))
    return noise


def wanted(rng: Generator, recordings: Recordings, size: int) -> Wanted:
    """Draw a clip of `size` samples."""
    kind, sound, gains = pick(rng, KINDS), _talker(rng, recordings, size), np.ones(size, np.float32)
    if rng.random() < NEW_TALKER:
        _splice(rng, sound, _stretch(rng, size, 2, 6), _talker(rng, recordings, size) * decibels(rng.normal(0, 4)))
    if rng.random() < PAUSE:
        _splice(rng, sound, _stretch(rng, size, 0.3, min(rng.choice([2, 7]), 0.7 * size / RATE)), np.zeros_like(sound))
    interrupted = kind == "speech" and rng.random() < MISHAP
    noise = _interrupt(rng, recordings, sound) if interrupted else np.zeros_like(sound)

    if kind in ("singing", "music", "drums"):
        (song, endless), place = _song(rng, recordings, kind, size), rng.random()
        if endless and place < (0.2 if kind == "singing" else 0.45):
            sound = song
        elif kind == "music" and place > 0.85:
            sound += song * decibels(rng.uniform(-12, 0))
        else:
            where = _stretch(rng, size, 3 if kind == "drums" else 1, 9 if endless else 6.5)
            _splice(rng, sound, where, song * decibels(rng.uniform(-6, 10)))
    elif kind == "cry":
        for _ in range(2):
            where = _stretch(rng, size, 0.4, 2)
            _splice(rng, sound, where, _cry(rng, recordings, where.stop - where.start) * decibels(rng.uniform(-3, 15)))
    elif kind in ("room", "whisper"):
        whole = rng.random() < 0.6
        voice = sound if whole else _talker(rng, recordings, size)
        voice = _whispered(rng, voice) if kind == "whisper" else _in_large_room(rng, recordings, voice)
        if whole:
            sound = voice
        else:
            _splice(rng, sound, _stretch(rng, size, 2, 8), voice)
    elif kind == "step":
        where, other = _stretch(rng, size, 1.5, 6), _talker(rng, recordings, size)
        _splice(rng, sound, where, _in_large_room(rng, recordings, other) if rng.random() < 0.7 else other)
        gains[where] = decibels(rng.choice([-1, -1, 1]) * rng.uniform(6, 36))
        gains /= gains.min()

    # A frame spans two hops, and a filter spreads it over its neighbours.
    hops = np.pad(gains[:: FRAMING.hop], 3, "edge")
    loudest = np.lib.stride_tricks.sliding_window_view(hops, 6).max(1)[: num_frames(size, FRAMING)]
    snr_db = (15, 45) if rng.random() < (0.7 if interrupted else LIGHT_NOISE) else SNR_DB[kind]
    tolerance = SPEECH_TOLERANCE if kind == "speech" else OTHER_TOLERANCE
    terms = (np.array(each, np.float32) for each in (snr_db, tolerance, FRAGILE_WORTH if kind in FRAGILE else 1))
    return Wanted(unit(sound) * gains, noise, 1 / loudest, *terms)
