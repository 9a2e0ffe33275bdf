"""What is decided and measured for a whole recording, before its first block."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxhmm.denoising.blocks import Source, file_source, survey
from jaxhmm.denoising.methods import ModelSource, choose, open_model
from jaxhmm.denoising.samples import to_channels
from jaxhmm.denoising.statistics import Measured
from jaxhmm.estimators.base import Estimator
from jaxhmm.limits import DEFAULT_ATTENUATION, Remove, check_attenuation
from jaxhmm.media.reading import is_audio
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.models.noise import quietest_frames, whole_frames
from jaxhmm.pipeline.enhance import check_models
from jaxhmm.pipeline.kinds import Model
from jaxhmm.pipeline.methods import Method


class Settings(NamedTuple):
    """The options of `denoise`, with the models opened and a noise sample as a `Source`."""

    method: Method | None = None
    model: Model | None = None
    noise: Source | Model | None = None
    causal: bool = False
    max_attenuation: float | None = DEFAULT_ATTENUATION
    remove: Remove = "background"


class Plan(NamedTuple):
    """The arguments of `enhance` for every block of one source, at that source's `scale`."""

    speech: Model
    noise: ARHMM | None
    estimator: Estimator
    level: Array | None
    max_attenuation: float


def _rescaled(noise: ARHMM, factor: float) -> ARHMM:
    variances = np.asarray(noise.variances, float) * min(factor, 1e100) ** 2
    # A noise 120 dB over the recording's peak already removes everything.
    return replace(noise, variances=np.minimum(variances, 1e12).astype(np.float32))


def make_plan(source: Source, settings: Settings) -> Plan:
    """Choose the method, and measure whatever it must know of the whole recording."""
    given: Any = None if isinstance(settings.noise, Source) else settings.noise
    estimator, speech = choose(settings.method, settings.model, given, source.rate, settings.causal, settings.remove)
    limit = check_attenuation(settings.max_attenuation)
    framing, order = speech.framing, min(estimator.noise_order, speech.framing.max_order)
    check_models(estimator, speech, given)

    noise = None if given is None else _rescaled(given, source.scale)
    if isinstance(sample := settings.noise, Source):
        if sample.length == 0:
            raise ValueError("the noise sample is empty")
        measured = Measured(sample, framing, order)
        fitted = measured.noise(whole_frames(measured.powers > 0))
        # A noise file is read between -1 and 1, which is the full scale of integer audio.
        units = 1 if sample.full_scale is None else (source.full_scale or 1) / sample.full_scale
        noise = _rescaled(fitted, units * source.scale / sample.scale)
    wanted = set(estimator.measures(estimator.causal)) - ({"noise"} if noise else set())
    if wanted and estimator.causal:
        raise ValueError(
            f"this estimator asks for the {min(wanted)} of the whole recording, which is not causal; "
            "pass a sample of the noise, or let its `measures` return () if it needs none"
        )
    if not wanted or source.length == 0:
        return Plan(speech, noise, estimator, None, limit)
    measured = Measured(source, framing, 0 if noise else order)
    found = noise or measured.noise(quietest_frames(measured.powers))
    level = measured.level(found) if "level" in wanted else None
    return Plan(speech, found if "noise" in wanted else noise, estimator, level, limit)


def open_noise(path: str | os.PathLike[str]) -> Source | Model:
    """Open an audio file of noise alone, or a noise model."""
    if Path(path).is_dir():
        raise ValueError(f"the noise must be one file; make a model of {path} with `jaxhmm train --recipe noise-16k`")
    return file_source(Path(path)) if is_audio(Path(path)) else open_model(os.fspath(path))


def noise_setting(noise: ArrayLike | ModelSource | None, rate: int) -> Source | Model | None:
    """Interpret the `noise` argument of `denoise`."""
    if noise is None:
        return None
    if isinstance(noise, str | os.PathLike):
        return open_noise(noise)
    if isinstance(noise, Model):
        return open_model(noise)
    samples = to_channels(noise, "noise")
    return survey([samples], rate, samples.shape[1], "noise sample")
