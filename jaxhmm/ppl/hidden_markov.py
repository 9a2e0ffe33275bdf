"""A hidden Markov model with any emissions, as a numpyro distribution."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int
from numpyro.distributions import constraints
from numpyro.distributions.batch_util import promote_batch_shape

from jaxhmm import markov
from jaxhmm.numerics import as_float
from jaxhmm.ppl.shapes import check_length, map_leading_axes, split_keys, with_rank


class HiddenMarkov(dist.Distribution):
    """A sequence of observations from a hidden Markov model, with the states summed out.

        p(y) = sum over x of  initial[x_0] prod_t transitions[x_t-1, x_t] prod_t emissions[x_t](y_t)

    Values have shape [*batch, length, *event], where `event` is the shape of one observation. The batch axes of the
    arguments broadcast, as in any numpyro distribution. `posteriors`, `best_path` and `sample_path` recover the states.

    Args:
        initial: The probabilities of the first state, [*batch, state].
        transitions: The probabilities of the next state, [*batch, from, to]. Exact zeros are allowed.
        emissions: Any numpyro distribution whose batch shape is [*batch, state].
        length: The number of observations in a sequence.
        varying_transitions: Whether `transitions` has a time axis: [*batch, length - 1, from, to].
        varying_emissions: Whether the batch shape of `emissions` has one: [*batch, length, state]. To leave out
            missing observations, set this and pass `emissions.mask(observed[..., None])`.
        validate_args: Whether to check the probabilities. By default, numpyro's own setting decides.

    Example:
        >>> import numpy as np
        >>> import numpyro.distributions as dist
        >>> from jaxhmm import ppl
        >>> transitions = np.array([[0.9, 0.1], [0.2, 0.8]])
        >>> counts = ppl.HiddenMarkov(np.array([0.5, 0.5]), transitions, dist.Poisson(np.array([1.0, 9.0])), 5)
        >>> print(f"{counts.log_prob(np.array([0, 2, 8, 11, 9])):.2f}")
        -12.60
        >>> counts.best_path(np.array([0, 2, 8, 11, 9])).tolist()
        [0, 0, 1, 1, 1]
    """

    arg_constraints: ClassVar = {
        "initial": constraints.simplex,
        "transitions": constraints.independent(constraints.simplex, 1),
    }
    pytree_data_fields: tuple[str, ...] = ("initial", "transitions", "emissions")
    pytree_aux_fields = ("varying_transitions", "varying_emissions", "_built_rank")

    def __init__(
        self,
        initial: ArrayLike,
        transitions: ArrayLike,
        emissions: dist.Distribution,
        length: int,
        *,
        varying_transitions: bool = False,
        varying_emissions: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(emissions, dist.Distribution):
            raise TypeError(f"emissions must be a numpyro distribution, not {type(emissions).__name__}")
        initial, transitions, length = as_float(initial), as_float(transitions), check_length("length", length)
        if initial.ndim == 0:
            raise ValueError("initial must have shape [*batch, state], but it is a scalar")
        states = initial.shape[-1]
        mask_shape = jnp.shape(emissions._mask) if isinstance(emissions, dist.MaskedDistribution) else ()
        if not varying_emissions and length > 1 and mask_shape[-2:-1] == (length,):
            raise ValueError(
                "the mask of the emissions has a time axis, so pass varying_emissions=True; "
                "to leave out whole sequences of a batch, mask the HiddenMarkov itself"
            )
        transitions_core = (length - 1, states, states) if varying_transitions else (states, states)
        emissions_core = (length, states) if varying_emissions else (states,)
        batch_shape = jnp.broadcast_shapes(
            initial.shape[:-1],
            _batch_of("the shape of transitions", transitions.shape, transitions_core),
            _batch_of("the batch shape of emissions", emissions.batch_shape, emissions_core),
        )
        self.initial = jnp.broadcast_to(initial, (*batch_shape, states))
        self.transitions = with_rank(transitions, len(batch_shape) + len(transitions_core))
        self.emissions: Any = emissions
        self.varying_transitions, self.varying_emissions = varying_transitions, varying_emissions
        self._built_rank = len(batch_shape)
        super().__init__(batch_shape, (length, *emissions.event_shape), validate_args=validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        """That of the emissions at each step. Where its bounds differ between states, the loosest of them."""
        return constraints.independent(_widest(self.emissions.support), 1)

    def expand(self, batch_shape: Sequence[int]) -> dist.Distribution:
        """Broadcast to a larger `batch_shape`. The result keeps the methods that recover states."""
        plain = super().expand(batch_shape)
        if self._stacked_axes:
            return plain
        expanded, added = copy.copy(self), len(plain.batch_shape) - self._built_rank
        expanded.initial = jnp.broadcast_to(self.initial, (*plain.batch_shape, self.initial.shape[-1]))
        expanded.transitions = with_rank(self.transitions, self.transitions.ndim + added)
        expanded._batch_shape, expanded._built_rank = plain.batch_shape, len(plain.batch_shape)
        return expanded

    def log_prob(self, value: ArrayLike, intermediates: Any = None) -> Float[Array, "*batch"]:
        """Return log p(value), for `value` [*batch, length, *event]. It does not depend on `intermediates`."""
        return self._infer(markov.log_likelihood, value)

    def posteriors(self, value: ArrayLike) -> Float[Array, "*batch length state"]:
        """Return the probability of each state at each step, given all of `value` [*batch, length, *event]."""
        return self._infer(_posteriors, value)

    def best_path(self, value: ArrayLike) -> Int[Array, "*batch length"]:
        """Return the most likely sequence of states, given `value` [*batch, length, *event]."""
        return self._infer(_best_path, value)

    def sample_path(self, key: Array, value: ArrayLike, sample_shape: tuple[int, ...] = ()) -> Int[Array, "..."]:
        """Use `key` to draw states [*sample_shape, *batch, length], given `value` [*batch, length, *event]."""
        scores = self._scores(value)
        return self._draw_states(key, scores, (*sample_shape, *scores.shape[:-2]))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Use `key` to draw observations [*sample_shape, *batch, length, *event]."""
        return self.sample_with_intermediates(key, sample_shape)[0]

    def sample_with_intermediates(self, key: Any, sample_shape: tuple[int, ...] = ()) -> tuple[Array, list[Array]]:
        """Like `sample(key, sample_shape)`, but return `observations, [states]`, as numpyro's mixtures do."""
        state_key, emission_key = jax.random.split(key)
        no_evidence = jnp.zeros((self.event_shape[0], self.initial.shape[-1]), self.initial.dtype)
        states = self._draw_states(state_key, no_evidence, (*sample_shape, *self.initial.shape[:-1]))
        keys = split_keys(emission_key, states.shape[: -1 - self._built_rank])
        return self._with_emissions(self._emit, (keys, 0), (states, self._built_rank + 1)), [states]

    def _infer(self, function: Callable[..., Array], value: ArrayLike) -> Array:
        return map_leading_axes(function, *self._chain(), (self._scores(value), 2))

    def _draw_states(self, key: Array, scores: Array, shape: tuple[int, ...]) -> Array:
        return map_leading_axes(markov.sample_path, (split_keys(key, shape), 0), *self._chain(), (scores, 2))

    def _emit(self, emissions: Any, key: Array, states: Int[Array, "*batch length"]) -> Array:
        """Draw from every state at every step, and keep the draws of the given states."""
        *batch, length = states.shape
        if self.varying_emissions:
            draws = emissions.expand((*batch, length, self.initial.shape[-1])).sample(key)
        else:
            draws = emissions.expand((*batch, self.initial.shape[-1])).sample(key, (length,))
            draws = jnp.moveaxis(draws, 0, len(batch))
        index = states.reshape(states.shape + (1,) * (1 + emissions.event_dim))
        return jnp.take_along_axis(draws, index, states.ndim).squeeze(states.ndim)

    def _scores(self, value: ArrayLike) -> Float[Array, "*batch length state"]:
        """Return log p(y_t | x_t)."""
        value = jnp.asarray(value)
        batch_shape = jnp.broadcast_shapes(
            _batch_of("the shape of the value", value.shape, self.event_shape), self.initial.shape[:-1]
        )
        rank, time_axis = self._built_rank + self.event_dim, self._built_rank

        def score(emissions: Any, value: Array) -> Array:
            value = jnp.expand_dims(value, time_axis + 1)  # for the states
            if self.varying_emissions:
                return _log_density(emissions, value)
            return jnp.moveaxis(_log_density(emissions, jnp.moveaxis(value, time_axis, 0)), 0, time_axis)

        scores = self._with_emissions(score, (with_rank(value, rank), rank))
        return jnp.broadcast_to(scores, (*batch_shape, self.event_shape[0], self.initial.shape[-1]))

    def _chain(self) -> tuple[tuple[Array, int], tuple[Array, int]]:
        return (self.initial, 1), (self.transitions, 2 + self.varying_transitions)

    @property
    def _stacked_axes(self) -> int:
        """How many axes `scan` or `vmap` has put in front of every array in the distribution since it was built."""
        return self.initial.ndim - 1 - self._built_rank

    def _with_emissions(self, function: Callable[..., Array], *arguments: tuple[Array, int]) -> Array:
        """Map `function(emissions, *arguments)` over leading axes. Not all distributions broadcast once stacked."""
        if not self._stacked_axes:
            return map_leading_axes(partial(function, self.emissions), *arguments)
        ranks = [jnp.ndim(leaf) - self._stacked_axes for leaf in jax.tree.leaves(self.emissions)]
        return map_leading_axes(function, (self.emissions, ranks), *arguments)


