"""The MAP paper's bounds (section V), which decode the clean speech. They are for experiments."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxhmm.estimators.base import FLOOR, Estimate, Iterate, Recording, conclude, pose, require_ar, require_steady
from jaxhmm.models import assignment
from jaxhmm.models.arhmm import ARHMM


def _decode_clean(assign: assignment.Assign, recording: Recording, speech: ARHMM, noise: ARHMM) -> Estimate:
    require_ar(speech, noise)
    require_steady(noise, "a bound")
    problem = pose(recording, speech, noise)
    if problem.clean is None:
        raise ValueError("a bound needs the clean speech: pass enhance(..., clean=clean)")
    gains = jnp.maximum(problem.speech.whitened(problem.clean).min((1, 2)), FLOOR) if problem.gain_adapted else None
    weights = assign(
        problem.speech, problem.speech.scores(problem.clean, gains), problem.mask, causal=problem.causal
    ).weights
    precision = problem.speech.mean_precision(weights) / (1 if gains is None else gains[:, None])
    return conclude(problem, Iterate(1 / (1 + problem.noise_psd * precision), weights, gains))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class VQClean:
    """VQ-CLN: the Wiener filter of the component nearest each clean frame."""

    def __call__(self, recording: Recording, speech: ARHMM, noise: ARHMM) -> Estimate:
        return _decode_clean(assignment.nearest, recording, speech, noise)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SegClean:
    """SEG-CLN: the Wiener filters along the clean speech's most likely states and mixtures."""

    def __call__(self, recording: Recording, speech: ARHMM, noise: ARHMM) -> Estimate:
        return _decode_clean(assignment.best_path, recording, speech, noise)
