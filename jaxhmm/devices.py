"""The choice between a form of a computation that is tuned for a CPU and the form for every other device.

A tuned form stands beside the plain formula that it replaces, and `by_device` chooses between them.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import jax
from jax import lax

Result = TypeVar("Result")

# For the outermost `jit` of a long program. Other devices ignore them. They use the widest vectors that the processor
# has, and order the work to need less scratch space, which every call must fault in.
CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}

_chosen = jax.make_user_context(None)  # part of `jit`'s cache key, so the two forms never share compiled code


def by_device(*arguments: Any, cpu: Callable[..., Result], default: Callable[..., Result]) -> Result:
    """Call `cpu(*arguments)` in code that is compiled for a CPU, and `default(*arguments)` elsewhere.

    Both are traced, and must return the same shapes. Calls from inside either of them trace only their own form.
    """
    forms = {"cpu": cpu, "default": default}
    if _chosen.value is not None:
        return forms[_chosen.value](*arguments)

    def branch(name: str) -> Callable[..., Result]:
        def run(*arguments: Any) -> Result:
            with _chosen(name):
                return forms[name](*arguments)

        return run

    return lax.platform_dependent(*arguments, cpu=branch("cpu"), default=branch("default"))


def forcing_accelerator_forms() -> bool:
    """Whether this thread is inside `accelerator_forms`."""
    return _chosen.value == "default"


def only_forms(name: str | None) -> AbstractContextManager:
    """Within this context only the "cpu" or the "default" forms are traced, or with None both."""
    return _chosen(name)


def accelerator_forms() -> AbstractContextManager:
    """Within this context a CPU runs the forms meant for accelerators, so that they can be tested without one."""
    return only_forms("default")
