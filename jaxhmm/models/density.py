"""The density of a frame under each component, and the likelihood of a sequence.

    log b(y) = -K/2 (log(2 pi s2) + e / s2)

where K e is the energy of the residual `g * y`. The "exact" density (MAP paper eq. 5) counts the residual's
first K samples. The "autocorrelation" density (eq. 28, which the papers ran) counts all K + p of them.
"""

from functools import partial
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxhmm import markov
from jaxhmm.dsp import ar
from jaxhmm.models.arhmm import ARHMM, checked
from jaxhmm.numerics import as_float, einsum, logsumexp, matmul, safe_log

Density = Literal["exact", "autocorrelation"]


def project(power: Float[Array, "time bin"], table: Float[Array, "*component bin"]) -> Float[Array, "time *component"]:
    """Sum `power * table` over bins for all frames and components, as one matrix product."""
    return matmul(power, table.reshape(-1, table.shape[-1]).T).reshape(len(power), *table.shape[:-1])


def by_component(weights: Float[Array, "time state mixture"]) -> Float[Array, "component time"]:
    """Arrange weights for a matrix product. Time is last, as in `assignment.posterior`, so nothing is moved."""
    return jnp.moveaxis(weights, 0, -1).reshape(-1, len(weights))


def frame_scores(
    model: ARHMM, frames: Float[Array, "time length"], power: Float[Array, "time bin"], density: Density
) -> Float[Array, "time state mixture"]:
    """Return log b for frames, of which the last p samples suffice, and their `ar.frame_power`."""
    if density not in get_args(Density):
        raise ValueError(f"density must be one of {', '.join(get_args(Density))}, not {density!r}")
    length, num_bins = model.framing.length, power.shape[-1]
    # By Parseval, a sum of positive terms. The usual product of two autocorrelations cancels in float32.
    residual = project(power, ar.response(model.coefficients, num_bins) * ar.bin_weights(num_bins).astype(power.dtype))
    if density == "exact":
        past_end = einsum("tkp,mlp->tmlk", ar.overhang(frames, model.order), model.coefficients)
        residual = jnp.maximum(residual - (past_end**2).sum(-1) / length, 0)
    return -length / 2 * (jnp.log(2 * jnp.pi * model.variances) + residual / model.variances)


@partial(jax.jit, static_argnames="density")
def state_scores(model: ARHMM, frames: ArrayLike, density: Density = "exact") -> Float[Array, "time state"]:
    """Return log p(frame | state), the table [time, state] that `jaxhmm.markov` takes.

    Args:
        model: The model.
        frames: [time, length], taken as given.
        density: "exact" or "autocorrelation".

    >>> import jaxhmm
    >>> state_scores(jaxhmm.load("ar-8k"), jnp.ones((20, 128))).shape
    (20, 5)
    """
    model = checked(model, as_float(frames))
    frames = jnp.asarray(frames, model.variances.dtype)
    if frames.shape[1:] != (model.framing.length,):
        raise ValueError(f"frames must have shape [time, {model.framing.length}], not {frames.shape}")
    scores = frame_scores(model, frames, ar.frame_power(frames, model.order), density)
    return logsumexp(scores + safe_log(model.weights))


@partial(jax.jit, static_argnames="density")
def log_likelihood(
    model: ARHMM, frames: ArrayLike, density: Density = "exact", *, mask: ArrayLike | None = None
) -> Float[Array, ""]:
    """Return log p(frames), summed over all states and mixtures (MAP paper eq. 1).

    To score waveforms as training does, use `held_out_log_likelihood`.

    Args:
        model: The model.
        frames: [time, length], taken as given: no window, level or gain normalisation is applied.
        density: "exact" or "autocorrelation".
        mask: [time]. False for frames that are missing.

    >>> import jaxhmm
    >>> log_likelihood(jaxhmm.load("ar-8k"), jnp.ones((20, 128))).shape
    ()
    """
    scores = state_scores(model, frames, density)
    return markov.log_likelihood(model.initial, model.transitions, scores, mask)
