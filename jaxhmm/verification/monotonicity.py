"""Each EM algorithm never lowers its objective, as numpyro computes it."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxhmm import ppl
from jaxhmm.dsp.observation import observe
from jaxhmm.estimators.base import Iterate, Recording
from jaxhmm.estimators.map import from_noisy, reestimate
from jaxhmm.estimators.problem import pose
from jaxhmm.estimators.time_domain import reestimate_frames
from jaxhmm.ppl.generative import Convolution, Frame
from jaxhmm.training.batch import cut_frames
from jaxhmm.training.em import em_step
from jaxhmm.verification.case import Case, Check, largest_fall, relative_error, without_zeros

STEPS, MOST_STEPS = 5, 2000
ROUNDING = 1e-10

Frames = Float[Array, "time samples"]


def baum(case: Case) -> Iterator[Check]:
    for density, method in (("exact", "covariance"), ("autocorrelation", "autocorrelation")):
        model, reported, enumerated = case.speech, [], []
        for _ in range(STEPS):
            enumerated.append(ppl.log_likelihood(without_zeros(model), case.frames, density))
            model, value = em_step(without_zeros(model), case.batch, density=density)
            reported.append(value)
        yield Check(
            f"Baum, {method} method: reports the likelihood",
            relative_error(np.array(reported), np.array(enumerated)),
            1e-8,
        )
        yield Check(f"Baum, {method} method: never lowers it", largest_fall(np.array(enumerated)), ROUNDING)


def _noise_term(case: Case, noise: Frames, density: Convolution) -> Array:
    coefficients, variance = case.noise.coefficients[0, 0], case.noise.variances[0, 0]
    return Frame(coefficients, variance, case.noise.framing.length, density, noise.shape[1]).log_prob(noise).sum()


@partial(jax.jit, static_argnames="density")
@partial(jax.value_and_grad, argnums=0)
def _joint(estimate: Frames, noisy: Frames, gains: Array, case: Case, density: Convolution) -> Array:
    """Return log p(y, z) (eq. 11), and its gradient in y."""
    return ppl.log_likelihood(case.speech, estimate, density, gains=gains) + _noise_term(
        case, noisy - estimate, density
    )


@partial(jax.jit, static_argnames="density")
def _auxiliary_slope(
    following: Frames, current: Frames, noisy: Frames, gains: Array, case: Case, density: Convolution
) -> Array:
    """Return the gradient of eq. 32 at the next estimate, with numpyro's posteriors, relative to that at z."""
    weights = ppl.posteriors(case.speech, current, density, gains=gains)
    variances = gains[:, None, None] * case.speech.variances
    components = Frame(case.speech.coefficients, variances, case.speech.framing.length, density, noisy.shape[1])
    slope = jax.grad(
        lambda y: (weights * components.log_prob(y[:, None, None])).sum() + _noise_term(case, noisy - y, density)
    )
    return jnp.abs(slope(following)).max() / jnp.abs(slope(noisy)).max()


def _trace_checks(
    name: str, estimates: list[Frames], gains: list[Array], reported: list[Array], case: Case, density: Convolution
) -> Iterator[Check]:
    noisy = estimates[0]
    enumerated = np.array(
        [_joint(estimate, noisy, gain, case, density)[0] for estimate, gain in zip(estimates, gains, strict=True)]
    )
    slopes = [_auxiliary_slope(estimates[k + 1], estimates[k], noisy, gains[k], case, density) for k in range(STEPS)]
    yield Check(f"{name}: reports log p(y, z)", relative_error(np.array(reported), enumerated[:-1]), 1e-8)
    yield Check(f"{name}: never lowers it", largest_fall(enumerated), ROUNDING)
    yield Check(f"{name}: each step maximises eq. 32", float(np.max(slopes)), 1e-8)


def time_domain_map(case: Case) -> Iterator[Check]:
    noisy = jnp.asarray(cut_frames(case.noisy, case.speech.framing))
    gains = jnp.ones(len(noisy))
    if case.speech.gain_normalised:
        gains = (noisy**2).mean(1) / case.level**2
    step = partial(reestimate_frames, noisy, case.speech, case.noise, 1, gains=gains)
    estimates, reported = [noisy], []
    for _ in range(STEPS):
        frames, objective = step(start=estimates[-1])
        estimates.append(frames)
        reported.append(objective[0])
    yield from _trace_checks("time-domain MAP", estimates, [gains] * len(estimates), reported, case, "exact")

    current = estimates[-1]
    for _ in range(MOST_STEPS):
        previous, current = current, step(start=current).frames
        if relative_error(current, previous) < 1e-10:
            break
    first, last = (np.abs(_joint(estimate, noisy, gains, case, "exact")[1]).max() for estimate in (noisy, current))
    yield Check("time-domain MAP: ends where the gradient is zero", float(last / first), 1e-6)


def frequency_domain_map(case: Case) -> Iterator[Check]:
    framing = case.speech.framing
    (spectra,), power = observe(case.noisy, framing)

    @jax.jit
    def run(case: Case) -> tuple[Array, Array | None, Array]:
        problem = pose(Recording(power, np.ones(framing.num_bins, bool), case.level, None), case.speech, case.noise)

        def step(current: Iterate, _: None) -> tuple[Iterate, tuple[Array, Array | None, Array]]:
            following, objective = reestimate(problem, current)
            return following, (current.filters, current.gains, objective)

        return jax.lax.scan(step, from_noisy(problem), length=STEPS + 1)[1]

    filters, gains, reported = run(case)
    estimates = list(jnp.fft.irfft(filters * spectra))
    contours = list(jnp.ones(filters.shape[:2]) if gains is None else gains)
    yield from _trace_checks("frequency-domain MAP", estimates, contours, list(reported[:-1]), case, "circular")
