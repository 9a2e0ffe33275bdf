"""The steady noise model (MAP paper eq. 30), and how to find noise in a recording."""

from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxhmm.dsp import ar
from jaxhmm.dsp.framing import Framing
from jaxhmm.dsp.observation import frame_powers, observe
from jaxhmm.models.arhmm import ARHMM, check_shapes, steady
from jaxhmm.numerics import matmul, safe_divide

Flags = TypeVar("Flags", Bool[Array, " time"], Bool[np.ndarray, " time"])

QUIET_SHARE = 0.1
NEIGHBOURS = 6  # frames on each side whose power decides whether a frame is quiet


def noise_from_lags(lags: Float[Array, " lag"], framing: Framing) -> ARHMM:
    """Fit one AR process to a mean autocorrelation."""
    coefficients, variance = ar.levinson(lags)
    return steady(coefficients[None], variance[None], framing)


@partial(jax.jit, static_argnames=("order", "rate"))
def fit_noise(samples: ArrayLike, framing: Framing, order: int = 10, *, rate: int | None = None) -> ARHMM:
    """Fit a one-state, one-mixture model to noise alone (eq. 30).

    Args:
        samples: (samples,) or (samples, channels). Digital silence is left out, and so is zero padding.
        framing: That of the speech model.
        order: The order of the AR process.
        rate: The rate of the samples, if it is not the framing's.

    >>> hiss = np.random.default_rng(0).normal(size=4000)
    >>> fit_noise(hiss, Framing(8000, 128), order=4).coefficients.shape
    (1, 1, 5)
    """
    if jnp.size(samples) == 0:
        raise ValueError("the noise sample is empty")
    if not 0 <= order <= framing.max_order:
        raise ValueError(
            f"with frames of {framing.length} samples the order must be 0 to {framing.max_order}, not {order}"
        )
    _, power = observe(samples, framing, rate)
    chosen = whole_frames(frame_powers(power) > 0).astype(power.dtype)
    return noise_from_lags(ar.autocorrelation(safe_divide(matmul(chosen, power), chosen.sum()), order), framing)


def whole_frames(sounding: Flags) -> Flags:
    """Keep the frames that no edge cuts, if there are any. A cut frame is too weak, and too broad in frequency."""
    xp = sounding.__array_namespace__()
    padded = xp.concat([xp.zeros(2, dtype=bool), sounding, xp.zeros(2, dtype=bool)])
    whole = padded[:-4] & sounding & padded[4:]
    return xp.where(whole.any(), whole, sounding)


def quietest_frames(powers: Float[np.ndarray, " time"]) -> Bool[np.ndarray, " time"]:
    """Mark the tenth of the frames that lie in the quietest surroundings, leaving out digital silence."""
    usable = whole_frames(powers > 0)
    # Judging a frame by its own power would pick the dips of the noise, and so underestimate it. Its own power
    # gets only a small weight, which is enough to keep out clicks.
    kernel = np.where(abs(np.arange(-NEIGHBOURS, NEIGHBOURS + 1)) > 1, 1, 0.1)
    total, count = (np.convolve(values, kernel)[NEIGHBOURS:-NEIGHBOURS][usable] for values in (powers * usable, usable))
    chosen = np.zeros(len(powers), bool)
    ranking = np.flatnonzero(usable)[np.argsort(total / count, kind="stable")]
    chosen[ranking[: int(np.ceil(QUIET_SHARE * len(ranking)))]] = True
    return chosen


def check_noise(noise: ARHMM) -> None:
    """Refuse a model that cannot stand for a recording's noise."""
    if hasattr(noise, "framing") and (not isinstance(noise, ARHMM) or noise.gain_normalised):
        raise ValueError(
            "that is a speech model, not a noise model: a gain-normalised model has no level; "
            'use fit_noise, or train a model with the recipe "noise-16k" or "noise-8k"'
        )
    check_shapes(noise)


def require_steady(noise: ARHMM | None, name: str) -> None:
    """Refuse a noise HMM on behalf of an estimator that cannot use one."""
    if noise is not None and noise.weights.size > 1:
        raise ValueError(
            f"{name} needs a steady noise (fit_noise, or a sample of the noise), but this noise model has "
            f'{noise.num_states} states of {noise.num_mixtures} mixtures; MMSE (method "mmse") can use it'
        )
