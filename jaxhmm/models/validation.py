"""Checks on a model's values, for the moments when they are at hand: saving, loading and denoising."""

import jax
import numpy as np

from jaxhmm.models.arhmm import ARHMM, check_shapes
from jaxhmm.models.logmax import LogMaxHMM, untrained

Model = ARHMM | LogMaxHMM


def validate(model: Model) -> None:
    """Check shapes, size, finiteness, probabilities and stability, and name what is wrong."""
    if not isinstance(model, LogMaxHMM):
        check_shapes(model)
    model = jax.tree.map(np.asarray, model)
    if not all(leaf.dtype.kind in "fiu" and np.isfinite(leaf).all() for leaf in jax.tree.leaves(model)):
        raise ValueError("the model holds NaN or infinite values")
    if isinstance(model, LogMaxHMM):
        _validate_logmax(model)
    else:
        model.validate()


def _validate_logmax(model: LogMaxHMM) -> None:
    tuning = untrained(model.passes)
    if jax.tree.map(np.shape, model) != jax.tree.map(np.shape, LogMaxHMM(tuning, tuning)):
        raise ValueError("the model's framing or shapes are not those of a log-max model")
