"""The recipe of the log-max model: Baum, then gradient descent through the whole estimator, offline and causal."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxhmm.models.logmax import FRAMING, LogMaxHMM, Tuning
from jaxhmm.parallel import in_parallel, map_rows, on_cpu
from jaxhmm.training.logmax.baum import from_clean_speech
from jaxhmm.training.logmax.loss import clip_loss
from jaxhmm.training.logmax.mixtures import mixtures
from jaxhmm.training.logmax.noises import Sound
from jaxhmm.training.recipes import LogMaxRecipe

ROUND = 100  # steps that share a seed, a pool of sounds and a checkpoint
FORMS = ("offline", "causal")


class Refinement(NamedTuple):
    """Where training stands after a round. Given back as `resume`, it carries on to the same result."""

    stage: str  # the form being refined
    iteration: int
    loss: float  # the mean over the round
    model: LogMaxHMM
    optimiser: optax.OptState


OPTIMISER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.98))


@partial(jax.jit, static_argnames="causal")
@jax.value_and_grad
def _gradient(tuning: Tuning, pairs: Float[Array, "clip 2 samples"], causal: bool) -> Array:
    return map_rows(partial(clip_loss, tuning, causal=causal), pairs).mean()


@jax.jit
def _descend(
    tuning: Tuning, state: optax.OptState, gradients: list[Tuning], rate: Array
) -> tuple[Tuning, optax.OptState]:
    mean = jax.tree.map(lambda *leaves: jnp.nan_to_num(sum(leaves) / len(leaves), posinf=0, neginf=0), *gradients)
    direction, state = OPTIMISER.update(mean, state)
    return jax.tree.map(lambda value, step: value - rate * step, tuning, direction), state


def _round(
    state: Refinement, speech: Sequence[Sound], noise: Sequence[Sound], recipe: LogMaxRecipe, steps: int, rate: float
) -> Refinement:
    causal, count = state.stage == "causal", min(ROUND, steps - state.iteration)
    rng = np.random.default_rng([recipe.seed, causal, state.iteration])
    pairs = mixtures(rng, speech, noise, recipe.clip_frames * FRAMING.hop, count * recipe.clips)
    tuning, optimiser, losses = getattr(state.model, state.stage), state.optimiser, []
    for step in range(state.iteration, state.iteration + count):
        groups = np.split(np.stack(list(islice(pairs, recipe.clips))), recipe.clips if on_cpu() else 1)
        results = list(in_parallel(partial(_gradient, tuning, causal=causal), groups))
        share = min(1, (step + 1) / (0.02 * steps)) * (1 - step / steps)  # a short rise, then a straight fall
        tuning, optimiser = _descend(tuning, optimiser, [gradient for _, gradient in results], rate * share)
        losses += [loss for loss, _ in results]
    if not np.isfinite(np.median(losses)):
        raise ValueError("the loss is no longer finite; lower the learning rate")
    model = replace(state.model, **{state.stage: tuning})
    return Refinement(state.stage, state.iteration + count, float(np.mean(losses)), model, optimiser)


def train_logmax(
    speech: Sequence[Sound],
    noise: Sequence[Sound],
    recipe: LogMaxRecipe = LogMaxRecipe(),  # noqa: B008
    *,
    start: LogMaxHMM | None = None,
    progress: Callable[[Refinement], object] | None = None,
    resume: Refinement | None = None,
) -> LogMaxHMM:
    """Train on mono 16 kHz waveforms of clean speech and of noise, which synthetic noises complement.

    Args:
        start: A model to fine-tune, which is done at `recipe.fine_tuning` times the learning rate.
        progress: Called after every round of steps.
        resume: The last progress of an interrupted run with the same audio and recipe.
    """
    if not any(np.any(recording) for recording in speech):
        raise ValueError("nothing to train on: the speech is silent or empty")
    if resume or start:
        model = resume.model if resume else start
    else:
        tuning = from_clean_speech(speech, recipe.passes, recipe.baum_clips, np.random.default_rng(recipe.seed))
        model = LogMaxHMM(tuning, tuning)
    model = jax.tree.map(partial(jnp.asarray, dtype=jnp.float32), model)

    for form in FORMS[FORMS.index(resume.stage) if resume else 0 :]:
        steps = recipe.steps if form == "offline" else recipe.causal_steps
        rate = recipe.learning_rate * (recipe.fine_tuning if start else 1 if form == "offline" else recipe.causal_share)
        if resume and resume.stage == form:
            state = resume
        else:
            model = replace(model, causal=model.offline) if form == "causal" and not start else model
            state = Refinement(form, 0, np.nan, model, OPTIMISER.init(model.offline))
        while state.iteration < steps:
            state = _round(state, speech, noise, recipe, steps, rate)
            if progress:
                progress(state)
        model = state.model
    # Half precision halves the file, and its rounding is far below the noise of the last steps.
    return jax.tree.map(lambda leaf: leaf.astype(jnp.float16), model)
