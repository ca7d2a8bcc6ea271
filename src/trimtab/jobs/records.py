"""What a run writes into its folder as it goes: rows, interim evaluations and checkpoints."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from trimtab.agent.agent import Agent
from trimtab.config.run_settings import RunSettings
from trimtab.jobs.due import SLOW_SECONDS, Due
from trimtab.jobs.folder import CHECKPOINT, DRAFT, EVENTS, METRICS, RunFolder, writing
from trimtab.jobs.interim import Scoreboard
from trimtab.jobs.logbook import Logbook, Stretch
from trimtab.ranks import Ranks
from trimtab.runs.evaluation import Evaluation
from trimtab.runs.progress import Report
from trimtab.team.team import Team

_USUAL_CHECKPOINT_SECONDS = 300


class Resumed(NamedTuple):
    steps: int
    not_restored: str | None
    """Why the environment starts new episodes, if it does."""


class Evaluated(NamedTuple):
    steps: int
    result: Evaluation
    is_best: bool


Event = Resumed | Evaluated | tuple[str, str]
"""The last is a label and a text."""
Listener = Callable[[Event], None]


class Records:
    """Every call is collective. Rank 0 writes, and with no `folder` nothing is written.

    Args:
        own: The same folder, on the rank that holds it.
        config: Gives what config.yaml is to hold.
        evaluate: An interim evaluation.
        listen: Is told what happens besides reports.

    Attributes:
        saved, scored: The steps at the last checkpoint, and at the evaluation that a resumed run
            found last.
        is_writing: Stays true if writing fails.
    """

    def __init__(
        self,
        agent: Agent | Team,
        run: RunSettings,
        ranks: Ranks,
        folder: Path | None,
        *,
        own: RunFolder | None,
        config: Callable[[], dict[str, Any]],
        evaluate: Callable[[], Evaluation],
        listen: Listener,
    ) -> None:
        self.agent, self.run, self.ranks, self.folder = agent, run, ranks, folder
        self.own, self._config, self._evaluate, self.listen = own, config, evaluate, listen
        events = own.path / EVENTS if own and run.tensorboard else None
        self.logbook = Logbook(agent, own.path / METRICS if own else None, events, writing)
        self._scoreboard = Scoreboard(own.path, self.logbook.events) if own else None
        self.due = Due(run, agent.steps, _USUAL_CHECKPOINT_SECONDS)
        self.saved = self.scored = agent.steps
        self.evaluates_slowly = True  # Until one has been timed.
        self.is_writing = False

    def resume(self, stretch: Stretch) -> None:
        """Forget what was written after the checkpoint."""
        self.saved, self.logbook.stretch = self.agent.steps, stretch
        self.due = Due(self.run, self.saved, _USUAL_CHECKPOINT_SECONDS)
        with self.ranks.together():
            scored = self._scoreboard.resume(self.saved) if self._scoreboard else 0
            self.logbook.resume(stretch.start)
        self.scored = self.ranks.from_root(scored)

    @contextmanager
    def _writes(self) -> Iterator[None]:
        self.is_writing = True
        with self.ranks.together():
            self.begin()
            yield
        self.is_writing = False

    def begin(self) -> None:
        """By now the run is sure to start, and the config's sizes follow the streams."""
        own = self.own
        if self.ranks.from_root(own and own.replaces) and self.folder:
            self.agent.save(self.folder / DRAFT)
        if own and not own.begun:
            own.begin(self._config())

    def report(self) -> Report:
        self.due.logged(self.agent.steps)
        with self._writes():
            return self.logbook.report()

    def score(self) -> None:
        start = perf_counter()
        result = self._evaluate()
        self.evaluates_slowly = self.ranks.from_root(perf_counter() - start > SLOW_SECONDS)
        with self._writes():
            is_best = bool(self._scoreboard and self._scoreboard.add(self.agent, result))
        self.listen(Evaluated(self.agent.steps, result, is_best))

    def save(self, write: Callable[[Path], None]) -> None:
        """`write` is given the checkpoint's path."""
        with self.due.saving(self.agent.steps), self._writes():
            if self.folder is not None:
                self.logbook.sync()
                write(self.folder / CHECKPOINT)
                self.saved = self.agent.steps

    def tell_what_is_saved(self, error: BaseException) -> None:
        if self.saved and self.folder:
            error.add_note(
                f"The agent is saved as of step {self.saved:,} in {self.folder / CHECKPOINT}, "
                "and --resume goes on from there."
            )
