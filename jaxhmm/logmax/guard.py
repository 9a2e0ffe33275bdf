"""The guard, which bounds what any model can erase.

Where the model removes most of a lively or tuneful sound that lasts, only the steady noise is removed. A chain of two
states, "trusted" and "guarded", decides where. Each frame votes, and a change of state costs `SWITCH` votes.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxhmm.logmax.features import SILENCE, Bands, PerFrame
from jaxhmm.logmax.timeline import Timeline

# Each pair is a ramp, from the value that counts as "no" to the one that counts as "yes".
CLEAR = 0.05, 0.2  # the share of a frame's power that is not steady noise
LOST = 0.7, 0.4  # the share of that which the model keeps
LIVELY = 0.032, 0.046  # steady noise has 0.02 to 0.035, and speech in a cathedral 0.055
TUNEFUL = 1.2, 2.0  # most machines and crowds have under 1, and a note 1.5 to 3.5

GROUP = 4  # bands that share a level
SLOPE_MEMORIES, LASTING, NOTE = (1, 3), 20, 1  # frames
STEEPEST = 2  # so that one step in level, as after a mute, is not a lively sound

# In nats. To pay for both changes of state, a lively sound must last 1.2 s, and a pure note 0.2 s.
SWITCH, FOR_LIVELY, FOR_TUNEFUL, IF_KEPT, IF_DULL, IDLE = 20, 0.75, 3.2, 1.0, 0.15, 0.05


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


def tunefulness(timeline: Timeline, power: Bands, valid: PerFrame, loudness: Bands) -> PerFrame:
    """How far a loud band's log power stands above that of its two neighbours, which is far if it holds a partial."""
    levels = timeline.mean("note", jnp.log(power + SILENCE), valid, NOTE, slow=False)
    peaks, weights = levels[:, 1:-1] - (levels[:, :-2] + levels[:, 2:]) / 2, loudness[:, 1:-1] + SILENCE
    return (weights * peaks).sum(1, keepdims=True) / weights.sum(1, keepdims=True)


def guarded(timeline: Timeline, power: Bands, valid: PerFrame, steady_gains: Bands, kept: PerFrame) -> PerFrame:
    """Return the probability that each frame is guarded, given the steady filter and the power that the model keeps."""
    unsteady = steady_gains**2 * power
    total = unsteady.sum(1, keepdims=True)
    clear = valid * _ramp(total / (power.sum(1, keepdims=True) + SILENCE), CLEAR)
    lost = _ramp(kept / (total + SILENCE), LOST)
    lively = _ramp(liveliness(timeline, power, valid), LIVELY)
    tuneful = _ramp(tunefulness(timeline, power, valid, unsteady), TUNEFUL)
    alarm = jnp.maximum(FOR_LIVELY * lively, FOR_TUNEFUL * tuneful) - IF_DULL
    votes = clear * (lost * alarm - (1 - lost) * IF_KEPT) - IDLE

    logits, start = jnp.asarray(SWITCH * np.eye(2), votes.dtype), jnp.asarray([1, np.exp(-SWITCH)], votes.dtype)
    return timeline.posteriors("guard", logits[None], jnp.hstack([0 * votes, votes])[None], start)[0, :, 1:]
