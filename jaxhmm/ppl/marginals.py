"""What numpyro's enumeration makes of the generative model. It needs transitions with no exact zeros."""

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from numpyro import handlers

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
    """Return the jointly most likely states and mixtures.

    numpyro's `infer_discrete` takes time exponential in the frames, so this gives its factors to funsor's max-product.
    """
    import funsor

    funsor.set_backend("jax")
    states, mixtures = model.weights.shape
    previous, state, mixture = jnp.ogrid[: states + 1, :states, :mixtures]

    def factors(frame: Array) -> Float[Array, "previous state mixture"]:
        chosen = handlers.substitute(generative.step, {"state": state, "mixture": mixture})
        sites = handlers.trace(chosen).get_trace(model, previous, frame, jnp.ones(()), "exact")
        return jnp.asarray(sum(site["fn"].log_prob(site["value"]) for site in sites.values()))

    def best(probes: Array) -> Array:
        table = (jax.vmap(factors)(frames) + probes[:, None]).max(3)
        steps = funsor.Tensor(jnp.pad(table, ((0, 0), (0, 0), (0, 1)), constant_values=-jnp.inf))["time", "from", "to"]
        time = funsor.Variable("time", steps.inputs["time"])
        whole = funsor.sum_product.sequential_sum_product(funsor.ops.max, funsor.ops.add, steps, time, {"from": "to"})
        return whole(**{"from": states}).data.max()

    # A maximum's gradient marks the terms that make it.
    on_path = jax.grad(best)(jnp.zeros((len(frames), states, mixtures), frames.dtype))
    return jnp.divmod(on_path.reshape(len(frames), -1).argmax(1), mixtures)
