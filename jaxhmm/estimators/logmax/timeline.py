"""Every operation of the log-max estimator that looks across frames: two-sided, or causal with carried state."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxhmm.dsp.decay import decaying_sums
from jaxhmm.markov import dense
from jaxhmm.models.logmax import LONGEST_MEMORY
from jaxhmm.short_axes import add_all

GRID = 8  # frames that share one value of a slow two-sided mean
Track = Float[Array, "time ..."]
Logits = Float[Array, "chain state state"]
ByChain = Float[Array, "chain time state"]


def _between_zeros(values: Track) -> Track:
    """Both neighbours are slices of this one array, which XLA then stores; a fused `pad` is not vectorised."""
    return jnp.pad(values, ((1, 1), (0, 0)))


def _time_constant(memory: Array) -> Array:
    return LONGEST_MEMORY * jax.nn.sigmoid(memory)


def _probabilities(logits: Logits) -> Float[Array, "chain state state"]:
    # No transition is tiny, so the fast recursion is exact.
    return jax.nn.softmax(logits) + 1e-9


class Timeline:
    """Sees the whole recording."""

    def sums(self, values: Track, memory: Array, slow: bool) -> Track:
        """Sum over all frames, with weights that fall exponentially with distance."""
        count, step = len(values), GRID if slow else 1
        padded = jnp.pad(values, [(0, -count % step)] + [(0, 0)] * (values.ndim - 1))
        pooled = add_all(padded[offset::step] for offset in range(step))
        pole, rest = jnp.exp(-step / _time_constant(memory)), jnp.zeros_like(values[0])
        both = decaying_sums(pooled, pole, rest) + decaying_sums(pooled, pole, rest, reverse=True) - pooled
        return jnp.repeat(both, step, axis=0)[:count]

    def posteriors(self, logits: Logits, scores: ByChain) -> ByChain:
        """Infer the states of chains that start anywhere."""
        uniform = jnp.full_like(scores[:, 0], 1 / scores.shape[2])
        return dense.posteriors(uniform, _probabilities(logits), scores)

    def previous(self, values: Track) -> Track:
        """The frame before each."""
        return _between_zeros(values)[:-2]

    def following(self, values: Track) -> Track:
        """The frame after each, or the frame itself where the next is not known yet."""
        return _between_zeros(values)[2:]

    def settled(self, values: Track) -> Track:
        """The frames whose filter can be given now."""
        return values

    def after_settled(self, values: Track) -> Track:
        """The frame after each settled one."""
        return self.following(values)

    def mean(
        self,
        values: Track,
        weights: Track,
        memory: Array,
        *,
        slow: bool = True,
        prior: ArrayLike | None = None,
        prior_frames: float = 1e-12,
    ) -> Track:
        """Average nearby frames with `weights`, shrunk to a `prior`. Where none has weight, keep the value."""
        weights = jnp.broadcast_to(weights, values.shape)
        sums = self.sums(jnp.stack([weights * values, weights], axis=1), memory, slow)
        return (sums[:, 0] + prior_frames * (values if prior is None else prior)) / (sums[:, 1] + prior_frames)


class CausalTimeline(Timeline):
    """Sees only the past, and settles each frame one frame late.

    Each operation takes its state from `past`, in the order of the calls, and leaves the next in `carried`.
    """

    def __init__(self, past: list[Array] | None = None) -> None:
        self._past = past
        self.carried: list[Array] = []

    def _recall(self, like: Array) -> Array:
        return jnp.zeros_like(like) if self._past is None else self._past[len(self.carried)]

    def _remember(self, values: Track) -> Track:
        self.carried.append(values[-1])
        return values

    def sums(self, values: Track, memory: Array, slow: bool) -> Track:
        # Twice the memory, so that one side spans as many frames as two do.
        pole = jnp.exp(-1 / (2 * _time_constant(memory)))
        return self._remember(decaying_sums(values, pole, self._recall(values[0])))

    def posteriors(self, logits: Logits, scores: ByChain) -> ByChain:
        transitions, belief = _probabilities(logits), self._recall(scores[:, 0])
        predicted = jnp.where(belief.any(), (belief[..., None] * transitions).sum(1), 1 / scores.shape[2])
        beliefs = dense.beliefs(predicted, transitions, scores)
        self._remember(beliefs.swapaxes(0, 1))
        return beliefs

    def previous(self, values: Track) -> Track:
        return jnp.concatenate([self._recall(values[0])[None], self._remember(values)[:-1]])

    def following(self, values: Track) -> Track:
        return values

    def settled(self, values: Track) -> Track:
        return self.previous(values)

    def after_settled(self, values: Track) -> Track:
        return values
