"""A gradient through `ppl.ARHMMFrames` against one through numpyro's enumeration, at 8 x 12 and 1,000 frames."""

from functools import partial

import jax

import jaxhmm
from benchmarks.timing import ms, race, show
from jaxhmm import ppl

FRAMES = 1000


def through_distribution(model, frames):
    return ppl.ARHMMFrames.of(model, FRAMES).log_prob(frames)


if __name__ == "__main__":
    model = jaxhmm.load("ar-16k")
    frames = jaxhmm.sample(jax.random.key(0), model, FRAMES).frames
    functions = (through_distribution, ppl.log_likelihood)
    ours, enumerated = race(*(partial(jax.jit(jax.grad(function)), model, frames) for function in functions))
    row = [ms(ours), ms(enumerated), f"{enumerated / ours:.0f}x"]
    show("A gradient in all parameters", ["`ARHMMFrames`", "Enumeration", "Ratio"], [row])
