"""The MAP paper's bounds (section V), which decode the clean speech. They are for experiments."""

from dataclasses import dataclass

import jax.numpy as jnp

from jaxhmm.estimators.base import Estimate, Iterate
from jaxhmm.estimators.problem import FLOOR, AREstimator, Problem
from jaxhmm.models import assignment


def _decode_clean(assign: assignment.Assign, problem: Problem) -> Estimate:
    if problem.clean is None:
        raise ValueError("a bound needs the clean speech: pass enhance(..., clean=clean)")
    gains = jnp.maximum(problem.speech.whitened(problem.clean).min((1, 2)), FLOOR) if problem.gain_adapted else None
    weights = assign(
        problem.speech, problem.speech.scores(problem.clean, gains), problem.mask, causal=problem.causal
    ).weights
    precision = problem.speech.mean_precision(weights) / (1 if gains is None else gains[:, None])
    return Estimate(Iterate(1 / (1 + problem.noise_psd * precision), weights, gains))


@dataclass(frozen=True)
class VQClean(AREstimator):
    """VQ-CLN: the Wiener filter of the component nearest each clean frame. Use it as `enhance(..., clean=clean)`.

    >>> VQClean().default_model(rate=8000)
    'ar-8k'
    """

    def solve(self, problem: Problem) -> Estimate:
        return _decode_clean(assignment.nearest, problem)


@dataclass(frozen=True)
class SegClean(AREstimator):
    """SEG-CLN: the Wiener filters along the best path through the clean speech. Use it as `enhance(..., clean=clean)`.

    >>> SegClean().default_model(rate=8000)
    'ar-8k'
    """

    def solve(self, problem: Problem) -> Estimate:
        return _decode_clean(assignment.best_path, problem)
