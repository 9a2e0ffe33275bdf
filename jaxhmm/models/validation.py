"""Checks on a model's values, for the moments when they are at hand: saving, loading and denoising."""

import jax
import numpy as np

from jaxhmm.dsp import ar
from jaxhmm.limits import MAX_CODEWORDS, MAX_COMPONENTS, MAX_STATES
from jaxhmm.models.arhmm import ARHMM, check_shapes
from jaxhmm.models.logmax import LogMaxHMM, untrained

Model = ARHMM | LogMaxHMM

_is_stable = jax.jit(ar.is_stable)


def _check_probabilities(name: str, values: np.ndarray) -> None:
    """Refuse rows that are not distributions."""
    if (values < 0).any() or not np.allclose(values.sum(-1), 1, atol=1e-4):
        raise ValueError(f"the model's {name} are not probabilities that sum to 1")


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
        _validate_ar(model)


def _validate_logmax(model: LogMaxHMM) -> None:
    tuning = untrained(model.passes)
    if jax.tree.map(np.shape, model) != jax.tree.map(np.shape, LogMaxHMM(tuning, tuning)):
        raise ValueError("the model's framing or shapes are not those of a log-max model")


def _validate_ar(model: ARHMM) -> None:
    filters = [model.coefficients] + ([] if model.codebook is None else [model.codebook])
    if (
        model.num_states > MAX_STATES
        or model.weights.size > MAX_COMPONENTS
        or len(filters[-1]) > MAX_CODEWORDS
        or any(table.shape[-1] - 1 > model.framing.max_order for table in filters)
    ):
        raise ValueError(
            f"a model may have {MAX_STATES} states, {MAX_COMPONENTS} components, {MAX_CODEWORDS} codewords "
            f"and, with these frames, order {model.framing.max_order}; this one is larger"
        )
    for name in ("initial", "transitions", "weights"):
        _check_probabilities(name, getattr(model, name))
    if (model.variances < 0).any() or (model.weights.size > 1 and (model.variances == 0).any()):
        raise ValueError("the model's variances are not positive")
    for table in filters:
        if (table[..., 0] != 1).any():
            raise ValueError("the model's AR filters must each begin with 1")
        if not np.all(_is_stable(table.astype(float))):
            raise ValueError("the model has an unstable AR filter")
