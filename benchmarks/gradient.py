"""NUTS through `ppl.HiddenMarkov` against numpyro's enumeration and dynamax, and a gradient through `ARHMMFrames`.

The three programs share their priors and their data, and differ only in how they sum out the states.
Give the word `quick` to time the gradients alone, without running NUTS.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from dynamax.hidden_markov_model import hmm_filter
from numpyro.contrib.control_flow import scan
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import NUTS, init_to_value
from numpyro.infer.util import initialize_model

import jaxhmm
from benchmarks.timing import ms, race, seconds, show
from jaxhmm import ppl

LENGTH, STATES, WARM_UP, DRAWS, GRADIENTS = 1000, 3, 300, 1000, 100
INITIAL = np.full(STATES, 1 / STATES)
TRANSITIONS = 0.85 * np.eye(STATES) + 0.15 / STATES
LEVELS = np.linspace(0, 3, STATES)
FAMILIES = {
    "Gaussian": lambda levels: dist.Normal(levels, 0.7),
    "Poisson": lambda levels: dist.Poisson(jnp.exp(levels)),
}
START = init_to_value(values={"transitions": TRANSITIONS, "levels": LEVELS})
PEERS = ["`HiddenMarkov`", "Enumeration", "dynamax"]


def by_jaxhmm(transitions, levels, family, data):
    numpyro.sample("data", ppl.HiddenMarkov(INITIAL, transitions, family(levels), LENGTH), obs=data)


def by_enumeration(transitions, levels, family, data):
    rows, levels = jnp.vstack([transitions, INITIAL]), jnp.asarray(levels)

    def step(previous, value):
        state = numpyro.sample("state", dist.Categorical(rows[previous]), infer={"enumerate": "parallel"})
        numpyro.sample("data", family(levels[state]), obs=value)
        return state, None

    scan(step, jnp.asarray(STATES), data)


def by_dynamax(transitions, levels, family, data):
    scores = family(levels).log_prob(data[:, None])
    numpyro.factor("data", hmm_filter(jnp.asarray(INITIAL), transitions, scores).marginal_loglik)


def programs(family):
    data = ppl.HiddenMarkov(INITIAL, TRANSITIONS, family(LEVELS), LENGTH).sample(jax.random.key(0))

    def program(observe):
        transitions = numpyro.sample("transitions", dist.Dirichlet(np.ones((STATES, STATES))).to_event(1))
        rising = dist.TransformedDistribution(dist.Normal(np.zeros(STATES), 2), dist.transforms.OrderedTransform())
        observe(transitions, numpyro.sample("levels", rising), family, data)

    return [partial(program, observe) for observe in (by_jaxhmm, by_enumeration, by_dynamax)]


def gradient_loop(program):
    """Gradients of the potential, one after another in one compiled loop, as NUTS takes them."""
    start, potential, *_ = initialize_model(jax.random.key(0), program, init_strategy=START)

    def descend(point, _):
        value, gradient = jax.value_and_grad(potential)(point)
        return jax.tree.map(lambda leaf, slope: leaf - 1e-6 * slope, point, gradient), value

    return partial(jax.jit(lambda point: jax.lax.scan(descend, point, length=GRADIENTS)), start.z)


def nuts(program):
    """Return the gradients a second, without compiling, and the draws of all parameters [draw, parameter]."""
    kernel = NUTS(program, init_strategy=START)
    start = kernel.init(jax.random.key(1), WARM_UP)

    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, (state.z, state.num_steps)

    run = jax.jit(lambda state: jax.lax.scan(step, state, length=WARM_UP + DRAWS)[1]).lower(start).compile()
    results = []
    duration = seconds(lambda: results.extend(run(start)) or results)
    points, steps = results
    return steps.sum() / duration, np.hstack([leaf[WARM_UP:].reshape(DRAWS, -1) for leaf in jax.tree.leaves(points)])


def rates_row(name, rates):
    return [name, *(f"{rate:,.0f}" for rate in rates), *(f"{rates[0] / rate:.1f}x" for rate in rates[1:])]


def nuts_row(name):
    rates, (ours, enumerated, _) = zip(*map(nuts, programs(FAMILIES[name])), strict=True)
    error = np.sqrt(sum(draws.var(0) / effective_sample_size(draws[None]) for draws in (ours, enumerated)))
    gap, spread = abs(ours.mean(0) - enumerated.mean(0)) / error, ours.std(0) / enumerated.std(0)
    return [*rates_row(name, rates), f"{gap.max():.1f}", f"{spread.min():.2f} to {spread.max():.2f}"]


def speech_row():
    model = jaxhmm.load("ar-16k")
    frames = jaxhmm.sample(jax.random.key(0), model, LENGTH).frames
    functions = (lambda model, frames: ppl.ARHMMFrames.of(model, LENGTH).log_prob(frames), ppl.log_likelihood)
    ours, enumerated = race(*(partial(jax.jit(jax.grad(function)), model, frames) for function in functions))
    return [ms(ours), ms(enumerated), f"{enumerated / ours:.0f}x"]


if __name__ == "__main__":
    size, headings = f"{STATES} states, {LENGTH} steps", ["Emissions", *PEERS, "Ratio to enumeration", "to dynamax"]
    rows = (rates_row(name, GRADIENTS / race(*map(gradient_loop, programs(FAMILIES[name])))) for name in FAMILIES)
    show(f"Gradients a second in a bare loop, {size}", headings, rows)
    if "quick" not in sys.argv:
        agreement = ["Largest gap to enumeration's means, in standard errors", "Ratios of the deviations"]
        show(f"Gradients a second in NUTS, {size}", headings + agreement, map(nuts_row, FAMILIES))
    show("A gradient in all parameters of `ar-16k`", ["`ARHMMFrames`", "Enumeration", "Ratio"], [speech_row()])
