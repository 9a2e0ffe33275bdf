"""The log-max estimator, as the pipeline calls it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxhmm.estimators.base import Context, Estimate, Estimator, Iterate, Measurement, Recording
from jaxhmm.estimators.logmax.inference import infer, spread_to_bins
from jaxhmm.estimators.logmax.timeline import GRID, CausalTimeline, Timeline
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.models.logmax import LogMaxHMM, Tuning
from jaxhmm.models.noise import require_steady

MARGIN = 256  # frames after which a running mean has forgotten where it began


def infer_recording(
    tuning: Tuning, power: Float[Array, "time bin"], causal: bool, noise_psd: Array | None = None
) -> Iterate:
    """Infer a whole recording, with each filter beside its own frame."""
    sounding = power.any(1, keepdims=True)
    if causal:
        # One more, silent, frame settles the last filter.
        late = infer(CausalTimeline(), tuning, jnp.pad(power, ((0, 1), (0, 0))), noise_psd)
        found = jax.tree.map(lambda track: track[:-1], late)._replace(filters=late.filters[1:])
    else:
        found = infer(Timeline(), tuning, power, noise_psd)
    return Iterate(
        found.filters,
        weights=(sounding * found.posteriors)[..., None],
        noise_track=sounding * jnp.exp(spread_to_bins(found.noise)),
        pitch_posteriors=sounding * found.pitch_posteriors,
    )


@dataclass(frozen=True)
class LogMax(Estimator):
    """Track the noise, the speaker's level, the pitch and the speech states together. It needs no noise model.

    A steady noise model, if given, is a prior for the first estimate of the noise. The causal form looks one
    frame ahead, and is what `Stream` runs.
    """

    model_type = LogMaxHMM
    noise_order = 32

    def context(self, causal: bool) -> Context:
        return Context(4 * MARGIN, 4, padding=True) if causal else Context(MARGIN, MARGIN, GRID, padding=True)

    def measures(self, causal: bool) -> tuple[Measurement, ...]:
        return ()

    def default_model(self, rate: int) -> str:
        return "logmax-16k"

    def __call__(self, recording: Recording, speech: LogMaxHMM, noise: ARHMM | None) -> Estimate:
        require_steady(noise, "LogMax")
        noise_psd = None if noise is None else noise.spectra[0, 0] * recording.covered
        tuning = speech.causal if recording.causal else speech.offline
        final = infer_recording(tuning, recording.power * recording.covered, recording.causal, noise_psd)
        return Estimate(final, jnp.asarray(len(tuning.passes)), None)
