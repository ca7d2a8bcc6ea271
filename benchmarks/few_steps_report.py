"""Turn few_steps.py's stored runs into the tables and the plot of docs/results.md."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

import numpy as np
from few_steps_tasks import (
    AUTO,
    CONVERTED,
    NOTHING,
    PEER,
    RULE,
    SIDE_SEEDS,
    TASKS,
    UNITS,
    Runs,
    Task,
)
from learning_report import COLOURS, PAGE, count_text, fill, markdown

from trimtab.runs.progress import return_text

PLOT = PAGE.with_name("few-steps.png")
_PANELS_IN_A_ROW = 4


def _scores(task: Task, learner: str, runs: Runs) -> list[float]:
    return [run.score for _, run in sorted(runs.get((task.name, learner), {}).items())]


def _mark(task: Task, runs: Runs) -> float | None:
    return next(iter(_scores(task, RULE, runs)), None) if task.mark == "rule" else task.mark


def misses(task: Task, runs: Runs) -> bool:
    """Whether seeds are lacking, the median is below the mark, or a seed below doing nothing."""
    scores, idle, mark = _scores(task, AUTO, runs), _scores(task, NOTHING, runs), _mark(task, runs)
    if len(scores) < task.seeds or not idle or (task.mark is not None and mark is None):
        return True
    return min(scores) < idle[0] or (mark is not None and median(scores) < mark)


def _median(scores: Sequence[float], wanted: int = 1) -> str:
    if not scores:
        return "not measured"
    short = f" ({len(scores)} of {wanted} seeds)" if len(scores) < wanted else ""
    return return_text(median(scores)) + short


def _each(scores: Sequence[float]) -> str:
    return " / ".join(map(return_text, scores))


def main_table(tasks: Sequence[Task], runs: Runs) -> str:
    rows = []
    for task in tasks:
        scores, rule = _scores(task, AUTO, runs), _scores(task, RULE, runs)
        peers = [_median(_scores(task, peer, runs), len(SIDE_SEEDS)) for peer in task.peers]
        off_policy, on_policy = peers or ("", "")
        row = {
            "Task": task.name,
            "Steps": count_text(task.budget),
            "Auto": f"**{_median(scores, task.seeds)}**" + " (a miss)" * misses(task, runs),
            "Each seed": _each(scores),
            "Mark": "the rule" if task.mark == "rule" else f"{task.mark:,}" if task.mark else "",
            "Rule": _each(rule),
            "Nothing": _each(_scores(task, NOTHING, runs)),
            "SB3 SAC or DQN": off_policy,
            "SB3 PPO": on_policy,
        }
        rows.append(row)
    return markdown(rows)


def units_table(runs: Runs) -> str:
    def cell(task: Task, learner: str) -> str:
        scores = _scores(task, learner, runs)[: len(SIDE_SEEDS)]
        return f"**{_median(scores, len(SIDE_SEEDS))}** ({_each(scores)})"

    return markdown(
        [
            {
                "Task": task.name,
                "Algorithm": name,
                "In its own units": cell(task, name),
                "In other units": cell(task, name + CONVERTED),
            }
            for task, name in UNITS
        ]
    )


def draw(runs: Runs, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = -(-len(TASKS) // _PANELS_IN_A_ROW)
    figure, legend = Figure(figsize=(13, 2.7 * rows), layout="constrained"), {}
    for number, task in enumerate(TASKS, 1):
        axes = figure.add_subplot(rows, _PANELS_IN_A_ROW, number)
        labels = (AUTO, f"{PEER}SAC or DQN", f"{PEER}PPO")
        for learner, label, colour in zip((AUTO, *task.peers), labels, COLOURS, strict=False):
            if not (seeds := runs.get((task.name, learner), {}).values()):
                continue
            steps = np.linspace(task.budget / 20, task.budget, 20)
            curves = [np.interp(steps, *np.array(run.curve).T) for run in seeds]
            low, middle, high = np.quantile(curves, [0, 0.5, 1], axis=0)
            (legend[label],) = axes.plot(steps, middle, color=colour, lw=1.6)
            axes.fill_between(steps, low, high, color=colour, alpha=0.15, lw=0)
            score = median(run.score for run in seeds)
            axes.plot(task.budget, score, "D", color=colour, ms=6, mec="white", zorder=3)
        if (mark := _mark(task, runs)) is not None:
            legend["Mark"] = axes.axhline(mark, color="#555555", lw=0.8, ls="--")
        axes.xaxis.set_major_formatter(lambda value, _: count_text(value))
        axes.set_title(task.name, loc="left", fontsize=11)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4, frameon=False)
    figure.supxlabel("steps")
    figure.supylabel("episode return")
    figure.savefig(path, dpi=100)


def publish(runs: Runs) -> None:
    fill("few-steps", main_table(TASKS, runs))
    fill("units", units_table(runs))
    draw(runs, PLOT)
