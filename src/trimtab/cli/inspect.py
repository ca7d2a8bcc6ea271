"""`trimtab inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import screen


def inspect(
    checkpoint: Annotated[
        Path,
        typer.Argument(
            metavar="CHECKPOINT", help="An agent, policy, team or store, or a run's folder."
        ),
    ],
) -> None:
    """Show a saved file's spaces, settings and progress. No code that it names is run."""
    from trimtab.cli.inspection import describe_file
    from trimtab.jobs.saved import checkpoint_in

    for label, items in describe_file(checkpoint_in(checkpoint)):
        screen.show_list(label, items)
