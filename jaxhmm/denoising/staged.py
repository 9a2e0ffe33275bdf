"""The default method on a CPU: the stages of `logmax.stages`, each compiled apart.

The model sees only one channel's power, so it compiles once for every rate and channel count. The stages that take
whole spectra run on tiles that fit the cache, and only those that look across frames see a whole block.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxhmm.denoising.plan import Plan
from jaxhmm.dsp import stft
from jaxhmm.dsp.framing import Framing
from jaxhmm.limits import Remove
from jaxhmm.logmax import offset, stages
from jaxhmm.logmax.channels import Spectra
from jaxhmm.logmax.estimator import LogMax
from jaxhmm.logmax.features import Bins
from jaxhmm.logmax.model import FRAMING, LogMaxHMM, Tuning
from jaxhmm.logmax.removal import find_filters
from jaxhmm.logmax.timeline import Timeline
from jaxhmm.media.reading import Chunk
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.models.noise import require_steady
from jaxhmm.pipeline.enhance import limit_attenuation

TILE_VALUES = 532 * 256  # samples times channels; at 16 kHz, a few tiles just cover a block

Run = Callable[..., Any]  # `run(function, *arrays, **settings)` compiles a function, once, and calls it
Tile = Float[Array, "samples channel"]
Offsets = Float[Array, "hops channel"]


def _hops(samples: Tile, factor: Array, framing: Framing) -> offset.Hops:
    return (factor * samples).T.reshape(samples.shape[1], -1, framing.hop)


def _spectra(samples: Tile, factor: Array, offsets: Offsets, framing: Framing) -> Spectra:
    """One frame for each pair of neighbouring hops."""
    hops = offset.subtract(_hops(samples, factor, framing), offsets)
    return stft.analyse(hops.reshape(len(hops), -1), framing)[:, 1:-1]


def _moments(samples: Tile, factor: Array, framing: Framing) -> Any:
    return jax.tree.map(jnp.transpose, offset.moments(_hops(samples, factor, framing)))


def _offsets(moments: Any, limit: Array) -> offset.PerHop:
    return offset.find_offset(Timeline(), jax.tree.map(jnp.transpose, moments), limit)


def _listen(samples: Tile, factor: Array, offsets: Offsets, framing: Framing) -> stages.Heard:
    return stages.listen(_spectra(samples, factor, offsets, framing), framing)


def _noise_psd(noise: ARHMM, framing: Framing) -> Float[Array, " bin"] | None:
    return stages.covered_part(noise.spectra[0, 0].astype(jnp.float32), framing)


def _filters(tuning: Tuning, power: Bins, noise_psd: Array | None, remove: Remove) -> Bins:
    tuning = jax.tree.map(lambda leaf: leaf.astype(power.dtype), tuning)
    return find_filters(Timeline(), tuning, power, noise_psd, remove).filters


def _beyond(heard: stages.Heard, filters: stages.ModelBins, remove: Remove) -> stages.Beyond:
    return stages.reach_beyond(Timeline(), heard, filters, remove)


def _apply(
    samples: Tile, factor: Array, offsets: Offsets, found: Any, limit: Array, framing: Framing
) -> Float[Array, "fewer channel"]:
    """Clean all but the first hop and the last."""
    spectra = _spectra(samples, factor, offsets, framing)
    gains = limit_attenuation(stages.final_gains(spectra, *found), limit)
    return stft.synthesise(spectra * gains, framing, len(samples) - 2 * framing.hop).T / factor


def _window(values: np.ndarray, start: int, size: int, axis: int = 0) -> np.ndarray:
    """Cut `size` entries along an axis, with zeros for those that lie outside."""
    inside = values[(slice(None),) * axis + (slice(max(start, 0), start + size),)]
    if inside.shape[axis] == size:
        return inside
    widths = [(0, 0)] * values.ndim
    widths[axis] = max(-start, 0), size - max(-start, 0) - inside.shape[axis]
    return np.pad(inside, widths)


def _gathered(tile_at: Callable[[int], Any], starts: range, frames: int) -> Any:
    """Join tiles of [channel, time, ...] into `frames` frames. Those that no tile reaches are silent."""
    whole = None
    for start in starts:
        tile = jax.tree.map(np.asarray, tile_at(start))
        if whole is None:
            whole = jax.tree.map(lambda leaf: np.zeros((len(leaf), frames, *leaf.shape[2:]), leaf.dtype), tile)
        for place, leaf in zip(jax.tree.leaves(whole), jax.tree.leaves(tile), strict=True):
            place[:, start : start + starts.step] = leaf[:, : frames - start]
    return whole


def clean_block(run: Run, samples: Chunk, factor: float, plan: Plan, rate: int, own: slice, filled: int) -> Chunk:
    """Return what `enhance` would, but only around the `own` samples. After the first `filled`, all are 0."""
    speech, noise, estimator, _, limit = plan
    require_steady(noise, "LogMax")
    assert isinstance(speech, LogMaxHMM)
    assert isinstance(estimator, LogMax)
    framing, gain, most = FRAMING.at_rate(rate), np.float32(factor), np.float32(limit)
    hop, channels = framing.hop, samples.shape[1]
    frames, tile = stft.num_frames(len(samples), framing), max(TILE_VALUES // (hop * channels), 8)
    sounding = range(0, stft.num_frames(filled, framing), tile)

    def hops(first: int, count: int) -> Chunk:
        return _window(samples, first * hop, count * hop)

    offsets = np.zeros((frames, channels), np.float32)
    if speech.removes_offset:
        moments = _gathered(lambda first: run(_moments, hops(first, tile), gain, framing=framing), sounding, frames)
        offsets = np.asarray(run(_offsets, moments, most))

    def under(first: int, count: int) -> tuple[Chunk, Any, np.ndarray]:
        """What makes `count` frames. Frame t spans hops t - 1 and t."""
        return hops(first - 1, count + 1), gain, _window(offsets, first - 1, count + 1)

    heard = _gathered(lambda first: run(_listen, *under(first, tile), framing=framing), sounding, frames)
    psd = None if noise is None else run(_noise_psd, noise, framing=framing)
    filters = np.empty_like(heard.power)
    for channel, power in enumerate(heard.power):
        twins = (other for other in range(channel) if np.array_equal(heard.power[other], power))
        twin = next(twins, None)
        filters[channel] = (
            run(_filters, speech.offline, power, psd, remove=estimator.remove) if twin is None else filters[twin]
        )
    found = filters, jax.tree.map(np.asarray, run(_beyond, heard, filters, remove=estimator.remove))

    clean = np.zeros_like(samples)
    # One hop more on each side, where a limiter looks.
    for first in range(max(own.start // hop - 1, 0), min(own.stop // hop + 2, frames - 1), tile):
        part = jax.tree.map(lambda track, first=first: _window(track, first, tile + 1, axis=1), found)
        place = clean[first * hop : (first + tile) * hop]
        place[:] = np.asarray(run(_apply, *under(first, tile + 1), part, most, framing=framing))[: len(place)]
    return clean
