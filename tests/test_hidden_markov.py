"""`ppl.HiddenMarkov` against path enumeration, and against numpyro's contract for distributions."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import random_filters, random_model
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer import Predictive
from numpyro.infer.util import potential_energy
from scipy import stats

import jaxhmm
from jaxhmm import ppl

LENGTH, STATES = 4, 3
PATHS = np.array(list(itertools.product(range(STATES), repeat=LENGTH)))
STEPS = np.arange(LENGTH)
INITIAL, TRANSITIONS = np.array([0.6, 0.3, 0.1]), np.array([[0.7, 0.3, 0], [0.1, 0.5, 0.4], [0.3, 0.1, 0.6]])
MEANS = np.array([-1.0, 0.5, 2.0])
DATA = np.array([-0.3, 1.1, 0.2, 2.5])
KEY = jax.random.key(0)


def joint(scores, initial=INITIAL, transitions=TRANSITIONS):
    """p(path, data) for every path."""
    moves = np.broadcast_to(transitions, (LENGTH - 1, STATES, STATES))[STEPS[:-1], PATHS[:, :-1], PATHS[:, 1:]]
    return initial[PATHS[:, 0]] * moves.prod(1) * np.exp(scores[STEPS, PATHS].sum(1))


def marginals(weights):
    return np.einsum("p,pts->ts", weights / weights.sum(), np.eye(STATES)[PATHS])


def gaussian(means=MEANS, scale=1.0):
    return ppl.HiddenMarkov(INITIAL, TRANSITIONS, dist.Normal(means, scale), LENGTH)


class Plain(dist.Distribution):
    """A user's distribution whose parameter numpyro does not know of, so it would be lost in a pytree."""

    support = dist.constraints.real

    def __init__(self, centres):
        self.centres = centres
        super().__init__(centres.shape)

    def log_prob(self, value):
        return -jnp.abs(value - self.centres) - np.log(2)


PAIRS, COUNTS, SEEN = np.c_[DATA, DATA[::-1]], np.array([0, 3, 1, 7]), np.array([True, False, True, False])
DRIFT = np.outer(STEPS, MEANS)
EMISSIONS = {
    "counts": (lambda: dist.Poisson(np.exp(MEANS)), COUNTS, stats.poisson(np.exp(MEANS)).logpmf(COUNTS[:, None])),
    "vectors": (
        lambda: dist.Normal(np.c_[MEANS, -MEANS]).to_event(1),
        PAIRS,
        stats.norm(np.c_[MEANS, -MEANS]).logpdf(PAIRS[:, None]).sum(2),
    ),
    "unequal supports": (
        lambda: dist.Uniform(MEANS - 1.5, MEANS + 1),
        DATA,
        stats.uniform(MEANS - 1.5, 2.5).logpdf(DATA[:, None]),
    ),
    "unequal supports, unvalidated, missing": (
        lambda: dist.TruncatedNormal(MEANS, low=MEANS - 1, validate_args=False).mask(SEEN[:, None]),
        np.where(SEEN, DATA, np.nan),
        np.where(SEEN[:, None], stats.truncnorm(-1, np.inf, MEANS).logpdf(DATA[:, None]), 0),
    ),
    "no pytree": (lambda: Plain(MEANS), DATA, stats.laplace(MEANS).logpdf(DATA[:, None])),
    "varying": (lambda: dist.Normal(DRIFT), DATA, stats.norm(DRIFT).logpdf(DATA[:, None])),
    "missing": (
        lambda: dist.Normal(MEANS).mask(SEEN[:, None]),
        np.where(SEEN, DATA, np.nan),
        stats.norm(MEANS).logpdf(DATA[:, None]) * SEEN[:, None],
    ),
}


@pytest.mark.filterwarnings("ignore:Out-of-support")
@pytest.mark.parametrize("name", EMISSIONS)
def test_inference_equals_the_sum_over_all_paths(name, x64):
    emissions, data, scores = EMISSIONS[name]
    varying = name.endswith(("varying", "missing"))
    hmm = ppl.HiddenMarkov(INITIAL, TRANSITIONS, emissions(), LENGTH, varying_emissions=varying)
    weights = joint(scores)
    assert_allclose(hmm.log_prob(data), np.log(weights.sum()), rtol=1e-12)
    assert_allclose(hmm.posteriors(data), marginals(weights), atol=1e-12)
    assert_array_equal(hmm.best_path(data), PATHS[weights.argmax()])
    assert hmm.support(data) == np.isfinite(data).all()


