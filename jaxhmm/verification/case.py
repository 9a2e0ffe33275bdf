"""What the checks run on, and how they report."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxhmm.clips import Waveform, add_white_noise
from jaxhmm.dsp.framing import Framing
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.models.noise import fit_noise
from jaxhmm.models.spectral import model_level
from jaxhmm.training.batch import Batch, make_batch, normalise_gains

FRAMES, SNR_DB = 32, 10
LEAST_PROBABILITY = 1e-30


class Check(NamedTuple):
    name: str
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance  # false for NaN


def relative_error(found: ArrayLike, expected: ArrayLike) -> float:
    """The largest difference, over the largest expected magnitude."""
    return float(np.max(np.abs(np.subtract(found, expected))) / max(np.max(np.abs(expected)), 1e-300))


def largest_fall(trace: ArrayLike) -> float:
    """The largest relative drop from one value to the next, or 0."""
    return float(np.max(-np.diff(trace) / np.max(np.abs(trace)), initial=0))


def excerpt(audio: np.ndarray, framing: Framing) -> Waveform:
    """Cut the loudest `FRAMES` frames, at unit RMS, with a faint dither so that none is digital silence."""
    size = FRAMES * framing.length
    if audio.ndim != 1 or len(audio) < size or not np.isfinite(audio).all() or not audio.any():
        raise ValueError(
            f"verification needs at least {size / framing.rate:.2f} s of finite mono audio that is not silent"
        )
    energy = np.cumsum(np.square(np.pad(audio, (1, 0)) / np.abs(audio).max(), dtype=float))
    loudest = audio[np.argmax(energy[size:] - energy[:-size]) :][:size].astype(float)
    return add_white_noise(loudest / np.sqrt(np.mean(loudest**2)), snr_db=60, seed=1).waveform


def without_zeros(model: ARHMM) -> ARHMM:
    """numpyro's gradients are not finite at a probability of 0, so both sides get this model in its place."""
    raised = {
        name: jnp.maximum(getattr(model, name), LEAST_PROBABILITY) for name in ("initial", "transitions", "weights")
    }
    return replace(model, **{name: rows / rows.sum(-1, keepdims=True) for name, rows in raised.items()})  # type: ignore[arg-type]


class Case(NamedTuple):
    """A model and a short recording, in float64 and at the model's level."""

    speech: ARHMM
    noise: ARHMM
    batch: Batch  # of the clean frames, as the model was trained on them
    noisy: Float[Array, " samples"]
    level: Float[Array, ""]

    @property
    def frames(self) -> Float[Array, "time length"]:
        return self.batch.frames[0]


def make_case(speech: ARHMM, clean: Waveform) -> Case:
    speech = without_zeros(jax.tree.map(lambda leaf: jnp.asarray(np.array(leaf, float)), speech))
    level = model_level(speech)
    noisy, sample = add_white_noise(clean * float(level), SNR_DB)
    batch = make_batch([clean * float(level)], speech.framing)
    batch = normalise_gains(batch, speech.order) if speech.gain_normalised else batch
    return Case(
        speech, fit_noise(sample, speech.framing, min(4, speech.framing.max_order)), batch, jnp.asarray(noisy), level
    )
