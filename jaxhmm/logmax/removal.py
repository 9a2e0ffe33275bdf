"""What counts as noise: one channel's filter up to 8 kHz, from the steady filter, the model, or both."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxhmm.limits import Remove
from jaxhmm.logmax.features import Bins, measure, spread_to_bins, sum_of_bands
from jaxhmm.logmax.guard import guarded
from jaxhmm.logmax.inference import Inference, infer
from jaxhmm.logmax.model import Tuning
from jaxhmm.logmax.steady import steady_gains
from jaxhmm.logmax.timeline import Timeline


def find_filters(
    timeline: Timeline, tuning: Tuning, power: Bins, noise_psd: Float[Array, " bin"] | None, remove: Remove
) -> Inference:
    """With G the model's filter, S the steady one and a the guard's probability, "background" is max(G, a S)."""
    features = measure(timeline, power)
    if remove == "most":
        return infer(timeline, tuning, features, noise_psd)
    # S and a count as constants under `grad`, since in digital silence their derivatives would overflow.
    bands = lax.stop_gradient(jnp.exp(features.bands))
    steady = steady_gains(timeline.within("steady"), bands, features.valid)
    if remove == "steady":
        return Inference(spread_to_bins(steady))

    found, guard = infer(timeline, tuning, features, noise_psd), timeline.within("guard")
    bands, valid = guard.settled("bands", bands), guard.settled("valid", features.valid)
    kept = sum_of_bands(found.filters**2 * guard.settled("power", power))
    chance = guarded(guard, bands, valid, steady, lax.stop_gradient(kept))
    return found._replace(filters=jnp.maximum(found.filters, spread_to_bins(chance * steady)))
