"""An ARHMM's parameters as arrays that may take any value, so that a gradient step cannot break the model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxhmm.dsp import ar
from jaxhmm.models.arhmm import ARHMM, checked
from jaxhmm.numerics import as_float, safe_log

# Stands for log 0. Its exponential is exactly 0, and unlike -inf it survives weight decay.
LOG_OF_ZERO = -1e4


def _log(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.maximum(safe_log(values), LOG_OF_ZERO)


def _largest_reflection(like: Array) -> float:
    """A little under 1, since `tanh` rounds to exactly 1, which would put a pole on the unit circle."""
    return 1 - 8 * float(jnp.finfo(like.dtype).eps)


def _from_filters(coefficients: Float[Array, "*batch lag"]) -> Float[Array, "*batch order"]:
    limit = _largest_reflection(coefficients)
    return jnp.arctanh(jnp.clip(ar.to_reflections(coefficients), -limit, limit))


def _to_filters(free: Float[Array, "*batch order"]) -> Float[Array, "*batch lag"]:
    limit = _largest_reflection(free)
    return ar.from_reflections(jnp.clip(jnp.tanh(free), -limit, limit))


class _Map(NamedTuple):
    unconstrain: Callable[[Array], Array]
    constrain: Callable[[Array], Array]


_PROBABILITIES, _FILTERS = _Map(_log, jax.nn.softmax), _Map(_from_filters, _to_filters)
_MAPS = {
    "initial": _PROBABILITIES,
    "transitions": _PROBABILITIES,
    "weights": _PROBABILITIES,
    "coefficients": _FILTERS,
    "variances": _Map(_log, jnp.exp),
    "codebook": _FILTERS,
}


@jax.jit
def unconstrain(model: ARHMM) -> dict[str, Array]:
    """Return a model's parameters in a form that any optimiser may change. `constrain` turns them back into a model.

    Args:
        model: An `ARHMM`.

    Returns:
        An array for each of the model's fields. "initial", "transitions", "weights" and "variances" are logarithms,
        in the fields' shapes. "coefficients" [state, mixture, p] and "codebook" [codeword, p], if there is one, are
        the arctanh of the filters' reflection coefficients. A probability of 0 gets no gradient, so it stays 0.

    Example:
        >>> import jaxhmm
        >>> free = jaxhmm.unconstrain(jaxhmm.load("ar-8k"))
        >>> sorted(free), free["coefficients"].shape
        (['coefficients', 'initial', 'transitions', 'variances', 'weights'], (5, 5, 10))
    """
    model = checked(model)
    fields = {name: getattr(model, name) for name in _MAPS}
    return {name: _MAPS[name].unconstrain(values) for name, values in fields.items() if values is not None}


@jax.jit
def constrain(parameters: Mapping[str, ArrayLike], model: ARHMM) -> ARHMM:
    """Turn unconstrained parameters into a model, whose probabilities sum to 1 and whose filters are stable.

    Args:
        parameters: What `unconstrain` returned, or only those of its entries that are to be trained.
        model: The `ARHMM` that gives the framing and every field that is not in `parameters`.

    Example:
        >>> import jaxhmm
        >>> model = jaxhmm.load("ar-8k")
        >>> louder = jaxhmm.constrain({"variances": jaxhmm.unconstrain(model)["variances"] + 1}, model)
        >>> print(f"{louder.variances[0, 0] / model.variances[0, 0]:.3f}")
        2.718
    """
    if unknown := set(parameters) - set(_MAPS):
        raise ValueError(f"parameters may hold {', '.join(_MAPS)}, but not {', '.join(sorted(unknown))}")
    fields: dict = {name: _MAPS[name].constrain(as_float(values)) for name, values in parameters.items()}
    return checked(replace(checked(model), **fields))
