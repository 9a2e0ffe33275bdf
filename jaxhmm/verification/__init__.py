"""Checks of the fast code against numpyro's enumeration of the generative model, on any model and audio."""

from collections.abc import Iterable, Iterator

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxhmm import clips
from jaxhmm.denoising.methods import ModelSource, open_model
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.verification import agreement, monotonicity, precision
from jaxhmm.verification.case import Check, excerpt, make_case

GROUPS = {
    "inference": agreement.inference,
    "baum": monotonicity.baum,
    "time-domain": monotonicity.time_domain_map,
    "frequency-domain": monotonicity.frequency_domain_map,
}


def run_checks(
    model: ModelSource = "ar-8k", audio: ArrayLike | None = None, groups: Iterable[str] = (*GROUPS, "float32")
) -> Iterator[Check]:
    """Yield the checks of `verify` as they finish."""
    speech, groups = open_model(model), tuple(groups)
    if not groups or not set(groups) <= {*GROUPS, "float32"}:
        raise ValueError(f"groups must be some of {', '.join(GROUPS)} and float32, not {groups}")
    clean = excerpt(clips.clip(rate=speech.framing.rate) if audio is None else np.asarray(audio, float), speech.framing)
    for name in groups:
        if name == "float32":
            yield from precision.single_against_double(speech, clean)
        elif isinstance(speech, ARHMM):
            # Not every accelerator has float64.
            with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
                checks = list(GROUPS[name](make_case(speech, clean)))
            yield from checks


def verify(
    model: ModelSource = "ar-8k", audio: ArrayLike | None = None, groups: Iterable[str] = (*GROUPS, "float32")
) -> list[Check]:
    """Check the mathematics on a model, and on the loudest stretch of mono `audio` at its rate or of a bundled clip.

    Each check has a `name`, an `error`, a `tolerance` and `passed`. A log-max model has no likelihood for numpyro to
    check, so it gets only the group "float32".
    """
    return list(run_checks(model, audio, groups))
