"""The choice between a form of a computation that is tuned for a CPU and the form for every other device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import jax
from jax import lax

Result = TypeVar("Result")

_forced = jax.make_user_context(False)  # part of `jit`'s cache key, so the two forms never share compiled code


def by_device(*arguments: Any, cpu: Callable[..., Result], default: Callable[..., Result]) -> Result:
    """Call `cpu(*arguments)` in code that is compiled for a CPU, and `default(*arguments)` elsewhere."""
    return default(*arguments) if _forced.value else lax.platform_dependent(*arguments, cpu=cpu, default=default)


def forcing_accelerator_forms() -> bool:
    """Whether this thread is inside `accelerator_forms`."""
    return _forced.value


def accelerator_forms() -> AbstractContextManager:
    """Within this context a CPU runs the forms meant for accelerators, so that they can be tested without one."""
    return _forced(True)
