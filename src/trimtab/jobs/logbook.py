"""A run's reports, and where they go: a table, and TensorBoard if it is asked for."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from trimtab.agent.agent import Agent
from trimtab.jobs.events import EventLog
from trimtab.jobs.folder import writing
from trimtab.jobs.metrics_log import MetricsLog, Row, report_cells
from trimtab.runs.progress import Episode, Report, Reporter
from trimtab.team.team import Team

Guard = Callable[[Path], AbstractContextManager[None]]
"""What to write a path under. It deals with an `OSError`."""


class Logbook:
    def __init__(
        self, agent: Agent | Team, table: Path | None, events: Path | None, guard: Guard
    ) -> None:
        self.table = MetricsLog(table) if table else None
        self.events = EventLog(events) if events else None
        self._reporter, self._guard = Reporter(agent), guard
        self._earlier: Row = {}

    def resume(self, steps: int) -> None:
        """Forget what came after `steps`. Totals go on from the last row that is left."""
        if self.events:
            self.events.resume(steps)
        if self.table:
            with writing(self.table.path):
                self._earlier = self.table.resume(steps)

    def report(self, finished: Sequence[Episode], steps: int, seconds: float) -> Report:
        """Write a row for the latest `steps`, in which these episodes ended."""
        report = self._reporter.report(finished, steps, seconds)
        report = replace(
            report,
            episodes=report.episodes + int(self._earlier.get("episodes", 0)),
            seconds=report.seconds + self._earlier.get("seconds", 0.0),
        )
        if self.table:
            with self._guard(self.table.path):
                self.table.add(report_cells(report))
        if self.events:
            with self._guard(self.events.folder):
                self.events.add(report_cells(report))
        return report

    def sync(self) -> None:
        if self.table:
            with self._guard(self.table.path):
                self.table.sync()
