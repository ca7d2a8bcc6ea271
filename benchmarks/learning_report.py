"""Turn learning.py's stored runs into the tables and the plot of docs/results.md."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from statistics import median

import numpy as np
from learning_tasks import SEEDS, TABLES, TASKS, Run, Task, stored_runs
from reporting import COLOURS, MARK_STYLE, PAGE, count_text, draw_seeds, fill, markdown, panels

from trimtab.runs.progress import return_text

PLOT = PAGE.with_suffix(".png")

Results = Mapping[Task, Sequence[Run]]
"""The tasks that have all of their reported seeds."""


def complete_results(path: Path) -> Results:
    stored = {task: stored_runs(task, path) for task in TASKS}
    return {
        task: [runs[seed] for seed in SEEDS]
        for task, runs in stored.items()
        if runs.keys() >= set(SEEDS)
    }


def misses(task: Task, runs: Sequence[Run]) -> bool:
    return bool(
        (task.mark is not None and not median(run.score for run in runs) >= task.mark)
        or (task.most_steps and any(run.steps > task.most_steps for run in runs))
        or (task.most_episodes and any(run.episodes > task.most_episodes for run in runs))
        or any(run.illegal for run in runs)
    )


def _mark(task: Task) -> str:
    if task.mark is None:
        return ""
    if task.most_episodes:
        return f"{task.mark:,} in {count_text(task.most_episodes)} episodes"
    return f"{task.mark:,}" + (f" in {count_text(task.most_steps)}" if task.most_steps else "")


def _row(task: Task, runs: Sequence[Run] | None) -> dict[str, str]:
    row = {"Environment": task.env, "Algorithm": task.label}
    if runs is None:
        return row | {"Median": "not measured"}
    steps = count_text(runs[0].steps)
    if task.most_episodes:
        steps += f" (at most {max(run.episodes for run in runs):,} episodes)"
    score = return_text(median(run.score for run in runs))
    row |= {
        "Steps": steps,
        "Median": f"**{score}**" + " (a miss)" * misses(task, runs),
        "Each seed": " / ".join(return_text(run.score) for run in runs),
        "Mark": _mark(task),
        "Published": task.published,
    }
    if task.audited:
        illegal, actions = sum(run.illegal for run in runs), sum(run.actions for run in runs)
        row["Illegal actions"] = f"{illegal:,} of {actions:,}"
    return row


def table(tasks: Sequence[Task], results: Results) -> str:
    return markdown([_row(task, results.get(task)) for task in tasks])


def draw(results: Results, path: Path) -> None:
    by_env = {env: list(tasks) for env, tasks in groupby(results, lambda task: task.env)}
    figure, every = panels(list(by_env), 3, (12, 2.9))
    for axes, tasks in zip(every, by_env.values(), strict=True):
        for task, colour in zip(tasks, COLOURS, strict=False):
            steps = np.array(results[task][0].curve)[:, 0]
            draw_seeds(axes, steps, results[task], colour, task.label)
        for mark in {task.mark for task in tasks} - {None}:
            axes.axhline(mark, **MARK_STYLE)
        lengths = [results[task][0].steps for task in tasks]
        if max(lengths) > 10 * min(lengths):
            formatter = axes.xaxis.get_major_formatter()
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(formatter)
        axes.legend(frameon=False, fontsize=9, loc="best")
    figure.savefig(path, dpi=100)


def publish(results: Results) -> None:
    for name, tasks in TABLES.items():
        fill(name, table(tasks, results))
    if results:
        draw(results, PLOT)
