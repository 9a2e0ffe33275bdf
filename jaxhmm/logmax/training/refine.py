"""The recipe of the log-max model: Baum, then gradient descent through the whole estimator, offline and causal."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxhmm.logmax.model import FRAMING, LogMaxHMM, Tuning
from jaxhmm.logmax.training.baum import from_clean_speech
from jaxhmm.logmax.training.descent import OPTIMISER, descend
from jaxhmm.logmax.training.mixtures import Pool, make_pool
from jaxhmm.logmax.training.recipe import LogMaxRecipe
from jaxhmm.logmax.training.sounds import Recordings, Sound

ROUND = 100  # steps that share a pool of sounds and a checkpoint
# One round in so many has whole clips, which hold long pauses and notes. Half clips teach the rest for half the work.
WHOLE_EVERY = 3
FORMS = ("offline", "causal")
TRAIT_SPREAD = 0.5
WARM_UP = 0.02  # the share of the steps over which the learning rate rises; then it falls in a straight line


class Refinement(NamedTuple):
    """Where training stands after a round. Given back as `resume`, it carries on to the same result."""

    stage: str  # the form being refined
    iteration: int
    loss: float  # the mean over the round
    model: LogMaxHMM
    optimiser: optax.OptState


def _with_traits(tuning: Tuning, seed: int) -> Tuning:
    """Traits whose scores are all 0 would learn nothing, so start them at random. Nothing weighs them yet."""
    if np.any(tuning.context.trait_scores):
        return tuning
    scores = np.random.default_rng(seed).normal(0, TRAIT_SPREAD, tuning.context.trait_scores.shape)
    return tuning._replace(context=tuning.context._replace(trait_scores=jnp.asarray(scores)))


def _shares(start: LogMaxHMM | None, model: LogMaxHMM, form: str, recipe: LogMaxRecipe) -> Tuning:
    """Each parameter's share of the learning rate. In a start, a 0 was never trained, and gets all of it."""
    if start is None:
        share = 1 if form == "offline" else recipe.causal_share
        return jax.tree.map(lambda leaf: np.full(leaf.shape, share, np.float32), model.offline)
    return jax.tree.map(
        lambda leaf: np.where(leaf == 0, 1, recipe.fine_tuning).astype(np.float32), getattr(start, form)
    )


def _pools(recordings: Recordings, recipe: LogMaxRecipe, seeds: list[list[int]]) -> Iterator[Pool]:
    """Make each round's pool while the round before it runs. A seed ends with the round's first step."""

    def make(seed: list[int]) -> Pool:
        frames = recipe.clip_frames // (1 if seed[-1] // ROUND % WHOLE_EVERY == 0 else 2)
        return make_pool(seed, recordings, frames * FRAMING.hop, recipe.pool)

    with ThreadPoolExecutor(1) as maker:
        coming = maker.submit(make, seeds[0])
        for seed in seeds[1:]:
            pool, coming = coming.result(), maker.submit(make, seed)
            yield pool
        yield coming.result()


def _rounds(
    state: Refinement, recordings: Recordings, recipe: LogMaxRecipe, steps: int, shares: Tuning
) -> Iterator[Refinement]:
    causal = state.stage == "causal"
    seeds = [[recipe.seed, causal, first] for first in range(state.iteration, steps, ROUND)]
    for seed, pool in zip(seeds, _pools(recordings, recipe, seeds), strict=False):
        numbers = np.arange(state.iteration, min(state.iteration + ROUND, steps))
        rates = recipe.learning_rate * np.minimum(1, (numbers + 1) / (WARM_UP * steps)) * (1 - numbers / steps)
        key = jax.random.key(np.random.default_rng(seed).integers(2**31))
        keys, tuning = jax.random.split(key, (len(rates), recipe.clips)), getattr(state.model, state.stage)
        tuning, optimiser, losses = descend(tuning, state.optimiser, pool, keys, rates, shares, causal, recipe.keeping)
        if not np.isfinite(np.median(losses)):
            raise ValueError("the loss is no longer finite; lower the learning rate")
        model = replace(state.model, causal=tuning) if causal else replace(state.model, offline=tuning)
        state = Refinement(state.stage, state.iteration + len(rates), float(np.mean(losses)), model, optimiser)
        yield state


def train_logmax(
    speech: Sequence[Sound],
    noise: Sequence[Sound],
    recipe: LogMaxRecipe = LogMaxRecipe(),  # noqa: B008
    *,
    singing: Sequence[Sound] = (),
    music: Sequence[Sound] = (),
    rooms: Sequence[Sound] = (),
    start: LogMaxHMM | None = None,
    progress: Callable[[Refinement], object] | None = None,
    resume: Refinement | None = None,
) -> LogMaxHMM:
    """Train the default denoiser's kind of model, on all local devices. Audio is lists of mono waveforms at 16 kHz.

    Synthetic noise, singing, music and rooms are always mixed in, so only the speech must be given.

    Args:
        speech: Clean speech.
        noise: Noise to remove.
        recipe: The size of the model and of the run.
        singing: Clean singing and held vowels, to keep.
        music: Clean music, to keep.
        rooms: Impulse responses of real rooms.
        start: A model to fine-tune. What it has learned moves at `recipe.fine_tuning` times the learning rate.
        progress: Called with a `Refinement` after every 100 steps.
        resume: The last progress of an interrupted run with the same audio and recipe.

    >>> import jaxhmm
    >>> no_steps = jaxhmm.LogMaxRecipe(steps=0, causal_steps=0)  # a real run takes thousands
    >>> tuned = jaxhmm.train_logmax([jaxhmm.clips.clip()], [], no_steps, start=jaxhmm.load("logmax-16k"))
    >>> tuned.kind
    'logmax'
    """
    if not any(np.any(recording) for recording in speech):
        raise ValueError("nothing to train on: the speech is silent or empty")
    model = resume.model if resume else start
    if model is None:
        tuning = from_clean_speech(speech, recipe.passes, recipe.baum_clips, np.random.default_rng(recipe.seed))
        model = LogMaxHMM(tuning, tuning)
    offline, causal = (
        _with_traits(tuning, recipe.seed) if steps else tuning
        for tuning, steps in ((model.offline, recipe.steps), (model.causal, recipe.causal_steps))
    )
    model = LogMaxHMM(offline, causal)
    model = jax.tree.map(partial(jnp.asarray, dtype=jnp.float32), model)

    for form in FORMS[FORMS.index(resume.stage) if resume else 0 :]:
        steps = recipe.steps if form == "offline" else recipe.causal_steps
        if resume and resume.stage == form:
            first = resume
        else:
            if form == "causal" and not start:
                model = replace(model, causal=_with_traits(model.offline, recipe.seed))
            first = Refinement(form, 0, np.nan, model, OPTIMISER.init(model.offline))
        shares = _shares(start, model, form, recipe)
        for state in _rounds(first, Recordings(speech, noise, singing, music, rooms), recipe, steps, shares):
            model = state.model
            if progress:
                progress(state)
    # Rounding to half precision halves the file, and changes far less than the last steps did.
    return jax.tree.map(lambda leaf: np.asarray(leaf).astype(np.float16).astype(np.float32), model)
