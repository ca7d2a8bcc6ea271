"""One process's share of a run: from where it starts or resumes, to where it ends or is stopped."""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import perf_counter

from trimtab.envs.adapters.parallel import Environment
from trimtab.errors import CheckpointError, TrimtabError
from trimtab.jobs.bookmark import Bookmark, remove_bookmarks
from trimtab.jobs.due import next_multiple
from trimtab.jobs.logbook import Stretch
from trimtab.jobs.records import Records, Resumed
from trimtab.jobs.resuming import start_afresh
from trimtab.runs.loop import Loop, open_loop
from trimtab.runs.progress import Report


class Job:
    """Steps an environment, and has `records` written when due. Every call is collective."""

    def __init__(self, records: Records) -> None:
        self._records, self._logbook = records, records.logbook
        self._agent, self._ranks, self._folder = records.agent, records.ranks, records.folder

    def train(
        self, env: Environment, steps: int, stop: Callable[[], bool], *, altered: bool
    ) -> Generator[Report, None, None]:
        """Train up to `steps` in all. `altered` says that a resumed run's environment differs."""
        bookmark = self._find_place() if any(self._ranks.each(self._agent.steps)) else None
        due = self._records.due

        def pause() -> bool:
            return stop() or (self._folder is not None and due.saves_by_the_clock())

        with open_loop(self._agent, env, steps, pause, done=self._agent.steps) as loop:
            loop.reset()
            if loop.done:
                self._records.listen(Resumed(loop.done, self._restore(loop, bookmark, altered)))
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
        self._records.resume(bookmark.stretch if bookmark else Stretch(agent.steps))
        with ranks.together():
            self._tidy(agent.steps)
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
        records, run, due = self._records, self._records.run, self._records.due
        stopping = False
        if run.eval_every and records.scored < loop.done - loop.done % run.eval_every:
            records.score()  # The last job ended before it could.
        while loop.done < loop.steps and not stopping:
            score_at = next_multiple(loop.done, run.eval_every)
            self._collect(loop, min(due.row_at, due.save_at, score_at))
            ended = loop.done >= loop.steps
            stopping = loop.stopped and any(self._ranks.each(stop()))
            report = records.report() if ended or loop.done >= due.row_at else None
            if ended:
                with self._ranks.together():
                    self._agent.abandon()
            scores = run.eval_every and (ended or (loop.done >= score_at and not stopping))
            # A job may be killed in a long evaluation. And no log is left without a checkpoint.
            is_early = (scores and records.evaluates_slowly) or not records.saved
            if not ended and (loop.done >= due.save_at or loop.stopped or is_early):
                records.save(partial(self._write, loop))
            if scores:
                records.score()
            if ended:
                records.save(partial(self._write, None))
            if stopping and not report:  # After the checkpoint, so a resumed run takes it back.
                report = records.report()
            if report:
                yield report

    def _collect(self, loop: Loop, target: int) -> None:
        start = perf_counter()
        self._records.due.begin_step()
        try:
            loop.collect(target)
        except SystemExit as error:
            with loop.ranks.together():
                raise TrimtabError(f"the environment called sys.exit({error.code!r}).") from None
        finally:
            self._logbook.stretch.seconds += perf_counter() - start
        self._logbook.gather(loop.adapter.finished, self._ranks)

    def _write(self, loop: Loop | None, checkpoint: Path) -> None:
        """With the `loop`, its episodes can be taken up again."""
        try:
            if loop:
                Bookmark.of(loop, self._logbook.stretch).save(checkpoint.parent, loop)
            self._agent.save(checkpoint)
        except TrimtabError:
            self._tidy(self._records.saved)
            raise
        self._tidy(self._agent.steps if loop else None)

    def _tidy(self, steps: int | None) -> None:
        if own := self._records.own:
            remove_bookmarks(own.path, but=steps)

    def _salvage(self, loop: Loop, error: BaseException) -> None:
        """Save what was learned before a failure, unless it was writing that failed."""
        if self._folder is None:
            return
        records = self._records
        if not records.is_writing and any(self._ranks.each(self._agent.steps > records.saved)):
            with suppress(TrimtabError):  # The first failure is the one to tell.
                self._logbook.gather(loop.adapter.finished, self._ranks)
                if self._ranks.from_root(self._agent.steps > self._logbook.stretch.start):
                    records.report()
                with self._ranks.together():
                    self._agent.abandon()
                records.save(partial(self._write, None))
        records.tell_what_is_saved(error)
