"""Inference in a finite Markov chain, given a table of log scores. Nothing here knows about audio.

Every function takes

- `initial`: probabilities [state];
- `transitions`: probabilities [from, to], in which exact zeros stay exact;
- `scores`: log p(observation | state) [time, state], of any magnitude, -inf included;
- `mask` [time], optional: False marks a frame as unobserved. The sequence ends at its last observed
  frame, so padding changes nothing;
- `starts` [time], optional: True begins a new, independent sequence, so that several can share a row.
"""

from jaxhmm.markov.decoding import Decoded, sample_path, viterbi, viterbi_online
from jaxhmm.markov.smoothing import Filtered, Smoothed, filter, smooth

__all__ = ["Decoded", "Filtered", "Smoothed", "filter", "sample_path", "smooth", "viterbi", "viterbi_online"]
