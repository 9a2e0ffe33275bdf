"""The training loop: quantise, segment, reestimate, and build the codebook (MAP paper, section V)."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxhmm.models.arhmm import ARHMM, checked, steady
from jaxhmm.training.batch import Batch
from jaxhmm.training.codebook import codebook_step
from jaxhmm.training.corpus import as_recipe, batches
from jaxhmm.training.em import maximise
from jaxhmm.training.recipes import Recipe
from jaxhmm.training.statistics import Algorithm, collect_all

SMOOTHING = 1e-8


class Progress(NamedTuple):
    """Where training stands after a step. Given back to `train` as `resume`, it carries on from there."""

    stage: str  # "states" (the first quantiser), "vq", "segmental", "baum" or "codebook"
    iteration: int
    log_likelihood: float  # the stage's objective before this step, summed over frames
    converged: bool
    model: ARHMM


def train(
    utterances: Iterable[ArrayLike],
    recipe: Recipe | str,
    *,
    start: ARHMM | None = None,
    progress: Callable[[Progress], object] | None = None,
    resume: Progress | None = None,
    store: Callable[[Iterator[Batch]], Iterable[Batch]] = list,
) -> ARHMM:
    """Train a model on mono waveforms of any lengths, at the recipe's rate. The result is deterministic.

    All local devices share the work. Under `jax.distributed`, each process passes its own utterances, and all get the
    model of the whole corpus.

    Args:
        utterances: Waveforms, each (samples,). A generator is held in memory if the recipe has a codebook.
        recipe: What to train, or its name in `RECIPES`.
        start: A model of the recipe's shape to begin from, instead of a first quantiser.
        progress: Called after every step.
        resume: The last progress of an interrupted run with the same utterances and recipe.
        store: Keeps prepared batches for repeated passes; in memory by default.

    >>> import jaxhmm
    >>> recipe = Recipe(jaxhmm.Framing(8000, 128), states=3, mixtures=2, order=6, stages=("vq",), max_iterations=5)
    >>> train([jaxhmm.clips.clip(1, 8000)], recipe).coefficients.shape
    (3, 2, 7)
    """
    recipe = as_recipe(recipe)
    stages = ["states"] * (start is None) + list(recipe.stages) + ["codebook"] * (recipe.codewords > 0)
    if start is None and "vq" not in stages:
        raise ValueError('training from nothing must begin with the stage "vq"')
    model = _first_quantiser(recipe) if start is None else _matching(start, recipe)
    if recipe.codewords and isinstance(utterances, Iterator):
        utterances = list(utterances)  # the codebook reads them a second time
    corpus = store(batches(utterances, recipe))

    for stage in stages[stages.index(resume.stage) if resume else 0 :]:
        step: Callable[[ARHMM], tuple[ARHMM, Array]]
        if stage == "states":
            step = partial(_first_step, corpus=corpus, recipe=recipe)
        elif stage == "codebook":
            corpus = store(batches(utterances, recipe, overlap=True))
            step = partial(codebook_step, batches=corpus, centroid=recipe.centroid)
            model = replace(model, codebook=_white(recipe.codewords, recipe.order))
        else:
            step = partial(_em_step, corpus=corpus, algorithm=cast(Algorithm, stage), recipe=recipe)

        state = resume if resume and resume.stage == stage else Progress(stage, 0, np.nan, False, model)
        while not state.converged and state.iteration < recipe.max_iterations:
            state = _advance(state, step, recipe.tolerance)
            if progress:
                progress(state)
        model = _spread(state.model, recipe) if stage == "states" else state.model
        if stage != "codebook":
            model = _smoothed(model, start)
    return model


def _em_step(model: ARHMM, corpus: Iterable[Batch], algorithm: Algorithm, recipe: Recipe) -> tuple[ARHMM, Array]:
    """`em_step`, over several batches."""
    statistics = collect_all(model, corpus, algorithm, recipe.density)
    return maximise(model, statistics, algorithm), statistics.log_likelihood


def _first_step(model: ARHMM, corpus: Iterable[Batch], recipe: Recipe) -> tuple[ARHMM, Array]:
    return _em_step(model, map(_without_quiet, corpus), "vq", recipe)


def _advance(state: Progress, step: Callable[[ARHMM], tuple[ARHMM, Array]], tolerance: float) -> Progress:
    model, objective = step(state.model)
    if not np.isfinite(objective):
        raise ValueError(
            f"the likelihood is not finite in stage {state.stage}: "
            "the audio's scale is out of range, or the starting model cannot produce it"
        )
    # The size of the change counts, not its sign: an objective that falls sharply has not converged.
    converged = abs(float(objective) - state.log_likelihood) <= tolerance * abs(state.log_likelihood)
    return Progress(state.stage, state.iteration + 1, float(objective), converged, model)


def _white(count: int, order: int) -> Array:
    return jnp.zeros((count, order + 1)).at[:, 0].set(1)


def _first_quantiser(recipe: Recipe) -> ARHMM:
    """One cell for each state but the quiet one, all alike: VQ splits the first to fill the others."""
    cells = recipe.states - (recipe.quiet_db is not None)
    return steady(_white(cells, recipe.order), jnp.ones(cells), recipe.framing)


def _without_quiet(batch: Batch) -> Batch:
    return batch if batch.quiet is None else replace(batch, mask=batch.mask & ~batch.quiet, quiet=None)


def _spread(quantiser: ARHMM, recipe: Recipe) -> ARHMM:
    """Make each cell a state whose mixtures are all alike. A quiet state starts as a copy of the first."""
    states, mixtures = recipe.states, recipe.mixtures
    cells = np.maximum(np.arange(states) - (recipe.quiet_db is not None), 0)[:, None].repeat(mixtures, axis=1)
    return ARHMM(
        initial=jnp.full(states, 1 / states),
        transitions=jnp.full((states, states), 1 / states),
        weights=jnp.full((states, mixtures), 1 / mixtures),
        coefficients=quantiser.coefficients[0, cells],
        variances=quantiser.variances[0, cells],
        framing=recipe.framing,
        gain_normalised=recipe.gain_normalised,
    )


def _matching(start: ARHMM, recipe: Recipe) -> ARHMM:
    start = checked(start)
    found = (start.framing, start.num_states, start.num_mixtures, start.order, start.gain_normalised)
    wanted = (recipe.framing, recipe.states, recipe.mixtures, recipe.order, recipe.gain_normalised)
    if found != wanted:
        raise ValueError(
            f"the starting model's framing, states, mixtures, order and gain normalisation are {found}, "
            f"but the recipe's {wanted}"
        )
    return start


@jax.jit
def _smoothed(model: ARHMM, start: ARHMM | None) -> ARHMM:
    """Revive the probabilities that a stage counted as 0, or no later one could. The caller's zeros stay."""

    def revive(name: str) -> Array:
        revived = getattr(model, name) + SMOOTHING * (1 if start is None else getattr(start, name) > 0)
        return revived / revived.sum(-1, keepdims=True)

    return replace(model, initial=revive("initial"), transitions=revive("transitions"), weights=revive("weights"))
