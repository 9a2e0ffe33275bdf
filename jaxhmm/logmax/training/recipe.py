"""The settings of a run that trains a log-max model."""

from dataclasses import dataclass
from typing import ClassVar

from jaxhmm.dsp.framing import Framing
from jaxhmm.logmax.model import FRAMING, LogMaxHMM, Passes, check_passes


@dataclass(frozen=True)
class LogMaxRecipe:
    """How to train a log-max model.

    Attributes:
        passes: For each pass, its regions of frequency and the states in each.
        steps, causal_steps: Gradient steps for the offline form, and then for the causal one.
        clips, clip_frames: The mixtures in a step, and their length. In two rounds of three they are half as long.
        pool: The sounds to keep, and the noises, that are made for every 100 steps to mix from.
        keeping: The weight of the penalty on erased sound.
        baum_clips: Clean clips of 4 s for the first HMMs.
        learning_rate: The peak, for the offline form.
        causal_share, fine_tuning: The share of it for the causal form, and when a model is given to start from.
        seed: It fixes the starting values and the random mixtures.

    >>> from dataclasses import replace
    >>> import jaxhmm
    >>> replace(jaxhmm.RECIPES["logmax-16k"], steps=2000, causal_steps=500).steps
    2000
    """

    passes: Passes = ((12, 8), (4, 16), (1, 32))
    steps: int = 16_000
    causal_steps: int = 4_000
    clips: int = 8
    clip_frames: int = 640
    pool: int = 160
    keeping: float = 1.1
    baum_clips: int = 200
    learning_rate: float = 0.022
    causal_share: float = 0.6
    fine_tuning: float = 0.15
    seed: int = 0

    framing: ClassVar[Framing] = FRAMING
    kind: ClassVar[str] = LogMaxHMM.kind

    def __post_init__(self) -> None:
        check_passes(self.passes)
        if min(self.steps, self.causal_steps, self.seed) < 0:
            raise ValueError("steps and the seed must not be negative")
        if min(self.clips, self.pool, self.baum_clips) < 1 or self.clip_frames < 64:
            raise ValueError("clips, pool and baum_clips must be at least 1, and clip_frames at least 64")