def test_transitions_may_vary_in_time(x64):
    transitions = np.random.default_rng(0).dirichlet(np.ones(STATES), (2, LENGTH - 1, STATES))
    hmm = ppl.HiddenMarkov(INITIAL, transitions, dist.Normal(MEANS), LENGTH, varying_transitions=True)
    infer = jax.jit(lambda hmm: (hmm.log_prob(DATA), hmm.posteriors(DATA), hmm.best_path(DATA)))
    for matrices, log_prob, posteriors, path in zip(transitions, *jax.device_get(infer(hmm)), strict=True):
        weights = joint(stats.norm(MEANS).logpdf(DATA[:, None]), transitions=matrices)
        assert_allclose(log_prob, np.log(weights.sum()), rtol=1e-12)
        assert_allclose(posteriors, marginals(weights), atol=1e-12)
        assert_array_equal(path, PATHS[weights.argmax()])
    assert jax.eval_shape(lambda: hmm.sample(KEY, (5,))).shape == (5, 2, LENGTH)


def test_batch_axes_broadcast(x64):
    rng = np.random.default_rng(0)
    initial, transitions = rng.dirichlet(np.ones(STATES), (2, 1)), rng.dirichlet(np.ones(STATES), (STATES, STATES))
    means, data = rng.normal(size=(STATES, STATES)), rng.normal(size=(LENGTH, 1, 1, LENGTH))  # sizes easy to confuse
    hmm = ppl.HiddenMarkov(initial, transitions, dist.Normal(means), LENGTH)
    assert (hmm.batch_shape, hmm.event_shape) == ((2, STATES), (LENGTH,))
    found = jax.jit(lambda hmm: hmm.log_prob(data))(hmm)
    assert found.shape == (LENGTH, 2, STATES)
    for n, i, j in np.ndindex(found.shape):
        scores = stats.norm(means[j]).logpdf(data[n, 0, 0, :, None])
        assert_allclose(found[n, i, j], np.log(joint(scores, initial[i, 0], transitions[j]).sum()))

    wider = gaussian(means[:, None]).expand((5, STATES, 2))
    assert jax.eval_shape(lambda: wider.sample(KEY, (6,))).shape == (6, 5, STATES, 2, LENGTH)
    assert jax.eval_shape(wider.log_prob, DATA).shape == (5, STATES, 2)
    assert jax.eval_shape(wider.posteriors, DATA).shape == (5, STATES, 2, LENGTH, STATES)
    assert jax.eval_shape(lambda: wider.sample_path(KEY, DATA, (6,))).shape == (6, 5, STATES, 2, LENGTH)


def assert_follow(paths, weights):
    counts = np.bincount(
        np.ravel_multi_index(np.reshape(paths, (-1, LENGTH)).T, (STATES,) * LENGTH), minlength=len(PATHS)
    )
    expected = counts.sum() * weights / weights.sum()
    assert (abs(counts - expected) <= 5 * np.sqrt(expected) + (expected > 0)).all()


@pytest.mark.parametrize("kind", ["threefry2x32", "rbg", "raw"])
def test_draws_follow_the_model_and_the_posterior(kind):
    key = jax.random.PRNGKey(0) if kind == "raw" else jax.random.key(0, impl=kind)

    @jax.jit
    def draw(key):
        hmm = gaussian().expand((2,))
        return *hmm.sample_with_intermediates(key, (10_000,)), hmm.sample_path(key, DATA, (10_000,))

    values, (states,), paths = jax.device_get(draw(key))
    assert_follow(states, joint(np.zeros((LENGTH, STATES))))
    assert_follow(paths, joint(stats.norm(MEANS).logpdf(DATA[:, None])))
    noise = (values - MEANS[states]).reshape(10_000, -1)
    assert_allclose(noise.T @ noise / 10_000, np.eye(2 * LENGTH), atol=0.05)


