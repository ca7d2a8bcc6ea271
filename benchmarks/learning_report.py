"""Turn learning.py's stored runs into the tables and the plot of docs/results.md."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from statistics import median

import numpy as np
from learning_tasks import SEEDS, TABLES, TASKS, Run, Task, stored_runs

from trimtab.runs.progress import return_text

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
PLOT = PAGE.with_suffix(".png")

Results = Mapping[Task, Sequence[Run]]
"""The tasks that have all of their reported seeds."""

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")
_PANELS_IN_A_ROW = 3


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


def count_text(number: float) -> str:
    return f"{number / 1e6:g}M" if number >= 1e6 else f"{number / 1e3:g}k" if number else "0"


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


def markdown(rows: Sequence[Mapping[str, str]]) -> str:
    """A table, without the columns that would be empty."""
    columns = [name for name in max(rows, key=len) if any(row.get(name) for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def fill(name: str, text: str, page: Path = PAGE) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->`."""
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    filled, found = block.subn(
        lambda match: f"{match[1]}{text}\n{match[2]}", page.read_text("utf-8")
    )
    if found != 1:
        raise SystemExit(f"{page} needs one <!-- {name} --> block, and has {found}.")
    page.write_text(filled, "utf-8")


def draw(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    panels = [(env, list(tasks)) for env, tasks in groupby(results, lambda task: task.env)]
    rows = -(-len(panels) // _PANELS_IN_A_ROW)
    figure = Figure(figsize=(12, 2.9 * rows), layout="constrained")
    for number, (env, tasks) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, _PANELS_IN_A_ROW, number)
        for task, colour in zip(tasks, COLOURS, strict=False):
            steps = np.array(results[task][0].curve)[:, 0]
            curves = [np.interp(steps, *np.array(run.curve).T) for run in results[task]]
            low, middle, high = np.quantile(curves, [0, 0.5, 1], axis=0)
            axes.plot(steps, middle, color=colour, lw=1.5, label=task.label)
            axes.fill_between(steps, low, high, color=colour, alpha=0.15, lw=0)
            score = median(run.score for run in results[task])
            axes.plot(steps[-1], score, "D", color=colour, ms=6, mec="white", zorder=3)
        for mark in {task.mark for task in tasks} - {None}:
            axes.axhline(mark, color="#555555", lw=0.8, ls="--")
        lengths = [results[task][0].steps for task in tasks]
        if max(lengths) > 10 * min(lengths):
            axes.set_xscale("log")
        axes.xaxis.set_major_formatter(lambda value, _: count_text(value))
        axes.set_title(env, loc="left", fontsize=11)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=9, loc="best")
    figure.supxlabel("steps")
    figure.supylabel("episode return")
    figure.savefig(path, dpi=100)


def publish(results: Results) -> None:
    for name, tasks in TABLES.items():
        fill(name, table(tasks, results))
    if results:
        draw(results, PLOT)
