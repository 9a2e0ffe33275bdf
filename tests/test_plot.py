import numpy as np
import pytest
from helpers import assert_refused, noisy_clip, run
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy.special import softmax

import jaxhmm
from jaxhmm import plot


@pytest.fixture
def ax():
    figure, ax = pyplot.subplots()
    yield ax
    pyplot.close(figure)


def test_a_tone_is_drawn_at_its_frequency_and_both_spectrograms_share_a_scale():
    tone = np.sin(2 * np.pi * 3000 * np.arange(48000) / 48000)
    before, after = (axes.images[0] for axes in plot.before_after(tone, tone / 10, 48000))
    _, duration, _, top = before.get_extent()
    assert_allclose(
        [duration, before.get_array()[:, 9].argmax() / (len(before.get_array()) - 1) * top], [1, 3], rtol=0.03
    )
    assert before.get_clim() == after.get_clim()


def test_results_and_models_are_drawn_on_the_axes_given(ax):
    (_, noisy, sample), speech = noisy_clip(), jaxhmm.load("ar-16k")
    result = jaxhmm.enhance(noisy, speech, jaxhmm.fit_noise(sample, speech.framing))
    assert_allclose(plot.convergence(result, ax).lines[0].get_ydata(), result.objective)
    assert plot.gains(result, speech.framing, ax) is ax
    assert len(plot.spectra(speech, ax).lines) == 2 + 96
    assert_allclose(plot.posteriors(result, speech.framing, ax).images[0].get_array(), result.posteriors.T)
    assert_allclose(plot.transitions(speech, ax).images[1].get_array(), speech.transitions, rtol=1e-5)
    with pytest.raises(ValueError, match="no noise_track"):
        plot.noise_track(result, speech.framing, ax)


def test_a_log_max_model_is_drawn_from_its_last_pass(ax):
    model = jaxhmm.load("logmax-16k")
    last = model.offline.passes[-1]
    assert_allclose(plot.transitions(model, ax).images[0].get_array(), softmax(last.transitions[0], axis=1), atol=1e-6)
    at_0_hz = [line.get_ydata()[0] for line in plot.spectra(model, ax).lines]
    assert_allclose(at_0_hz, 10 / np.log(10) * last.means[:, 0], atol=1e-3)


def test_denoise_writes_a_plot(tmp_path):
    arguments = ["denoise", jaxhmm.clips.CLIPS[1], "-o", tmp_path / "out.wav", "--plot"]
    assert_refused(run(*arguments, tmp_path / "plot.bmp"), ".png")
    assert run(*arguments, tmp_path / "plot.svg").code == 0
    assert "Noise estimate" in (tmp_path / "plot.svg").read_text()
