"""The command line: arguments, progress and exit codes. No mathematics."""

import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from jaxhmm.cli import demo, denoise, info, score, tables, train, verify
from jaxhmm.cli.terminal import USER_ERRORS, complain


def _with_cache(command: Callable[..., None]) -> Callable[..., None]:
    """Turn the cache on only once the arguments are parsed, since that imports JAX."""

    @wraps(command)
    def run(**options: Any) -> None:
        from jaxhmm.cli.cache import cache_compilations

        cache_compilations()
        command(**options)

    return run


app = typer.Typer(
    help="Speech enhancement with hidden Markov models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo.demo, denoise.denoise, train.train, score.score, verify.verify, info.info, tables.tables):
    app.command()(_with_cache(command))


def main() -> None:
    """Run a command. A user's error ends in one line on stderr and exit code 1."""
    # Unwind on a polite kill as on Ctrl-C, so that unfinished files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except USER_ERRORS as error:
        complain(error)
        sys.exit(1)
