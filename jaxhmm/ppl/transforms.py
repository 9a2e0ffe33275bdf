"""Stable AR filters as a numpyro constraint, reached through their reflection coefficients."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from numpyro.distributions import constraints, transforms

from jaxhmm.dsp import ar


class _StableFilter(constraints.ParameterFreeConstraint):
    """Filters (1, g_1 .. g_p) with all poles of 1 / G inside the unit circle."""

    event_dim = 1

    def __call__(self, value: Any) -> Bool[Array, "*batch"]:
        return (value[..., 0] == 1) & ar.is_stable(jnp.asarray(value))

    def feasible_like(self, prototype: Any) -> Array:
        return jnp.zeros_like(prototype).at[..., 0].set(1)


stable_filter = _StableFilter()


class ReflectionTransform(transforms.ParameterFreeTransform):
    """A numpyro transform from reflection coefficients in (-1, 1), [*batch, p], to a stable filter, [*batch, p + 1].

    Example:
        >>> import numpy as np
        >>> from jaxhmm import ppl
        >>> ppl.ReflectionTransform()(np.array([-0.5, 0.25])).tolist()
        [1.0, -0.625, 0.25]
    """

    domain = constraints.independent(constraints.interval(-1.0, 1.0), 1)
    codomain = stable_filter

    def __call__(self, x: Any) -> Float[Array, "*batch lag"]:
        return ar.from_reflections(jnp.asarray(x))

    def _inverse(self, y: Any) -> Float[Array, "*batch order"]:
        return ar.to_reflections(jnp.asarray(y))

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Float[Array, "*batch"]:
        # Stage n + 1 multiplies n coefficients by I + k J, and the exchange matrix J has eigenvalues +-1.
        earlier = jnp.arange(x.shape[-1])
        return ((earlier + 1) // 2 * jnp.log1p(x) + earlier // 2 * jnp.log1p(-x)).sum(-1)

    def forward_shape(self, shape: Any) -> tuple[int, ...]:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Any) -> tuple[int, ...]:
        return (*shape[:-1], shape[-1] - 1)


@transforms.biject_to.register(_StableFilter)
def _to_stable_filter(constraint: _StableFilter) -> transforms.Transform:
    return transforms.ComposeTransform([transforms.biject_to(ReflectionTransform.domain), ReflectionTransform()])
