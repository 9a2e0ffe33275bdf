"""What XLA is told when it compiles the work on a block for a CPU. None of it changes a result beyond rounding."""

from functools import cache

import jax

BLOCK_OPTIONS = {
    # By default XLA orders kernels so that many could run at once, and hands sums to a library that stores their
    # terms. That doubles the scratch space, to over the 32 MiB past which glibc maps it afresh for every call.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_experimental_ynn_fusion_type": "",
    # Blocks and files already share the cores, and kernels are too short to gain by being split among them.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def _is_known(name: str, value: str) -> bool:
    def probe() -> None: ...

    try:
        jax.jit(probe, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


@cache
def block_options() -> dict[str, str]:
    """The options for `jit` that this version of XLA knows. They come and go, and it refuses any other."""
    return {name: value for name, value in BLOCK_OPTIONS.items() if _is_known(name, value)}
