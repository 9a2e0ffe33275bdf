"""One command run as several processes, each of which takes its share of the files."""

import os
import signal
import socket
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


def _check_listening(host: str, port: int) -> None:
    """JAX crashes if it cannot listen, so try first."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ValueError(
            f"cannot listen at {host}:{port} ({cause}); give --coordinator a free port of this host"
        ) from error


@contextmanager
def joined(coordinator: str | None, share: Share) -> Iterator[None]:
    """Connect to the other processes, if there are any. The first one listens at `coordinator`, and only there."""
    if (coordinator is None) != (share.processes == 1):
        raise ValueError("several processes need both --part K/N and --coordinator HOST:PORT, the first one's address")
    if coordinator is None:
        yield
        return
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"--coordinator must be HOST:PORT, not {coordinator!r}")
    if share.rank == 0:
        _check_listening(host.strip("[]"), int(port))
    import jax

    # Python's handlers cannot run while JAX waits for the other processes, and JAX's own would ignore SIGTERM.
    jax.config.update("jax_enable_preemption_service", False)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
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
