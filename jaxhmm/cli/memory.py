"""Whether freed memory goes back to the system.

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
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from malloc.h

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


def keep_heap() -> None:
    """Prepare for steps that each need the same large scratch space: keep it, where each would fault it in afresh."""
    if _libc and _IS_GLIBC:
        for setting, value in ((M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**30)):
            _libc.mallopt(setting, value)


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
