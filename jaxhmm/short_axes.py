"""Reductions over a few values, written out term by term.

XLA fuses such terms with whatever makes them. Its own reductions store their input first, and cost most per value
on the shortest axes, such as a chain's states.
"""

from collections.abc import Iterable, Iterator
from functools import partial, reduce

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

# The longest axes that are faster written out.
SUM_TERMS, MAX_TERMS = 7, 16

_product = partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def add_all(terms: Iterable[Array]) -> Array:
    """Add arrays one by one."""
    return reduce(lax.add, terms)


def _terms(values: Array, axis: int) -> Iterator[Array]:
    return (lax.index_in_dim(values, index, axis % values.ndim) for index in range(values.shape[axis]))


def sum_over(values: Array, axis: int) -> Array:
    """Sum over an axis, keeping it."""
    return add_all(_terms(values, axis)) if values.shape[axis] <= SUM_TERMS else values.sum(axis, keepdims=True)


def max_over(values: Array, axis: int) -> Array:
    """Find the maximum over an axis, keeping it."""
    return reduce(lax.max, _terms(values, axis)) if values.shape[axis] <= MAX_TERMS else values.max(axis, keepdims=True)


def _sum_of_rows(row: Array, matrix: Array) -> Array:
    return add_all(map(jnp.multiply, row, matrix))


def row_times_matrix(row: Float[Array, " n"], matrix: Float[Array, "n m"]) -> Float[Array, " m"]:
    """Multiply inside a scan."""
    return (_sum_of_rows if len(row) <= SUM_TERMS else _product)(row, matrix)
