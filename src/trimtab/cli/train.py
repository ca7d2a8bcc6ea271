"""`trimtab train`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trimtab.cli import launch, screen
from trimtab.errors import ConfigError

if TYPE_CHECKING:
    from trimtab.runs.experiment import Experiment


def train(
    source: Annotated[
        str,
        typer.Argument(
            metavar="ENV_ID|CONFIG",
            help="A Gymnasium id such as CartPole-v1, a PettingZoo module such as "
            "mpe2.simple_spread_v4, or a config file.",
        ),
    ],
    algo: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The algorithm, such as ppo, sac or dqn."),
    ] = None,
    steps: Annotated[
        str | None, typer.Option(metavar="N", help="Transitions to train for, such as 1e5.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Seeds the agent and environment; 0 if unset.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change a config key, as in algorithm.gamma=0.9. Repeat it for more.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder; a new one under runs/ if unset."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier run's files in DIR.")
    ] = False,
    no_preset: Annotated[
        bool, typer.Option("--no-preset", help="Use the algorithm's defaults, not tuned settings.")
    ] = False,
) -> None:
    """Train an agent, evaluate it, and save it with its config, metrics and learning curve."""
    comm = launch.world()
    flags = {"algorithm.name": algo, "run.steps": steps, "seed": seed, "run.out": out}
    overrides = _overrides(settings or [], flags)
    launch.prepare()
    from trimtab.runs.experiment import Experiment

    experiment = Experiment(source, overrides, preset=not no_preset, comm=comm)
    stop = launch.StopRequest()
    with stop.listening():
        folder = experiment.record(overwrite=overwrite)
        _train(experiment, folder, stop)
    if stopped_by := max(experiment.ranks.each(stop.signal)):
        experiment.draw()
        _say(experiment, "stopped", f"at your request; the work so far is in {folder}", "yellow")
        experiment.ranks.each(None)  # The launcher kills every rank once the first has exited.
        raise typer.Exit(128 + stopped_by)
    evaluation = None
    try:
        if experiment.plan.run.eval_episodes:
            with screen.busy("evaluating"):
                evaluation = experiment.evaluate()
            _say(experiment, "evaluation", evaluation, "bold green")
    finally:
        experiment.draw(evaluation)
    _say(experiment, "saved", f"{folder}: agent.tt, config.yaml, metrics.csv, curve.png")


def _overrides(settings: list[str], flags: dict[str, Any]) -> dict[str, Any]:
    from trimtab.agent.config_file import merge, parse_value

    overrides: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not (key and equals and text):
            raise ConfigError(f"--set takes KEY=VALUE, as in algorithm.gamma=0.9; got {setting!r}.")
        try:
            overrides = merge(overrides, {key: parse_value(text)})
        except ConfigError as error:
            raise ConfigError(f"--set {setting}: {error}") from None
    return merge(overrides, {key: value for key, value in flags.items() if value is not None})


def _train(experiment: "Experiment", folder: Path, stop: launch.StopRequest) -> None:
    from trimtab.cli.progress import duration_text, show_progress

    with closing(experiment.train(stop)) as reports:
        if not experiment.leads:
            for _ in reports:
                pass
            return
        _introduce(experiment, folder)
        last = show_progress(reports, experiment.steps, lambda: experiment.agent.steps)
    screen.show(
        "trained",
        f"{last.steps:,} steps, {last.episodes:,} episodes, {last.updates:,} updates "
        f"in {duration_text(last.seconds)} ({last.steps / last.seconds:,.0f} steps/s)",
    )


def _introduce(experiment: "Experiment", folder: Path) -> None:
    plan, agent, ranks = experiment.plan, experiment.agent, experiment.ranks.size
    copies = f" × {experiment.envs_per_rank}" if experiment.envs_per_rank > 1 else ""
    each = f" on each of {ranks} ranks" if ranks > 1 else ""
    screen.show("environment", f"{experiment.env_id}{copies}{each}", "bold")
    if plan.file is not None:
        origin = f"from {plan.file.path}"
    else:
        origin = f"preset {plan.preset}" if plan.preset else "default settings"
    screen.show("algorithm", f"{experiment.algorithm} ({origin})", "bold")
    if team := agent.config.get("team"):
        screen.show("team", f"{len(team['agents'])} agents, {team['critic']} critic")
    if agent.mask is not None:
        hint = "" if plan.file else " (turn it off with --set mask=null)"
        screen.show("action mask", f"{agent.mask}{hint}")
    screen.show("run", f"{experiment.steps:,} steps, seed {agent.seed}, into {folder}")


def _say(experiment: "Experiment", label: str, text: object, style: str = "") -> None:
    if experiment.leads:
        screen.show(label, text, style)
