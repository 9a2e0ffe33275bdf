"""Handing freed memory back to the system.

glibc keeps what each thread frees, and XLA has many threads: compiling leaves some 250 MB behind, and a long run
slowly gathers more.
"""

import ctypes
import gc
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

RELEASE_SECONDS = 1
M_ARENA_MAX = -8  # from malloc.h

_libc = ctypes.CDLL(None) if os.name == "posix" else None
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def release() -> None:
    """Release what is free now."""
    if _libc and _IS_GLIBC:
        _libc.malloc_trim(0)


def _keep_releasing() -> None:
    while True:
        time.sleep(RELEASE_SECONDS)
        release()


@cache
def share_one_heap() -> None:
    """Prepare for a long run: keep all threads to the first heap, which alone is released whole, and keep releasing.

    This slows compilation by a third, so short runs do without it.
    """
    if _libc and _IS_GLIBC:
        _libc.mallopt(M_ARENA_MAX, 1)
        threading.Thread(target=_keep_releasing, daemon=True).start()


@contextmanager
def importing() -> Iterator[None]:
    """Import JAX without the garbage collector, which would search all that it defines: now, later and at exit."""
    if "jax" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
