"""An ARHMM as enhancement sees it: a table of inverse spectra on the bins that a recording covers."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxhmm.dsp import ar
from jaxhmm.dsp.level import active_power
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.models.density import by_component, project
from jaxhmm.numerics import matmul


class SpectralHMM(NamedTuple):
    """With every bin covered, its scores are those of the autocorrelation density."""

    initial: Float[Array, " state"]
    transitions: Float[Array, "state state"]
    weights: Float[Array, "state mixture"]
    precisions: Float[Array, "state mixture bin"]  # 1 / S(w)
    log_variances: Float[Array, "state mixture"]  # the mean of log S(w) over covered bins
    bin_weights: Float[Array, " bin"]  # sum to 1 over covered bins
    dimension: Float[Array, ""]  # K, less the share of bins not covered

    def mean(self, values: Float[Array, "*batch bin"]) -> Float[Array, "*batch"]:
        """Average over frequency."""
        return matmul(values, self.bin_weights)

    def whitened(self, power: Float[Array, "time bin"]) -> Float[Array, "time state mixture"]:
        """Return mean_w |Y|^2 / S, which is the residual power over the innovation variance."""
        return project(power, self.precisions * self.bin_weights)

    def scores(
        self, power: Float[Array, "time bin"], gains: Float[Array, " time"] | None = None
    ) -> Float[Array, "time state mixture"]:
        """Return log b of each frame under the spectra `gain * S`."""
        gain = 1.0 if gains is None else gains[:, None, None]
        return -self.dimension / 2 * (jnp.log(2 * jnp.pi * gain) + self.log_variances + self.whitened(power) / gain)

    def mean_precision(self, weights: Float[Array, "time state mixture"]) -> Float[Array, "time bin"]:
        """Return sum_j q_j / S_j."""
        return matmul(by_component(weights).T, self.precisions.reshape(-1, len(self.bin_weights)))


def spectral(model: ARHMM, covered: Bool[np.ndarray, " bin"]) -> SpectralHMM:
    """Tabulate a model on its own bins, of which only the `covered` ones are scored."""
    response = ar.response(model.coefficients, len(covered))
    weights = ar.bin_weights(len(covered))
    share = weights[covered].sum()
    # log |G|^2 averages to 0 over all bins, so the covered ones hold the opposite of what the others do.
    missing = matmul(jnp.log(response[..., ~covered]), (weights[~covered] / share).astype(response.dtype))
    return SpectralHMM(
        model.initial,
        model.transitions,
        model.weights,
        precisions=response / model.variances[..., None],
        log_variances=jnp.log(model.variances) + missing,
        bin_weights=jnp.asarray(weights * covered / share, response.dtype),
        dimension=jnp.asarray(model.framing.length * share, response.dtype),
    )


def component_powers(model: ARHMM) -> Float[Array, "state mixture"]:
    """Return the mean square of each component's process."""
    return model.variances / (1 - ar.to_reflections(model.coefficients) ** 2).prod(-1)


def mean_power(model: ARHMM) -> Float[Array, ""]:
    """Return the mean square of what the model emits."""
    return (model.occupancy * component_powers(model)).sum()


def model_level(model: ARHMM) -> Float[Array, ""]:
    """Return the active RMS of what the model emits; near 1 for the speech models that `train` makes."""
    return jnp.sqrt(active_power(component_powers(model).ravel(), model.occupancy.ravel()))
