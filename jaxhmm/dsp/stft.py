"""The short-time Fourier transform, and its inverse by overlap-add."""

import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from jaxhmm.dsp.framing import Framing


def num_frames(num_samples: int, framing: Framing) -> int:
    """Count the frames that cover each of `num_samples` samples twice."""
    return -(-num_samples // framing.hop) + 1


def overlapped_frames(
    waveform: Float[Array, "*channel samples"], framing: Framing
) -> Float[Array, "*channel time length"]:
    """Cut tapered frames. Frame t is centred on sample `t * hop`."""
    *channels, samples = waveform.shape
    hop, count = framing.hop, num_frames(samples, framing)
    padded = jnp.pad(waveform, [(0, 0)] * len(channels) + [(hop, count * hop - samples)])
    halves = padded.reshape(*channels, count + 1, hop)
    frames = jnp.concatenate([halves[..., :-1, :], halves[..., 1:, :]], axis=-1)
    return frames * framing.taper.astype(frames.dtype)


def analyse(waveform: Float[Array, "*channel samples"], framing: Framing) -> Complex[Array, "*channel time bin"]:
    """Transform overlapped frames, zero-padded to `framing.fft_size`."""
    return jnp.fft.rfft(overlapped_frames(waveform, framing), framing.fft_size)


def synthesise(
    spectra: Complex[Array, "*channel time bin"], framing: Framing, num_samples: int
) -> Float[Array, "*channel samples"]:
    """Invert `analyse` to exactly `num_samples` samples, keeping a filter's tails on both sides."""
    *channels, count, _ = spectra.shape
    frames, taper = jnp.fft.irfft(spectra, framing.fft_size), framing.taper
    if framing.tapers_twice:
        frames, taper = frames * taper.astype(frames.dtype), taper**2
    parts = frames.reshape(*channels, count, -1, framing.hop)
    padded = jnp.pad(parts, [(0, 0)] * len(channels) + [(2, 2), (0, 0), (0, 0)])
    # Parts 0 and 1 hold the frame, 2 the tail after it, and 3, wrapped around, the tail before it.
    delays = (-1, 0, 1, -2)[: parts.shape[-2]]
    hops = sum(padded[..., 2 - delay : 1 - delay + count, k, :] for k, delay in enumerate(delays))
    return jnp.reshape(hops, (*channels, -1))[..., :num_samples] / float(taper[0] + taper[framing.hop])
