"""`trimtab train`."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import launch, options


def train(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="ENV|CONFIG",
            help="A Gymnasium id such as CartPole-v1, your own class as FILE.py:CLASS, a "
            "PettingZoo id or module such as classic/rps-v2, or a config file. "
            "With --resume, a run's folder.",
        ),
    ] = None,
    algo: options.Algo = None,
    steps: options.Steps = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Seeds the agent and environment; 0 if unset.")
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="Train N seeds in turn, from --seed up.")
    ] = None,
    settings: options.AgentSettings = None,
    weights: options.Weights = None,
    env_options: options.EnvOptions = None,
    no_preset: options.NoPreset = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder; a new one under runs/ if unset."),
    ] = None,
    resume: options.Resume = False,
    allow_code: options.AllowCode = False,
    overwrite: options.Overwrite = False,
    checkpoint_every: options.CheckpointEvery = None,
    eval_every: Annotated[
        str | None,
        typer.Option(metavar="N", help="Evaluate every N transitions, and keep the best policy."),
    ] = None,
    to_beat: Annotated[
        str | None,
        typer.Option(
            metavar="RETURN|FILE.py:NAME", help="A return or a controller, shown as a line."
        ),
    ] = None,
    tensorboard: options.Tensorboard = False,
) -> None:
    """Train an agent, evaluate it, and save it with its config, metrics and learning curve."""
    comm = launch.world()
    launch.prepare()
    from trimtab.cli.run_source import source_and_flags
    from trimtab.cli.training import Training

    example = "train CartPole-v1"
    source, flags = source_and_flags(example, source, out, weights, resume, overwrite, allow_code)
    flags |= {
        "algorithm.name": algo,
        "seed": seed,
        "run.steps": steps,
        "run.seeds": seeds,
        "run.checkpoint_every": checkpoint_every,
        "run.eval_every": eval_every,
        "run.to_beat": to_beat,
        "run.tensorboard": tensorboard or None,
        **options.env_flags(env_options),
    }
    overrides = options.read_overrides(settings, flags)
    Training(source, overrides, overwrite, preset=not no_preset, comm=comm).run()
