"""Training progress: a bar on a terminal, and plain lines anywhere else."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from rich.console import RenderableType
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from trimtab.cli import screen
from trimtab.runs.progress import Report, return_text

_LINES = 20
_MOST_SECONDS_BETWEEN_LINES = 30


def show_progress(
    reports: Iterable[Report], total: int, steps_now: Callable[[], int]
) -> Report | None:
    """Take every report, and give the last."""
    with progress_bar(total, steps_now, "starting") as bar:
        if bar is None:
            return _print_lines(reports, total, steps_now())
        report = None
        for report in reports:
            bar.describe(report)
        return report


@contextmanager
def progress_bar(total: int, done: Callable[[], int], text: str) -> Iterator["_Bar | None"]:
    """None where the output is not a terminal that can draw one."""
    console = screen.console()
    if not console.is_terminal or console.is_dumb_terminal:
        yield None
        return
    with _Bar(total, done, text) as bar, screen.sharing(bar.console):
        yield bar


def duration_text(seconds: float) -> str:
    if seconds >= 100:
        return str(timedelta(seconds=round(seconds)))
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds:.2f} s"


def _print_lines(reports: Iterable[Report], total: int, start: int) -> Report | None:
    part, seconds, report = start * _LINES // total, monotonic(), None
    for report in reports:
        reached = report.steps * _LINES // total
        if reached > part or monotonic() - seconds > _MOST_SECONDS_BETWEEN_LINES:
            part, seconds = reached, monotonic()
            screen.show(f"{report.steps * 100 // total}%", report)
    return report


class _Bar(Progress):
    def __init__(self, total: int, done: Callable[[], int], text: str) -> None:
        self._done = done
        super().__init__(
            BarColumn(bar_width=20),
            TextColumn("{task.completed:,}/{task.total:,}"),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(compact=True),
            console=screen.console(),
            refresh_per_second=4,
            transient=True,
        )
        self._task = self.add_task(text, total=total, completed=done())

    def describe(self, report: Report) -> None:
        mean = "-" if math.isnan(report.mean_return) else return_text(report.mean_return)
        text = f" return {mean:<8} {report.steps_per_second:>6,.0f} steps/s"
        self.update(self._task, description=text)

    def get_renderables(self) -> Iterable[RenderableType]:
        # Reports may be minutes apart, so the count is read afresh for each frame.
        for task in self.task_ids:
            self.update(task, completed=self._done())
        return super().get_renderables()
