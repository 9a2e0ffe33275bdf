"""Whole processes: how soon `jaxhmm` starts, and `jaxhmm denoise` against a noisereduce script."""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.timing import ms, noisy_speech, race, seconds, show

FILES = 500
SCRIPT = """
import pathlib, sys, noisereduce, soundfile
for path in pathlib.Path(sys.argv[1]).iterdir():
    audio, rate = soundfile.read(path)
    soundfile.write(pathlib.Path(sys.argv[2], path.name), noisereduce.reduce_noise(y=audio, sr=rate), rate)
"""


def commands(root, name, durations):
    """Write a folder of files, and return the two commands that clean it. jaxhmm's cache starts empty."""
    (folder := root / name).mkdir()
    audio, runs = noisy_speech(max(durations)).waveform, itertools.count()
    for index, duration in enumerate(durations):
        soundfile.write(folder / f"{index}.wav", audio[: round(16000 * duration)], 16000)

    def run(*arguments):
        (output := root / f"{name}-{next(runs)}").mkdir()
        environment = os.environ | {"XDG_CACHE_HOME": str(root / f"{name}-cache")}
        subprocess.run([sys.executable, *arguments, output], env=environment, check=True, capture_output=True)

    return lambda: run("-m", "jaxhmm", "denoise", folder, "-o"), lambda: run("-c", SCRIPT, folder)


def python(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True).returncode


def show_start(short_file):
    """Time what a user waits for before any long work. Starting JAX is the floor for all but --help."""
    helped, started, cleaned = race(
        python("-m", "jaxhmm", "--help"), python("-c", "import jax; jax.devices()"), short_file, budget=15
    )
    rows = {"`jaxhmm --help`": helped, "Starting JAX": started, "One file of 5 s, beyond that": cleaned - started}
    show("Starting, on later runs", ["Work", "Time"], ([work, ms(time)] for work, time in rows.items()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        one = commands(Path(root), "one", [5])
        if sys.argv[1:] == ["start"]:  # needs no peer
            sys.exit(show_start(one[0]))
        many = commands(Path(root), "many", np.random.default_rng(0).uniform(1, 8, FILES))
        seconds(one[1])  # so that both find their libraries in memory
        times = {
            "One file of 5 s, first run": tuple(map(seconds, one)),
            "One file of 5 s, later runs": race(*one, budget=20),
            f"{FILES} files of 1 to 8 s, first run": tuple(map(seconds, many)),
            f"{FILES} files of 1 to 8 s, second run": tuple(map(seconds, many)),
        }
        show_start(one[0])
    rows = ([work, ms(ours), ms(peer), f"{peer / ours:.2f}x"] for work, (ours, peer) in times.items())
    show("The command line", ["Work", "jaxhmm", "noisereduce", "Ratio"], rows)
