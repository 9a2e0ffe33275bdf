"""Timing side by side, and the audio that is timed."""

import os
import time

import jax
import numpy as np

from jaxhmm import clips
from jaxhmm.experiments.report import table

SPIN_SECONDS = 0.12


def seconds(function):
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def _settled(function):
    """Time a call that begins once the previous contestant's BLAS threads have stopped spinning."""
    start = time.perf_counter()
    while time.perf_counter() - start < SPIN_SECONDS:
        seconds(function)
    return seconds(function)


def race(*functions, rounds=9, budget=10.0):
    """Return each function's median time, warm. They take turns, so that a busy moment costs all alike."""
    for function in functions:
        seconds(function)
    times, deadline = [], time.perf_counter() + budget
    while len(times) < 3 or (len(times) < rounds and time.perf_counter() < deadline):
        times.append([_settled(function) for function in functions])
    return np.median(times, axis=0)


def speech(duration, rate=16000):
    """The bundled clips, looped."""
    return np.resize(np.concatenate([clips.clip(index, rate) for index in range(3)]), round(duration * rate))


def noisy_speech(duration, rate=16000):
    return clips.add_white_noise(speech(duration, rate), snr_db=5)


def ms(duration):
    return f"{1e3 * duration:.3g} ms" if duration < 1 else f"{duration:.2f} s"


def show(title, headings, rows):
    machine = f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores"
    print(table(f"{title} ({machine})", headings, list(rows)), flush=True)
