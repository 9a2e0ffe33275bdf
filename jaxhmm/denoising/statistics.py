"""What must be known of a whole recording before its first block: the noise and the speech level."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxhmm.denoising.blocks import Block, Source, blocks
from jaxhmm.dsp.framing import Framing
from jaxhmm.dsp.level import speech_level
from jaxhmm.dsp.observation import frame_powers, observe
from jaxhmm.dsp.stft import num_frames
from jaxhmm.estimators.base import Context
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.models.noise import noise_from_power
from jaxhmm.models.spectral import mean_power
from jaxhmm.parallel import in_parallel


@partial(jax.jit, static_argnames=("framing", "rate"))
def _measure(samples: Array, framing: Framing, rate: int) -> tuple[Array, Array]:
    _, power = observe(samples, framing, rate)
    return power, frame_powers(power)


def _frames(source: Source, framing: Framing) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each block's first frame number, and the spectra and powers of its own frames."""
    at_rate = framing.at_rate(source.rate)

    def measure(block: Block) -> tuple[int, np.ndarray, np.ndarray]:
        last = block.start + block.own.stop == source.length
        own = slice(block.own.start // at_rate.hop, num_frames(block.own.stop, at_rate) - (not last))
        power, powers = map(np.asarray, _measure(block.samples, framing, source.rate))
        return block.start // at_rate.hop + own.start, power[own], powers[own]

    return in_parallel(measure, blocks(source, at_rate.hop, Context(1, 1, padding=True)))


def measure_powers(source: Source, framing: Framing) -> Float[np.ndarray, " time"]:
    """Return the power of every frame: four bytes a frame are all that grows with a recording."""
    return np.concatenate([powers.copy() for _, _, powers in _frames(source, framing)])


_noise_from_power = jax.jit(noise_from_power, static_argnames="order")


def fit_chosen_frames(source: Source, chosen: Bool[np.ndarray, " time"], framing: Framing, order: int) -> ARHMM:
    """Fit the steady noise model to some of a recording's frames."""
    total = np.zeros(framing.num_bins)
    for first, power, _ in _frames(source, framing):
        total += power[chosen[first : first + len(power)]].sum(0)
    return _noise_from_power((total / max(chosen.sum(), 1)).astype(np.float32), framing, order)


@jax.jit
def _level(powers: Array, noise: ARHMM) -> Array:
    return speech_level(powers, mean_power(noise))


def measure_level(powers: Float[np.ndarray, " time"], noise: ARHMM) -> Float[Array, ""]:
    """Estimate the speech's active RMS. Silent padding, to a few sizes, spares a compilation per length."""
    size = max(4096, 4 ** -(-len(powers).bit_length() // 2))
    return _level(np.pad(powers, (0, size - len(powers))), noise)
