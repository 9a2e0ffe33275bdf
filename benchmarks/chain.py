"""`markov.smooth` and `viterbi` against hmmlearn's C recursions and dynamax.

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


if __name__ == "__main__":
    show(
        "The chain, ns per frame",
        ["Function", "States", "Sequences x frames", "jaxhmm", "hmmlearn", "dynamax", "Ratio to the faster"],
        (row(task, states, batch) for task in ("smooth", "viterbi") for batch in (1, 256) for states in (5, 8, 64)),
    )
