"""Gradient steps on fresh mixtures: a clip to a thread on a CPU, and a whole round in one program elsewhere."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Key

from jaxhmm._runtime.parallel import in_parallel
from jaxhmm.devices import on_cpu, own_forms
from jaxhmm.logmax.model import Tuning
from jaxhmm.logmax.training.loss import clip_loss
from jaxhmm.logmax.training.mixtures import Mixture, Pool, mix
from jaxhmm.models.leaves import filled_like, named_leaves
from jaxhmm.numerics import einsum

DENSE = ("cue_scores", "trait_scores", "filter.cues")  # the large matrices
DENSE_STEP = 0.3  # the RMS of their steps, in learning rates
# Each clip's gradient is cut to this norm, about their median. A few are 50 times as large, and would rule a step.
LARGEST_NORM = 0.3
# XLA would time dozens of GPU kernels for each of hundreds of small products, which takes many minutes.
NO_TUNING = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}
AXIS = "clips"
SPLIT, SHARED = PartitionSpec(AXIS), PartitionSpec()


def _kinds(tuning: Tuning) -> Tuning:
    return filled_like(tuning, {name: "dense" if name.endswith(DENSE) else "other" for name in named_leaves(tuning)})


# Neighbouring bands are so alike that Adam is slow to tell their weights apart. Muon steps as far in each direction.
_MUON = optax.chain(
    optax.contrib.scale_by_muon(
        beta=0.9, weight_dimension_numbers=partial(jax.tree.map, lambda _: optax.contrib.MuonDimensionNumbers())
    ),
    optax.stateless_with_tree_map(lambda step, _: DENSE_STEP * max(step.shape) ** 0.5 * step),
)
OPTIMISER = optax.partition({"dense": _MUON, "other": optax.scale_by_adam(b2=0.98)}, _kinds)


@jax.jit
def _mix(key: Key[Array, ""], pool: Pool) -> Mixture:
    return mix(key, pool)


@partial(jax.jit, static_argnames="causal")
def _gradient(tuning: Tuning, mixture: Mixture, causal: bool, keeping: float) -> tuple[Array, Tuning]:
    loss, gradient = jax.value_and_grad(clip_loss)(tuning, mixture, causal, keeping)
    norm = optax.tree.norm(gradient)
    scale = LARGEST_NORM / jnp.maximum(norm, LARGEST_NORM)
    return loss, jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(norm), scale * leaf, 0), gradient)


def _clip_gradient(
    tuning: Tuning, pool: Pool, key: Key[Array, ""], causal: bool, keeping: float
) -> tuple[Array, Tuning]:
    """Two programs, since in one XLA mixes the clip again, slowly, inside each of its uses."""
    with own_forms():
        return _gradient(tuning, _mix(key, pool), causal, keeping)


@jax.jit
def _step(
    tuning: Tuning, state: optax.OptState, gradients: list[Tuning], rate: Array, shares: Tuning
) -> tuple[Tuning, optax.OptState]:
    mean = jax.tree.map(lambda *leaves: sum(leaves) / len(leaves), *gradients)
    direction, state = OPTIMISER.update(mean, state)
    return jax.tree.map(lambda value, step, share: value - rate * share * step, tuning, direction, shares), state


@partial(jax.jit, static_argnames=("causal", "keeping", "mesh"), compiler_options=NO_TUNING)
def _steps_on_devices(
    tuning: Tuning,
    state: optax.OptState,
    pool: Pool,
    keys: Array,
    rates: Array,
    shares: Tuning,
    causal: bool,
    keeping: float,
    mesh: Mesh,
) -> tuple[Tuning, optax.OptState, Float[Array, " step"]]:
    clips = keys.shape[1]
    places = np.arange(clips + -clips % mesh.size)  # repeated clips fill the last device, and count for nothing
    counted = (places < clips) / np.float32(clips)

    @partial(jax.shard_map, mesh=mesh, in_specs=(SHARED, SHARED, SPLIT, SPLIT), out_specs=SHARED, check_vma=False)
    def loss_and_gradient(tuning: Tuning, pool: Pool, keys: Array, counted: Array) -> tuple[Array, Tuning]:
        mixtures = lax.optimization_barrier(jax.vmap(mix, (0, None))(keys, pool))
        each = jax.vmap(lambda mixture: _gradient(tuning, mixture, causal, keeping))(mixtures)
        return lax.psum(jax.tree.map(lambda leaf: einsum("c,c...->...", counted, leaf), each), AXIS)

    def step(carry: tuple[Tuning, optax.OptState], given: tuple[Array, Array]) -> tuple[tuple, Array]:
        loss, gradient = loss_and_gradient(carry[0], pool, given[0][places % clips], counted)
        return _step(*carry, [gradient], given[1], shares), loss

    (tuning, state), losses = lax.scan(step, (tuning, state), (keys, rates))
    return tuning, state, losses


def descend(
    tuning: Tuning,
    state: optax.OptState,
    pool: Pool,
    keys: Key[Array, "step clip"],
    rates: Float[np.ndarray, " step"],
    shares: Tuning,
    causal: bool,
    keeping: float,
) -> tuple[Tuning, optax.OptState, Float[np.ndarray, " step"]]:
    """Take a step at each learning rate, on the mixtures that its keys draw. Returns the loss of each step too.

    Each parameter moves at its share of the rate.
    """
    rates = rates.astype(np.float32)
    if not on_cpu() or jax.local_device_count() > 1:
        mesh = Mesh(jax.local_devices(), (AXIS,))
        arguments = jax.device_put((tuning, state, pool, keys, rates, shares), NamedSharding(mesh, SHARED))
        return jax.device_get(_steps_on_devices(*arguments, causal, keeping, mesh))

    (pool, shares), losses = jax.device_put((pool, shares)), []
    for clips, rate in zip(keys, rates, strict=True):
        results = list(in_parallel(partial(_clip_gradient, tuning, pool, causal=causal, keeping=keeping), clips))
        tuning, state = _step(tuning, state, [gradient for _, gradient in results], rate, shares)
        losses.append(np.mean([loss for loss, _ in results]))
    return tuning, state, np.array(losses)
