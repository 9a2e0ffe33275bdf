"""The arrays of a pytree, by name."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np


def named_leaves(tree: Any) -> dict[str, Any]:
    """Name each array of a pytree by its path, as in "offline.passes.0.means"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }


def filled_like(tree: Any, arrays: Mapping[str, Any]) -> Any:
    """Invert `named_leaves`."""
    return jax.tree.unflatten(jax.tree.structure(tree), [arrays[name] for name in named_leaves(tree)])


def check_finite(model: Any) -> None:
    """Refuse a model that holds anything but finite numbers."""
    if not all(
        leaf.dtype.kind in "fiu" and np.isfinite(leaf).all() for leaf in map(np.asarray, jax.tree.leaves(model))
    ):
        raise ValueError("the model holds NaN or infinite values")
