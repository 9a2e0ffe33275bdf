"""Download the corpus, and write a folder for each kind of sound, as `jaxhmm train` takes them. It needs git."""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy.io import loadmat

from corpus.download import download
from corpus.sources import KINDS, Source
from jaxhmm.logmax.training.sounds import RATE, Sound, unit

LONGEST = {"speech": 600, "noise": 60, "singing": 60, "music": 60, "rooms": 2}  # seconds of a file
SHORTEST, PIECE = 4, 15  # seconds. Shorter sounds are joined, and longer ones cut, so that each minute counts alike
CLEAN_DB = 37  # by which speech must stand over its own pauses


def read(path: Path, seconds: int) -> Sound:
    """Take the first channel, since the sum of two microphones would colour the sound."""
    if path.suffix == ".mat":
        content = loadmat(path, squeeze_me=True)
        sound, rate = content["h_air"].astype(np.float32), int(content["air_info"]["fs"])
    else:
        rate = soundfile.info(path).samplerate
        sound = soundfile.read(path, seconds * rate, dtype="float32", always_2d=True)[0][:, 0]
    return soxr.resample(np.trim_zeros(sound)[: seconds * rate], rate, RATE)


def frame_powers(sound: Sound) -> Sound:
    return sound[: len(sound) // 512 * 512].reshape(-1, 512).var(1)


def is_clean(speech: Sound) -> bool:
    powers = frame_powers(speech)
    pause, loud = np.percentile(powers[powers > 1e-11], [5, 90])
    return bool(loud > pause * 10 ** (CLEAN_DB / 10))


def trimmed(voice: Sound) -> Sound:
    """Leave a quarter of a second of the silence at each end."""
    powers = frame_powers(voice)
    first, last = 512 * np.flatnonzero(powers > powers.max() / 1000)[[0, -1]]
    return voice[max(first - RATE // 4, 0) : last + RATE // 4]


def sounds(kind: str, paths: list[Path], seconds: float) -> Iterator[Sound]:
    """Read usable files, in a random order, until they last `seconds`."""
    for index in np.random.default_rng(0).permutation(len(paths)):
        sound = read(paths[index], LONGEST[kind])
        if len(sound) < (1 if kind == "rooms" else RATE // 2) or np.ptp(sound) < (1e-6 if kind == "rooms" else 1e-3):
            continue
        if kind != "speech" or is_clean(sound):
            sound = trimmed(sound) if kind in ("speech", "singing") else sound
            yield unit(sound)
            if (seconds := seconds - len(sound) / RATE) <= 0:
                return


def pieces(sounds: Iterable[Sound], alone: float) -> Iterator[Sound]:
    """Join the sounds that last under `alone` seconds, and cut long ones."""
    held = np.zeros(0, np.float32)
    for sound in sounds:
        if len(sound) >= alone * RATE:
            yield from np.array_split(sound, max(len(sound) // (PIECE * RATE), 1))
        elif len(held := np.concatenate([held, sound])) >= PIECE * RATE:
            yield held
            held = held[:0]
    if len(held) >= SHORTEST * RATE:
        yield held


def prepare(kind: str, source: Source, downloads: Path) -> Iterator[Sound]:
    speakers = defaultdict(list)
    for who, path in download(source, downloads):
        speakers[who].append(path)
    for paths in speakers.values():
        found = sounds(kind, paths, source.seconds)
        for piece in found if kind == "rooms" else pieces(found, PIECE if kind == "speech" else SHORTEST):
            yield from [piece / abs(piece).max() * 0.99] * source.copies


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to put it all")
    folder = parser.parse_args().folder
    for kind, sources in KINDS.items():
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for number, source in enumerate(sources):
            minutes = 0.0
            for index, piece in enumerate(prepare(kind, source, folder / "downloads")):
                soundfile.write(folder / kind / f"{number:02}-{index:04}.wav", piece, RATE, "PCM_24")
                minutes += len(piece) / RATE / 60
            print(f"{kind}: {minutes:.0f} min from {source.repository}", flush=True)
