"""The minimum mean square error estimator (Ephraim, 1992), in steady noise or under a noise HMM."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxhmm.estimators.base import Estimate, Iterate, Problem, Recording, conclude, pose, require_ar
from jaxhmm.estimators.map import from_noisy, reestimate
from jaxhmm.limits import MAX_PAIRS, MAX_STATES
from jaxhmm.models import assignment
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.models.density import project
from jaxhmm.numerics import einsum, static

FRAMES_AT_ONCE = 8  # with a gain per frame, each frame has its own [component, bin] table


class _Composite(NamedTuple):
    """The chain of the noisy speech: a speech state and a noise state, moving independently."""

    initial: Float[Array, " pair"]
    transitions: Float[Array, "pair pair"]
    weights: Float[Array, "pair mixture_pair"]


def _gain_contours(problem: Problem, iterations: int) -> Float[Array, "time noise_component"]:
    """Run gain-adapted MAP against each noise component in turn."""

    def contour(component: tuple[Array, Array]) -> Array | None:
        steady = problem.with_noise(*component)
        return lax.fori_loop(0, iterations, lambda _, current: reestimate(steady, current)[0], from_noisy(steady)).gains

    noise = problem.noise
    return lax.map(contour, (noise.precisions.reshape(noise.weights.size, -1), noise.log_variances.ravel())).T


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MMSE:
    """The arithmetic mean of Wiener filters, in one pass. Each bin of z is Gaussian with variance `gain S_j + V_k`:

        H = sum_jk p(j, k | z) gain S_j / (gain S_j + V_k)

    The objective is log p(z).

    Attributes:
        gain_iterations: Steps of gain-adapted MAP that find the gains, if the model is gain-normalised.
    """

    gain_iterations: int = static(3)

    def __call__(self, recording: Recording, speech: ARHMM, noise: ARHMM) -> Estimate:
        require_ar(speech, noise)
        if speech.weights.size * noise.weights.size > MAX_PAIRS or speech.num_states * noise.num_states > MAX_STATES:
            raise ValueError(
                f"MMSE takes at most {MAX_STATES} pairs of states and {MAX_PAIRS} pairs of components; "
                "use a smaller noise model"
            )
        problem = pose(recording, speech, noise)
        (states, mixtures), (noise_states, noise_mixtures) = speech.weights.shape, noise.weights.shape
        speech_psd = 1 / problem.speech.precisions.reshape(states * mixtures, 1, -1)
        noise_psd = 1 / problem.noise.precisions.reshape(1, noise_states * noise_mixtures, -1)
        half_weights = problem.speech.dimension / 2 * problem.speech.bin_weights

        def score(power: Float[Array, "time bin"], gains: Array) -> Float[Array, "time component noise_component"]:
            variances = gains[:, None] * speech_psd + noise_psd
            return -(jnp.log(2 * jnp.pi * variances) * half_weights).sum(-1) - project(power, half_weights / variances)

        def mean_filter(weights: Array, gains: Array) -> Float[Array, "time bin"]:
            signal = gains[:, None] * speech_psd
            return einsum("tjk,jkf->tf", weights, signal / (signal + noise_psd))

        gains = _gain_contours(problem, self.gain_iterations) if problem.gain_adapted else None

        def over_time(function: Callable[[Array, Array], Array], values: Array) -> Array:
            if gains is None:
                return function(values, jnp.ones(1, values.dtype))
            per_frame = jax.checkpoint(lambda frame: function(frame[0][None], frame[1])[0])
            return lax.map(per_frame, (values, gains), batch_size=FRAMES_AT_ONCE)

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
        return conclude(problem, final, objective=assigned.log_likelihood[None])
