"""One process's share of a run: from where it starts or resumes, to where it ends or is stopped."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from trimtab.agent.agent import Agent
from trimtab.config.run_settings import RunSettings
from trimtab.envs.adapters.parallel import Environment
from trimtab.errors import CheckpointError, TrimtabError
from trimtab.jobs.bookmark import Bookmark, Stretch, remove_bookmarks
from trimtab.jobs.folder import CHECKPOINT, EVENTS, METRICS, writing
from trimtab.jobs.interim import Scoreboard
from trimtab.jobs.logbook import Logbook
from trimtab.jobs.resuming import start_afresh
from trimtab.ranks import Ranks
from trimtab.runs.evaluation import Evaluation
from trimtab.runs.loop import Loop, open_loop
from trimtab.runs.progress import Report, report_interval
from trimtab.team.team import Team

_DEFAULT_SECONDS = 300
# Unless the user chose the interval, a large store is saved more rarely than that.
_WORK_PER_SAVE = 20


class Resumed(NamedTuple):
    steps: int
    not_restored: str | None
    """Why the environment starts new episodes, if it does."""


class Evaluated(NamedTuple):
    steps: int
    result: Evaluation
    is_best: bool


Listener = Callable[[Resumed | Evaluated], None]


class Job:
    """Every call is collective. Rank 0 writes, and with no `folder` nothing is written.

    Args:
        begin: Readies the folder, once the run is sure to start.
        evaluate: An interim evaluation.
        listen: Is told what happens besides reports.
    """

    def __init__(
        self,
        agent: Agent | Team,
        run: RunSettings,
        ranks: Ranks,
        folder: Path | None,
        *,
        begin: Callable[[], None],
        evaluate: Callable[[], Evaluation],
        listen: Listener,
    ) -> None:
        self._agent, self._run, self._ranks, self._folder = agent, run, ranks, folder
        self._begin, self._evaluate, self._listen = begin, evaluate, listen
        own = folder if ranks.rank == 0 else None
        events = own / EVENTS if own and run.tensorboard else None
        self._logbook = Logbook(agent, own and own / METRICS, events, writing)
        self._scoreboard = Scoreboard(own, self._logbook.events) if own else None
        self._stretch = Stretch(agent.steps)
        self._saved = agent.steps
        self._deadline = math.inf
        self._writing = False

    def train(
        self, env: Environment, steps: int, stop: Callable[[], bool], *, altered: bool
    ) -> Generator[Report, None, None]:
        """Train up to `steps` in all. `altered` says that a resumed run's environment differs."""
        bookmark = self._find_place() if any(self._ranks.each(self._agent.steps)) else None

        def pause() -> bool:
            return stop() or perf_counter() > self._deadline

        with open_loop(self._agent, env, steps, pause, done=self._agent.steps) as loop:
            loop.reset()
            if loop.done:
                self._listen(Resumed(loop.done, self._restore(loop, bookmark, altered)))
            self._set_deadline(0)
            try:
                yield from self._reports(loop, stop)
            except Exception as error:
                self._salvage(loop, error)
                raise

    def _find_place(self) -> Bookmark | None:
        agent, ranks, folder = self._agent, self._ranks, self._folder
        steps, bookmark = ranks.from_root(agent.steps), None
        with suppress(CheckpointError):  # The run can go on without it.
            bookmark = Bookmark.load(folder, steps, ranks.rank) if folder else None
        if not all(ranks.each(bookmark is not None)):
            bookmark = None
            start_afresh(agent, ranks)
        self._saved = agent.steps
        self._stretch = bookmark.stretch if bookmark else Stretch(agent.steps)
        with ranks.together():
            self._logbook.resume(self._stretch.start)
            if self._scoreboard and folder:
                self._scoreboard.resume(agent.steps)
                remove_bookmarks(folder, but=agent.steps)
        return bookmark

    def _restore(self, loop: Loop, bookmark: Bookmark | None, altered: bool) -> str | None:
        if bookmark is None:
            return "it was not saved with this checkpoint"
        reason = "its settings have changed" if altered else bookmark.restore(loop)
        if reason := next(filter(None, self._ranks.each(reason)), None):
            start_afresh(self._agent, self._ranks)
            loop.reset()
        return reason

    def _reports(self, loop: Loop, stop: Callable[[], bool]) -> Iterator[Report]:
        run, agent = self._run, self._agent
        rows = run.report_every or report_interval(loop.steps)
        intervals = rows, run.eval_every, run.checkpoint_every
        stopping = False
        while loop.done < loop.steps and not stopping:
            targets = [(loop.done // n + 1) * n if n else loop.steps for n in intervals]
            self._collect(loop, min(targets))
            row_due, evaluation_due, save_due = (loop.done >= min(t, loop.steps) for t in targets)
            stopping = loop.stopped and any(self._ranks.each(stop()))
            report = self._report() if row_due else None
            if ended := loop.done >= loop.steps:
                with self._ranks.together():
                    agent.abandon()
            if evaluation_due and run.eval_every:
                self._score()
            if save_due or loop.stopped:
                self._save(None if ended else loop)
            if stopping and not row_due:  # After the checkpoint, so a resumed run takes it back.
                report = self._report()
            if report:
                yield report

    def _collect(self, loop: Loop, target: int) -> None:
        start = perf_counter()
        try:
            loop.collect(target)
        finally:
            self._stretch.seconds += perf_counter() - start
        self._gather(loop)

    def _gather(self, loop: Loop) -> None:
        for episodes in self._ranks.each(loop.adapter.finished):
            self._stretch.episodes += episodes
        loop.adapter.finished.clear()

    @contextmanager
    def _writes(self) -> Iterator[None]:
        self._writing = True
        with self._ranks.together():
            self._begin()
            yield
        self._writing = False

    def _report(self) -> Report:
        stretch, self._stretch = self._stretch, Stretch(self._agent.steps)
        steps = self._agent.steps - stretch.start
        with self._writes():
            return self._logbook.report(stretch.episodes, steps, stretch.seconds)

    def _score(self) -> None:
        result = self._evaluate()
        with self._writes():
            is_best = bool(self._scoreboard and self._scoreboard.add(self._agent, result))
        self._listen(Evaluated(self._agent.steps, result, is_best))

    def _save(self, loop: Loop | None) -> None:
        """With the `loop`, its episodes can be taken up again."""
        if self._folder is None:
            return
        start = perf_counter()
        with self._writes():
            self._logbook.sync()
            try:
                if loop:
                    Bookmark.of(loop, self._stretch).save(self._folder, loop)
                self._agent.save(self._folder / CHECKPOINT)
            except TrimtabError:
                self._tidy(self._saved)
                raise
            self._saved = self._agent.steps
            self._tidy(self._saved if loop else None)
        self._set_deadline(perf_counter() - start)

    def _tidy(self, steps: int | None) -> None:
        if self._folder and self._ranks.rank == 0:
            remove_bookmarks(self._folder, but=steps)

    def _set_deadline(self, saving: float) -> None:
        if self._folder:
            seconds = self._run.checkpoint_seconds or max(_DEFAULT_SECONDS, _WORK_PER_SAVE * saving)
            self._deadline = perf_counter() + seconds

    def _salvage(self, loop: Loop, error: Exception) -> None:
        """Save what was learned before a failure, unless it was writing that failed."""
        if self._folder is None:
            return
        if not self._writing and any(self._ranks.each(self._agent.steps > self._saved)):
            with suppress(TrimtabError):  # The first failure is the one to tell.
                self._gather(loop)
                if self._ranks.from_root(self._agent.steps > self._stretch.start):
                    self._report()
                with self._ranks.together():
                    self._agent.abandon()
                self._save(None)
        if self._saved:
            error.add_note(
                f"The agent is saved as of step {self._saved:,} in {self._folder / CHECKPOINT}, "
                "and --resume goes on from there."
            )
