"""A user's own estimator, and the ways of naming one."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import agreement_db, counting_traces, noisy_clip, random_model
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm
from jaxhmm import denoise, enhance, metrics
from jaxhmm.experiments.cmap_paper import CmapPaper

CLEAN, NOISY, NOISE = noisy_clip()
TINY, STEADY, SHORT = random_model(0), random_model(2, 1, 1, 2), NOISY[20_000:20_400]


class Tracker(jaxhmm.Estimator):
    """Its memory is far longer than a chain's, and silent padding would pull its noise down to 0."""

    def __init__(self, pole=0.998):
        self.pole = pole

    def __call__(self, recording, speech, noise):
        def follow(mean, logs):
            return 2 * (self.pole * mean + (1 - self.pole) * logs,)

        logs = jnp.log(recording.power + 1e-20)
        _, slow = jax.lax.scan(follow, logs[-40:].mean(0), logs, reverse=True)
        return jnp.maximum(1 - 2 * jnp.exp(slow) / recording.power, 0.1)


@dataclass(frozen=True)
class Subtraction(jaxhmm.Estimator):
    strength: float = 1.5

    def __call__(self, recording, speech, noise):
        return jnp.maximum(recording.power - self.strength * noise.spectra[0, 0], 0) / recording.power


def test_a_tracker_that_declares_nothing_gives_the_same_in_blocks():
    noisy = np.tile(NOISY, 7)[:300_008] * np.linspace(0.3, 1, 300_008, dtype=np.float32)
    whole = enhance(noisy, TINY, None, Tracker(), rate=8000).waveform
    assert len(noisy) > 16 * 4 * Tracker().context(False).before
    assert agreement_db(whole, denoise(noisy, 8000, method=Tracker(), model=TINY)) > 60


def test_a_declared_context_is_what_blocks_get():
    class Hasty(Tracker):
        def context(self, causal):
            return jaxhmm.Context(48, 48, padding=True)

        def measures(self, causal):
            return ()

    whole = enhance(NOISY, TINY, None, Tracker(0.7), rate=8000).waveform[:-2000]
    assert agreement_db(whole, denoise(NOISY, 8000, method=Hasty(0.7), model=TINY)[:-2000]) > 60


def test_an_estimator_gets_the_noise_that_denoise_found_and_may_divide_by_silence():
    result = denoise(np.pad(NOISY, 4000), 16000, method=Subtraction)
    assert metrics.snr(CLEAN, result[4000:-4000]) > metrics.snr(CLEAN, NOISY) + 5
    with pytest.raises(ValueError, match="not causal"):
        denoise(NOISY, 16000, method=Subtraction, causal=True)


def test_an_estimator_runs_through_the_tables_and_the_plots():
    speech = random_model(0, gain_normalised=True, codebook=np.array([[1.0, 0.5]]))
    table = CmapPaper([], {"all": [CLEAN[20_000:21_000]]}, speech).table_2(Subtraction())
    row = next(line for line in table.splitlines() if "Subtraction" in line)
    assert float(row.split("|")[3]) > 3
    result = enhance(SHORT, TINY, STEADY, Subtraction(1e-3))
    assert jaxhmm.plot.filters(result, TINY.framing).images[0].get_array().shape == result.filters.T.shape


def test_numbers_are_fixed_and_arrays_are_traced():
    def energy(estimator):
        return enhance(SHORT, TINY, STEADY, estimator).waveform.var()

    tracker = Tracker(0.5)
    before = energy(tracker)
    with counting_traces() as traces:
        energy(Tracker(0.5))
    assert not traces
    tracker.pole = 0.9
    poles = Tracker(np.array([0.5, 0.9], np.float32))
    assert_allclose(jax.jit(jax.vmap(energy))(poles), [before, energy(tracker)], rtol=1e-4)
    assert energy(tracker) != before


def test_a_name_or_a_class_stands_for_an_estimator():
    expected = enhance(SHORT, TINY, STEADY).waveform
    for method in ("map", jaxhmm.MAP, jaxhmm.MAP()):
        assert_array_equal(enhance(SHORT, TINY, STEADY, method).waveform, expected)
        assert jaxhmm.Causal(method) == jaxhmm.Causal(jaxhmm.MAP())


class Transposed(jaxhmm.Estimator):
    def __call__(self, recording, speech, noise):
        return recording.power.T


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("ar-8k", STEADY), "jaxhmm.load"),
        ((jaxhmm.ARHMM, STEADY), "jaxhmm.load"),
        ((TINY, "noise.wav"), "expected an ARHMM"),
        ((TINY, STEADY, "wiener"), "logmax, mmse"),
        ((TINY, STEADY, lambda *_: 1), "subclass of jaxhmm.Estimator"),
        ((TINY, STEADY, Transposed), "shape of recording.power"),
    ],
)
def test_anything_else_gets_a_plain_error(arguments, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        enhance(SHORT, *arguments)
