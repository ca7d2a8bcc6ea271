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
    from trimtab.cli.inspection import describe_clients, describe_file
    from trimtab.jobs.folder import CHECKPOINT, CLIENTS
    from trimtab.jobs.saved import checkpoint_in

    folder = checkpoint.expanduser()
    lines = list(describe_clients(folder)) if (folder / CLIENTS).is_file() else []
    if not lines or (folder / CHECKPOINT).exists():  # A server may not have saved yet.
        lines = describe_file(checkpoint_in(checkpoint)) + lines
    for label, items in lines:
        screen.show_list(label, items)
