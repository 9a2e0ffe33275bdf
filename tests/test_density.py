from dataclasses import replace

import jax
import numpy as np
import oracles
import pytest
from helpers import emit, random_model
from numpy.testing import assert_allclose
from scipy import signal

import jaxhmm
from jaxhmm.training.batch import cut_frames


@pytest.mark.parametrize("density", ["exact", "autocorrelation"])
@pytest.mark.parametrize("seed", range(3))
def test_likelihood_matches_dense_algebra_and_numpyro(x64, density, seed):
    model = random_model(seed)
    frames = emit(model, 20, seed)
    found = jaxhmm.log_likelihood(model, frames, density=density)
    assert_allclose(found, oracles.soft_weights(model, oracles.frame_scores(model, frames, density))[1], rtol=1e-9)
    assert_allclose(found, jaxhmm.ppl.log_likelihood(model, frames, density), rtol=1e-9)


def test_frames_shorter_than_the_order_are_exact_too(x64):
    model = random_model(0, order=5, framing=jaxhmm.Framing(8000, 3))
    frames = np.random.default_rng(0).normal(size=(4, 3))
    cut = replace(model, coefficients=model.coefficients[..., :3])
    assert_allclose(
        jaxhmm.log_likelihood(model, frames), oracles.soft_weights(cut, oracles.frame_scores(cut, frames, "exact"))[1]
    )


def test_float32_scores_survive_upsampled_telephone_speech():
    speech = signal.resample_poly(jaxhmm.clips.clip(1, 8000), 2, 1)
    frames = cut_frames(speech, jaxhmm.Framing(16000, 256))[40:80]
    g, variance = oracles.lpc(np.mean([oracles.autocorrelation(frame, 12) for frame in frames], 0))
    model = jaxhmm.ARHMM(
        np.ones(1),
        np.ones((1, 1)),
        np.ones((1, 1)),
        g[None, None],
        np.full((1, 1), variance),
        jaxhmm.Framing(16000, 256),
    )
    assert_allclose(
        jaxhmm.state_scores(model, frames, "autocorrelation"),
        oracles.frame_scores(model, frames, "autocorrelation")[..., 0],
        rtol=1e-3,
    )


def test_samples_follow_the_model():
    model = random_model(1, states=2, framing=jaxhmm.Framing(8000, 6))
    frames, states, mixtures = map(np.asarray, jaxhmm.sample(jax.random.key(0), model, 200_000))
    for state in range(2):
        assert_allclose(states[1:][states[:-1] == state].mean(), model.transitions[state, 1], atol=0.01)
        assert_allclose(mixtures[states == state].mean(), model.weights[state, 1], atol=0.01)
        expected = oracles.covariance(model.coefficients[state, 0], model.variances[state, 0], 6)
        assert_allclose(np.cov(frames[(states == state) & (mixtures == 0)].T), expected, atol=0.04 * expected.max())


def test_mistakes_are_named():
    model, frames = random_model(0), np.zeros((4, 32))
    with pytest.raises(ValueError, match=r"\[time, 32\]"):
        jaxhmm.log_likelihood(model, frames.T)
    with pytest.raises(ValueError, match="density must be one of"):
        jaxhmm.log_likelihood(model, frames, density="covariance")
    with pytest.raises(ValueError, match=r"variances must have shape \(3, 2\)"):
        jaxhmm.log_likelihood(replace(model, variances=model.variances.T), frames)
