"""Small pieces of arithmetic that must behave alike on every device and under `jax.grad`."""

from dataclasses import field
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Complex, Float, Inexact

from jaxhmm._runtime.short_axes import max_over, sum_over

Tree = TypeVar("Tree")


def static(default: Any) -> Any:
    """Declare a dataclass field that is part of the pytree's structure, not one of its leaves."""
    return field(default=default, metadata={"static": True})


def as_float(values: ArrayLike) -> Float[Array, "..."]:
    """Convert to a JAX array of at least single precision."""
    array = jnp.asarray(values)
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def alike(tree: Tree) -> Tree:
    """Inside a `shard_map`, let each array vary over every axis that any does, as a scan's carry must."""
    zero = sum(jnp.zeros_like(leaf, int, shape=()) for leaf in jax.tree.leaves(tree))

    def varying(leaf: Array) -> Array:
        dtype = jax.typeof(leaf).dtype
        return leaf if jnp.issubdtype(dtype, jax.dtypes.prng_key) else leaf + jnp.asarray(zero, dtype)

    return jax.tree.map(varying, tree)


def matmul(left: ArrayLike, right: ArrayLike) -> Float[Array, "..."]:
    """Multiply at full precision. The default is TF32 on GPUs and bfloat16 on TPUs."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def einsum(subscripts: str, *operands: ArrayLike) -> Inexact[Array, "..."]:
    """Contract at full precision."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def abs_squared(values: Complex[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return |z|^2 without the square root of `abs`, which is slow and has no derivative at 0."""
    return values.real**2 + values.imag**2


def safe_log(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Take the logarithm, with -inf and a zero gradient at 0."""
    positive = values != 0
    return jnp.where(positive, jnp.log(jnp.where(positive, values, 1)), -jnp.inf)


def safe_divide(top: ArrayLike, bottom: ArrayLike, otherwise: ArrayLike = 0.0) -> Float[Array, "..."]:
    """Divide, giving `otherwise` and finite gradients where `bottom` is 0."""
    nonzero = jnp.not_equal(bottom, 0)
    return jnp.where(nonzero, top / jnp.where(nonzero, bottom, 1), otherwise)


def finite_max(logs: Float[Array, "..."], axis: int) -> Float[Array, "..."]:
    """Find the shift that brings the largest log to 0, keeping `axis`. It is 0 if all are -inf."""
    top = max_over(jax.lax.stop_gradient(logs), axis)
    return jnp.where(top == -jnp.inf, 0, top)


def normalise_logs(logs: Float[Array, "..."], axis: int = -1) -> tuple[Array, Array]:
    """Return `softmax(logs)` and `logsumexp(logs)`, which are 0 and -inf if all logs are -inf."""
    shift = finite_max(logs, axis)
    values = jnp.exp(logs - shift)
    total = sum_over(values, axis)
    return values * safe_divide(1.0, total), (safe_log(total) + shift).squeeze(axis)


def logsumexp(logs: Float[Array, "..."], axis: int = -1, keepdims: bool = False) -> Float[Array, "..."]:
    """Sum in the log domain, with a finite gradient even if all logs are -inf."""
    top = jax.lax.stop_gradient(logs).max(axis, keepdims=True, initial=jnp.finfo(logs.dtype).min)
    total = safe_log(jnp.exp(logs - top).sum(axis, keepdims=True)) + top
    return total if keepdims else total.squeeze(axis)
