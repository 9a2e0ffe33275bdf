"""Evaluating a smooth, costly function from a table."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxhmm.numerics import einsum

POINTS = 12  # of the table, around each place


def interpolate(
    tabulate: Callable[[Float[Array, " node"]], Float[Array, "node column value"]],
    places: Float[Array, "time column"],
    low: float,
    high: float,
    step: float,
) -> Float[Array, "time column value"]:
    """Evaluate each column's function at that column's `places`, by Lagrange's polynomial through the nearest nodes.

    The nodes lie `step` apart. Places are limited to the range from `low` to `high`.
    """
    offsets = np.arange(POINTS) - (POINTS // 2 - 1)
    nodes = low + step * np.arange(offsets[0], (high - low) / step + POINTS)
    table = tabulate(jnp.asarray(nodes, places.dtype))
    position = (jnp.clip(places, low, high) - low) / step
    cell = jnp.floor(position)

    others = np.array([np.delete(offsets, index) for index in range(POINTS)])  # row i lacks node i
    spans = (offsets[:, None] - others).prod(-1)
    weights = ((position - cell)[..., None, None] - others.astype(places.dtype)).prod(-1) / spans.astype(places.dtype)

    # As a matrix product, this is faster than gathering rows of the table.
    nearest = cell.astype(int)[..., None] + np.arange(POINTS)
    matrix = jnp.put_along_axis(
        jnp.zeros((*places.shape, len(nodes)), places.dtype), nearest, weights, -1, inplace=False
    )
    return einsum("tcn,ncv->tcv", matrix, table)
