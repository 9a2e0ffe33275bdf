"""`jaxhmm score`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxhmm.cli.terminal import Overwrite


def score(
    clean: Annotated[Path, typer.Argument(help="A clean file, or a folder of them.")],
    enhanced: Annotated[Path, typer.Argument(help="The enhanced file, or a folder with the same names.")],
    json_path: Annotated[Path | None, typer.Option("--json", help="Also write the scores to this file.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score enhanced speech against clean speech."""
    from jaxhmm.cli.scoring import print_scores

    raise typer.Exit(not print_scores(clean, enhanced, json_path, overwrite))
