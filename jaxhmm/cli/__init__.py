"""The command line: arguments, progress and exit codes. No mathematics."""

import os
import signal
import sys
import warnings

import jax
import platformdirs
import typer

from jaxhmm.cli import demo, denoise, info, score, tables, train, verify
from jaxhmm.cli.terminal import USER_ERRORS, complain

app = typer.Typer(
    help="Speech enhancement with hidden Markov models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo.demo, denoise.denoise, train.train, score.score, verify.verify, info.info, tables.tables):
    app.command()(command)


def _cache_compilations() -> None:
    """Keep compiled code between runs. Whoever can write to the folder can run code here, so it is private."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = platformdirs.user_cache_path("jaxhmm")
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if hasattr(os, "getuid") and folder.stat().st_uid != os.getuid():
            return
        folder.chmod(0o700)
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # An entry that cannot be read or written, as on a full disk, costs only a compilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def main() -> None:
    """Run a command. A user's error ends in one line on stderr and exit code 1."""
    # Unwind on a polite kill as on Ctrl-C, so that unfinished files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    _cache_compilations()
    try:
        app()
    except USER_ERRORS as error:
        complain(error)
        sys.exit(1)
