"""The tables and plots that benchmarks print, and write into the docs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")
MARK_STYLE = {"color": "#555555", "lw": 0.8, "ls": "--"}


def verdict(met: bool) -> str:
    return "ok" if met else "MISS"


def count_text(number: float) -> str:
    return f"{number / 1e6:g}M" if number >= 1e6 else f"{number / 1e3:g}k" if number else "0"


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


def panels(titles: Sequence[str], columns: int, size: tuple[float, float]) -> tuple[Any, list[Any]]:
    """A figure of returns over steps, and its axes. `size` is that of a row."""
    from matplotlib.figure import Figure

    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(size[0], size[1] * rows), layout="constrained")
    figure.supxlabel("steps")
    figure.supylabel("episode return")
    for number, title in enumerate(titles, 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.xaxis.set_major_formatter(lambda value, _: count_text(value))
        axes.set_title(title, loc="left", fontsize=11)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def draw_seeds(axes: Any, steps: np.ndarray, runs: Sequence[Any], colour: str, label: str) -> Any:
    """The median curve, a band from the worst seed to the best, and the median greedy score."""
    curves = [np.interp(steps, *np.array(run.curve).T) for run in runs]
    low, middle, high = np.quantile(curves, [0, 0.5, 1], axis=0)
    (line,) = axes.plot(steps, middle, color=colour, lw=1.5, label=label)
    axes.fill_between(steps, low, high, color=colour, alpha=0.15, lw=0)
    score = median(run.score for run in runs)
    axes.plot(steps[-1], score, "D", color=colour, ms=6, mec="white", zorder=3)
    return line
