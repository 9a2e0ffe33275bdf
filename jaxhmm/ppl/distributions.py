"""numpyro distributions with the fast exact density: one AR frame, and a whole sequence from an ARHMM."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.typing import ArrayLike
from jaxtyping import Array
from numpyro.distributions import constraints
from numpyro.distributions.util import validate_sample

from jaxhmm.dsp import ar
from jaxhmm.dsp.framing import Framing
from jaxhmm.models.arhmm import ARHMM, sample, steady
from jaxhmm.models.density import log_likelihood, state_scores
from jaxhmm.numerics import as_float
from jaxhmm.ppl.transforms import stable_filter

_PARAMETERS = "(m),(m,m),(m,l),(m,l,p),(m,l)"


def _framing(length: int) -> Framing:
    return Framing(rate=1, length=length)  # no density depends on the rate


class ARFrame(dist.Distribution):
    """`length` samples of a Gaussian AR process that starts at rest (MAP paper eq. 5).

    Args:
        coefficients: [*batch, p + 1], the first being 1.
        innovation_variance: [*batch].
    """

    arg_constraints: ClassVar = {"coefficients": stable_filter, "innovation_variance": constraints.positive}
    reparametrized_params: ClassVar = ["coefficients", "innovation_variance"]
    support = constraints.real_vector

    def __init__(
        self, coefficients: ArrayLike, innovation_variance: ArrayLike, length: int, *, validate_args: bool | None = None
    ) -> None:
        self.coefficients, self.innovation_variance = as_float(coefficients), as_float(innovation_variance)
        batch_shape = jnp.broadcast_shapes(self.coefficients.shape[:-1], self.innovation_variance.shape)
        super().__init__(batch_shape, (length,), validate_args=validate_args)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        innovations = jnp.sqrt(self.innovation_variance)[..., None] * jax.random.normal(key, self.shape(sample_shape))
        return ar.synthesise(self.coefficients, innovations)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        def one(coefficients: Array, variance: Array, frame: Array) -> Array:
            process = steady(coefficients[None], variance[None], _framing(*self.event_shape))
            return state_scores(process, frame[None])[0, 0]

        return jnp.vectorize(one, signature="(p),(),(k)->()")(self.coefficients, self.innovation_variance, value)


class ARHMMFrames(dist.Distribution):
    """`num_frames` frames of `length` samples from an ARHMM, with states and mixtures summed out.

    The parameters are those of `ARHMM`, and may have leading batch dimensions that broadcast.
    """

    arg_constraints: ClassVar = {
        "initial": constraints.simplex,
        "transitions": constraints.independent(constraints.simplex, 1),
        "weights": constraints.independent(constraints.simplex, 1),
        "coefficients": constraints.independent(stable_filter, 2),
        "variances": constraints.independent(constraints.positive, 2),
    }
    support = constraints.real_matrix

    def __init__(
        self,
        initial: ArrayLike,
        transitions: ArrayLike,
        weights: ArrayLike,
        coefficients: ArrayLike,
        variances: ArrayLike,
        num_frames: int,
        length: int,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.initial, self.transitions, self.weights = map(as_float, (initial, transitions, weights))
        self.coefficients, self.variances = as_float(coefficients), as_float(variances)
        batch_shapes = (getattr(self, name).shape[: -rule.event_dim] for name, rule in self.arg_constraints.items())
        super().__init__(jnp.broadcast_shapes(*batch_shapes), (num_frames, length), validate_args=validate_args)

    @classmethod
    def of(cls, model: ARHMM, num_frames: int) -> Self:
        """The distribution of `num_frames` frames under a model."""
        return cls(
            model.initial,
            model.transitions,
            model.weights,
            model.coefficients,
            model.variances,
            num_frames,
            model.framing.length,
        )

    def _parameters(self) -> list[Array]:
        return [getattr(self, name) for name in self.arg_constraints]

    def _model(self, parameters: tuple[Array, ...]) -> ARHMM:
        return ARHMM(*parameters, framing=_framing(self.event_shape[1]))  # type: ignore[misc, arg-type]

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        def one(seed: Array, *parameters: Array) -> Array:
            return sample(jax.random.wrap_key_data(seed), self._model(parameters), self.event_shape[0]).frames

        seeds = jax.random.key_data(jax.random.split(key, sample_shape + self.batch_shape))
        return jnp.vectorize(one, signature=f"(s),{_PARAMETERS}->(t,k)")(seeds, *self._parameters())

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        def one(frames: Array, *parameters: Array) -> Array:
            return log_likelihood(self._model(parameters), frames)

        return jnp.vectorize(one, signature=f"(t,k),{_PARAMETERS}->()")(value, *self._parameters())
