"""From the names that users give to a model and an estimator."""

import os

from jaxhmm.estimators.base import Estimator
from jaxhmm.estimators.causal import Causal
from jaxhmm.estimators.cmap import CMAP
from jaxhmm.estimators.logmax.estimator import LogMax
from jaxhmm.estimators.map import AMAP, MAP
from jaxhmm.estimators.mmse import MMSE
from jaxhmm.io.models import load
from jaxhmm.models.logmax import LogMaxHMM
from jaxhmm.models.validation import Model, validate

ModelSource = Model | str | os.PathLike[str]

METHODS: dict[str, Estimator] = {"logmax": LogMax(), "mmse": MMSE(), "cmap": CMAP(), "map": MAP(), "amap": AMAP()}
WIDEBAND_RATE = 11_025  # from here up, ar-16k's extra band is worth having


def check_method(method: str | Estimator | None) -> None:
    """Refuse a name that is not a method's."""
    if isinstance(method, str) and method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")


def open_model(model: ModelSource) -> Model:
    """Load a model by name or path, or check one that is given."""
    if isinstance(model, str | os.PathLike):
        return load(model)
    validate(model)
    return model


def choose(
    method: str | Estimator | None, model: ModelSource | None, noise: Model | None, rate: int, causal: bool
) -> tuple[Estimator, Model]:
    """Fill in the best method for the models given, or the bundled model that suits the method and rate."""
    speech = None if model is None else open_model(model)
    if method is None:
        method = "logmax" if isinstance(speech, LogMaxHMM) or (speech is None and noise is None) else "mmse"
    check_method(method)
    estimator = METHODS[method] if isinstance(method, str) else method
    if speech is None:
        inner = estimator.inner if isinstance(estimator, Causal) else estimator
        narrow = rate < WIDEBAND_RATE and isinstance(inner, MAP | MMSE)
        speech = load("logmax-16k" if isinstance(inner, LogMax) else "ar-8k" if narrow else "ar-16k")
    return Causal(estimator) if causal else estimator, speech
