"""Reductions over a few values, such as a chain's states. On a CPU they are written out term by term.

XLA's CPU backend fuses such terms with whatever makes them. Its own reductions store their input first, and cost
most per value on the shortest axes. Every other device gets the plain formula.
"""

from collections.abc import Callable, Iterable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Float, Int

from jaxhmm.devices import by_device

# The longest axes that are faster written out.
SUM_TERMS, MAX_TERMS, PRODUCT_TERMS = 8, 16, 64
MOST_FUSED_TERMS = 16  # an accelerator multiplies and adds this many sooner than it calls its matrix library

_matmul = partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def add_all(terms: Iterable[Array]) -> Array:
    """Add arrays one by one."""
    return reduce(lax.add, terms)


def _terms(values: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(values, index, axis % values.ndim) for index in range(values.shape[axis])]


def _reduce(values: Array, axis: int, plain: Callable, written_out: Callable, longest: int) -> Array:
    plain = partial(plain, axis=axis, keepdims=True)
    if values.shape[axis] > longest:
        return plain(values)
    return by_device(values, cpu=lambda values: written_out(_terms(values, axis)), default=plain)


def _larger(one: Array, other: Array) -> Array:
    """Twice as fast on a CPU as `maximum`, which also looks for NaN."""
    return lax.select(one > other, one, other)


def _place_of_largest(terms: list[Array]) -> Array:
    largest, place = terms[0], jnp.zeros(terms[0].shape, int)
    for index, term in enumerate(terms[1:], 1):
        largest, place = _larger(term, largest), jnp.where(term > largest, index, place)
    return place


def sum_over(values: Array, axis: int) -> Array:
    """Sum over an axis, keeping it."""
    return _reduce(values, axis, jnp.sum, add_all, SUM_TERMS)


def max_over(values: Array, axis: int) -> Array:
    """Find the maximum over an axis, keeping it. A NaN may be passed over."""
    return _reduce(values, axis, jnp.max, partial(reduce, _larger), MAX_TERMS)


def argmax_over(values: Array, axis: int) -> Int[Array, "..."]:
    """Find the place of the first maximum over an axis, keeping it."""
    return _reduce(values, axis, jnp.argmax, _place_of_largest, MAX_TERMS)


def keep_rows(kept: Bool[Array, "*rows"], values: Float[Array, "*rows n"], otherwise: float) -> Float[Array, "*rows n"]:
    """Fill the rows that are not `kept` with `otherwise`. A NaN in them may stay."""

    def by_comparing(kept: Array, values: Array) -> Array:
        # A choice that is the same along a row is compiled into a branch, which is not vectorised.
        return jnp.where(values >= jnp.where(kept, jnp.inf, -jnp.inf), otherwise, values)

    return by_device(kept[..., None], values, cpu=by_comparing, default=lambda *both: jnp.where(*both, otherwise))


def rows_times_matrix(rows: Float[Array, "*rows n"], matrix: Float[Array, "n m"]) -> Float[Array, "*rows m"]:
    """Return `rows @ matrix` at full precision. A small product fuses with its neighbours, and needs no tuning."""
    return _matmul(rows, matrix) if len(matrix) > MOST_FUSED_TERMS else (rows[..., None] * matrix).sum(-2)


def _plainly(rows: Array, matrix: Array) -> tuple[Array, Array]:
    return rows_times_matrix(rows, matrix), rows.sum(-1, keepdims=True)


def _term_by_term(rows: Array, matrix: Array) -> tuple[Array, Array]:
    terms = _terms(rows, -1)
    return add_all(map(jnp.multiply, terms, matrix)), add_all(terms)


def _by_library(rows: Array, matrix: Array) -> tuple[Array, Array]:
    return _matmul(rows, matrix), sum_over(rows, -1)


_unless_shared = custom_vmap(_term_by_term)
_lone_row = jax.custom_jvp(_unless_shared)


@_unless_shared.def_vmap
def _many_rows(_: int, batched: list[bool], rows: Array, matrix: Array) -> tuple[tuple, tuple]:
    """Only many rows that share a matrix repay a call to a library."""
    form, axes = _term_by_term if batched[1] else _by_library, [0 if each else None for each in batched]
    return jax.vmap(form, axes)(rows, matrix), (True, True)


@_lone_row.defjvp
def _derivative(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    # Only a call to the function itself is sure to keep its batch axis where `jax.vmap` first found it.
    return _lone_row(*primals), jax.jvp(_by_library, primals, tangents)[1]


def product_and_sum(
    row: Float[Array, "*rows n"], matrix: Float[Array, "n m"]
) -> tuple[Float[Array, "*rows m"], Float[Array, "*rows 1"]]:
    """Return `row @ matrix` and the sum of the row, as a step of a scan needs them."""
    cpu = _term_by_term if len(matrix) <= SUM_TERMS else _lone_row if len(matrix) <= PRODUCT_TERMS else _by_library
    return by_device(row, matrix, cpu=cpu, default=_plainly)
