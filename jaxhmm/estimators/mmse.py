"""The minimum mean square error estimator (Ephraim, 1992), in steady noise or under a noise HMM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxhmm.estimators.base import Estimate, Iterate
from jaxhmm.estimators.map import from_noisy, reestimate
from jaxhmm.estimators.problem import AREstimator, Problem
from jaxhmm.limits import MAX_PAIRS, MAX_STATES
from jaxhmm.models import assignment
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.models.density import project
from jaxhmm.numerics import einsum

FRAMES_AT_ONCE = 8  # with a gain per frame, each frame has its own [component, bin] table


class _Composite(NamedTuple):
    """The chain of the noisy speech: a speech state and a noise state, moving independently."""

    initial: Float[Array, " pair"]
    transitions: Float[Array, "pair pair"]
    weights: Float[Array, "pair mixture_pair"]


def _gain_contours(problem: Problem, iterations: int) -> Float[Array, "time noise_component"]:
    """Run gain-adapted MAP against each noise component in turn."""

    def contour(component: Array) -> Array | None:
        spectra, log_variances = (values[:, component, None] for values in (noise.spectra, noise.log_variances))
        steady = replace(problem, noise=noise._replace(spectra=spectra, log_variances=log_variances))
        return lax.fori_loop(0, iterations, lambda _, current: reestimate(steady, current)[0], from_noisy(steady)).gains

    noise = problem.noise
    return lax.map(contour, jnp.arange(noise.weights.size)).T


@dataclass(frozen=True)
class MMSE(AREstimator):
    """The arithmetic mean of Wiener filters, in one pass. Each bin of z is Gaussian with variance `gain S_j + V_k`:

        H = sum_jk p(j, k | z) gain S_j / (gain S_j + V_k)

    The objective is log p(z).

    Attributes:
        gain_iterations: Steps of gain-adapted MAP that find the gains, if the model is gain-normalised.
    """

    gain_iterations: int = 3

    def check(self, speech: ARHMM, noise: ARHMM | None) -> None:
        if noise is not None and (
            speech.weights.size * noise.weights.size > MAX_PAIRS or speech.num_states * noise.num_states > MAX_STATES
        ):
            raise ValueError(
                f"MMSE takes at most {MAX_STATES} pairs of states and {MAX_PAIRS} pairs of components; "
                "use a smaller noise model"
            )

    def solve(self, problem: Problem) -> Estimate:
        speech, noise = problem.speech, problem.noise
        (states, mixtures), (noise_states, noise_mixtures) = speech.weights.shape, noise.weights.shape
        speech_psd = 1 / speech.precisions.reshape(states * mixtures, 1, -1)
        half_weights = speech.dimension / 2 * speech.bin_weights

        def score(power: Array, gains: Array, noise_psd: Array) -> Float[Array, "time component noise_component"]:
            variances = gains[:, None] * speech_psd + noise_psd
            return -(jnp.log(2 * jnp.pi * variances) * half_weights).sum(-1) - project(power, half_weights / variances)

        def mean_filter(weights: Array, gains: Array, noise_psd: Array) -> Float[Array, "time bin"]:
            signal = gains[:, None] * speech_psd
            return einsum("tjk,jkf->tf", weights, signal / (signal + noise_psd))

        gains = _gain_contours(problem, self.gain_iterations) if problem.gain_adapted else None

        def over_time(function: Callable[[Array, Array, Array], Array], values: Array) -> Array:
            one = jnp.ones(1, values.dtype)
            if gains is None and len(noise.spectra) == 1:
                return function(values, one, noise.spectra[0])

            @jax.checkpoint
            def at(t: Array) -> Array:
                noise_psd = noise.spectra[t if len(noise.spectra) > 1 else 0]
                return function(values[t][None], one if gains is None else gains[t], noise_psd)[0]

            return lax.map(at, jnp.arange(len(values)), batch_size=FRAMES_AT_ONCE)

        chain = _Composite(*(jnp.kron(getattr(speech, name), getattr(noise, name)) for name in _Composite._fields))
        scores = over_time(score, problem.noisy).reshape(-1, states, mixtures, noise_states, noise_mixtures)
        scores = scores.swapaxes(2, 3).reshape(-1, *chain.weights.shape)
        assigned = assignment.posterior(chain, scores, problem.mask, causal=problem.causal)
        joint = assigned.weights.reshape(-1, states, noise_states, mixtures, noise_mixtures).swapaxes(2, 3)
        weights = joint.reshape(len(joint), states * mixtures, -1)

        final = Iterate(
            filters=over_time(mean_filter, weights),
            weights=joint.sum((3, 4)),
            gains=None if gains is None else (weights.sum(1) * gains).sum(1),
            noise_posteriors=joint.sum((1, 2, 4)),
        )
        return Estimate(final, objective=assigned.log_likelihood[None])
