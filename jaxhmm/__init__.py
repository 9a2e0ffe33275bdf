"""Speech enhancement with hidden Markov models, in pure JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxhmm import clips, markov, metrics
from jaxhmm.denoising.denoise import denoise, denoise_batch
from jaxhmm.denoising.stream import Stream
from jaxhmm.dsp.framing import Framing
from jaxhmm.estimators.bounds import SegClean, VQClean
from jaxhmm.estimators.causal import Causal
from jaxhmm.estimators.cmap import CMAP
from jaxhmm.estimators.iwf import IWF
from jaxhmm.estimators.logmax.estimator import LogMax
from jaxhmm.estimators.map import AMAP, MAP
from jaxhmm.estimators.mmse import MMSE
from jaxhmm.estimators.pipeline import Enhanced, enhance
from jaxhmm.estimators.time_domain import enhance_in_time, reestimate_frames
from jaxhmm.io.models import load, save
from jaxhmm.models.arhmm import ARHMM, sample
from jaxhmm.models.density import log_likelihood, state_scores
from jaxhmm.models.logmax import LogMaxHMM
from jaxhmm.training.batch import Batch, make_batch
from jaxhmm.training.em import em_step
from jaxhmm.training.loop import train
from jaxhmm.training.noise import fit_noise
from jaxhmm.training.recipes import RECIPES, LogMaxRecipe, Recipe

if TYPE_CHECKING:
    from jaxhmm import plot as plot
    from jaxhmm import ppl as ppl
    from jaxhmm.training.logmax.refine import train_logmax as train_logmax
    from jaxhmm.verification import verify as verify

__all__ = [
    "AMAP", "ARHMM", "CMAP", "IWF", "MAP", "MMSE", "RECIPES", "Batch", "Causal", "Enhanced", "Framing", "LogMax",
    "LogMaxHMM", "LogMaxRecipe", "Recipe", "SegClean", "Stream", "VQClean", "clips", "denoise", "denoise_batch",
    "em_step", "enhance", "enhance_in_time", "fit_noise", "load", "log_likelihood", "make_batch", "markov", "metrics",
    "reestimate_frames", "sample", "save", "state_scores", "train",
]  # fmt: skip

# These import numpyro, matplotlib or optax, so they wait until they are used.
_LAZY_MODULES = ("plot", "ppl")
_LAZY_FUNCTIONS = {"train_logmax": "training.logmax.refine", "verify": "verification"}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"jaxhmm.{name}")
    if name in _LAZY_FUNCTIONS:
        return getattr(importlib.import_module(f"jaxhmm.{_LAZY_FUNCTIONS[name]}"), name)
    raise AttributeError(f"module 'jaxhmm' has no attribute {name!r}")
