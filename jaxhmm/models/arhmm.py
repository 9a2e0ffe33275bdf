"""The hidden Markov model whose states emit mixtures of Gaussian autoregressive frames."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxhmm import markov
from jaxhmm.dsp import ar
from jaxhmm.dsp.framing import Framing
from jaxhmm.numerics import matmul, safe_log, static


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ARHMM:
    """M states, each a mixture of L Gaussian AR processes of order p (MAP paper eqs. 1 to 5).

    A steady noise is the case M = L = 1.
    """

    initial: Float[Array, " state"]
    transitions: Float[Array, "state state"]  # rows sum to 1
    weights: Float[Array, "state mixture"]  # rows sum to 1
    coefficients: Float[Array, "state mixture lag"]  # p + 1 lags, the first being 1
    variances: Float[Array, "state mixture"]  # of the innovations
    framing: Framing
    gain_normalised: bool = static(False)  # trained on frames divided by their residual gain
    codebook: Float[Array, "codeword codeword_lag"] | None = None  # AR filters for CMAP

    @property
    def num_states(self) -> int:
        return self.weights.shape[-2]

    @property
    def num_mixtures(self) -> int:
        return self.weights.shape[-1]

    @property
    def order(self) -> int:
        return self.coefficients.shape[-1] - 1

    @property
    def spectra(self) -> Float[Array, "state mixture bin"]:
        """S(w) = s2 / |G(w)|^2, from 0 to half the rate."""
        return self.variances[..., None] / ar.response(self.coefficients, self.framing.num_bins)

    @property
    def occupancy(self) -> Float[Array, "state mixture"]:
        """The share of the first 1,024 frames that each component is expected to emit."""

        def double(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            shares, leap = carry
            return (shares + matmul(shares, leap)) / 2, matmul(leap, leap)

        start = jnp.asarray(self.initial, jnp.result_type(self.transitions)), jnp.asarray(self.transitions)
        return lax.fori_loop(0, 10, double, start)[0][:, None] * self.weights


def steady(coefficients: Float[Array, "mixture lag"], variances: Float[Array, " mixture"], framing: Framing) -> ARHMM:
    """Make a model of one state with equal weights: a steady noise, or a vector quantiser."""
    one = jnp.ones(1, variances.dtype)
    weights = jnp.full_like(variances, 1 / len(variances))
    return ARHMM(one, one[None], weights[None], coefficients[None], variances[None], framing)


def check_shapes(model: ARHMM) -> None:
    """Say which of a model's shapes is wrong, if any."""
    if not isinstance(model, ARHMM):
        raise TypeError(f"expected an ARHMM, not {type(model).__name__}; jaxhmm.load opens one by name or path")
    if jnp.ndim(model.coefficients) != 3 or 0 in model.coefficients.shape:
        raise ValueError(f"coefficients must have shape [state, mixture, lag], not {model.coefficients.shape}")
    states, mixtures, _ = model.coefficients.shape
    table = (states, mixtures)
    shapes = {"initial": (states,), "transitions": (states, states), "weights": table, "variances": table}
    for name, shape in shapes.items():
        if (found := jnp.shape(getattr(model, name))) != shape:
            raise ValueError(
                f"with {states} states and {mixtures} mixtures, {name} must have shape {shape}, not {found}"
            )
    if model.codebook is not None and (model.codebook.ndim != 2 or 0 in model.codebook.shape):
        raise ValueError(f"the codebook must have shape [codeword, lag], not {model.codebook.shape}")


def checked(model: ARHMM, *others: Array) -> ARHMM:
    """Check a model's shapes, and return it in the widest floating type among it and the `others`."""
    check_shapes(model)
    dtype = jnp.result_type(*jax.tree.leaves(model), *others, jnp.float32)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), model)


class Sample(NamedTuple):
    """Frames drawn from a model, and the hidden choices behind them."""

    frames: Float[Array, "time length"]
    states: Int[Array, " time"]
    mixtures: Int[Array, " time"]


@partial(jax.jit, static_argnames="num_frames")
def sample(key: PRNGKeyArray, model: ARHMM, num_frames: int) -> Sample:
    """Draw from the exact density: each frame is its AR process started at rest, with no window."""
    model = checked(model)
    state_key, mixture_key, frame_key = jax.random.split(key, 3)
    no_evidence = jnp.zeros((num_frames, model.num_states), model.variances.dtype)
    states = markov.sample_path(state_key, model.initial, model.transitions, no_evidence)
    mixtures = jax.random.categorical(mixture_key, safe_log(model.weights[states]))
    innovations = jax.random.normal(frame_key, (num_frames, model.framing.length), model.variances.dtype)
    innovations *= jnp.sqrt(model.variances[states, mixtures])[:, None]
    return Sample(ar.synthesise(model.coefficients[states, mixtures], innovations), states, mixtures)
