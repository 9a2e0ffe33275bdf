from dataclasses import replace
from functools import partial

import jax
import numpy as np
import optax
import pytest
from helpers import emit, random_filters, random_model
from numpy.testing import assert_allclose

import jaxhmm

MODEL = replace(
    random_model(0, codebook=random_filters(np.random.default_rng(1), (4,), 2)),
    transitions=np.array([[0.8, 0.2, 0], [0.1, 0.5, 0.4], [0.3, 0.1, 0.6]]),
)


def test_the_round_trip_keeps_the_model_and_its_zeros(x64):
    back = jaxhmm.constrain(jaxhmm.unconstrain(MODEL), random_model(1))
    jax.tree.map(partial(assert_allclose, rtol=1e-12), back, MODEL)


def test_any_values_make_a_model_that_can_be_saved(tmp_path):
    rng = np.random.default_rng(0)
    free = {name: rng.normal(size=values.shape) for name, values in jaxhmm.unconstrain(MODEL).items()}
    free["codebook"][0] = 0, 50  # tanh is exactly 1 here
    jaxhmm.save(jaxhmm.constrain(free, MODEL), tmp_path / "model")
    assert abs(np.roots(jaxhmm.load(tmp_path / "model").codebook[0].astype(float))).max() < 1
    with pytest.raises(ValueError, match="not means"):
        jaxhmm.constrain({"means": 0.0}, MODEL)


def test_adam_fine_tunes_a_model_through_enhance():
    clean = emit(random_model(1, reach=0.95), 40).ravel()
    noisy, sample = jaxhmm.clips.add_white_noise(clean, 0)
    noise, optimiser = jaxhmm.fit_noise(sample, MODEL.framing, 0), optax.adamw(0.05)

    def loss(free):
        enhanced = jaxhmm.enhance(noisy, jaxhmm.constrain(free, MODEL), noise, jaxhmm.MAP(1), level=clean.std())
        return ((enhanced.waveform - clean) ** 2).mean()

    @jax.jit
    def step(free, state):
        value, gradient = jax.value_and_grad(loss)(free)
        updates, state = optimiser.update(gradient, state, free)
        return optax.apply_updates(free, updates), state, value

    free, losses = jaxhmm.unconstrain(MODEL), []
    state = optimiser.init(free)
    for _ in range(40):
        free, state, value = step(free, state)
        losses.append(float(value))
    assert losses[-1] < 0.8 * losses[0]
    assert jaxhmm.constrain(free, MODEL).transitions[0, 2] == 0
