from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from helpers import emit, random_filters, random_model
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from scipy import stats

import jaxhmm
from jaxhmm import ppl

TINY = jaxhmm.Framing(8000, 6)


def test_enumeration_equals_the_oracle(x64):
    model = random_model(0, framing=TINY)
    frames = emit(model, 7)
    scores = oracles.frame_scores(model, frames, "exact")
    assert_allclose(ppl.posteriors(model, frames), oracles.soft_weights(model, scores)[0], atol=1e-10)
    assert_array_equal(ppl.best_path(model, frames), np.nonzero(oracles.hard_weights(model, scores)[0])[1:])


def test_the_program_and_the_distributions_draw_the_same_frames():
    model = random_model(1, 1, 1, framing=TINY)
    expected = oracles.covariance(model.coefficients[0, 0], model.variances[0, 0], 6)

    @jax.jit
    def draw(model, key, rbg_key):
        sites = numpyro.handlers.trace(numpyro.handlers.seed(ppl.model, key)).get_trace(model, num_frames=20_000)
        frames = ppl.ARFrame(model.coefficients[0, 0], model.variances[0, 0], 6).sample(rbg_key, (20_000,))
        return sites["frame"]["value"], frames, ppl.ARHMMFrames.of(model, 100).sample(rbg_key, (200,)).reshape(-1, 6)

    for frames in jax.device_get(draw(model, jax.random.key(0), jax.random.key(0, impl="rbg"))):
        assert_allclose(np.cov(frames.T), expected, atol=0.04 * expected.max())


def test_batched_frames_match_dense_normals(x64):
    filters, variances = random_filters(np.random.default_rng(0), (3,), 2), np.array([[0.5], [2.0]])
    frame = ppl.ARFrame(filters, variances, 6)
    values = frame.sample(jax.random.key(0), (4,))
    assert (frame.batch_shape, frame.event_shape, values.shape) == ((2, 3), (6,), (4, 2, 3, 6))
    found = jax.jit(lambda frame: frame.log_prob(values))(frame)
    for i, j in np.ndindex(2, 3):
        assert_allclose(
            found[:, i, j],
            stats.multivariate_normal(cov=oracles.covariance(filters[j], variances[i, 0], 6)).logpdf(values[:, i, j]),
        )


def test_batched_sequences_match_the_oracle(x64):
    model = random_model(0, framing=TINY)
    variants = [replace(model, variances=factor * model.variances) for factor in (1, 3)]
    chain, variances = (model.initial, model.transitions, model.weights), np.stack([m.variances for m in variants])
    sequence = ppl.ARHMMFrames(*chain, model.coefficients, variances, 5, 6, validate_args=False)
    values = np.random.default_rng(0).normal(size=(3, 2, 5, 6))
    assert jax.eval_shape(lambda key: sequence.sample(key, (3,)), jax.random.key(0)).shape == values.shape
    assert jax.eval_shape(lambda: sequence.expand((4, 2)).log_prob(values[0])).shape == (4, 2)
    found = np.asarray(jax.jit(lambda sequence: sequence.log_prob(values))(sequence))
    for i, j in np.ndindex(3, 2):
        scores = oracles.frame_scores(variants[j], values[i, j], "exact")
        assert_allclose(found[i, j], oracles.soft_weights(model, scores)[1], rtol=1e-9)
    with pytest.raises(ValueError, match="coefficients"):
        ppl.ARFrame(jnp.array([1.0, 2.0]), 1.0, 6, validate_args=True)


def test_the_transform_reaches_stable_filters_with_the_right_jacobian(x64):
    transform, free = (dist.biject_to(ppl.stable_filter), jnp.asarray(2 * np.random.default_rng(0).normal(size=5)))
    coefficients = transform(free)
    assert abs(np.roots(coefficients)).max() < 1
    assert_allclose(transform.inv(coefficients), free)
    assert_allclose(
        transform.log_abs_det_jacobian(free, coefficients), np.linalg.slogdet(jax.jacobian(transform)(free)[1:])[1]
    )


TRUTH = jaxhmm.ARHMM(
    np.full(2, 0.5), np.array([[0.9, 0.1], [0.2, 0.8]]), np.ones((2, 1)),
    np.array([[[1, -0.9, 0.4]], [[1, 0.5, 0.2]]]), np.array([[0.5], [2.0]]), jaxhmm.Framing(8000, 16),
)  # fmt: skip


def test_nuts_recovers_known_parameters_inside_its_intervals():
    mcmc = MCMC(NUTS(ppl.parameter_model, max_tree_depth=6), num_warmup=250, num_samples=400, progress_bar=False)
    frames = emit(TRUTH, 300)
    draws = jax.jit(lambda key: mcmc.run(key, frames, 2, 2) or mcmc.get_samples())(jax.random.key(0))
    for name, widest in (("transitions", 0.3), ("coefficients", 0.2), ("variances", 0.6)):
        low, high = np.quantile(draws[name], [0.005, 0.995], axis=0)
        truth = getattr(TRUTH, name).reshape(low.shape)
        assert ((low <= truth) & (truth <= high) & (high - low < widest)).all(), name


def test_svi_finds_the_noise_level_under_speech_from_the_model():
    speech = jaxhmm.load("ar-8k")
    clean = emit(speech, 200).ravel()
    noisy, sample = jaxhmm.clips.add_white_noise(clean, 5)
    guide = autoguide.AutoNormal(ppl.noise_level_model)
    svi = SVI(ppl.noise_level_model, guide, numpyro.optim.Adam(lambda step: 0.3 * 0.98**step), Trace_ELBO())
    result = svi.run(
        jax.random.key(0), 250, noisy, speech, jaxhmm.fit_noise(2 * sample, speech.framing, 0), progress_bar=False
    )
    found = 10 * np.log10(np.var(2 * sample)) + guide.median(result.params)["correction_db"]
    assert abs(found - 10 * np.log10(np.var(noisy - clean))) < 0.3


def test_the_best_path_is_one_whole_path_when_two_tie(x64):
    """Twin states that like to alternate: both alternating paths are best, and any blend of them is not."""
    twins = jax.tree.map(lambda leaf: np.stack([leaf[0]] * 2), TRUTH)
    twins = replace(twins, transitions=np.array([[0.1, 0.9], [0.9, 0.1]]))
    states, _ = ppl.best_path(twins, np.random.default_rng(0).normal(size=(6, 16)))
    assert (np.diff(states) != 0).all()


def test_the_gradient_is_finite_at_probabilities_of_zero():
    model = replace(random_model(0, 2, framing=TINY), transitions=np.eye(2), weights=np.eye(2))
    gradient = jax.jit(jax.grad(lambda model: ppl.ARHMMFrames.of(model, 3).log_prob(np.ones((3, 6)))))(model)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_predictive_draws_new_frames_from_the_parameters():
    draws = {
        "rows": TRUTH.transitions[None],
        "reflections": np.zeros((1, 2, 2)),
        "unsorted_variances": np.array([[1e-4, 1e4]]),
    }
    predict = Predictive(ppl.parameter_model, draws)
    frames = np.asarray(
        jax.jit(lambda key: predict(key, None, 2, 2, num_frames=4000, length=8))(jax.random.key(0))["frames"]
    )
    assert frames.shape == (1, 4000, 8)
    loud = frames[0].std(1) > 1
    assert_allclose([loud.mean(), frames[0, loud].var() / 1e4, frames[0, ~loud].var() / 1e-4], [1 / 3, 1, 1], atol=0.05)
