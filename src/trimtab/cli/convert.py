"""`trimtab convert`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def convert(
    file: Annotated[Path, typer.Argument(metavar="TORCHFORT.yaml", help="An RL system's config.")],
    ranks: Annotated[
        int, typer.Option(min=1, help="MPI ranks of the job. TorchFort's sizes are for each rank.")
    ] = 1,
    train_every: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="DDPG, TD3, SAC: transitions over all ranks for each train_step in your loop. "
            "By default, one train_step follows each push.",
        ),
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(min=1, help="PPO: passes over each rollout in your loop. By default 4."),
    ] = None,
    observation_size: Annotated[
        int | None, typer.Option(min=1, help="Values in a state. By default, from the layer sizes.")
    ] = None,
    action_size: Annotated[
        int | None,
        typer.Option(min=1, help="Values in an action. By default, from the layer sizes."),
    ] = None,
) -> None:
    """Print the Trimtab config for a TorchFort one, with comments on whatever differs."""
    from trimtab import torchfort

    loop = torchfort.Loop(ranks, train_every, epochs, observation_size, action_size)
    conversion = torchfort.convert(file, loop)
    # A config is UTF-8 in any locale.
    typer.echo(conversion.text().encode(), nl=False)
    summary = "" if sys.stdout.isatty() else conversion.summary()
    typer.echo(summary + conversion.warnings(), nl=False, err=True)
