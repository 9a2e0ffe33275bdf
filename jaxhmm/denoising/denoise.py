"""Denoising arrays of any rate, length and level."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxhmm.denoising.blocks import survey
from jaxhmm.denoising.methods import ModelSource, open_model
from jaxhmm.denoising.plan import Settings, make_plan, noise_setting
from jaxhmm.denoising.running import Task, run_tasks
from jaxhmm.denoising.samples import from_channels, full_scale, to_channels
from jaxhmm.estimators.methods import Method
from jaxhmm.forks import fork_guard
from jaxhmm.limits import DEFAULT_ATTENUATION, check_rate


def denoise(
    audio: ArrayLike,
    rate: int,
    *,
    method: Method | None = None,
    model: ModelSource | None = None,
    noise: ArrayLike | ModelSource | None = None,
    causal: bool = False,
    max_attenuation: float | None = DEFAULT_ATTENUATION,
) -> Any:
    """Reduce the noise in speech. The result has the input's shape, type, scale and timing.

    Args:
        audio: (samples,) or (samples, channels); NumPy or JAX; floats at any scale, or integer PCM.
        rate: Its sampling rate in Hz.
        method: "logmax", "mmse", "cmap", "map" or "amap", or an estimator such as `MAP(iterations=10)`.
            By default "logmax", or "mmse" when given an AR speech model or a noise model.
        model: A speech model, a bundled name or a path. By default the bundled one that suits the method.
        noise: Samples of the noise alone, at `rate` and on the scale of `audio`; or the path of an audio file
            of it, at any rate; or a noise model, or its path. By default the noise is found in the recording.
        causal: Use the causal form of the method.
        max_attenuation: The most, in dB, by which any frequency is lowered at any time. None or inf lifts it.
    """
    return denoise_batch(
        [audio], rate, method=method, model=model, noise=noise, causal=causal, max_attenuation=max_attenuation
    )[0]


@fork_guard
def denoise_batch(
    recordings: Iterable[ArrayLike],
    rate: int,
    *,
    method: Method | None = None,
    model: ModelSource | None = None,
    noise: ArrayLike | ModelSource | None = None,
    causal: bool = False,
    max_attenuation: float | None = DEFAULT_ATTENUATION,
) -> list[Any]:
    """Return what `denoise` would for each recording. They may differ in length, channels and type.

    A CPU's cores, or an accelerator, work on several at once.
    """
    rate, recordings = check_rate(rate), list(recordings)
    speech = None if model is None else open_model(model)
    settings = Settings(method, speech, noise_setting(noise, rate), causal, max_attenuation)
    originals, tasks = [np.asarray(audio) for audio in recordings], []
    for original in originals:
        samples = to_channels(original)
        source = survey([samples], rate, samples.shape[1], full_scale=full_scale(original.dtype))
        tasks.append(Task(source, make_plan(source, settings), full_scale(original.dtype)))

    cleaned = [
        np.empty((task.source.length, task.source.channels), o.dtype) for task, o in zip(tasks, originals, strict=True)
    ]
    for index, start, chunk in run_tasks(tasks):
        cleaned[index][start : start + len(chunk)] = from_channels(chunk, cleaned[index].dtype)
    return [
        (jax.numpy if isinstance(audio, jax.Array) else np).asarray(clean.reshape(original.shape))
        for audio, original, clean in zip(recordings, originals, cleaned, strict=True)
    ]
