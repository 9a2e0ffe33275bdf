"""Denoising a recording of any rate, length and level."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxhmm.denoising.blocks import Block, Source, blocks, survey
from jaxhmm.denoising.methods import ModelSource, choose, open_model
from jaxhmm.denoising.samples import from_channels, full_scale, limited, to_channels
from jaxhmm.denoising.statistics import fit_chosen_frames, measure_level, measure_powers
from jaxhmm.estimators.base import Estimator
from jaxhmm.estimators.pipeline import enhance
from jaxhmm.io.reading import Chunk
from jaxhmm.limits import check_attenuation, check_rate
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.models.logmax import LogMaxHMM
from jaxhmm.models.validation import Model
from jaxhmm.parallel import in_parallel
from jaxhmm.training.noise import quietest_frames, whole_frames

# Frames of context on each side of a block: past these, a chain or a running mean has forgotten its start.
MARGINS = {ARHMM: 48, LogMaxHMM: 256}
NOISE_ORDERS = {ARHMM: 10, LogMaxHMM: 32}


class Settings(NamedTuple):
    """The options of `denoise`, with a noise sample as a `Source`."""

    method: str | Estimator | None = None
    model: ModelSource | None = None
    noise: Source | Model | None = None
    causal: bool = False
    max_attenuation: float | None = None


class Plan(NamedTuple):
    """The arguments of `enhance` for every block of one source, at that source's `scale`."""

    speech: Model
    noise: Model | None
    estimator: Estimator
    level: Array | None
    max_attenuation: float


def _rescaled(noise: ARHMM, factor: float) -> ARHMM:
    variances = np.asarray(noise.variances, float) * min(factor, 1e100) ** 2
    # A noise 120 dB over the recording's peak already removes everything.
    return replace(noise, variances=np.minimum(variances, 1e12).astype(np.float32))


def make_plan(source: Source, settings: Settings) -> Plan:
    """Choose the method, and measure whatever it must know of the whole recording."""
    given = None if isinstance(settings.noise, Source) else settings.noise
    estimator, speech = choose(settings.method, settings.model, given, source.rate, settings.causal)
    limit = check_attenuation(settings.max_attenuation)
    framing, order = speech.framing, min(NOISE_ORDERS[type(speech)], speech.framing.max_order)
    if isinstance(given, LogMaxHMM) or (given is not None and given.gain_normalised):
        raise ValueError(
            'that is a speech model, not a noise model; train one with the recipe "noise-16k" or "noise-8k"'
        )

    noise = None if given is None else _rescaled(given, source.scale)
    if isinstance(sample := settings.noise, Source):
        if sample.length == 0:
            raise ValueError("the noise sample is empty")
        fitted = fit_chosen_frames(sample, whole_frames(measure_powers(sample, framing) > 0), framing, order)
        noise = _rescaled(fitted, source.scale / sample.scale)
    if isinstance(speech, LogMaxHMM) or source.length == 0:
        return Plan(speech, noise, estimator, None, limit)
    powers = measure_powers(source, framing)
    noise = noise or fit_chosen_frames(source, quietest_frames(powers), framing, order)
    return Plan(speech, noise, estimator, measure_level(powers, noise), limit)


@partial(jax.jit, static_argnames="rate")
def _waveform(samples: Array, plan: Plan, rate: int) -> Array:
    speech, noise, estimator, level, limit = plan
    return enhance(samples, speech, noise, estimator, level=level, rate=rate, max_attenuation=limit).waveform


def denoise_chunks(source: Source, plan: Plan, ceiling: float | None = None) -> Iterator[Chunk]:
    """Yield the clean recording piece by piece, kept under `ceiling` if there is one."""
    hop = plan.speech.framing.at_rate(source.rate).hop
    dtype = np.float32 if 1e-30 < source.scale < 1e30 else np.float64

    def clean(block: Block) -> Chunk:
        samples = np.multiply(_waveform(block.samples, plan, source.rate), 1 / source.scale, dtype=dtype)
        return (samples if ceiling is None else limited(samples, ceiling, source.rate))[block.own]

    return in_parallel(clean, blocks(source, hop, MARGINS[type(plan.speech)]))


def noise_setting(noise: ArrayLike | ModelSource | None, rate: int) -> Source | Model | None:
    """Interpret the `noise` argument of `denoise`."""
    if noise is None:
        return None
    if isinstance(noise, Model | str | os.PathLike):
        return open_model(noise)
    samples = to_channels(noise, "noise")
    return survey([samples], rate, samples.shape[1], "noise sample")


def denoise(
    audio: ArrayLike,
    rate: int,
    *,
    method: str | Estimator | None = None,
    model: ModelSource | None = None,
    noise: ArrayLike | ModelSource | None = None,
    causal: bool = False,
    max_attenuation: float | None = None,
) -> Any:
    """Reduce the noise in speech. The result has the input's shape, type, scale and timing.

    Args:
        audio: (samples,) or (samples, channels); NumPy or JAX; floats at any scale, or integer PCM.
        rate: Its sampling rate in Hz.
        method: "logmax", "mmse", "cmap", "map" or "amap", or an estimator such as `MAP(iterations=10)`.
            By default "logmax", or "mmse" when given an AR speech model or a noise model.
        model: A speech model, a bundled name or a path. By default the bundled one that suits the method.
        noise: Samples of the noise alone, at `rate` and on the scale of `audio`; or a noise model, or its path.
            By default the noise is found in the recording.
        causal: Use the causal form of the method.
        max_attenuation: The most, in dB, by which any frequency is lowered at any time.
    """
    rate, original = check_rate(rate), np.asarray(audio)
    samples = to_channels(original)
    source = survey([samples], rate, samples.shape[1])
    plan = make_plan(source, Settings(method, model, noise_setting(noise, rate), causal, max_attenuation))
    clean, filled = np.empty(samples.shape, original.dtype), 0
    for chunk in denoise_chunks(source, plan, full_scale(original.dtype)):
        clean[filled : filled + len(chunk)] = from_channels(chunk, original.dtype)
        filled += len(chunk)
    clean = clean.reshape(original.shape)
    return jax.numpy.asarray(clean) if isinstance(audio, jax.Array) else clean
