"""What `trimtab train` and `trimtab serve` do and print, once their arguments are read."""

from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import typer

from trimtab.algorithms.auto import Auto
from trimtab.cli import launch, screen
from trimtab.cli.progress import duration_text, show_progress
from trimtab.config.overrides import merge
from trimtab.errors import ConfigError
from trimtab.jobs import folder as files
from trimtab.jobs.curves import curves_for, find_groups
from trimtab.jobs.experiment import Experiment
from trimtab.jobs.interim import read_best
from trimtab.jobs.plot import plot_curves
from trimtab.jobs.records import Evaluated, Event, Resumed
from trimtab.learning.sizing import counted
from trimtab.runs.evaluation import Evaluation
from trimtab.runs.progress import return_text

_LISTED = (*files.FILES, files.BEST, files.EVALUATIONS, files.FINAL, files.EVENTS)


@dataclass
class Training:
    source: str
    overrides: dict[str, Any]
    overwrite: bool
    preset: bool = True
    comm: Any = None
    kind: type[Experiment] = Experiment
    _stop: launch.StopRequest = field(default_factory=launch.StopRequest)

    def run(self) -> None:
        experiment = self._experiment({})
        if experiment.plan.run.seeds > 1 and experiment.plan.config.seed is None:
            raise ConfigError("--seeds counts up from a seed, so that cannot be null.")
        with experiment.recorded(overwrite=self.overwrite) as folder:
            if experiment.leads:
                _introduce(experiment, folder)
            if experiment.plan.run.seeds == 1:
                self._finish(experiment, folder, folder)
            else:
                self._finish_seeds(experiment, folder)

    def _experiment(self, changes: dict[str, Any]) -> Experiment:
        overrides = merge(self.overrides, changes)
        return self.kind(self.source, overrides, preset=self.preset, comm=self.comm)

    def _finish_seeds(self, group: Experiment, parent: Path) -> None:
        first, means = group.config["seed"], []
        places = {
            s: parent / files.SEED.format(s) for s in range(first, first + group.plan.run.seeds)
        }
        for seed, place in places.items():
            member = self._experiment({"seed": seed, "run.seeds": 1, "run.out": place})
            with member.recorded(overwrite=self.overwrite, parent=group.folder):
                if member.leads:
                    screen.console().print()
                    screen.show("seed", f"{seed} ({seed - first + 1} of {len(places)})", "bold")
                if (evaluation := self._finish(member, place, parent)) is not None:
                    means.append(evaluation.mean)
        if not group.leads:
            return
        screen.console().print()
        if means:
            figures = float(np.mean(means)), float(np.std(means)), min(means), max(means)
            mean, spread, low, high = map(return_text, figures)
            text = f"return {mean} ± {spread} over {len(means)} seeds, from {low} to {high}"
            screen.show("all seeds", text, "bold green")
        # There is no curve if no episode ended.
        with files.writing(picture := parent / files.CURVE), suppress(ConfigError):
            runs = [run for found in find_groups(list(places.values())) for run in found]
            curves = curves_for([runs], ["training"])
            plot_curves(picture, curves, group.title, "steps", "return_mean", "range")
            screen.show("saved", picture)

    def _finish(self, experiment: Experiment, folder: Path, to_resume: Path) -> Evaluation | None:
        """Train what is left of one run, evaluate it and draw it."""
        if (done := experiment.ranks.from_root(experiment.agent.steps)) >= experiment.steps:
            text = f"{done:,} steps already. For more, raise --steps"
            _say(experiment, "trained", text)
        # A server's clients may still be waiting to hear that.
        if done < experiment.steps or not experiment.steps_an_environment:
            with self._stop.listening():
                _train(experiment, self._stop)
        if stopped_by := max(experiment.ranks.each(self._stop.signal)):
            if experiment.leads:
                text = f"at step {experiment.agent.steps:,}; the work so far is in {folder}"
                screen.show("stopped", text, "yellow")
                screen.show_command("to go on", experiment.resume_command(to_resume))
            experiment.draw()
            experiment.ranks.each(None)  # The launcher kills every rank once the first has exited.
            raise typer.Exit(128 + stopped_by)
        evaluation = None
        try:
            if experiment.plan.run.eval_episodes and experiment.env_id:
                with screen.busy("evaluating"):
                    evaluation = experiment.evaluate()
                _say(experiment, "evaluation", evaluation, "bold green")
                if experiment.leads and not evaluation.agent_returns:
                    _judge(experiment, evaluation)
            if experiment.to_beat is not None:
                _say(experiment, "to beat", f"return {return_text(experiment.to_beat)}")
        finally:
            experiment.draw(evaluation)
        if experiment.leads:
            _list_files(folder)
        return evaluation


