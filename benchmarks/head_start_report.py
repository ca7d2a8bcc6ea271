"""Turn head_start.py's stored runs into the tables of docs/results.md, and hold them to marks."""

from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

from reporting import fill, markdown
from run_files import read_runs

from trimtab.runs.progress import return_text

Figures = dict[str, Any]
Seeds = Mapping[int, Figures]


def stored_runs(path: Path) -> dict[str, dict[int, Figures]]:
    runs: dict[str, dict[int, Figures]] = {}
    for figures in read_runs(path):
        runs.setdefault(figures.pop("trial"), {})[figures.pop("seed")] = figures
    return runs


def _copied(run: Figures) -> float:
    return (run["copy"] - run["nothing"]) / (run["controller"] - run["nothing"])


_EACH_SEED: dict[str, Callable[[Figures], bool]] = {
    "baseline": lambda run: run["final"] > run["controller"] and run["worst"] <= 0.1,
    "imitation": lambda run: _copied(run) >= 0.95 and run["worst"] <= 0.25,
    "offline": lambda run: run["final"] > run["log"],
    "estimates": lambda run: run["correlation"] >= 0.8 and not run["stray"],
    "cost": lambda run: run["cost"] <= 1.1,
}


def misses(trial: str, seeds: Seeds) -> bool:
    """Every seed must meet its mark. Steps to a score vary widely, so their medians are held."""
    kind, runs = trial.split()[0], seeds.values()
    if kind == "share":
        return 2 * median(run["with"] for run in runs) > median(run["without"] for run in runs)
    return not all(map(_EACH_SEED[kind], runs))


def _cell(key: str, form: Callable[[Any], str] = return_text) -> Callable[[Figures], str]:
    return lambda run: form(run[key])


_WORST = _cell("worst", "{:z.0%}".format)
_COLUMNS: dict[str, dict[str, Callable[[Figures], str]]] = {
    "baseline": {
        "Controller": _cell("controller"),
        "After 3,000 steps": _cell("final"),
        "Worst stretch": _WORST,
    },
    "imitation": {
        "Controller": _cell("controller"),
        "The copy": _cell("copy"),
        "On the scale": lambda run: f"{_copied(run):.1%}",
        "After 3,000 steps": _cell("final"),
        "Worst stretch": _WORST,
    },
    "share": {
        "Steps without the log": _cell("without", "{:,.0f}".format),
        "Steps with it": _cell("with", "{:,.0f}".format),
    },
    "offline": {"The log's mean": _cell("log"), "IQL": _cell("final")},
    "estimates": {
        "Rank correlation": _cell("correlation", "{:.1f}".format),
        "Mean error": _cell("error", "{:z.0%}".format),
        "Trusted, of five": _cell("trusted", "{:.0f}".format),
        "Stray one trusted": _cell("stray", lambda trusted: "yes" if trusted else "no"),
    },
    "cost": {
        "Cost flat out": _cell("free", "{:.2f}".format),
        "Cost with the limit": _cell("cost", "{:.2f}".format),
        "Return": _cell("final"),
    },
}


def tables(runs: Mapping[str, Seeds]) -> dict[str, str]:
    rows: dict[str, list[dict[str, str]]] = {}
    for trial, seeds in sorted(runs.items()):
        kind, name = trial.split(" ", 1)
        row = {"Task": name.replace(" ", ", ") + " (a miss)" * misses(trial, seeds)}
        for title, cell in _COLUMNS[kind].items():
            cells = [cell(run) for _, run in sorted(seeds.items())]
            row[title] = " / ".join(cells if len(set(cells)) > 1 else cells[:1])
        rows.setdefault(kind, []).append(row)
    return {kind: markdown(each) for kind, each in rows.items()}


def publish(runs: Mapping[str, Seeds]) -> None:
    for kind, table in tables(runs).items():
        fill(kind, table)