@promote_batch_shape.register
def _after_scan(stacked: HiddenMarkov) -> HiddenMarkov:
    """numpyro's `scan` stacks the distributions of its steps, and calls this to learn their new batch shape."""
    promoted = copy.copy(stacked)
    promoted._batch_shape = stacked.initial.shape[:-1]
    return promoted


def _log_density(emissions: Any, value: Array) -> Array:
    """Rule out each state whose own support lacks the value. Most distributions do so only while numpyro validates."""
    if not any(jnp.ndim(bound) for bound in jax.tree.leaves(emissions.support)):
        return emissions.log_prob(value)
    value = jnp.broadcast_to(value, jnp.broadcast_shapes(value.shape, emissions.shape()))
    observed = emissions._mask if isinstance(emissions, dist.MaskedDistribution) else True
    return jnp.where(jnp.logical_and(observed, ~emissions.support(value)), -jnp.inf, emissions.log_prob(value))


def _widest(support: Any) -> constraints.Constraint:
    """Replace bounds that differ between states by the loosest of them."""
    if isinstance(support, constraints.independent):
        return constraints.independent(_widest(support.base_constraint), support.reinterpreted_batch_ndims)
    for name, loosest in (("lower_bound", jnp.min), ("upper_bound", jnp.max)):
        if jnp.ndim(bound := getattr(support, name, 0)):
            support = copy.copy(support)
            setattr(support, name, loosest(bound))
    return support


def _batch_of(name: str, shape: tuple[int, ...], core: tuple[int, ...]) -> tuple[int, ...]:
    if shape[-len(core) :] != core:
        raise ValueError(f"{name} must end in {core}, but it is {shape}; see help(HiddenMarkov)")
    return shape[: -len(core)]


def _posteriors(initial: Array, transitions: Array, scores: Array) -> Array:
    return markov.smooth(initial, transitions, scores).posteriors


def _best_path(initial: Array, transitions: Array, scores: Array) -> Array:
    return markov.viterbi(initial, transitions, scores).path
