"""Printing. File names and metadata are users' text, and must not reach a terminal as codes or markup."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.progress import Progress

USER_ERRORS = (ValueError, OSError, ModuleNotFoundError, MemoryError)

Overwrite = Annotated[bool, typer.Option("--overwrite", "-f", help="Replace output that exists.")]


def plain(text: object) -> str:
    """Spell out control characters, line breaks and undecodable bytes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def say(text: object) -> None:
    """Print a line of results."""
    print(plain(text).encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)


def note(text: object) -> None:
    """Print a line that is not a result."""
    print(plain(text), file=sys.stderr, flush=True)


def complain(error: Exception) -> None:
    """Print one line that names the cause."""
    named = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
    note(f"jaxhmm: {named or str(error) or 'out of memory'}")


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns, the first to the left and the rest to the right."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        say("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))


def check_free(target: Path, overwrite: bool) -> None:
    """Refuse to replace a file unless asked to."""
    if target.is_dir():
        raise ValueError(f"cannot write {target}: it is a folder")
    if target.exists() and not overwrite:
        raise ValueError(f"{target} exists; pass --overwrite to replace it")


def progress_bar() -> "Progress":
    """A bar on stderr, drawn only on a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    return Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
