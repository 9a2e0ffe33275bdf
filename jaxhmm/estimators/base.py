"""What every estimator is given, what it returns, and the one loop that iterates it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxhmm.dsp.level import speech_level
from jaxhmm.dsp.observation import frame_powers
from jaxhmm.models.arhmm import ARHMM, steady
from jaxhmm.models.spectral import SpectralHMM, mean_power, model_level, spectral

# Relative to the speech's power: the least noise variance, and the least gain of a frame.
FLOOR = 1e-12


@dataclass(frozen=True)
class Recording:
    """A recording as the pipeline hands it to an estimator, on the speech model's bins."""

    power: Float[Array, "time bin"]
    covered: Bool[np.ndarray, " bin"]  # the bins that the recording's rate reaches
    level: ArrayLike | None  # the active RMS of its speech, if known
    clean: Float[Array, "time bin"] | None  # the clean speech's power, for the bounds
    causal: bool = False


@dataclass(frozen=True)
class Problem:
    """A recording and the models, all scaled so that the speech is at its model's level."""

    noisy: Float[Array, "time bin"]  # |Z|^2
    mask: Bool[Array, " time"]
    clean: Float[Array, "time bin"] | None
    speech: SpectralHMM
    noise: SpectralHMM
    codebook: SpectralHMM | None
    gain_adapted: bool
    causal: bool
    scale: Float[Array, ""]  # what powers were multiplied by

    @property
    def noise_psd(self) -> Float[Array, " bin"]:
        """V(w) of a steady noise."""
        return 1 / self.noise.precisions[0, 0]

    def with_noise(self, precision: Float[Array, " bin"], log_variance: Float[Array, ""]) -> Self:
        """The same problem in one steady noise."""
        one = jnp.ones((1, 1), precision.dtype)
        noise = self.noise._replace(
            initial=one[0],
            transitions=one,
            weights=one,
            precisions=precision[None, None],
            log_variances=log_variance * one,
        )
        return replace(self, noise=noise)


def pose(recording: Recording, speech: ARHMM, noise: ARHMM) -> Problem:
    """Bring a recording to the speech model's level, so that no result depends on its own."""
    powers = frame_powers(recording.power)
    level = speech_level(powers, mean_power(noise)) if recording.level is None else recording.level
    target = model_level(speech)
    scale = jnp.asarray((target / level) ** 2, powers.dtype)
    noise = replace(noise, variances=noise.variances * scale + FLOOR * target**2)
    codebook = None
    if speech.codebook is not None:
        codebook = spectral(steady(speech.codebook, speech.codebook[:, 0], speech.framing), recording.covered)
    return Problem(
        noisy=recording.power * scale,
        mask=powers > 0,
        clean=None if recording.clean is None else recording.clean * scale,
        speech=spectral(speech, recording.covered),
        noise=spectral(noise, recording.covered),
        codebook=codebook,
        gain_adapted=speech.gain_normalised,
        causal=recording.causal,
        scale=scale,
    )


class Iterate(NamedTuple):
    """An estimate of the speech, `Y = filters * Z`, and what it was made from."""

    filters: Float[Array, "time bin"]
    weights: Float[Array, "time state mixture"] | None
    gains: Float[Array, " time"] | None = None
    codewords: Int[Array, " time"] | None = None
    noise_posteriors: Float[Array, "time noise_state"] | None = None
    noise_track: Float[Array, "time bin"] | None = None
    pitch_posteriors: Float[Array, "time pitch"] | None = None


class Estimate(NamedTuple):
    """The last iterate, with gains in the recording's units, and how it was reached."""

    final: Iterate
    iterations: Int[Array, ""]
    objective: Float[Array, " iteration"] | None


class Estimator(Protocol):
    """A pytree of settings that turns a recording's power into a filter for each frame and bin."""

    def __call__(self, recording: Recording, speech: Any, noise: Any) -> Estimate: ...


Step = Callable[[Problem, Iterate], tuple[Iterate, Float[Array, ""] | None]]


def iterate(
    step: Step, problem: Problem, start: Iterate, iterations: int, tolerance: ArrayLike | None = None
) -> Estimate:
    """Repeat `step`, which returns the next iterate and the objective, if any, of the one it was given.

    A fixed count is differentiable. With a `tolerance`, the loop ends once the objective's relative change
    is that small, and the rest of the trace repeats its last value.
    """
    if not isinstance(iterations, int | np.integer) or iterations < 1:
        raise ValueError(f"iterations must be a positive integer, not {iterations!r}")
    if tolerance is not None and problem.causal:
        raise ValueError("a tolerance looks at the whole recording; give a causal estimator a fixed count alone")
    if tolerance is None:
        final, trace = lax.scan(lambda current, _: step(problem, current), start, length=iterations)
        return conclude(problem, final, iterations, trace)

    def unsettled(carry: tuple[Array, Iterate, Array]) -> Array:
        count, _, trace = carry
        moving = jnp.abs(trace[count - 1] - trace[count - 2]) > tolerance * jnp.abs(trace[count - 2])
        return (count < iterations) & ((count < 2) | moving)

    def advance(carry: tuple[Array, Iterate, Array]) -> tuple[Array, Iterate, Array]:
        count, current, trace = carry
        following, objective = step(problem, current)
        assert objective is not None
        return count + 1, following, jnp.where(jnp.arange(iterations) >= count, objective, trace)

    count, final, trace = lax.while_loop(
        unsettled, advance, (jnp.array(0), start, jnp.zeros(iterations, problem.noisy.dtype))
    )
    return conclude(problem, final, count, trace)


def conclude(problem: Problem, final: Iterate, iterations: ArrayLike = 1, objective: Array | None = None) -> Estimate:
    """Undo the problem's scaling."""
    gains = jax.tree.map(lambda gains: gains * problem.mask / problem.scale, final.gains)
    return Estimate(final._replace(gains=gains), jnp.asarray(iterations), objective)


def require_ar(speech: object, noise: object) -> None:
    """Refuse models that the papers' estimators cannot use."""
    if not isinstance(speech, ARHMM):
        raise ValueError(
            'this method needs an AR model, such as "ar-8k" or "ar-16k"; a log-max model serves the method "logmax"'
        )
    if noise is None:
        raise ValueError("this estimator needs a noise model: see fit_noise")


def require_steady(noise: ARHMM, name: str) -> None:
    """Refuse a noise HMM on behalf of an estimator that cannot use one."""
    if noise.weights.size > 1:
        raise ValueError(
            f"{name} needs a steady noise (fit_noise, or a sample of the noise), but this noise model has "
            f'{noise.num_states} states of {noise.num_mixtures} mixtures; MMSE (method "mmse") can use it'
        )
