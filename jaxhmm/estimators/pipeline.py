"""The one path from a noisy waveform to a clean one: frame, estimate a filter, overlap-add."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxhmm.dsp import rates, stft
from jaxhmm.dsp.observation import observe
from jaxhmm.estimators.base import Estimator, Recording
from jaxhmm.estimators.logmax.estimator import LogMax
from jaxhmm.estimators.map import MAP
from jaxhmm.forks import fork_guard
from jaxhmm.models.arhmm import ARHMM, checked
from jaxhmm.models.logmax import LogMaxHMM
from jaxhmm.numerics import as_float


class Enhanced(NamedTuple):
    """A clean waveform and how it was reached. Frame t is centred on sample `t * hop`.

    A field that an estimator does not have is None. Posteriors are 0 in digital silence.
    """

    waveform: Float[Array, "samples *channel"]
    filters: Float[Array, "time bin"]  # from 0 Hz to half the model's rate
    posteriors: Float[Array, "time state"] | None  # those that built the filters
    mixture_posteriors: Float[Array, "time state mixture"] | None
    iterations: Int[Array, ""]
    objective: Float[Array, " iteration"] | None  # of the estimate entering each iteration, at the model's level
    gains: Float[Array, " time"] | None  # the speech's spectrum in frame t is gains[t] * S_j
    codewords: Int[Array, " time"] | None
    noise_posteriors: Float[Array, "time noise_state"] | None
    noise_track: Float[Array, "time bin"] | None  # the power of the noise, as the log-max estimator follows it
    pitch_posteriors: Float[Array, "time pitch"] | None  # over `models.logmax.PITCHES`, then unvoiced


def limit_attenuation(filters: Float[Array, "time bin"], decibels: ArrayLike | None) -> Float[Array, "time bin"]:
    """Raise the filters to a floor."""
    return filters if decibels is None else jnp.maximum(filters, 10 ** (-jnp.asarray(decibels, filters.dtype) / 20))


@fork_guard
@partial(jax.jit, static_argnames="rate")
def enhance(
    noisy: ArrayLike,
    speech: ARHMM | LogMaxHMM,
    noise: ARHMM | None = None,
    estimator: Estimator | None = None,
    *,
    level: ArrayLike | None = None,
    clean: ArrayLike | None = None,
    rate: int | None = None,
    max_attenuation: ArrayLike | None = None,
) -> Enhanced:
    """Estimate the speech in a noisy waveform. `jit` and `vmap` apply, and `grad` at a fixed iteration count.

    Zeros at the end change nothing, so recordings of unequal length can be padded and batched.

    Args:
        noisy: (samples,), or (samples, channels) with one filter for all channels.
        speech: The speech model.
        noise: A model of the noise at its level in `noisy`, with the speech model's framing.
            The log-max estimator needs none.
        estimator: By default `MAP()`, or `LogMax()` for a log-max model.
        level: The speech's active RMS in `noisy`. By default it is estimated.
        clean: The clean waveform, which only the bounds use.
        rate: The rate of `noisy`, if it is not the model's.
        max_attenuation: The most, in dB, by which any bin is lowered.
    """
    speech = speech if isinstance(speech, LogMaxHMM) else checked(speech)
    noise = None if noise is None else checked(noise)
    if noise is not None and noise.framing != speech.framing:
        raise ValueError(
            f"the noise model has {noise.framing}, but the speech model {speech.framing}; "
            "use a noise model with the speech model's framing (fit_noise(samples, speech.framing), or the recipe "
            '"noise-8k" with "ar-8k" and "noise-16k" with "ar-16k"), or pass a sample of the noise to denoise'
        )
    if clean is not None and jnp.shape(clean) != jnp.shape(noisy):
        raise ValueError(f"clean must have the shape of noisy, {jnp.shape(noisy)}, not {jnp.shape(clean)}")
    dtype = jnp.result_type(as_float(noisy), *jax.tree.leaves((speech, noise)))
    noisy, clean, speech, noise = jax.tree.map(lambda leaf: leaf.astype(dtype), (noisy, clean, speech, noise))
    framing, at_rate = speech.framing, speech.framing.at_rate(rate)

    spectra, power = observe(noisy, framing, rate)
    clean_power = None if clean is None else observe(clean, framing, rate)[1]
    recording = Recording(power, rates.covered_bins(at_rate, framing), level, clean_power)
    estimator = estimator or (LogMax() if isinstance(speech, LogMaxHMM) else MAP())
    final, iterations, objective = estimator(recording, speech, noise)

    filters = limit_attenuation(final.filters, max_attenuation)
    channels = stft.synthesise(
        spectra * rates.to_recording_filter(filters, at_rate, framing), at_rate, jnp.shape(noisy)[0]
    )
    return Enhanced(
        waveform=channels.T.reshape(jnp.shape(noisy)),
        filters=filters,
        posteriors=None if final.weights is None else final.weights.sum(2),
        mixture_posteriors=final.weights,
        iterations=iterations,
        objective=objective,
        gains=final.gains,
        codewords=final.codewords,
        noise_posteriors=final.noise_posteriors,
        noise_track=final.noise_track,
        pitch_posteriors=final.pitch_posteriors,
    )
