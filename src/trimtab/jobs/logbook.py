"""A run's reports, and where they go: a table, and TensorBoard if it is asked for."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from trimtab.agent.agent import Agent
from trimtab.jobs.events import EventLog
from trimtab.jobs.folder import writing
from trimtab.jobs.metrics_log import MetricsLog, Row, report_cells
from trimtab.ranks import Ranks
from trimtab.runs.progress import Episode, Report, Reporter
from trimtab.team.team import Team

Guard = Callable[[Path], AbstractContextManager[None]]
"""What to write a path under. It deals with an `OSError`."""


@dataclass
class Stretch:
    """The part of a run since the last row of its metrics, which was at `start` steps."""

    start: int
    seconds: float = 0.0
    episodes: list[Episode] = field(default_factory=list)


class Logbook:
    """Gathers episodes into `stretch`, and makes a row of them when asked."""

    def __init__(
        self, agent: Agent | Team, table: Path | None, events: Path | None, guard: Guard
    ) -> None:
        self.table = MetricsLog(table) if table else None
        self.events = EventLog(events) if events else None
        self.stretch = Stretch(agent.steps)
        self._agent, self._reporter, self._guard = agent, Reporter(agent), guard
        self._earlier: Row = {}

    def resume(self, steps: int) -> None:
        """Forget what came after `steps`. Totals go on from the last row that is left."""
        if self.events:
            self.events.resume(steps)
        if self.table:
            with writing(self.table.path):
                self._earlier = self.table.resume(steps)

    def gather(self, finished: list[Episode], ranks: Ranks) -> None:
        """Take over every rank's `finished` episodes, and empty that list. Collective."""
        for episodes in ranks.each(finished):
            self.stretch.episodes += episodes
        finished.clear()

    def report(self) -> Report:
        """Write the row of the stretch, and start the next."""
        ended, self.stretch = self.stretch, Stretch(self._agent.steps)
        steps = self.stretch.start - ended.start
        report = self._reporter.report(ended.episodes, steps, ended.seconds)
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
