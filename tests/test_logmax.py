import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from helpers import noisy_clip
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxhmm
from jaxhmm.estimators.logmax.timeline import CausalTimeline, Timeline
from jaxhmm.io.checkpoints import Checkpoint
from jaxhmm.models.logmax import PITCHES
from jaxhmm.models.maximum import OUTLIER, maximum_scores
from jaxhmm.training.logmax import refine
from jaxhmm.training.logmax.mixtures import mixtures

SPEECH = [jaxhmm.clips.clip(index) for index in range(3)]


def test_the_score_is_the_density_of_a_maximum(x64):
    rng = np.random.default_rng(0)
    y, means, noise, scale = (rng.normal(size=(5, 1, 20)), rng.normal(size=(3, 20)), stats.logistic(-0.5, 0.4), 0.7)
    speech = stats.logistic(means, scale)
    density = speech.pdf(y) * noise.cdf(y) + speech.cdf(y) * noise.pdf(y)
    found = maximum_scores(y[:, 0] / scale, means / scale, scale * (noise.pdf(y) / noise.cdf(y))[:, 0])
    assert_allclose(found, np.log(density * scale / noise.cdf(y) + OUTLIER).sum(2))


def test_its_gradient_is_that_of_the_plain_formula(x64):
    def plain(observed, means, masking):
        below = jax.nn.sigmoid(observed[:, None] - means)
        return jnp.log(below * (1 - below + masking[:, None]) + OUTLIER).sum(2)

    rng = np.random.default_rng(0)
    inputs, cotangent = (
        (3 * rng.normal(size=(5, 20)), rng.normal(size=(3, 20)), rng.random((5, 20))),
        rng.normal(size=(5, 3)),
    )
    for found, expected in zip(
        *(jax.vjp(score, *inputs)[1](cotangent) for score in (maximum_scores, plain)), strict=True
    ):
        assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("timeline", "slow", "grid"), [(Timeline, False, 1), (Timeline, True, 8), (CausalTimeline, True, 1)]
)
def test_running_means_equal_their_kernels(x64, timeline, slow, grid):
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(45, 3)), rng.random((45, 3))
    lags = np.subtract.outer(*2 * [np.arange(45) // grid * grid])
    longest, seen = (120, lags >= 0) if timeline is CausalTimeline else (60, 1)
    kernel = np.exp(-abs(lags) / (longest * special.expit(-2))) * seen
    assert_allclose(
        timeline().mean(values, weights, jnp.array(-2.0), slow=slow),
        kernel @ (weights * values) / (kernel @ weights),
        atol=1e-9,
    )


@pytest.mark.parametrize("timeline", [Timeline, CausalTimeline])
def test_its_chains_equal_hmmlearn(x64, timeline):
    rng = np.random.default_rng(0)
    logits, scores = rng.normal(size=(4, 4)), 5 * rng.normal(size=(30, 4))
    expected, _ = oracles.forward_backward(
        np.full(4, 0.25), special.softmax(logits, 1), scores, timeline is CausalTimeline
    )
    assert_allclose(timeline().posteriors(jnp.asarray(logits[None]), jnp.asarray(scores[None]))[0], expected, atol=1e-6)


def test_the_result_shows_the_noise_the_states_and_the_pitch():
    _, noisy, noise = noisy_clip()
    result = jaxhmm.enhance(noisy, jaxhmm.load("logmax-16k"))
    assert_allclose(result.posteriors.sum(1), 1, atol=1e-4)
    assert abs(10 * np.log10(np.median(result.noise_track) / noise.var())) < 4
    voiced = np.asarray(result.pitch_posteriors)[:, :-1]
    assert 70 < np.median(PITCHES[voiced.argmax(1)][voiced.max(1) > 0.3]) < 130  # the reader's voice is low


def test_mixtures_are_seeded_finite_and_varied():
    first, second = (
        np.array(list(mixtures(np.random.default_rng(0), SPEECH, [np.ones(50), np.zeros(9)], 8192, 400)))
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)
    assert np.isfinite(first).all()
    synthetic = mixtures(np.random.default_rng(0), SPEECH, [], 8192, 400)
    assert 0.02 < np.mean([np.array_equal(*pair) for pair in synthetic]) < 0.15


def test_refinement_learns_and_resumes_from_a_checkpoint_to_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setattr(refine, "ROUND", 20)
    recipe = jaxhmm.LogMaxRecipe(passes=((1, 6),), steps=60, causal_steps=2, clips=2, clip_frames=96, baum_clips=6)
    history, checkpoint = [], Checkpoint(tmp_path / "run", "this")
    model = jaxhmm.train_logmax(SPEECH, [], recipe, progress=history.append)
    held_out = list(mixtures(np.random.default_rng(9), SPEECH, [], 96 * 256, 40))
    before, after = (
        np.mean(
            [refine._gradient(jax.tree.map(np.float32, m.offline), pair[None], causal=False)[0] for pair in held_out]
        )
        for m in (history[0].model, model)
    )
    assert after < before

    checkpoint.write(history[1])
    resume = checkpoint.read(refine.Refinement, lambda model: refine.OPTIMISER.init(model.offline))
    jax.tree.map(np.testing.assert_array_equal, jaxhmm.train_logmax(SPEECH, [], recipe, resume=resume), model)

    tuned = jaxhmm.train_logmax(SPEECH, [SPEECH[0][::-1]], recipe, start=model)
    assert 0 < abs(tuned.offline.passes[0].means - model.offline.passes[0].means).max() < 0.5
