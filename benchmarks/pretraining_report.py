"""Turn pretraining.py's stored runs into the tables and the plot of docs/pretraining.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pretraining_tasks import TASKS
from reporting import fill, markdown
from run_files import read_runs

from trimtab.maths.intervals import bootstrap, interquartile_mean

PAGE = Path(__file__).parents[1] / "docs" / "pretraining.md"
NEARLY = 0.95
"""The share of the scratch agent's final return that counts as reaching it."""
_DRAWN = ("scratch", "SPR", "SGI", "shifted", "true cell")

Methods = Mapping[str, Mapping[int, Any]]


def stored_runs(path: Path) -> dict[str, dict[str, dict[int, Any]]]:
    runs: dict[str, dict[str, dict[int, Any]]] = {}
    for run in read_runs(path):
        runs.setdefault(run["task"], {}).setdefault(run["method"], {})[run["seed"]] = run
    return runs


def _curves(seeds: Mapping[int, Any]) -> tuple[np.ndarray, np.ndarray]:
    returns = np.array([run["returns"] for run in seeds.values()])
    return next(iter(seeds.values()))["every"] * np.arange(1, returns.shape[1] + 1), returns


def _text(form: str, statistic: Any, *samples: np.ndarray) -> str:
    return "{} ({} to {})".format(*(format(x, form) for x in bootstrap(statistic, *samples)))


def _pixel_table(methods: Methods) -> str:
    target = NEARLY * interquartile_mean(_curves(methods["scratch"])[1][:, -4:].mean(axis=1))

    def steps_to_target(seeds: Mapping[int, Any]) -> np.ndarray:
        """A run that never gets there counts with all its steps."""
        steps, returns = _curves(seeds)
        return np.where(returns >= target, steps, steps[-1]).min(axis=1)

    def ratio(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        return interquartile_mean(ours) / interquartile_mean(theirs)

    scratch = steps_to_target(methods["scratch"])
    return markdown(
        [
            {
                "Method": name,
                "Seeds": str(len(seeds)),
                "Mean return": _text(".2f", interquartile_mean, _curves(seeds)[1].mean(axis=1)),
                "Steps to the target": _text(",.0f", interquartile_mean, steps_to_target(seeds)),
                "As a share of scratch's": ""
                if name == "scratch"
                else _text(".2f", ratio, steps_to_target(seeds), scratch),
            }
            for name, seeds in methods.items()
        ]
    )


def _field_table(methods: Methods) -> str:
    return markdown(
        [
            {
                "Method": name,
                "Seeds": str(len(seeds)),
                "Mean return": _text(".1f", interquartile_mean, _curves(seeds)[1].mean(axis=1)),
                "Final return": _text(".1f", interquartile_mean, _curves(seeds)[1][:, -1]),
            }
            for name, seeds in methods.items()
        ]
    )


def tables(runs: Mapping[str, Methods]) -> dict[str, str]:
    return {task: (_pixel_table if task in TASKS else _field_table)(x) for task, x in runs.items()}


def publish(runs: Mapping[str, Methods]) -> None:
    from matplotlib.figure import Figure

    for task, table in tables(runs).items():
        fill(task, table, PAGE)
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, (key, task) in zip(figure.subplots(1, len(TASKS)), TASKS.items(), strict=True):
        for name in _DRAWN:
            steps, returns = _curves(runs[key][name])
            axes.plot(steps, interquartile_mean(returns.T), label=name)
        axes.set(title=task.name, xlabel="steps", ylabel="greedy return")
    axes.legend(frameon=False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=110)
