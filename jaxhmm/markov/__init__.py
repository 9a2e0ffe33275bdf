"""Inference in a finite Markov chain, given a table of log scores. Nothing here knows about audio.

Every function works under `jax.jit`, `jax.vmap`, `jax.grad` and `jax.jvp`. Zeros among the probabilities stay exact,
and scores may be of any size.
"""

from jaxhmm.markov.decoding import Decoded, sample_path, viterbi, viterbi_online
from jaxhmm.markov.smoothing import Filtered, Smoothed, filter, log_likelihood, pairwise, smooth

__all__ = [
    "Decoded", "Filtered", "Smoothed", "filter", "log_likelihood", "pairwise", "sample_path", "smooth", "viterbi",
    "viterbi_online",
]  # fmt: skip
