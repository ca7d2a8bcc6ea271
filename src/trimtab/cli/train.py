"""`trimtab train`."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import launch
from trimtab.cli.options import read_overrides, set_option
from trimtab.errors import ConfigError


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
    steps: Annotated[
        str | None, typer.Option(metavar="N", help="Transitions to train for, such as 1e5.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Seeds the agent and environment; 0 if unset.")
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="Train N seeds in turn, from --seed up.")
    ] = None,
    settings: Annotated[list[str] | None, set_option("algorithm.gamma=0.9")] = None,
    weights: Annotated[
        Path | None,
        typer.Option(metavar="CHECKPOINT", help="Start from a saved agent's or policy's weights."),
    ] = None,
    no_preset: Annotated[
        bool, typer.Option("--no-preset", help="Use the algorithm's defaults, not tuned settings.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder; a new one under runs/ if unset."),
    ] = None,
    resume: Annotated[
        bool,
        typer.Option(
            "--resume", help="Go on from the checkpoint in DIR, or start if there is none."
        ),
    ] = False,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace an earlier run's files in DIR."),
    ] = False,
    checkpoint_every: Annotated[
        str | None,
        typer.Option(
            metavar="N", help="Save every N transitions, as well as about every five minutes."
        ),
    ] = None,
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
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Write TensorBoard events too.")
    ] = False,
) -> None:
    """Train an agent, evaluate it, and save it with its config, metrics and learning curve."""
    comm = launch.world()
    if resume and overwrite:
        raise ConfigError("--resume keeps an earlier run and --overwrite replaces it. Choose one.")
    launch.prepare()
    source, out = _source_and_folder(source, out, resume)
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
    Training(source, read_overrides(settings, flags), not no_preset, overwrite, comm).run()


def _source_and_folder(
    source: str | None, out: Path | None, resume: bool
) -> tuple[str, Path | None]:
    """With --resume, a run's folder stands for both."""
    from trimtab.jobs.folder import CHECKPOINT, CONFIG, METRICS, as_argument
    from trimtab.jobs.plan import is_config_file

    if source is None:
        if not (resume and out):
            raise ConfigError("say what to train on, as in `trimtab train CartPole-v1`.")
        place = out
    else:
        place = Path(source)
    if place.name == CHECKPOINT or (place.name == CONFIG and place.with_name(METRICS).exists()):
        if not resume and place.name == CONFIG:
            return str(place), out
        place = place.parent
    is_run = (place.expanduser() / CONFIG).is_file()
    if not resume:
        if is_run and is_config_file(str(place)):
            raise ConfigError(
                f"{place} is a run's folder. Add --resume to go on with that run, "
                f"or give {as_argument(place / CONFIG)} to repeat it."
            )
    elif source is None or (is_run and (out is None or _same(out, place))):
        if not is_run:
            raise ConfigError(f"{place} holds no run to resume. Say what to train on.")
        return str(place / CONFIG), place
    return str(source), out


def _same(first: Path, second: Path) -> bool:
    return first.expanduser().resolve() == second.expanduser().resolve()
