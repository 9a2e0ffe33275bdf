"""From a recording's spectra to its gains, at any rate and with any channels.

Only `removal.find_filters` and `reach_beyond` look across frames, and they take compact features. `listen` and
`final_gains` take whole spectra, but a frame at a time, so `denoise` can run them on tiles that fit a cache.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxhmm.dsp import rates
from jaxhmm.dsp.framing import Framing
from jaxhmm.limits import Remove
from jaxhmm.logmax.channels import Gains, Low, Spectra, link_channels, relatedness
from jaxhmm.logmax.inference import Inference
from jaxhmm.logmax.model import BINS, FRAMING, PITCH_BINS, Tuning
from jaxhmm.logmax.removal import find_filters
from jaxhmm.logmax.steady import DEPTH
from jaxhmm.logmax.timeline import Timeline
from jaxhmm.logmax.top import GROUP, top_filter, top_power
from jaxhmm.numerics import abs_squared

ModelBins = Float[Array, "channel time bin"]


class Heard(NamedTuple):
    """All that is needed of the spectra in order to find the gains."""

    power: ModelBins  # 0 in the bins that the recording lacks
    top: Float[Array, "channel time group"] | None  # the power above the model's bins
    low: Low | None  # the spectra by which several channels are compared


class Beyond(NamedTuple):
    """What a wide band and several channels add to the model's filters."""

    top: Float[Array, "channel time group"] | None
    related: Float[Array, "channel time 1"] | None


def listen(spectra: Spectra, framing: Framing) -> Heard:
    """Measure spectra that were cut by `framing`."""
    power, count = abs_squared(spectra) * (FRAMING.length / framing.length**2), framing.num_bins
    return Heard(
        jnp.pad(power[..., :BINS], ((0, 0), (0, 0), (0, max(BINS - count, 0)))),
        jax.vmap(top_power)(power[..., BINS:]) if count > BINS else None,
        spectra[..., :PITCH_BINS] if len(spectra) > 1 else None,
    )


def settled_spectra(timeline: Timeline, spectra: Spectra) -> Spectra:
    """The frames whose gains are known. The state stays real, so that it can be packed in one array."""
    real, imaginary = (
        timeline.settled(name, getattr(spectra, name).swapaxes(0, 1)).swapaxes(0, 1) for name in ("real", "imag")
    )
    return jax.lax.complex(real, imaginary)


def reach_beyond(timeline: Timeline, heard: Heard, filters: ModelBins, remove: Remove) -> Beyond:
    """Follow the noise above the model's band, and find which channels hold the same sound in the settled frames."""
    top = None if heard.top is None else timeline.each_channel("top", top_filter, heard.top, heard.power, filters)
    return Beyond(
        DEPTH + (1 - DEPTH) * top if top is not None and remove == "steady" else top,
        None if heard.low is None else relatedness(timeline, heard.low, filters),
    )


def final_gains(spectra: Spectra, filters: ModelBins, beyond: Beyond) -> Gains:
    """Put the gains together on the recording's own bins."""
    gains = filters if beyond.top is None else jnp.concatenate([filters, jnp.repeat(beyond.top, GROUP, axis=2)], 2)
    gains = gains[..., : spectra.shape[2]]
    return gains if beyond.related is None else link_channels(spectra, gains, beyond.related)


def infer_channels(
    timeline: Timeline, tuning: Tuning, spectra: Spectra, framing: Framing, noise_psd: Array | None, remove: Remove
) -> tuple[Spectra, Gains, Inference]:
    """Run every stage. Return the settled frames, their gains, and what was inferred in each channel."""
    heard, psd = listen(spectra, framing), covered_part(noise_psd, framing)
    found = timeline.each_channel(
        "channel", lambda own, power: find_filters(own, tuning, power, psd, remove), heard.power
    )
    settled = settled_spectra(timeline.within("noisy"), spectra)
    beyond = reach_beyond(timeline, heard._replace(low=listen(settled, framing).low), found.filters, remove)
    return settled, final_gains(settled, found.filters, beyond), found


def covered_part(noise_psd: Float[Array, " bin"] | None, framing: Framing) -> Float[Array, " bin"] | None:
    """Cut a noise's spectrum to the recording's band."""
    return None if noise_psd is None else noise_psd * rates.covered_bins(framing, FRAMING)
