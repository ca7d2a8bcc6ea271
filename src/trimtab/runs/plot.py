"""The learning curve."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trimtab.runs.evaluation import Evaluation
from trimtab.runs.metrics_log import Row

_TRAINING, _EVALUATION, _INK = "#2a6fb0", "#d1600f", "#444444"


def plot_curve(
    path: Path, title: str, rows: Sequence[Row], evaluation: Evaluation | None = None
) -> None:
    """Draw the training return from the rows of a metrics.csv, and the final evaluation."""
    # A bare Figure needs no display, and leaves pyplot's global state alone.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    keys = ("steps", "return_mean", "return_min", "return_max")
    table = np.array([[row[key] for key in keys] for row in rows]).reshape(-1, len(keys))
    steps, mean, low, high = table[np.isfinite(table[:, 1])].T
    end = table[-1, 0] if rows else 0
    if len(steps):
        marker = "." if len(steps) < 20 else None
        axes.plot(steps, mean, color=_TRAINING, lw=1.6, marker=marker, label="training: mean")
        if (high > low).any():
            band = "worst to best episode"
            axes.fill_between(steps, low, high, color=_TRAINING, alpha=0.15, lw=0, label=band)
    else:
        note = "No episode ended during training."
        axes.text(0.5, 0.6, note, transform=axes.transAxes, ha="center", color=_INK)
    if evaluation is not None:
        label = f"greedy: {evaluation}"
        axes.errorbar(
            end, evaluation.mean, evaluation.std, fmt="D", color=_EVALUATION, capsize=3, label=label
        )
    axes.set_title(title, loc="left", parse_math=False)
    axes.set(xlabel="steps", ylabel="episode return", xlim=(0, max(end, 1) * 1.03))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if len(steps) or evaluation is not None:
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    figure.savefig(path, dpi=140)
