"""jaxhmm in numpyro: the model as a program, and as distributions to build on."""

from jaxhmm.ppl.distributions import ARFrame, ARHMMFrames
from jaxhmm.ppl.examples import noise_level_model, parameter_model
from jaxhmm.ppl.generative import model
from jaxhmm.ppl.marginals import best_path, log_likelihood, posteriors
from jaxhmm.ppl.transforms import ReflectionTransform, stable_filter

__all__ = [
    "ARFrame",
    "ARHMMFrames",
    "ReflectionTransform",
    "best_path",
    "log_likelihood",
    "model",
    "noise_level_model",
    "parameter_model",
    "posteriors",
    "stable_filter",
]
