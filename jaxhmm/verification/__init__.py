"""Checks of the fast code against numpyro's enumeration of the generative model, on any model and audio."""

from collections.abc import Iterable, Iterator
from typing import cast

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
    speech, groups = open_model(model), (groups,) if isinstance(groups, str) else tuple(groups)
    if not groups or not set(groups) <= {*GROUPS, "float32"}:
        raise ValueError(f"groups must be some of {', '.join(GROUPS)} and float32, not {groups}")
    if not isinstance(speech, ARHMM):
        if "float32" not in groups:
            raise ValueError(f'only an AR model has the checks of {", ".join(groups)}; this model has only "float32"')
        groups = ("float32",)
    clean = excerpt(clips.clip(rate=speech.framing.rate) if audio is None else np.asarray(audio, float), speech.framing)
    for name in groups:
        if name == "float32":
            yield from precision.single_against_double(speech, clean)
        else:
            # Not every accelerator has float64.
            with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
                checks = list(GROUPS[name](make_case(cast(ARHMM, speech), clean)))
            yield from checks


def verify(
    model: ModelSource = "ar-8k", audio: ArrayLike | None = None, groups: Iterable[str] = (*GROUPS, "float32")
) -> list[Check]:
    """Check the fast code against numpyro, and float32 against float64, on a model and a stretch of speech.

    Args:
        model: A model, a path, or the name of a bundled model.
        audio: Mono speech at the model's rate, [samples]. Its loudest 32 frames are used. By default, a bundled clip.
        groups: Some of "inference", "baum", "time-domain", "frequency-domain" and "float32". A log-max model has no
            likelihood for numpyro to check, so it gets only "float32", and it is an error to leave that out.

    Returns:
        At least one check. Each has a `name`, an `error`, a `tolerance` and `passed`.

    Example:
        >>> import jaxhmm
        >>> [check.passed for check in jaxhmm.verify("ar-8k", groups=["float32"])]
        [True, True]
    """
    return list(run_checks(model, audio, groups))