def mixtures(scale):
    """Emissions that numpyro cannot itself stack in a scan."""
    components = dist.Normal(np.c_[MEANS, -MEANS], scale)
    return ppl.HiddenMarkov(
        INITIAL, TRANSITIONS, dist.MixtureSameFamily(dist.Categorical(np.array([0.2, 0.8])), components), LENGTH
    )


def speech(scale):
    model = random_model(0, framing=jaxhmm.Framing(8000, 6))
    return ppl.ARHMMFrames(
        model.initial, model.transitions, model.weights, model.coefficients, scale * model.variances, LENGTH, 6
    )


def frame(scale):
    return ppl.ARFrame(random_filters(np.random.default_rng(0), (), 2), scale * np.array([1.0, 2.0]), 6)


@pytest.mark.parametrize("make", [mixtures, speech, frame])
def test_inside_scan_and_a_plate_each_step_has_its_own_parameters(make):
    scales = np.array([0.5, 3.0], np.float32)

    def program(data=None):
        def step(_, inputs):
            with numpyro.plate("copies", 2):
                numpyro.sample("y", make(inputs[0]), obs=inputs[1])
            return None, None

        scan(step, None, (scales, data))

    @jax.jit
    def run(key):
        data = Predictive(program, num_samples=1)(key)["y"][0]
        sites = handlers.trace(program).get_trace(data)
        apart = jax.lax.map(lambda inputs: make(inputs[0]).log_prob(inputs[1]), (scales, data))
        return data, sites["y"]["fn"].log_prob(data), apart

    data, together, apart = jax.device_get(run(KEY))
    assert data.shape == (2, 2, *make(1.0).event_shape)
    assert len(np.unique(data)) == data.size
    assert_allclose(together, apart, rtol=1e-5)


def test_nuts_sees_the_potential_of_numpyros_own_enumeration(x64):
    from numpyro.contrib.funsor import config_enumerate, enum

    def program(enumerated):
        transitions = numpyro.sample("transitions", dist.Dirichlet(np.ones((STATES, STATES))).to_event(1))
        rates = numpyro.sample("rates", dist.LogNormal(np.zeros(STATES)).to_event(1))
        if not enumerated:
            return numpyro.sample("y", ppl.HiddenMarkov(INITIAL, transitions, dist.Poisson(rates), LENGTH), obs=COUNTS)

        def step(previous, count):
            state = numpyro.sample("x", dist.Categorical(jnp.vstack([transitions, INITIAL.copy()])[previous]))
            numpyro.sample("y", dist.Poisson(rates[state]), obs=count)
            return state, None

        return scan(step, jnp.asarray(STATES), jnp.asarray(COUNTS))

    rng = np.random.default_rng(0)
    point = {"transitions": rng.normal(size=(STATES, STATES - 1)), "rates": rng.normal(size=STATES)}
    fast = partial(potential_energy, program, (False,), {})
    slow = partial(potential_energy, enum(config_enumerate(program), -1), (True,), {}, enum=True)
    found, expected = (jax.jit(jax.value_and_grad(potential))(point) for potential in (fast, slow))
    jax.tree.map(partial(assert_allclose, rtol=1e-9), found, expected)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gaussian(MEANS[:2]), r"emissions must end in \(3,\)"),
        (lambda: ppl.HiddenMarkov(INITIAL, TRANSITIONS, EMISSIONS["missing"][0](), 4), "varying_emissions=True"),
        (lambda: gaussian(0.0), "emissions must end in"),
        (lambda: gaussian().log_prob(DATA[:3]), r"value must end in \(4,\)"),
        (lambda: ppl.HiddenMarkov(INITIAL, 10 * TRANSITIONS, dist.Normal(MEANS), 4), "invalid transitions"),
        (lambda: ppl.HiddenMarkov(INITIAL, TRANSITIONS, dist.Normal(MEANS), 0), "length must be a positive integer"),
        (lambda: ppl.HiddenMarkov(INITIAL, TRANSITIONS, MEANS, 4), "must be a numpyro distribution"),
        (
            lambda: ppl.HiddenMarkov(INITIAL, TRANSITIONS, dist.Normal(MEANS), 4, varying_transitions=True),
            r"\(3, 3, 3\)",
        ),
    ],
)
def test_bad_arguments_are_named(make, cause):
    with numpyro.validation_enabled(), pytest.raises((ValueError, TypeError), match=cause):
        make()
