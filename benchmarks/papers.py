"""MAP, CMAP and a Baum step against NumPy + hmmlearn doing the same work, after checking that they agree.

`denoise` also measures the speech's level, which the other two are given.
"""

from functools import partial

import jax
import numpy as np

import jaxhmm
from benchmarks import reference
from benchmarks.timing import ms, noisy_speech, race, show, speech
from jaxhmm.estimators.map import FILTER_FLOOR
from jaxhmm.models.spectral import model_level
from jaxhmm.training.batch import normalise_gains

MINUTES = 5


def enhancement(name, estimator):
    model = jaxhmm.load(name)
    rate, level = model.framing.rate, model_level(model)
    clean = speech(60 * MINUTES, rate)
    noisy, sample = jaxhmm.clips.add_white_noise(clean / clean.std(), snr_db=5)
    noise = jaxhmm.fit_noise(sample, model.framing)
    settings = estimator.iterations, estimator.first_gain, estimator.floor, isinstance(estimator, jaxhmm.CMAP)
    arguments = (noisy, *jax.device_get((model, noise)), *settings)
    waveform = jax.jit(lambda *models: jaxhmm.enhance(*models, estimator, level=level).waveform)
    assert jaxhmm.metrics.snr(reference.enhance(*arguments), waveform(noisy, model, noise)) > 40
    whole, in_blocks, peer = race(
        lambda: np.asarray(waveform(noisy, model, noise)),
        lambda: jaxhmm.denoise(noisy, rate, method=estimator, model=model, noise=noise),
        lambda: reference.enhance(*arguments),
    )
    work = f"{type(estimator).__name__}, `{name}`, {estimator.iterations} iterations"
    return {f"{work}, by `denoise`": (in_blocks, peer), f"{work}, by `enhance`": (whole, peer)}


def mmse_against_map():
    rows = []
    for name in ("ar-8k", "ar-16k"):
        rate = jaxhmm.load(name).framing.rate
        noisy = noisy_speech(60 * MINUTES, rate).waveform
        mmse, plain = race(*(partial(jaxhmm.denoise, noisy, rate, method=m, model=name) for m in ("mmse", "map")))
        rows.append([f"`{name}`", ms(mmse), ms(plain), f"{mmse / plain:.1f}x"])
    show(f"`denoise` on {MINUTES} minutes", ["Model", "`mmse`", "`map`", "Ratio"], rows)


def baum(name):
    model = jaxhmm.load(name)
    clean = speech(60 * MINUTES, model.framing.rate)
    batch = jaxhmm.make_batch(np.split(clean / clean.std(), 6 * MINUTES), model.framing)
    batch = normalise_gains(batch, model.order) if model.gain_normalised else batch
    edges = np.cumsum(batch.mask.sum(1))[:-1].tolist()
    arguments = jax.device_get(model), np.asarray(batch.power[batch.mask]), edges
    (total, _, transitions, *_), (better, ours) = reference.baum_step(*arguments), jaxhmm.em_step(model, batch)
    np.testing.assert_allclose(ours, total, rtol=1e-4)
    np.testing.assert_allclose(better.transitions, transitions, atol=1e-3)
    return race(lambda: jaxhmm.em_step(model, batch), lambda: reference.baum_step(*arguments), rounds=21)


if __name__ == "__main__":
    times = {
        **enhancement("ar-8k", jaxhmm.MAP(6, floor=0)),
        **enhancement("ar-16k", jaxhmm.MAP(3, floor=FILTER_FLOOR)),
        **enhancement("ar-16k", jaxhmm.CMAP(2)),
        "Baum step, `ar-8k`": baum("ar-8k"),
        "Baum step, `ar-16k`": baum("ar-16k"),
    }
    rows = ([work, ms(ours), ms(peer), f"{peer / ours:.1f}x"] for work, (ours, peer) in times.items())
    mmse_against_map()
    show(f"The papers' algorithms on {MINUTES} minutes", ["Work", "jaxhmm", "NumPy + hmmlearn", "Ratio"], rows)
