"""The short-time Fourier transform, and its inverse by overlap-add."""

import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from jaxhmm.dsp.framing import Framing


def num_frames(num_samples: int, framing: Framing) -> int:
    """Count the frames that cover each of `num_samples` samples twice."""
    return -(-num_samples // framing.hop) + 1


def _pad(values: Float[Array, "*channel _ _"], time: tuple[int, int]) -> Array:
    return jnp.pad(values, [(0, 0)] * (values.ndim - 2) + [time, (0, 0)])


def overlapped_frames(
    waveform: Float[Array, "*channel samples"], framing: Framing, spare_hops: int = 0
) -> Float[Array, "*channel time length"]:
    """Cut tapered frames, each followed by `spare_hops` of zeros. Frame t is centred on sample `t * hop`."""
    *channels, samples = waveform.shape
    hop, taper, count = framing.hop, framing.taper.astype(waveform.dtype), num_frames(samples, framing)
    hops = jnp.pad(waveform, [(0, 0)] * len(channels) + [(0, -samples % hop)]).reshape(*channels, count - 1, hop)
    silence = jnp.zeros((*channels, 1, hop), hops.dtype)
    hops = jnp.concatenate([silence, hops, silence], -2)  # XLA stores this, where it would fuse a `pad` twice
    halves = hops[..., :-1, :] * taper[:hop], hops[..., 1:, :] * taper[hop:]
    return jnp.stack([*halves, *[jnp.zeros_like(halves[0])] * spare_hops], -2).reshape(*channels, count, -1)


def analyse(waveform: Float[Array, "*channel samples"], framing: Framing) -> Complex[Array, "*channel time bin"]:
    """Transform overlapped frames, zero-padded to `framing.fft_size`."""
    return jnp.fft.rfft(overlapped_frames(waveform, framing, (framing.fft_size - framing.length) // framing.hop))


def synthesise(
    spectra: Complex[Array, "*channel time bin"], framing: Framing, num_samples: int
) -> Float[Array, "*channel samples"]:
    """Invert `analyse` to exactly `num_samples` samples, keeping a filter's tails on both sides."""
    *channels, count, _ = spectra.shape
    frames, taper = jnp.fft.irfft(spectra, framing.fft_size), framing.taper
    if framing.tapers_twice:
        frames, taper = frames * taper.astype(frames.dtype), taper**2
    parts = frames.reshape(*channels, count, -1, framing.hop)
    hops = parts[..., 1:, 0, :] + parts[..., :-1, 1, :]
    if not framing.tapers_twice:
        # Parts 0 and 1 hold the frame, 2 the tail after it, and 3, wrapped around, the tail before it.
        hops += _pad(parts[..., :-2, 2, :], (1, 0)) + _pad(parts[..., 2:, 3, :], (0, 1))
    return jnp.reshape(hops, (*channels, -1))[..., :num_samples] / float(taper[0] + taper[framing.hop])
