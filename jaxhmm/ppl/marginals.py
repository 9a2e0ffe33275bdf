"""What numpyro's enumeration makes of the generative model. It needs transitions with no exact zeros."""

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxhmm.ppl import generative
from jaxhmm.ppl.generative import Convolution

if TYPE_CHECKING:
    from jaxhmm.models.arhmm import ARHMM

Frames = Float[Array, "time length"]


@partial(jax.jit, static_argnames="density")
def log_likelihood(
    model: "ARHMM",
    frames: Frames,
    density: Convolution = "exact",
    *,
    gains: Array | None = None,
    probes: Array | None = None,
) -> Float[Array, ""]:
    """Sum over all states and mixtures."""
    from numpyro.contrib.funsor import enum, log_density

    with jax.default_matmul_precision("highest"):
        program = enum(generative.model, first_available_dim=-1)
        return log_density(program, (model, frames, density), {"gains": gains, "probes": probes}, {})[0]


@partial(jax.jit, static_argnames="density")
def posteriors(
    model: "ARHMM", frames: Frames, density: Convolution = "exact", *, gains: Array | None = None
) -> Float[Array, "time state mixture"]:
    """Return p(state, mixture | frames) for each frame."""
    probes = jnp.zeros((len(frames), *model.weights.shape), frames.dtype)
    return -jax.grad(lambda probes: log_likelihood(model, frames, density, gains=gains, probes=probes))(probes)


@jax.jit
def best_path(model: "ARHMM", frames: Frames) -> tuple[Int[Array, " time"], Int[Array, " time"]]:
    """Return the jointly most likely states and mixtures. The loop is unrolled, so keep it to tens of frames."""
    from numpyro.contrib.funsor import infer_discrete, markov

    def unrolled() -> list[tuple[Array, Array]]:
        state, choices = jnp.asarray(len(model.initial)), []
        for time in markov(range(len(frames))):
            state, mixture = generative.step(model, state, frames[time], jnp.ones(()), "exact", f"_{time}")
            choices.append((state, mixture))
        return choices

    states, mixtures = zip(*infer_discrete(unrolled, first_available_dim=-1, temperature=0)(), strict=True)
    return jnp.stack(states).ravel(), jnp.stack(mixtures).ravel()
