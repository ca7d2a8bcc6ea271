"""Learning curves: one run's, and several side by side. No text is read as mathematics."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trimtab.errors import ConfigError, TrimtabError, reason_of
from trimtab.files.replacing import replace_bytes
from trimtab.files.text import printable
from trimtab.jobs.curves import EVALUATION, Curve, column, rows_if_any
from trimtab.jobs.folder import CURVE, EVALUATIONS, METRICS
from trimtab.runs.evaluation import Evaluation
from trimtab.runs.progress import return_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from trimtab.jobs.comparison import Setting

BANDS = {"range": "lowest to highest run", "std": "± one standard deviation"}

_AXES = {
    "return_mean": "episode return",
    "length_mean": "episode length",
    EVALUATION: "greedy return",
}
_TRAINING, _EVALUATION, _INK = "#2a6fb0", "#d1600f", "#444444"
_COLOURS = (_TRAINING, _EVALUATION, "#1b9468", "#b8488f", "#7a5cc2", "#b39200", "#3fb2d6", _INK)
_DASHES = ("-", "--", ":", "-.")
_FORMATS = (".png", ".svg", ".pdf")
_FEW_POINTS, _LONGEST_LABEL, _LEGEND_CHARACTERS = 20, 90, 105


def plot_curve(
    folder: Path, title: str, evaluation: Evaluation | None = None, to_beat: float | None = None
) -> None:
    """Draw a run's training return and its evaluations, as curve.png in its folder."""
    rows, interim = rows_if_any(folder / METRICS), rows_if_any(folder / EVALUATIONS)
    end = rows[-1]["steps"] if rows else 0
    with _chart(folder / CURVE, title, "steps", "episode return") as axes:
        steps, mean, low, high = column(rows, "steps", "return_mean", "return_min", "return_max")
        if len(steps):
            marker = "." if len(steps) < _FEW_POINTS else None
            axes.plot(steps, mean, color=_TRAINING, lw=1.6, marker=marker, label="training: mean")
            if (high > low).any():
                band = "worst to best episode"
                axes.fill_between(steps, low, high, color=_TRAINING, alpha=0.15, lw=0, label=band)
        else:
            note = "No episode ended during training."
            axes.text(0.5, 0.6, note, transform=axes.transAxes, ha="center", color=_INK)
        if interim:
            points = column(interim, "steps", "return_mean")
            axes.plot(*points, color=_EVALUATION, lw=1, marker=".", label="greedy, on the way")
        if evaluation is not None:
            spot, label = (end, evaluation.mean, evaluation.std), f"greedy: {evaluation}"
            axes.errorbar(*spot, fmt="D", color=_EVALUATION, capsize=3, label=label)
        _draw_line(axes, to_beat)
        axes.set_xlim(0, max(end, 1) * 1.03)
        _legend(axes, *axes.get_legend_handles_labels())


def _draw_line(axes: "Axes", to_beat: float | None) -> list[Any]:
    if to_beat is None:
        return []
    label = f"to beat: {return_text(to_beat)}"
    return [axes.axhline(to_beat, color=_INK, ls="--", lw=1, label=label)]


