"""`verify` passes on right code and fails on planted faults."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_logmax, random_model, run

import jaxhmm
from jaxhmm.estimators import map as map_module
from jaxhmm.estimators import time_domain
from jaxhmm.verification import agreement, monotonicity

# Close spectra keep the posteriors soft, and the zero makes the chain take its logarithmic form.
MODEL = replace(random_model(0, reach=0.3), transitions=np.array([[0.8, 0.2, 0], [0.1, 0.5, 0.4], [0.3, 0.1, 0.6]]))


def failures(*groups):
    return [check.name for check in jaxhmm.verify(MODEL, groups=groups) if not check.passed]


def test_the_command_passes_on_a_users_model_and_audio(tmp_path):
    jaxhmm.save(MODEL, tmp_path / "model")
    result = run("verify", "--model", tmp_path / "model", "--audio", jaxhmm.clips.CLIPS[1])
    assert result.code == 0, result.out
    assert "21 of 21 checks hold" in result.out


def test_gain_adapted_map_passes():
    assert all(check.passed for check in jaxhmm.verify(replace(MODEL, gain_normalised=True), groups="frequency-domain"))


def test_a_failure_is_the_exit_code(monkeypatch, tmp_path):
    jaxhmm.save(random_logmax(((1, 2),)), tmp_path / "model")
    monkeypatch.setattr("jaxhmm.verification.precision.relative_error", lambda *_: float("nan"))
    result = run("verify", "--model", tmp_path / "model")
    assert result.code == 1
    assert "FAIL" in result.out


def test_a_transposed_transition_matrix_is_caught(monkeypatch):
    def faulty(model, batch, **options):
        return jaxhmm.em_step(replace(model, transitions=model.transitions.T), batch, **options)

    monkeypatch.setattr(monotonicity, "em_step", faulty)
    assert "Baum, covariance method: reports the likelihood" in failures("baum")


def test_a_dropped_log_determinant_is_caught(monkeypatch):
    def faulty(model, *rest):
        """These weights cancel the term -K/2 log(variance) of every score."""
        return jaxhmm.log_likelihood(replace(model, weights=model.weights * model.variances**16), *rest)

    monkeypatch.setattr(agreement, "log_likelihood", faulty)
    assert {"likelihood, exact density", "gradient in the variances"} <= set(failures("inference"))


def test_an_arithmetic_mean_in_eq_33_is_caught(monkeypatch, request):
    solve = time_domain._solve_frame

    def in_time(precisions, noise_precision, weights, noisy):
        each = jax.vmap(lambda one: solve(precisions, noise_precision, one.reshape(weights.shape), noisy))
        return weights.ravel() @ each(jnp.eye(weights.size))

    def in_frequency(problem, current):
        following, objective = map_module.reestimate(problem, current)
        wiener = 1 / (1 + problem.noise_psd * problem.speech.precisions)
        return following._replace(filters=jnp.einsum("tml,mlf->tf", following.weights, wiener)), objective

    time_domain.reestimate_frames.clear_cache()
    request.addfinalizer(time_domain.reestimate_frames.clear_cache)
    monkeypatch.setattr(time_domain, "_solve_frame", in_time)
    monkeypatch.setattr(monotonicity, "reestimate", in_frequency)
    assert set(failures("time-domain", "frequency-domain")) >= {
        "time-domain MAP: each step maximises eq. 32",
        "time-domain MAP: ends where the gradient is zero",
        "frequency-domain MAP: each step maximises eq. 32",
    }


def test_groups_that_a_model_lacks_are_an_error_and_not_an_empty_pass():
    with pytest.raises(ValueError, match="only an AR model has the checks of inference"):
        jaxhmm.verify("logmax-16k", groups=["inference"])
