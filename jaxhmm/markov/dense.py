"""Several chains at once whose transitions are all at least 1e-9: the lean form that the log-max estimator runs."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxhmm.devices import by_device
from jaxhmm.markov import scaled
from jaxhmm.markov.chain import make_chain
from jaxhmm.numerics import matmul, safe_log
from jaxhmm.parallel import map_rows

Initial = Float[Array, "chain state"]
Transitions = Float[Array, "chain state state"]
ByChain = Float[Array, "chain time state"]

MOST_SUMMED_STATES = 16  # with more, a product of matrices is left to the library


def _unit(values: Array, axis: int | tuple[int, ...] = -1) -> Array:
    return values / values.sum(axis, keepdims=True)


def _product(left: Array, right: Array) -> Array:
    if right.shape[-1] > MOST_SUMMED_STATES:
        return matmul(left, right)
    return (left[..., None] * right[..., None, :, :]).sum(-2)


def _through(messages: Array, operators: Array, reverse: bool) -> Array:
    return (operators * messages[:, None]).sum(2) if reverse else (messages[..., None] * operators).sum(1)


def _pairs(values: Array, filler: Array) -> tuple[Array, Array]:
    if len(values) % 2:
        values = jnp.concatenate([values, filler[None]])
    pairs = values.reshape(-1, 2, *values.shape[1:])
    return pairs[:, 0], pairs[:, 1]


def _weave(near: Array, far: Array, reverse: bool) -> Array:
    return jnp.stack([far, near] if reverse else [near, far], 1).reshape(-1, *near.shape[1:])


def _levels(operators: Array) -> list[tuple[Array, Array]]:
    """The first and second operator of each pair, from single frames up to the two halves of the sequence."""
    levels = []
    while len(operators) > 1:
        levels.append(_pairs(operators, jnp.eye(operators.shape[1], dtype=operators.dtype)))
        operators = _unit(_product(*levels[-1]), (1, 2))
    return levels


def _hand_down(levels: list, start: Array, reverse: bool) -> tuple[Array, list]:
    """The message that enters each operator, and those that enter the two of each pair."""
    entering, visited = start[None], []
    for pair in levels[::-1]:
        near = pair[reverse]
        entering = entering[: len(near)]
        middle = _through(entering, near, reverse)
        visited.append((entering, middle))
        entering = _weave(entering, _unit(middle), reverse)
    return entering, visited[::-1]


def _changes(levels: list, visited: list, sources: Array, reverse: bool) -> Array:
    """Solve the linear recursion that the changes in the messages obey, up to a multiple of each message."""
    nearer = []
    for pair, (_, middle) in zip(levels, visited, strict=True):
        halves, far = _pairs(sources, jnp.zeros_like(sources[0])), pair[not reverse]
        nearer.append(halves[reverse])
        scale = _through(_unit(middle), far, reverse).sum(1, keepdims=True)
        sources = _through(halves[reverse], far, reverse) / scale + halves[not reverse]
    entering = jnp.zeros_like(sources)
    for pair, (_, middle), source in zip(levels[::-1], visited[::-1], nearer[::-1], strict=True):
        entering = entering[: len(source)]
        moved = _through(entering, pair[reverse], reverse) / middle.sum(1, keepdims=True) + source
        entering = _weave(entering, moved, reverse)
    return entering


def _sweep(transitions: Array, evidence: Array, directions: tuple[bool, ...]) -> tuple[list, list]:
    levels = _levels(evidence[:-1, :, None] * transitions)
    starts = _unit(jnp.ones_like(evidence[0])), _unit(evidence[-1])
    return levels, [_hand_down(levels, starts[reverse], reverse) for reverse in directions]


def _step(transitions: Array, evidence: Array, entering: Array, reverse: bool) -> Array:
    if reverse:
        return _unit(evidence * _product(entering, transitions.T))
    return _unit(_product(entering * evidence, transitions))


def _entering(transitions: Array, evidence: Array, directions: tuple[bool, ...]) -> list[Array]:
    return [found[: len(evidence) - 1] for found, _ in _sweep(transitions, evidence, directions)[1]]


_messages = jax.custom_jvp(_entering, nondiff_argnums=(2,))


@_messages.defjvp
def _derivative(directions: tuple[bool, ...], primals: tuple, tangents: tuple) -> tuple[list, list]:
    (transitions, evidence), (d_transitions, d_evidence) = primals, tangents
    levels, sweeps = _sweep(transitions, evidence, directions)
    messages, changes = [], []
    for reverse, (found, visited) in zip(directions, sweeps, strict=True):
        found = found[: len(evidence) - 1]
        step = partial(_step, entering=found, reverse=reverse)
        sources = jax.jvp(step, (transitions, evidence[:-1]), (d_transitions, d_evidence[:-1]))[1]
        if reverse:  # the last frame's evidence is itself the first message
            d_start = jax.jvp(_unit, (evidence[-1],), (d_evidence[-1],))[1]
            step_from = partial(_step, transitions, evidence[-2:-1], reverse=True)
            sources = sources.at[-1:].add(jax.jvp(step_from, (found[-1:],), (d_start[None],))[1])
        change = _changes(levels, visited, sources, reverse)[: len(found)]
        if reverse:
            change = change.at[-1].add(d_start)
        messages.append(found)
        changes.append(change - found * change.sum(1, keepdims=True))
    return messages, changes


def _by_tree(smoothed: bool, initial: Array, transitions: Array, scores: Array) -> Array:
    scores = scores + jnp.where(jnp.arange(len(scores))[:, None] == 0, safe_log(initial), 0)
    evidence = jnp.exp(scores - jax.lax.stop_gradient(scores.max(1, keepdims=True)))
    if len(scores) == 1:
        return _unit(evidence)
    left, *right = _messages(transitions, evidence, (False, True) if smoothed else (False,))
    predicted = jnp.concatenate([left, _step(transitions, evidence[-2:-1], left[-1:], False)])
    if not smoothed:
        return _unit(predicted * evidence)
    backward = jnp.concatenate([_product(right[0], transitions.T), jnp.ones_like(evidence[:1])])
    return _unit(predicted * evidence * backward)


def _by_scan(smoothed: bool, initial: Array, transitions: Array, scores: Array) -> Array:
    chain = make_chain(initial, transitions, scores, mask=None, starts=None)
    return scaled.forward_backward(chain)[2] if smoothed else scaled.forward(chain)[0]


def _infer(smoothed: bool, *chains: Array) -> ByChain:
    cpu, default = (partial(map_rows, partial(form, smoothed)) for form in (_by_scan, _by_tree))
    return by_device(*chains, cpu=cpu, default=default)


@jax.jit
def beliefs(initial: Initial, transitions: Transitions, scores: ByChain) -> ByChain:
    """Return p(x_t | y_0..t) in each chain."""
    return _infer(False, initial, transitions, scores)


@jax.jit
def posteriors(initial: Initial, transitions: Transitions, scores: ByChain) -> ByChain:
    """Return p(x_t | y) in each chain."""
    return _infer(True, initial, transitions, scores)
