"""`trimtab train`."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import launch, options


def train(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="ENV_ID|CONFIG",
            help="A Gymnasium id such as CartPole-v1, a PettingZoo id or module such as "
            "classic/rps-v2, or a config file. With --resume, a run's folder.",
        ),
    ] = None,
    algo: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Such as ppo, sac or dqn; or your own, as FILE.py:CLASS."
        ),
    ] = None,
    steps: options.Steps = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Seeds the agent and environment; 0 if unset.")
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="Train N seeds in turn, from --seed up.")
    ] = None,
    settings: Annotated[list[str] | None, options.set_option("algorithm.gamma=0.9")] = None,
    weights: options.Weights = None,
    no_preset: Annotated[
        bool, typer.Option("--no-preset", help="Use the algorithm's defaults, not tuned settings.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder; a new one under runs/ if unset."),
    ] = None,
    resume: options.Resume = False,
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
    options.check_resume(resume, overwrite)
    launch.prepare()
    source, out = options.source_and_folder(source, out, resume, "train CartPole-v1")
    from trimtab.cli.training import Training
    from trimtab.jobs.saved import checkpoint_in

    flags = {
        "weights": weights and str(checkpoint_in(weights)),
        "algorithm.name": algo,
        "seed": seed,
        "run.steps": steps,
        "run.seeds": seeds,
        "run.out": out,
        "run.resume": resume or None,
        "run.checkpoint_every": checkpoint_every,
        "run.eval_every": eval_every,
        "run.to_beat": to_beat,
        "run.tensorboard": tensorboard or None,
    }
    Training(source, options.read_overrides(settings, flags), not no_preset, overwrite, comm).run()
