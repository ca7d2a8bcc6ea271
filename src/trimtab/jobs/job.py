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
from trimtab.jobs.bookmark import Bookmark, Stretch, remove_bookmarks
from trimtab.jobs.folder import CHECKPOINT, DRAFT, EVENTS, METRICS, RunFolder, writing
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
# Open MPI kills its ranks a second after it has asked them to stop, which is too soon to finish a
# slow step and save. So the run saves after each such step, as far as a tenth of its time allows.
_SLOW_SECONDS, _SAVING_SHARE, _FREE_SAVING_SECONDS = 0.5, 0.1, 2


class Resumed(NamedTuple):
    steps: int
    not_restored: str | None
    """Why the environment starts new episodes, if it does."""


class Evaluated(NamedTuple):
    steps: int
    result: Evaluation
    is_best: bool


Listener = Callable[[Resumed | Evaluated], None]


class SaveClock:
    """Says when it is time to save. Ask it after every step."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds, self._start, self._spent = seconds, perf_counter(), 0.0
        self.stepped = self._start
        """When the step in progress began."""
        self.saved(0)

    def saved(self, duration: float) -> None:
        self._spent += duration
        usual = max(_DEFAULT_SECONDS, _WORK_PER_SAVE * duration)
        self._deadline = perf_counter() + (self._seconds or usual)

    def is_due(self) -> bool:
        began, self.stepped = self.stepped, (now := perf_counter())
        if now > self._deadline:
            return True
        allowed = _FREE_SAVING_SECONDS + _SAVING_SHARE * (now - self._start)
        return now - began > _SLOW_SECONDS and self._spent < allowed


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
        self._stretch = Stretch(agent.steps)
        self._saved = self._scored = agent.steps
        self._clock = SaveClock(run.checkpoint_seconds)
        self._evaluates_slowly = True  # Until one has been timed.
        self._writing = False

    def train(
        self, env: Environment, steps: int, stop: Callable[[], bool], *, altered: bool
    ) -> Generator[Report, None, None]:
        """Train up to `steps` in all. `altered` says that a resumed run's environment differs."""
        bookmark = self._find_place() if any(self._ranks.each(self._agent.steps)) else None

        def pause() -> bool:
            return stop() or (self._folder is not None and self._clock.is_due())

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
        self._stretch = bookmark.stretch if bookmark else Stretch(agent.steps)
        with ranks.together():
            scored = self._scoreboard.resume(agent.steps) if self._scoreboard else 0
            self._logbook.resume(self._stretch.start)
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
        run, agent = self._run, self._agent
        rows = run.report_every or report_interval(loop.steps)
        intervals = rows, run.eval_every, run.checkpoint_every
        stopping = False
        if run.eval_every and self._scored < loop.done - loop.done % run.eval_every:
            self._score()  # The last job ended before it could.
        while loop.done < loop.steps and not stopping:
            targets = [(loop.done // n + 1) * n if n else loop.steps for n in intervals]
            self._collect(loop, min(targets))
            row_due, evaluation_due, save_due = (loop.done >= min(t, loop.steps) for t in targets)
            stopping = loop.stopped and any(self._ranks.each(stop()))
            report = self._report() if row_due else None
            if ended := loop.done >= loop.steps:
                with self._ranks.together():
                    agent.abandon()
            scores = evaluation_due and run.eval_every and (ended or not stopping)
            # A job may be killed in a long evaluation. And no log is left without a checkpoint.
            save_due |= bool(scores and self._evaluates_slowly) or not self._saved
            if not ended and (save_due or loop.stopped):
                self._save(loop)
            if scores:
                self._score()
            if ended:
                self._save(None)
            if stopping and not row_due:  # After the checkpoint, so a resumed run takes it back.
                report = self._report()
            if report:
                yield report

    def _collect(self, loop: Loop, target: int) -> None:
        start = self._clock.stepped = perf_counter()
        try:
            loop.collect(target)
        except SystemExit as error:
            with loop.ranks.together():
                raise TrimtabError(f"the environment called sys.exit({error.code!r}).") from None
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

    def _begin(self) -> None:
        """By now the run is sure to start, and the config's sizes follow the streams."""
        own = self._own
        if self._ranks.from_root(own and own.replaces) and self._folder:
            self._agent.save(self._folder / DRAFT)
        if own and not own.begun:
            own.begin(self._agent.config)

    def _report(self) -> Report:
        stretch, self._stretch = self._stretch, Stretch(self._agent.steps)
        steps = self._agent.steps - stretch.start
        with self._writes():
            return self._logbook.report(stretch.episodes, steps, stretch.seconds)

    def _score(self) -> None:
        start = perf_counter()
        result = self._evaluate()
        self._evaluates_slowly = self._ranks.from_root(perf_counter() - start > _SLOW_SECONDS)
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
        self._clock.saved(perf_counter() - start)

    def _tidy(self, steps: int | None) -> None:
        if self._own:
            remove_bookmarks(self._own.path, but=steps)

    def _salvage(self, loop: Loop, error: BaseException) -> None:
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
