"""Running jitted calls on several threads, since XLA alone leaves CPU cores idle during each scan."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = min(4, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map in order, with only a few items in flight."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    # JAX's context managers hold only in the thread that entered them.
    x64, device = jax.enable_x64.value, jax.default_device.value

    def run(item: Item) -> Result:
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.block_until_ready(function(item))

    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for item in chain(first, items):
            pending.append(pool.submit(run, item))
            if len(pending) > THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
