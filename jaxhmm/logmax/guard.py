"""The guard, which bounds what any model can erase.

Where the model removes most of a lively or tuneful sound that lasts, only the steady noise is removed. A chain of two
states, "trusted" and "guarded", decides where. Each frame votes, and a change of state costs `SWITCH` votes.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxhmm.logmax.features import SILENCE, Bands, PerFrame
from jaxhmm.logmax.timeline import CausalTimeline, Timeline

# Each pair is a ramp, from the value that counts as "no" to the one that counts as "yes".
CLEAR = 0.05, 0.2  # the share of a frame's power that is not steady noise
LOST = 0.7, 0.4  # the share of that which the model keeps
LIVELY = 0.038, 0.05  # steady noise has 0.02 to 0.035, and speech in a cathedral 0.055
TUNEFUL = 0.55, 0.8  # machines have up to 0.45, and a held vowel over 1
PURE = 1.2, 2.0  # most machines and crowds have under 1, and a sine 1.5 to 3.5

GROUP, HARMONIC_BANDS = 4, slice(2, 28)  # bands that share a level; those that are narrower than a pitch
SLOPE_MEMORIES, LASTING, NOTE = (1, 3), 20, 6  # frames
STEEPEST = 2  # so that one step in level, as after a mute, is not a lively sound

# In nats. To pay for both changes of state, a lively sound must last 1.2 s, a note 0.65 s and a pure one 0.2 s. The
# causal form loses a sound until it has decided, so it asks for less.
SWITCH, CAUSAL_SWITCH = 20, 8
FOR_LIVELY, FOR_TUNEFUL, FOR_PURE, IF_KEPT, IF_DULL, IDLE = 0.75, 1.2, 3.2, 1.0, 0.15, 0.05

Inner = Float[Array, "time inner_band"]


def _ramp(values: Array, ends: tuple[float, float]) -> Array:
    return jnp.clip((values - ends[0]) / (ends[1] - ends[0]), 0, 1)


def liveliness(timeline: Timeline, power: Bands, valid: PerFrame) -> PerFrame:
    """How fast the log power of a group of bands typically rises or falls, in a frame. Loud groups count more."""
    groups = power.reshape(len(power), -1, GROUP).mean(2) + SILENCE
    levels = jnp.log(groups)
    slopes = jnp.clip(levels - timeline.previous("levels", levels), -STEEPEST, STEEPEST)
    for memory in SLOPE_MEMORIES:
        slopes = timeline.mean(f"slopes {memory}", slopes, valid, memory, slow=False)
    # The higher groups are wider, so chance moves them less.
    weights = (timeline.mean("usual", groups, valid, LASTING) + SILENCE) ** 0.3 * jnp.arange(
        1, groups.shape[1] + 1, dtype=power.dtype
    )
    change = (weights * abs(slopes)).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    return timeline.mean("change", jnp.minimum(change, 2 * LIVELY[1]), valid, LASTING)


def peak_heights(timeline: Timeline, power: Bands, valid: PerFrame) -> Inner:
    """How far each band's log power stands above that of its two neighbours."""
    levels = timeline.mean("peaks", jnp.log(power + SILENCE), valid, 1, slow=False)
    return levels[:, 1:-1] - (levels[:, :-2] + levels[:, 2:]) / 2


def tunefulness(timeline: Timeline, heights: Inner, valid: PerFrame) -> PerFrame:
    """The usual size of the peaks and dips that hold still in the narrow bands. Harmonics make it large."""
    return abs(timeline.mean("note", heights[:, HARMONIC_BANDS], valid, NOTE, slow=False)).mean(1, keepdims=True)


def purity(heights: Inner, power: Bands) -> PerFrame:
    """The height of the loudest peaks. It is large for a whistle or a scream, which has few partials."""
    weights = power[:, 1:-1] + SILENCE
    return (weights * heights).sum(1, keepdims=True) / weights.sum(1, keepdims=True)


def guarded(timeline: Timeline, power: Bands, valid: PerFrame, steady_gains: Bands, kept: PerFrame) -> PerFrame:
    """Return the probability that each frame is guarded, given the steady filter and the power that the model keeps."""
    unsteady = steady_gains**2 * power
    total = unsteady.sum(1, keepdims=True)
    clear = valid * _ramp(total / (power.sum(1, keepdims=True) + SILENCE), CLEAR)
    lost = _ramp(kept / (total + SILENCE), LOST)
    heights = peak_heights(timeline, power, valid)
    lively = FOR_LIVELY * _ramp(liveliness(timeline, power, valid), LIVELY)
    tuneful = FOR_TUNEFUL * _ramp(tunefulness(timeline, heights, valid), TUNEFUL)
    pure = FOR_PURE * _ramp(purity(heights, unsteady), PURE)
    alarm = jnp.maximum(jnp.maximum(lively, tuneful), pure) - IF_DULL
    votes = clear * (lost * alarm - (1 - lost) * IF_KEPT) - IDLE

    switch = CAUSAL_SWITCH if isinstance(timeline, CausalTimeline) else SWITCH
    logits, start = jnp.asarray(switch * np.eye(2), votes.dtype), jnp.asarray([1, np.exp(-SWITCH)], votes.dtype)
    return timeline.posteriors("guard", logits[None], jnp.hstack([0 * votes, votes])[None], start)[0, :, 1:]
