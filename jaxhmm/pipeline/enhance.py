"""The one path from a noisy waveform to a clean one: frame, estimate a filter, overlap-add."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxhmm._runtime.forks import fork_guard
from jaxhmm.devices import placed
from jaxhmm.dsp import rates, stft
from jaxhmm.dsp.observation import observe
from jaxhmm.estimators.base import Estimate, Estimator, Iterate, Recording
from jaxhmm.limits import check_layout, check_not_pair
from jaxhmm.logmax.offset import without_offset
from jaxhmm.logmax.timeline import CausalTimeline, Timeline
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.models.noise import check_noise
from jaxhmm.numerics import alike, as_float
from jaxhmm.pipeline.kinds import Model
from jaxhmm.pipeline.methods import Method, as_estimator, check_model, methods_for


class Enhanced(NamedTuple):
    """A clean waveform and how it was reached. Frame t is centred on sample `t * hop`.

    A field that an estimator does not have is None. Posteriors are 0 in digital silence. Where channels are inferred
    apart, as by `LogMax`, each field but the waveform is their mean, weighted by their power in each frame.

    Attributes:
        waveform: The clean samples, in the shape of the noisy ones.
        filters: [time, bin]. The gain on each bin, from 0 Hz to half the model's rate.
        posteriors: [time, state]. The posteriors that built the filters.
        mixture_posteriors: [time, state, mixture]. The same for each component.
        iterations: How many were run.
        objective: [iteration]. That of the estimate that entered each iteration, at the model's level.
        gains: [time]. The speech's spectrum in frame t is `gains[t]` times the model's.
        codewords: [time]. The codeword of each frame.
        noise_posteriors: [time, noise_state]. The posteriors of a noise HMM.
        noise_track: [time, bin]. The log-max estimator's noise: the running mean of the power that it removes.
        pitch_posteriors: [time, pitch]. Over the 63 pitches of `logmax.model.PITCHES`, and then "unvoiced".
        variances: [time, bin]. MMSE's posterior variance of the clean spectrum, on the scale of `ARHMM.spectra`: its
            mean over frequency is the expected square of the error in that frame's samples.
        level: The speech's active RMS, as it was given or estimated. The causal form estimates one for each frame.

    >>> Enhanced._fields[:3]
    ('waveform', 'filters', 'posteriors')
    """

    waveform: Float[Array, "samples *channel"]
    filters: Float[Array, "time bin"]
    posteriors: Float[Array, "time state"] | None
    mixture_posteriors: Float[Array, "time state mixture"] | None
    iterations: Int[Array, ""]
    objective: Float[Array, " iteration"] | None
    gains: Float[Array, " time"] | None
    codewords: Int[Array, " time"] | None
    noise_posteriors: Float[Array, "time noise_state"] | None
    noise_track: Float[Array, "time bin"] | None
    pitch_posteriors: Float[Array, "time pitch"] | None
    variances: Float[Array, "time bin"] | None = None
    level: Float[Array, "..."] | None = None


def limit_attenuation(filters: Float[Array, "*shape"], decibels: ArrayLike | None) -> Float[Array, "*shape"]:
    """Raise the filters to a floor."""
    return filters if decibels is None else jnp.maximum(filters, 10 ** (-jnp.asarray(decibels, filters.dtype) / 20))


def check_models(estimator: Estimator, speech: Model, noise: ARHMM | None) -> None:
    """Refuse models that do not go together."""
    check_model(estimator, speech)
    if noise is not None:
        check_noise(noise)
    if noise is not None and noise.framing != speech.framing:
        raise ValueError(
            f"the noise model has {noise.framing}, but the speech model {speech.framing}; pass a sample of the noise "
            'to denoise, or fit_noise(samples, speech.framing) to enhance. A model from the recipe "noise-8k" or '
            '"noise-16k" goes with the method "mmse" and the speech model "ar-8k" or "ar-16k"'
        )


@fork_guard
def enhance(
    noisy: ArrayLike,
    speech: Model,
    noise: ARHMM | None = None,
    estimator: Method | None = None,
    *,
    level: ArrayLike | None = None,
    clean: ArrayLike | None = None,
    rate: int | None = None,
    max_attenuation: ArrayLike | None = None,
) -> Enhanced:
    """Estimate the speech in a noisy waveform. `jit` and `vmap` apply, and `grad` at a fixed iteration count.

    Zeros at the end change nothing, so recordings of unequal length can be padded and batched.

    Args:
        noisy: (samples,) or (samples, channels). The AR methods give all channels one filter.
        speech: The speech model.
        noise: A model of the noise at its level in `noisy`, with the speech model's framing.
            The log-max estimator and the causal forms need none.
        estimator: An `Estimator`, or a method's name. By default `MAP()`, or `LogMax()` for a log-max model.
        level: The speech's active RMS in `noisy`. By default it is estimated.
        clean: The clean waveform, which only the bounds use.
        rate: The rate of `noisy`, if it is not the model's.
        max_attenuation: The most, in dB, by which any bin is lowered. By default there is no limit.

    >>> import jaxhmm
    >>> noisy, sample = jaxhmm.clips.add_white_noise(jaxhmm.clips.clip(1), snr_db=5)
    >>> speech = jaxhmm.load("ar-16k")
    >>> enhance(noisy, speech, jaxhmm.fit_noise(sample, speech.framing)).posteriors.shape
    (375, 8)
    """
    check_not_pair(noisy)
    if not isinstance(speech, Model):
        raise TypeError(f"speech must be a model, not {speech!r}; jaxhmm.load opens one by name or path")
    estimator = as_estimator(methods_for(speech, ("map", "logmax"))[0] if estimator is None else estimator)
    check_models(estimator, speech, noise)
    if clean is not None and jnp.shape(clean) != jnp.shape(noisy):
        raise ValueError(f"clean must have the shape of noisy, {jnp.shape(noisy)}, not {jnp.shape(clean)}")
    arguments = noisy, speech, noise, estimator, level, clean, rate, max_attenuation
    with placed(arguments):
        return _enhance(*arguments)


def _estimate(estimator: Estimator, recording: Recording, speech: Model, noise: ARHMM | None) -> Estimate:
    """Call an estimator, which may return its filters alone."""
    result = estimator(recording, speech, noise)
    filters = result.final.filters if isinstance(result, Estimate) else result
    if (shape := getattr(filters, "shape", None)) != recording.power.shape:
        raise ValueError(
            f"{type(estimator).__name__} must return filters of the shape of recording.power, {recording.power.shape}, "
            f"or an Estimate that holds them, not {type(filters).__name__ if shape is None else shape}"
        )
    # A formula that divides by the power is not finite in digital silence, where no filter has any effect.
    filters = jnp.where((recording.power == 0) & ~jnp.isfinite(filters), 0, filters)
    if isinstance(result, Estimate):
        return result._replace(final=result.final._replace(filters=filters))
    return Estimate(Iterate(filters))


@partial(jax.jit, static_argnames="rate")
def _enhance(
    noisy: Array,
    speech: Model,
    noise: ARHMM | None,
    estimator: Estimator,
    level: Array | None,
    clean: Array | None,
    rate: int | None,
    max_attenuation: Array | None,
) -> Enhanced:
    dtype = jnp.result_type(as_float(noisy), *jax.tree.leaves((speech, noise)))
    noisy, clean, speech, noise = jax.tree.map(lambda leaf: leaf.astype(dtype), (noisy, clean, speech, noise))
    noisy, *_ = alike((noisy, clean, speech, noise, estimator, level))
    framing, at_rate = speech.framing, speech.framing.at_rate(rate)

    check_layout(noisy.shape)
    if speech.removes_offset and len(noisy):
        noisy = without_offset(
            CausalTimeline() if estimator.causal else Timeline(), noisy, at_rate.hop, max_attenuation
        )
    spectra, power = observe(noisy, framing, rate)
    clean_power = None if clean is None else observe(clean, framing, rate)[1]
    recording = Recording(power, rates.covered_bins(at_rate, framing), level, clean_power, spectra=spectra, rate=rate)
    final, iterations, objective = _estimate(estimator, recording, speech, noise)

    filters = limit_attenuation(final.filters, max_attenuation)
    gains = final.channel_filters
    gains = rates.to_recording_filter(final.filters, at_rate, framing)[None] if gains is None else gains
    gains = limit_attenuation(gains, max_attenuation)
    channels = stft.synthesise(spectra * gains, at_rate, len(noisy))
    return Enhanced(
        waveform=channels.T.reshape(jnp.shape(noisy)),
        filters=filters,
        posteriors=None if final.weights is None else final.weights.sum(2),
        mixture_posteriors=final.weights,
        iterations=jnp.asarray(iterations),
        objective=objective,
        gains=final.gains,
        codewords=final.codewords,
        noise_posteriors=final.noise_posteriors,
        noise_track=final.noise_track,
        pitch_posteriors=final.pitch_posteriors,
        variances=final.variances,
        level=final.level,
    )