def _train(experiment: Experiment, stop: launch.StopRequest) -> None:
    if not experiment.leads:
        for _ in experiment.train(stop):
            pass
        return
    for change in experiment.changes:
        screen.show("changed", change)
    with closing(experiment.train(stop, _tell)) as reports:
        last = show_progress(reports, experiment.steps, lambda: experiment.agent.steps)
    if last is not None:
        totals = {"step": last.steps, "episode": last.episodes, "update": last.updates}
        counts = ", ".join(counted(total, noun) for noun, total in totals.items())
        speed = last.steps / max(last.seconds, 1e-9)
        screen.show("trained", f"{counts} in {duration_text(last.seconds)} ({speed:,.0f} steps/s)")


def _judge(experiment: Experiment, evaluation: Evaluation) -> None:
    with screen.busy("playing the baselines"):
        figures, complaint = experiment.judge(evaluation)
    screen.show("baselines", figures)
    if complaint:
        screen.show("verdict", f"{complaint} `trimtab check` may say why.", "bold yellow")


def _tell(event: Event) -> None:
    if isinstance(event, Evaluated):
        screen.show("interim", f"step {event.steps:,}  {event.result}{'  (best)' * event.is_best}")
    elif not isinstance(event, Resumed):
        screen.show(*event)
    elif event.not_restored is None:
        screen.show("resumed", f"at step {event.steps:,}, with the environment as it was")
    else:
        text = f"at step {event.steps:,}, with new episodes. The environment's own state could not"
        screen.show("resumed", f"{text} be restored: {event.not_restored}.", "yellow")


def _introduce(experiment: Experiment, folder: Path) -> None:
    plan, config, ranks = experiment.plan, experiment.config, experiment.ranks.size
    copies = f" × {experiment.envs_per_rank}" if experiment.envs_per_rank > 1 else ""
    each = f" on each of {ranks} ranks" if ranks > 1 else ""
    if experiment.env_id:
        screen.show("environment", f"{experiment.env_id}{copies}{each}", "bold")
    if isinstance(plan.config.algorithm, Auto):
        origin = "picked by Auto"
    elif plan.file is not None:
        origin = f"from {plan.file.path}"
    else:
        origin = f"preset {plan.preset}" if plan.preset else "default settings"
    screen.show("algorithm", f"{experiment.algorithm} ({origin})", "bold")
    if team := config.get("team"):
        screen.show("team", f"{len(team['agents'])} agents, {team['critic']} critic")
    if config["mask"] is not None:
        hint = "" if plan.file else " (turn it off with --set mask=null)"
        screen.show("action mask", f"{config['mask']}{hint}")
    first, last = config["seed"], config["seed"] + plan.run.seeds - 1
    seeds = f"seeds {first} to {last}" if last > first else f"seed {last}"
    screen.show("run", f"{experiment.steps:,} steps, {seeds}, into {folder}")


def _list_files(folder: Path) -> None:
    if best := read_best(folder):
        screen.show(
            "best interim", f"return {return_text(best.return_mean)} at step {best.steps:,}"
        )
    names = [name for name in _LISTED if (folder / name).exists()]
    screen.show("saved", f"{folder}: {', '.join(names)}")


def _say(experiment: Experiment, label: str, text: object, style: str = "") -> None:
    if experiment.leads:
        screen.show(label, text, style)
