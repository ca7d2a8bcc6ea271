"""One process's share of a run: from where it starts or resumes, to where it ends or is stopped."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from trimtab.agent.agent import Agent
from trimtab.config.run_settings import RunSettings
from trimtab.envs.adapters.parallel import Environment
from trimtab.errors import CheckpointError, TrimtabError
from trimtab.jobs.bookmark import Bookmark, remove_bookmarks
from trimtab.jobs.due import SLOW_SECONDS, Due, next_multiple
from trimtab.jobs.folder import CHECKPOINT, DRAFT, EVENTS, METRICS, RunFolder, writing
from trimtab.jobs.interim import Scoreboard
from trimtab.jobs.logbook import Logbook, Stretch
from trimtab.jobs.resuming import start_afresh
from trimtab.ranks import Ranks
from trimtab.runs.evaluation import Evaluation
from trimtab.runs.loop import Loop, open_loop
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


Listener = Callable[[Resumed | Evaluated], None]


class Job:
    """Every call is collective. Rank 0 writes, and with no `folder` nothing is written.

    Args:
        own: The same folder, on the rank that holds it.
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
        own: RunFolder | None,
        evaluate: Callable[[], Evaluation],
        listen: Listener,
    ) -> None:
        self._agent, self._run, self._ranks, self._folder = agent, run, ranks, folder
        self._own, self._evaluate, self._listen = own, evaluate, listen
        events = own.path / EVENTS if own and run.tensorboard else None
        self._logbook = Logbook(agent, own.path / METRICS if own else None, events, writing)
        self._scoreboard = Scoreboard(own.path, self._logbook.events) if own else None
        self._saved = self._scored = agent.steps
        self._evaluates_slowly = True  # Until one has been timed.
        self._writing = False

    def train(
        self, env: Environment, steps: int, stop: Callable[[], bool], *, altered: bool
    ) -> Generator[Report, None, None]:
        """Train up to `steps` in all. `altered` says that a resumed run's environment differs."""
        bookmark = self._find_place() if any(self._ranks.each(self._agent.steps)) else None
        self._due = Due(self._run, self._agent.steps, _USUAL_CHECKPOINT_SECONDS)

        def pause() -> bool:
            return stop() or (self._folder is not None and self._due.saves_by_the_clock())

        with open_loop(self._agent, env, steps, pause, done=self._agent.steps) as loop:
            loop.reset()
            if loop.done:
                self._listen(Resumed(loop.done, self._restore(loop, bookmark, altered)))
            try:
                yield from self._reports(loop, stop)
            except BaseException as error:
                # Only an Exception reaches every rank, and saving needs them all.
                if isinstance(error, Exception) or self._ranks.size == 1:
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
        self._logbook.stretch = stretch = bookmark.stretch if bookmark else Stretch(agent.steps)
        with ranks.together():
            scored = self._scoreboard.resume(agent.steps) if self._scoreboard else 0
            self._logbook.resume(stretch.start)
            self._tidy(agent.steps)
        self._scored = ranks.from_root(scored)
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
        run, due = self._run, self._due
        stopping = False
        if run.eval_every and self._scored < loop.done - loop.done % run.eval_every:
            self._score()  # The last job ended before it could.
        while loop.done < loop.steps and not stopping:
            score_at = next_multiple(loop.done, run.eval_every)
            self._collect(loop, min(due.row_at, due.save_at, score_at))
            ended = loop.done >= loop.steps
            stopping = loop.stopped and any(self._ranks.each(stop()))
            report = self._report() if ended or loop.done >= due.row_at else None
            if ended:
                with self._ranks.together():
                    self._agent.abandon()
            scores = run.eval_every and (ended or (loop.done >= score_at and not stopping))
            # A job may be killed in a long evaluation. And no log is left without a checkpoint.
            is_early = (scores and self._evaluates_slowly) or not self._saved
            if not ended and (loop.done >= due.save_at or loop.stopped or is_early):
                self._save(loop)
            if scores:
                self._score()
            if ended:
                self._save(None)
            if stopping and not report:  # After the checkpoint, so a resumed run takes it back.
                report = self._report()
            if report:
                yield report

    def _collect(self, loop: Loop, target: int) -> None:
        start = perf_counter()
        self._due.begin_step()
        try:
            loop.collect(target)
        except SystemExit as error:
            with loop.ranks.together():
                raise TrimtabError(f"the environment called sys.exit({error.code!r}).") from None
        finally:
            self._logbook.stretch.seconds += perf_counter() - start
        self._logbook.gather(loop.adapter.finished, self._ranks)

    @contextmanager
    def _writes(self) -> Iterator[None]:
        self._writing = True
        with self._ranks.together():
            self._begin()
            yield
        self._writing = False

    def _begin(self) -> None:
        """By now the run is sure to start, and the config's sizes follow the streams."""
        own = self._own
        if self._ranks.from_root(own and own.replaces) and self._folder:
            self._agent.save(self._folder / DRAFT)
        if own and not own.begun:
            own.begin(self._agent.config)

    def _report(self) -> Report:
        self._due.logged(self._agent.steps)
        with self._writes():
            return self._logbook.report()

    def _score(self) -> None:
        start = perf_counter()
        result = self._evaluate()
        self._evaluates_slowly = self._ranks.from_root(perf_counter() - start > SLOW_SECONDS)
        with self._writes():
            is_best = bool(self._scoreboard and self._scoreboard.add(self._agent, result))
        self._listen(Evaluated(self._agent.steps, result, is_best))

    def _save(self, loop: Loop | None) -> None:
        """With the `loop`, its episodes can be taken up again."""
        with self._due.saving(self._agent.steps), self._writes():
            if self._folder is None:
                return
            self._logbook.sync()
            try:
                if loop:
                    Bookmark.of(loop, self._logbook.stretch).save(self._folder, loop)
                self._agent.save(self._folder / CHECKPOINT)
            except TrimtabError:
                self._tidy(self._saved)
                raise
            self._saved = self._agent.steps
            self._tidy(self._saved if loop else None)

    def _tidy(self, steps: int | None) -> None:
        if self._own:
            remove_bookmarks(self._own.path, but=steps)

    def _salvage(self, loop: Loop, error: BaseException) -> None:
        """Save what was learned before a failure, unless it was writing that failed."""
        if self._folder is None:
            return
        if not self._writing and any(self._ranks.each(self._agent.steps > self._saved)):
            with suppress(TrimtabError):  # The first failure is the one to tell.
                self._logbook.gather(loop.adapter.finished, self._ranks)
                if self._ranks.from_root(self._agent.steps > self._logbook.stretch.start):
                    self._report()
                with self._ranks.together():
                    self._agent.abandon()
                self._save(None)
        if self._saved:
            error.add_note(
                f"The agent is saved as of step {self._saved:,} in {self._folder / CHECKPOINT}, "
                "and --resume goes on from there."
            )
