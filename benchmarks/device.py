"""Verification and throughput on whatever device JAX finds. It needs no audio library.

Without funsor, numpyro cannot enumerate, and only float32 on the device is checked against float64.
"""

import importlib.util
import sys
from functools import partial

import jax
import numpy as np

import jaxhmm
from benchmarks.timing import ms, noisy_speech, race, show, speech
from jaxhmm.io.models import BUNDLED
from jaxhmm.parallel import on_cpu
from jaxhmm.training.batch import normalise_gains

CLIP_SECONDS = 10


def work(duration):
    (noisy, sample), model, count = noisy_speech(duration), jaxhmm.load("ar-16k"), duration // CLIP_SECONDS
    clips, noise = jax.device_put(noisy.reshape(count, -1)), jaxhmm.fit_noise(sample, model.framing)
    batch = normalise_gains(jaxhmm.make_batch(np.split(speech(duration), count), model.framing), model.order)

    def on_device(*models):
        return partial(jax.jit(jax.vmap(lambda clip: jaxhmm.enhance(clip, *models).waveform)), clips)

    return {
        "`denoise`, one recording": partial(jaxhmm.denoise, noisy, 16000),
        f"`denoise_batch`, clips of {CLIP_SECONDS} s": partial(jaxhmm.denoise_batch, np.split(noisy, count), 16000),
        "`vmap(enhance)`, log-max": on_device(jaxhmm.load("logmax-16k")),
        "`vmap(enhance)`, MAP": on_device(model, noise),
        "A Baum step, 8 x 12": partial(jaxhmm.em_step, model, batch),
    }


if __name__ == "__main__":
    checks = [(name, check) for name in BUNDLED for check in jaxhmm.verify(name, groups=["float32"])]
    if importlib.util.find_spec("funsor"):
        checks += [("ar-8k", check) for check in jaxhmm.verify("ar-8k", groups=["inference"])]
    rows = ([name, check.name, f"{check.error:.1e}", "ok" if check.passed else "FAIL"] for name, check in checks)
    show("Verification", ["Model", "Check", "Error", "Verdict"], rows)

    duration = 300 if on_cpu() else 3600
    times = {name: race(function, budget=3)[0] for name, function in work(duration).items()}
    rows = ([name, ms(time), f"{duration / time:,.0f}"] for name, time in times.items())
    show(f"{duration // 60} minutes of speech", ["Work", "Time", "Times real time"], rows)
    sys.exit(not all(check.passed for _, check in checks))
