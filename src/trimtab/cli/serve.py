"""`trimtab serve`."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import launch, options
from trimtab.errors import ConfigError


def serve(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="CONFIG",
            help="A config file with the spaces, or a Gymnasium id. With --resume, a run's folder.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder, which the clients connect to."),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST[:PORT]",
            help="Where to listen: an address, an interface, or 0.0.0.0 for all. "
            "If unset, only this machine can connect.",
        ),
    ] = None,
    steps: options.Steps = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Seeds the agent; 0 if unset.")
    ] = None,
    settings: options.AgentSettings = None,
    weights: options.Weights = None,
    resume: options.Resume = False,
    allow_code: options.AllowCode = False,
    overwrite: options.Overwrite = False,
    checkpoint_every: options.CheckpointEvery = None,
    tensorboard: options.Tensorboard = False,
) -> None:
    """Train one agent on the steps of independent jobs, which connect to its folder."""
    if launch.launched_ranks() > 1:
        raise ConfigError("a server is one process. Start it without mpiexec.")
    launch.prepare()
    from trimtab.cli.run_source import source_and_flags
    from trimtab.cli.training import Training
    from trimtab.serving.experiment import ServedExperiment

    example = "serve agent.yaml --out DIR"
    source, flags = source_and_flags(example, source, out, weights, resume, overwrite, allow_code)
    flags |= {
        "seed": seed,
        "run.steps": steps,
        "run.listen": listen,
        "run.checkpoint_every": checkpoint_every,
        "run.tensorboard": tensorboard or None,
    }
    overrides = options.read_overrides(settings, flags)
    Training(source, overrides, overwrite, kind=ServedExperiment).run()
