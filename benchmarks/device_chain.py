"""The chain on whatever device JAX finds, each result checked against float64. It needs only JAX and NumPy.

Give the word `quick` for sequences a hundredth as long.
"""

import sys
from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np

from benchmarks.timing import ms, seconds
from jaxhmm import markov

CHECKED_ROWS = 4  # of a batch


class Case(NamedTuple):
    task: str
    states: int
    sequences: int
    frames: int
    zeros: bool = False

    @property
    def name(self):
        zeros = ", with zeros" if self.zeros else ""
        return f"{self.task}, {self.states} states, {self.sequences:,} x {self.frames:,}{zeros}"


CASES = [
    Case("`smooth`", 8, 1, 1000),
    Case("`smooth`", 8, 1, 65_536),
    Case("`smooth`", 8, 1, 65_536, zeros=True),
    Case("`smooth`", 8, 1, 1_000_000),
    Case("`smooth`", 64, 1, 65_536),
    Case("`smooth`", 8, 256, 256),
    Case("`smooth`", 8, 4096, 1000),
    Case("The gradient", 8, 1, 65_536),
    Case("`viterbi`", 8, 1, 65_536),
    Case("`sample_path`", 8, 1, 65_536),
]
TASKS = {
    "`smooth`": markov.smooth,
    "The gradient": jax.grad(markov.log_likelihood, (2, 0, 1)),
    "`viterbi`": markov.viterbi,
    "`sample_path`": lambda *chain: markov.sample_path(jax.random.key(0), *chain),
}


def make_chain(case):
    """A sticky chain, which never returns to an earlier state if it has zeros. Scores are [sequence, time, state]."""
    rng = np.random.default_rng(0)
    transitions = 0.8 * np.eye(case.states) + 0.2 * rng.dirichlet(np.ones(case.states), case.states)
    transitions = np.triu(transitions) if case.zeros else transitions
    scores = 3 * rng.standard_normal((case.sequences, case.frames, case.states), np.float32)
    initial = rng.dirichlet(np.ones(case.states))
    return initial.astype(np.float32), (transitions / transitions.sum(1, keepdims=True)).astype(np.float32), scores


@cache
def compiled(task, batched):
    return jax.jit(jax.vmap(TASKS[task], (None, None, 0)) if batched else TASKS[task])


def prepare(case, initial, transitions, scores):
    batched = case.sequences > 1
    return partial(
        compiled(case.task, batched), *jax.device_put((initial, transitions, scores if batched else scores[0]))
    )


def rows():
    """Yield each row's name and a call that does its work on arrays that are already on the device."""
    for case in CASES:
        yield case.name, prepare(case, *make_chain(case))


def logs(values):
    with np.errstate(divide="ignore"):
        return np.log(values.astype(float))


def reference_messages(transitions, scores, reduce):
    """The log weight that reaches each frame. `reduce` is None for a sum of positive transitions, which is quicker."""
    messages = np.zeros(scores.shape)
    if reduce is None:
        evidence, transitions, messages[0] = np.exp(scores), transitions.astype(float), 1
        for time in range(len(scores) - 1):
            moved = (messages[time] * evidence[time]) @ transitions
            messages[time + 1] = moved / moved[0]
        return np.log(messages)
    transitions = logs(transitions)
    for time in range(len(scores) - 1):
        messages[time + 1] = reduce((messages[time] + scores[time])[:, None] + transitions)
    return messages


def reference_posteriors(case, initial, transitions, scores):
    scores, reduce = scores.astype(float), np.logaddexp.reduce if case.zeros else None
    scores[0] += logs(initial)
    joint = reference_messages(transitions, scores, reduce) + scores
    joint += reference_messages(transitions.T, scores[::-1], reduce)[::-1]
    weights = np.exp(joint - joint.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def error(case, initial, transitions, scores, result):
    """Return how far a result is from float64's, and how far it may be."""
    if case.task == "`viterbi`":  # by how much the path's log probability falls short of the best
        path, scores = np.asarray(result.path), scores[0].astype(float)
        scores[0] += logs(initial)
        best = (reference_messages(transitions, scores, np.maximum.reduce)[-1] + scores[-1]).max()
        return abs(best - scores[np.arange(len(path)), path].sum() - logs(transitions)[path[:-1], path[1:]].sum()), 1e-3
    expected = np.stack([reference_posteriors(case, initial, transitions, each) for each in scores[:CHECKED_ROWS]])
    if case.task == "`sample_path`":  # the mean posterior of the drawn states, against its expectation
        drawn = expected[0, np.arange(case.frames), np.asarray(result)]
        return abs(drawn.mean() - (expected**2).sum(2).mean()), 3 / np.sqrt(case.frames)
    found = result[0][:CHECKED_ROWS] if case.sequences > 1 else result[0][None]
    # With zeros, messages are logarithms in the hundreds, which float32 rounds by 1e-5 at each step.
    return abs(np.asarray(found) - expected).max(), 1e-3 if case.zeros else 1e-5


def main(cases):
    print(f"The chain (JAX {jax.__version__} on {jax.devices()[0].device_kind})\n")
    print("| Work | Time | First call | Error | Verdict |\n|---|---|---|---|---|", flush=True)
    verdicts = []
    for case in cases:
        chain = make_chain(case)
        run = prepare(case, *chain)
        first, warm = seconds(run), seconds(run)
        time = np.median([seconds(run) for _ in range(int(np.clip(0.5 / warm, 3, 200)))])
        gap, allowed = error(case, *chain, run())
        verdicts.append(gap <= allowed)
        print(
            f"| {case.name} | {ms(time)} | {ms(first)} | {gap:.1e} | {'ok' if verdicts[-1] else 'FAIL'} |", flush=True
        )
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main([case._replace(frames=case.frames // 100) for case in CASES] if "quick" in sys.argv else CASES))
