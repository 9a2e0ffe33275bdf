"""The causal form of any estimator (MAP paper, section VI; CMAP paper, section 2.2)."""

from dataclasses import dataclass, replace
from typing import Any

import jax

from jaxhmm.estimators.base import Estimate, Estimator, Recording


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Causal:
    """Run `inner` on forward beliefs alone, so that frame t uses nothing after t.

    An output sample depends on input up to 1.5 frames later: the rest of its frame, and the half frame by
    which a zero-phase filter reaches back. Give `enhance` a `level`, or it measures one on the whole recording.
    The objective is reported, but may fall.
    """

    inner: Estimator

    def __call__(self, recording: Recording, speech: Any, noise: Any) -> Estimate:
        return self.inner(replace(recording, causal=True), speech, noise)
