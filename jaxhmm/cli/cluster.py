"""One command run as several processes, each of which takes its share of the files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, NamedTuple, TypeVar

import typer

from jaxhmm.cli.terminal import USER_ERRORS, complain

Item = TypeVar("Item")

Part = Annotated[str, typer.Option(metavar="K/N", help="This is process K of N, and takes every Nth file.")]
HEARTBEAT_SECONDS = 30


class Share(NamedTuple):
    """Process `rank`, from 0, of `processes`."""

    rank: int
    processes: int

    def of(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.processes]


def parse_share(part: str) -> Share:
    """Read "K/N"."""
    number, _, processes = part.partition("/")
    if not (number.isdecimal() and processes.isdecimal() and 1 <= int(number) <= int(processes)):
        raise ValueError(f"--part must be K/N with K from 1 to N, such as 2/4, not {part!r}")
    return Share(int(number) - 1, int(processes))


@contextmanager
def joined(coordinator: str | None, share: Share) -> Iterator[None]:
    """Connect to the other processes, if there are any. The first one listens at `coordinator`, and only there."""
    if (coordinator is None) != (share.processes == 1):
        raise ValueError("several processes need both --part K/N and --coordinator HOST:PORT, the first one's address")
    if coordinator is None:
        yield
        return
    if not coordinator.rpartition(":")[2].isdecimal():
        raise ValueError(f"--coordinator must be HOST:PORT, not {coordinator!r}")
    import jax

    jax.distributed.initialize(
        coordinator,
        share.processes,
        share.rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
    )
    # A normal exit waits for all the other processes, so a failure must not take it.
    try:
        yield
    except USER_ERRORS as error:
        complain(error)
        os._exit(1)
    except (KeyboardInterrupt, SystemExit):
        os._exit(130)
