"""From the names that users give to a model and an estimator."""

import os

from jaxhmm.estimators.base import Estimator
from jaxhmm.estimators.causal import Causal
from jaxhmm.estimators.methods import Method, as_estimator, check_model, methods_for
from jaxhmm.io.models import load
from jaxhmm.models.validation import Model, validate

ModelSource = Model | str | os.PathLike[str]


def open_model(model: ModelSource) -> Model:
    """Load a model by name or path, or check one that is given."""
    if isinstance(model, str | os.PathLike):
        return load(model)
    validate(model)
    return model


def choose(
    method: Method | None, speech: Model | None, noise: Model | None, rate: int, causal: bool
) -> tuple[Estimator, Model]:
    """Fill in the best method for the models given, or the bundled model that suits the method and rate."""
    if method is None:
        method = methods_for(speech)[0] if speech is not None else "logmax" if noise is None else "mmse"
    estimator = as_estimator(method)
    if speech is None:
        speech = load(estimator.default_model(rate))
    check_model(estimator, speech)
    return Causal(estimator) if causal else estimator, speech
