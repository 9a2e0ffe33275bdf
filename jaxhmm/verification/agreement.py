"""The fast likelihood, posteriors, best path and gradients against numpyro's."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxhmm import ppl
from jaxhmm.dsp import ar
from jaxhmm.models import assignment
from jaxhmm.models.density import frame_scores, log_likelihood
from jaxhmm.verification.case import Case, Check, relative_error


def inference(case: Case) -> Iterator[Check]:
    model, frames = case.speech, case.frames
    for density in ("exact", "autocorrelation"):
        error = relative_error(log_likelihood(model, frames, density), ppl.log_likelihood(model, frames, density))
        yield Check(f"likelihood, {density} density", error, 1e-9)

    scores, mask = (
        jax.jit(lambda: frame_scores(model, frames, ar.frame_power(frames, model.order), "exact"))(),
        case.batch.mask[0],
    )
    weights = jax.jit(assignment.posterior)(model, scores, mask).weights
    yield Check("posteriors of states and mixtures", relative_error(weights, ppl.posteriors(model, frames)), 1e-7)

    # Components can be identical, so compare what the two paths are worth rather than their labels.
    ours = jax.jit(assignment.best_path)(model, scores, mask).weights
    paths = np.nonzero(ours)[1:], tuple(map(np.asarray, ppl.best_path(model, frames)))
    initial, transitions, table = (
        np.log(model.initial),
        np.log(model.transitions),
        np.log(model.weights) + np.asarray(scores),
    )
    found, expected = (
        initial[x[0]] + transitions[x[:-1], x[1:]].sum() + table[range(len(frames)), x, h].sum() for x, h in paths
    )
    yield Check("Viterbi path", relative_error(found, expected), 1e-12)

    fast, enumerated = (jax.jit(jax.grad(function))(model, frames) for function in (log_likelihood, ppl.log_likelihood))
    for name in ("transitions", "weights", "coefficients", "variances"):
        # In the logs of positive parameters, where rounding does not blow up at a tiny value.
        chain_rule = 1 if name == "coefficients" else getattr(model, name)
        yield Check(
            f"gradient in the {name}",
            relative_error(getattr(fast, name) * chain_rule, getattr(enumerated, name) * chain_rule),
            1e-7,
        )
