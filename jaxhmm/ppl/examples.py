"""Two Bayesian models on the fast marginal likelihood, to use with NUTS or SVI, or to copy."""

from dataclasses import replace

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float

from jaxhmm.dsp.level import speech_level
from jaxhmm.dsp.observation import frame_powers, observe
from jaxhmm.estimators.mmse import MMSE
from jaxhmm.estimators.pipeline import enhance
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.models.spectral import mean_power
from jaxhmm.ppl.distributions import ARHMMFrames
from jaxhmm.ppl.transforms import ReflectionTransform


def parameter_model(frames: Float[Array, "time length"], states: int, order: int) -> None:
    """Put priors on an ARHMM with one mixture a state.

    The sites "transitions", "coefficients" and "variances" number the states by rising variance. They are sorted
    after sampling, since a prior that enforces the order traps chains that start with the filters swapped.
    """
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((states, states))).to_event(1))
    reflections = numpyro.sample("reflections", dist.Uniform(-1, 1).expand([states, order]).to_event(2))
    unsorted = jnp.asarray(numpyro.sample("unsorted_variances", dist.LogNormal(0, 3).expand([states]).to_event(1)))
    rank = jnp.argsort(unsorted)
    transitions = numpyro.deterministic("transitions", jnp.asarray(rows)[rank][:, rank])
    coefficients = numpyro.deterministic("coefficients", ReflectionTransform()(reflections)[rank])
    variances = numpyro.deterministic("variances", unsorted[rank])
    initial, weights = jnp.full(states, 1 / states), jnp.ones((states, 1))
    sequence = ARHMMFrames(
        initial, transitions, weights, coefficients[:, None], variances[:, None], *frames.shape, validate_args=False
    )
    numpyro.sample("frames", sequence, obs=frames)


def noise_level_model(noisy: Float[Array, " samples"], speech: ARHMM, noise: ARHMM) -> None:
    """Infer "noise_db", the noise's power in dB, given its colour and a guess at its level, with the speech summed out.

    The speech model should have absolute gains, as "ar-8k" has: gains fitted to the recording make no likelihood.
    """
    guess = mean_power(noise)
    correction = numpyro.sample("correction_db", dist.Normal(0, 10))
    numpyro.deterministic("noise_db", 10 * jnp.log10(guess) + correction)
    level = speech_level(frame_powers(observe(noisy, speech.framing)[1]), guess)
    scaled = replace(noise, variances=noise.variances * 10 ** (correction / 10))
    objective = enhance(noisy, speech, scaled, MMSE(), level=level).objective
    assert objective is not None
    # Half-overlapped frames count every sample twice.
    numpyro.factor("recording", objective[0] / 2)
