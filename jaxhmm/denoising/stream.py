"""Live denoising: the causal log-max estimator, with its state carried from chunk to chunk."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxhmm.denoising.methods import ModelSource, open_model
from jaxhmm.denoising.samples import from_channels, full_scale, limited, peak, to_channels
from jaxhmm.dsp import rates, stft
from jaxhmm.dsp.observation import observe
from jaxhmm.estimators.logmax.inference import infer
from jaxhmm.estimators.logmax.timeline import CausalTimeline
from jaxhmm.estimators.pipeline import limit_attenuation
from jaxhmm.forks import fork_guard
from jaxhmm.io.reading import Chunk
from jaxhmm.limits import check_attenuation, check_rate
from jaxhmm.models.logmax import FRAMING, LogMaxHMM, Passes, Tuning, untrained

HOPS_AT_ONCE = 32  # a large chunk goes through in steps of this many hops, and the rest one at a time
LARGEST_SAMPLE = 1e12  # a stream cannot be rescaled by its peak, and float32 must hold its powers
DELAY_HOPS = 2  # one for the overlap, one for the look-ahead


class _Carry(NamedTuple):
    last_hop: Float[Array, "hop channel"]
    unsettled: Float[Array, "channel 1 bin 2"]  # the spectrum, real and imaginary, that waits for its filter
    settled: Float[Array, "channel 1 bin 2"]  # the filtered spectrum that waits for its overlap
    timeline: list[Array] | None


def _advance(tuning: Tuning, carry: _Carry, hops: Array, limit: Array, rate: int) -> tuple[_Carry, Array]:
    """Take whole hops, and return as many, `DELAY_HOPS` late."""
    framing, timeline = FRAMING.at_rate(rate), CausalTimeline(carry.timeline)
    spectra, power = observe(jnp.concatenate([carry.last_hop, hops]), FRAMING, rate)
    filters = infer(timeline, tuning, power[1:-1] * rates.covered_bins(framing, FRAMING)).filters
    waiting = jnp.concatenate([carry.unsettled, jnp.stack([spectra.real, spectra.imag], axis=-1)[:, 1:-1]], axis=1)
    gains = rates.to_recording_filter(limit_attenuation(filters, limit), framing, FRAMING)
    filtered = jnp.concatenate([carry.settled, waiting[:, :-1] * gains[..., None]], axis=1)
    clean = stft.synthesise(jax.lax.complex(filtered[..., 0], filtered[..., 1]), framing, len(hops))
    return _Carry(hops[-framing.hop :], waiting[:, -1:], filtered[:, -1:], timeline.carried), clean.T


class _Program(NamedTuple):
    at_rest: Float[Array, " carry"]
    step: Callable[..., tuple[Array, Array]]  # (carry, hops, limit) -> (carry, clean hops)


@lru_cache(maxsize=16)
def _program(layout: Passes, parameters: tuple[bytes, ...], rate: int, channels: int) -> _Program:
    """Compile the parameters in, and pack the carry in one array: a step is short, so each argument counts."""
    templates, structure = jax.tree.flatten(untrained(layout))
    leaves = (np.frombuffer(raw, np.float32).reshape(t.shape) for raw, t in zip(parameters, templates, strict=True))
    advance, framing = partial(_advance, jax.tree.unflatten(structure, leaves), rate=rate), FRAMING.at_rate(rate)
    hop = jnp.zeros((framing.hop, channels), jnp.float32)
    spectrum = jnp.zeros((channels, 1, framing.num_bins, 2), jnp.float32)
    shapes, tree = jax.tree.flatten(jax.eval_shape(advance, _Carry(hop, spectrum, spectrum, None), hop, 0.0)[0])
    edges = np.cumsum([shape.size for shape in shapes])

    @jax.jit
    def step(packed: Array, hops: Array, limit: Array) -> tuple[Array, Array]:
        parts = (part.reshape(like.shape) for part, like in zip(jnp.split(packed, edges[:-1]), shapes, strict=True))
        carry, clean = advance(jax.tree.unflatten(tree, parts), hops, limit)
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(carry)]), clean

    return _Program(jax.device_put(np.zeros(edges[-1], np.float32)), step)


class Stream:
    """Denoise audio as it arrives, in chunks of any size.

    Everything that `push` and `flush` return, joined, lines up with the input sample for sample, and does not
    depend on how the input was cut. A sample is held back for at most `delay` samples, or 48 ms.

    Args:
        rate: The sampling rate in Hz.
        model: A log-max model, a bundled name or a path.
        max_attenuation: The most, in dB, by which any frequency is lowered at any time.
    """

    @fork_guard
    def __init__(self, rate: int, *, model: ModelSource = "logmax-16k", max_attenuation: float | None = None) -> None:
        speech = open_model(model)
        if not isinstance(speech, LogMaxHMM):
            raise ValueError(
                'a stream needs a log-max model, such as "logmax-16k"; for an AR model use denoise(..., causal=True)'
            )
        self.rate = check_rate(rate)
        self._model = (
            speech.passes,
            tuple(np.asarray(leaf, np.float32).tobytes() for leaf in jax.tree.leaves(speech.causal)),
        )
        self._limit = jnp.float32(check_attenuation(max_attenuation))
        self._hop = FRAMING.at_rate(self.rate).hop
        self.delay = (DELAY_HOPS + 1) * self._hop - 1
        self._reset()

    def _reset(self) -> None:
        self._carry: Array | None = None
        self._pending: Chunk = np.empty((0, 1), np.float32)
        self._like = np.empty(0, np.float32)  # the layout and type of the chunks
        self._to_drop, self._owed = DELAY_HOPS * self._hop, 0

    @fork_guard
    def push(self, chunk: ArrayLike) -> np.ndarray:
        """Take (samples,) or (samples, channels), and return the samples that are ready, which may be none."""
        chunk = np.asarray(chunk)
        samples = to_channels(chunk)
        if scale := full_scale(chunk.dtype):
            samples = samples / scale
        if peak(samples, "chunk") > LARGEST_SAMPLE:
            raise ValueError(f"a stream takes samples of up to {LARGEST_SAMPLE:g}; scale the chunk down")
        if self._carry is not None and chunk.shape[1:] != self._like.shape[1:]:
            raise ValueError(
                f"this stream's chunks have shape (samples,) + {self._like.shape[1:]}, but this one has {chunk.shape}"
            )
        self._like = chunk[:0].copy()
        if len(chunk) == 0:
            return self._like
        if self._carry is None:
            self._carry, self._step = _program(*self._model, self.rate, samples.shape[1])
            self._pending = samples[:0]
        self._owed += len(samples)
        return self._run(samples)

    @fork_guard
    def flush(self) -> np.ndarray:
        """Return the samples held back, and start afresh."""
        rest = self._like
        if self._carry is not None:
            rest = self._run(np.zeros((self.delay, self._pending.shape[1]), np.float32))
        self._reset()
        return rest

    def _run(self, samples: Chunk) -> np.ndarray:
        pending, pieces = np.concatenate([self._pending, samples], dtype=np.float32), [samples[:0]]
        while len(pending) >= self._hop:
            size = self._hop * (HOPS_AT_ONCE if len(pending) >= HOPS_AT_ONCE * self._hop else 1)
            self._carry, clean = self._step(self._carry, pending[:size], self._limit)
            pieces.append(np.asarray(clean))
            pending = pending[size:]
        self._pending, joined = pending.copy(), np.concatenate(pieces)
        if scale := full_scale(self._like.dtype):
            # Hop by hop, so that the chunking leaves no mark.
            hops = np.split(joined, range(self._hop, len(joined), self._hop))
            joined = scale * np.concatenate([limited(hop, 1.0, self.rate) for hop in hops])
        ready = joined[self._to_drop :][: self._owed]
        self._to_drop, self._owed = max(self._to_drop - len(joined), 0), self._owed - len(ready)
        return from_channels(ready, self._like.dtype).reshape(-1, *self._like.shape[1:])
