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
from reporting import COLOURS, MARK_STYLE, PAGE, count_text, draw_seeds, fill, markdown, panels

from trimtab.runs.progress import return_text

PLOT = PAGE.with_name("few-steps.png")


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
    (figure, every), legend = panels([task.name for task in TASKS], 4, (13, 2.7)), {}
    labels = (AUTO, f"{PEER}SAC or DQN", f"{PEER}PPO")
    for axes, task in zip(every, TASKS, strict=True):
        steps = np.linspace(task.budget / 20, task.budget, 20)
        for learner, label, colour in zip((AUTO, *task.peers), labels, COLOURS, strict=False):
            if seeds := list(runs.get((task.name, learner), {}).values()):
                legend[label] = draw_seeds(axes, steps, seeds, colour, label)
        if (mark := _mark(task, runs)) is not None:
            legend["Mark"] = axes.axhline(mark, **MARK_STYLE)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def publish(runs: Runs) -> None:
    fill("few-steps", main_table(TASKS, runs))
    fill("units", units_table(runs))
    draw(runs, PLOT)
