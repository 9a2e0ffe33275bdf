"""`markov.smooth` and `viterbi` against hmmlearn's C recursions and dynamax; then zeros and sampling.

hmmlearn is timed on its recursions alone: its scores are exponentiated beforehand, and it forms no posteriors.
"""

from functools import partial

import jax
import numpy as np
from dynamax.hidden_markov_model import hmm_posterior_mode, hmm_smoother
from hmmlearn import _hmmc

from benchmarks.timing import race, show
from jaxhmm import markov

FRAMES = 65_536


def hmmlearn_smooth(initial, transitions, likelihoods):
    _, _, scaling = _hmmc.forward_scaling(initial, transitions, likelihoods)
    return _hmmc.backward_scaling(initial, transitions, likelihoods, scaling)


def row(task, states, batch):
    rng = np.random.default_rng(0)
    initial = rng.dirichlet(np.ones(states))
    transitions = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.ones(states), states)
    scores = 3 * rng.normal(size=(batch, FRAMES // batch, states))
    if task == "smooth":
        in_jax, in_c, tables = (markov.smooth, hmm_smoother), hmmlearn_smooth, np.exp(scores)
    else:
        in_jax, in_c, tables = (markov.viterbi, hmm_posterior_mode), _hmmc.viterbi, scores
    arrays = jax.device_put((initial, transitions, scores if batch > 1 else scores[0]))
    ours, dynamax = (partial(jax.jit(jax.vmap(f, (None, None, 0)) if batch > 1 else f), *arrays) for f in in_jax)
    times = race(ours, lambda: [in_c(initial, transitions, table) for table in tables], dynamax, rounds=21, budget=4)
    costs = (f"{1e9 * time / FRAMES:.0f}" for time in times)
    return [f"`{task}`", states, f"{batch} x {FRAMES // batch}", *costs, f"{min(times[1:]) / times[0]:.1f}x"]


def harder_row(states, frames):
    """Against `smooth` on a dense chain: one that can return to no earlier state, and a draw from the dense one."""
    rng = np.random.default_rng(0)
    dense, scores = rng.dirichlet(np.ones(states), states), 3 * rng.normal(size=(frames, states))
    full, banded = (
        jax.device_put((dense[0], matrix / matrix.sum(1, keepdims=True), scores)) for matrix in (dense, np.triu(dense))
    )
    smooth, sample = jax.jit(markov.smooth), partial(jax.jit(markov.sample_path), jax.random.key(0))
    times = race(partial(smooth, *full), partial(smooth, *banded), partial(sample, *full), budget=4)
    return [
        states,
        frames,
        *(f"{1e9 * time / frames:.0f}" for time in times),
        *(f"{t / times[0]:.1f}" for t in times[1:]),
    ]


if __name__ == "__main__":
    show(
        "The chain, ns per frame",
        ["Function", "States", "Sequences x frames", "jaxhmm", "hmmlearn", "dynamax", "Ratio to the faster"],
        (row(task, states, batch) for task in ("smooth", "viterbi") for batch in (1, 256) for states in (5, 8, 64)),
    )
    show(
        "Zeros and sampling, ns per frame",
        [
            "States",
            "Frames",
            "`smooth`",
            "With zeros",
            "`sample_path`",
            "Zeros over `smooth`",
            "Sampling over `smooth`",
        ],
        (harder_row(*size) for size in ((5, 100), (5, 1_000_000), (8, FRAMES), (256, 10_000))),
    )