def plot_curves(
    path: Path,
    curves: Sequence[Curve],
    title: str,
    x: str,
    y: str,
    band: str,
    limits: tuple[float | None, float | None] = (None, None),
    to_beat: float | None = None,
) -> None:
    with _chart(path, title, x, _AXES.get(y, y)) as axes:
        lines = []
        for number, curve in enumerate(curves):
            turn, place = divmod(number, len(_COLOURS))
            colour, dashes = _COLOURS[place], _DASHES[turn % len(_DASHES)]
            marker = "." if len(curve.x) < _FEW_POINTS else None
            lines += axes.plot(curve.x, curve.mean, color=colour, ls=dashes, lw=1.6, marker=marker)
            if curve.runs > 1:
                axes.fill_between(curve.x, curve.low, curve.high, color=colour, alpha=0.16, lw=0)
        if any(curve.runs > 1 for curve in curves):
            note = f"band: {BANDS[band]}"
            axes.annotate(
                note,
                (1, 0),
                (0, -26),
                "axes fraction",
                "offset points",
                ha="right",
                va="center",
                color=_INK,
                fontsize=8,
            )
        axes.set_xlim(0, max(np.max(curve.x) for curve in curves) * 1.02 or 1)
        marks = _draw_line(axes, to_beat)
        low, high = limits
        if low is not None and high is None:  # The margin above must suit the narrower range.
            top = max(np.max(curve.high) for curve in curves)
            high = top + 0.05 * (top - low) if top > low else None
        axes.set_ylim(low, high)
        labels = [curve.legend for curve in curves] + [mark.get_label() for mark in marks]
        _legend(axes, lines + marks, labels)


def plot_scores(path: Path, settings: Sequence["Setting"], title: str, score: str) -> None:
    """A row for each setting: its seeds, their interquartile mean, and its interval."""
    with _chart(path, title, score, "") as axes:
        for row, setting in enumerate(settings):
            (value, low, high), seeds = setting.estimate, setting.scores
            axes.plot(seeds, np.full(len(seeds), row), "o", color=_INK, alpha=0.45, ms=4)
            axes.vlines(value, row - 0.25, row + 0.25, color=_EVALUATION, lw=2.5)
            if setting.has_interval:
                axes.barh(row, high - low, 0.4, low, color=_TRAINING, alpha=0.3)
        axes.use_sticky_edges = False
        axes.set_yticks(range(len(settings)), [_label(setting.label) for setting in settings])
        axes.set_ylim(len(settings) - 0.5, -0.5)
        axes.set_xlabel(f"{score}: seeds, interquartile mean and 95% interval")
        figure: Any = axes.figure
        figure.set_figheight(1.4 + 0.5 * len(settings))


def check_format(out: Path) -> None:
    if out.suffix.lower() not in _FORMATS:
        raise ConfigError(f"--out: expected a name that ends in {', '.join(_FORMATS)}; got {out}.")


@contextmanager
def picture_at(out: Path) -> Iterator[Path]:
    """The file of a command's `--out`, whose folder is made when it is drawn."""
    try:
        yield out.expanduser()
    except OSError as error:
        raise TrimtabError(f"cannot write {out}: {reason_of(error)}.") from None


@contextmanager
def _chart(path: Path, title: str, x: str, y: str) -> Iterator["Axes"]:
    # A bare Figure needs no display, and leaves pyplot's global state alone.
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    plain: Any = {
        "text.parse_math": False,
        "text.usetex": False,
        "axes.formatter.use_mathtext": False,
    }
    with rc_context(plain), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(7.5, 4.4), layout="constrained")
        axes = figure.subplots()
        axes.set_title(_label(title), loc="left")
        axes.set(xlabel=_label(x), ylabel=_label(y))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        yield axes
        figure.savefig(picture := io.BytesIO(), dpi=140, format=path.suffix[1:].lower())
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_bytes(path, picture.getvalue())


def _legend(axes: "Axes", handles: Sequence[object], labels: Sequence[str]) -> None:
    if not labels:
        return
    figure: Any = axes.figure
    widths = [len(_label(label)) + 8 for label in labels]
    columns = (
        len(labels) if sum(widths) <= _LEGEND_CHARACTERS else _LEGEND_CHARACTERS // max(widths)
    )
    figure.set_figheight(figure.get_figheight() + 0.2 * ((len(labels) - 1) // columns))
    # Matplotlib drops a label that starts with an underscore, so they go in afterwards.
    blank = ["-"] * len(labels)
    legend = figure.legend(
        handles, blank, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(_label(label))


def _label(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_LABEL else f"…{text[1 - _LONGEST_LABEL :]}"
