"""The training objective on audio that a model was not trained on."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from numpy.typing import ArrayLike

from jaxhmm.models.arhmm import ARHMM, check_shapes
from jaxhmm.training.corpus import as_recipe, batches
from jaxhmm.training.recipes import Recipe
from jaxhmm.training.statistics import collect_all


class HeldOut(NamedTuple):
    """A log-likelihood in nats, summed over frames, and how many frames there were."""

    total: float
    frames: int

    @property
    def per_frame(self) -> float:
        return self.total / self.frames


def held_out_log_likelihood(model: ARHMM, utterances: Iterable[ArrayLike], recipe: Recipe | str) -> HeldOut:
    """Score waveforms exactly as `train` does in its stage "baum", so that the two numbers can be compared.

    The recipe's level normalisation, taper, white floor, gain normalisation, quiet state and density all apply.
    `log_likelihood` applies none of them, and `make_batch` with `em_step` only the taper and the gain normalisation.

    Args:
        model: The model to score.
        utterances: Mono waveforms, each (samples,), at the recipe's rate.
        recipe: The recipe that trained the model, or its name in `RECIPES`.

    Returns:
        `total` in nats, the number of `frames`, and their ratio `per_frame`.

    >>> import jaxhmm
    >>> held_out_log_likelihood(jaxhmm.load("ar-8k"), [jaxhmm.clips.clip(1, 8000)], "ar-8k").frames
    186
    """
    check_shapes(model)
    recipe = replace(as_recipe(recipe), order=model.order)
    if (model.framing, model.gain_normalised) != (recipe.framing, recipe.gain_normalised):
        raise ValueError(
            "the model's framing or gain normalisation is not the recipe's; pass the recipe that trained it"
        )
    statistics = collect_all(model, batches(utterances, recipe), "baum", recipe.density)
    return HeldOut(float(statistics.log_likelihood), round(float(statistics.occupancy.sum())))
