"""Logs and periodic checkpoints for a loop that the host owns, as `trimtab train` writes them."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np

from trimtab.agent.agent import Agent
from trimtab.config.run_settings import RunSettings
from trimtab.data.store import Store
from trimtab.errors import (
    CheckpointError,
    ConfigError,
    DivergedError,
    TrimtabError,
    reason_of,
    warn,
)
from trimtab.files.archive import as_path
from trimtab.files.lock import InUseError, Lock
from trimtab.jobs.due import Due
from trimtab.jobs.events import require_tensorboard
from trimtab.jobs.logbook import Logbook, Stretch
from trimtab.native.mpi import mpi_has_ended
from trimtab.native.slots import Slot, free_slot, saved_slots
from trimtab.native.tally import Tally, unfinished
from trimtab.ranks import Ranks

_owners: WeakValueDictionary[Slot, "Journal"] = WeakValueDictionary()


class Journal:
    """Passes the host's steps on to the agent, and writes rows and checkpoints as they fall due.

    The step is stored by then, and the call must not fail. So a write that fails is a warning,
    except in `finish`.
    """

    def __init__(
        self, agent: Agent, ranks: Ranks, run: RunSettings, slot: Slot, lock: Lock | None
    ) -> None:
        self._agent, self._ranks, self._slot, self._lock = agent, ranks, slot, lock
        table, events = (slot.table, slot.events) if ranks.rank == 0 else (None, None)
        self._logbook = Logbook(agent, table, events if run.tensorboard else None, _or_warn)
        self._tally = Tally(unfinished(agent))
        # Until an update, each rank's count includes steps that the others have not heard of.
        steps = min(ranks.each(agent.steps))
        self._logbook.stretch, self._row_time = Stretch(steps), perf_counter()
        self._due = Due(run, steps, usual_seconds=math.inf)
        self.saves = bool(run.checkpoint_every or run.checkpoint_seconds)
        self._saved_steps = steps
        """Of the last try, whether it succeeded or not."""
        self._in_file: tuple[int, int] | None = (steps, agent.updates)
        self._awaited: threading.Event | None = None
        self._has_checkpoint = False
        self._closed = self._superseded = False

    @classmethod
    def open(cls, agent: Agent, ranks: Ranks, origin: Path | None) -> Self | None:
        """A journal if the config has `run.out`. `origin` is the file loaded. Collective."""
        run = RunSettings.parse(ranks.from_root(agent.config["run"]))  # Rank 0's config decides.
        folder = ranks.from_root(run.out and as_path(run.out).absolute())
        if folder is None:
            return None
        continues = origin and (run.resume or run.checkpoint_every or run.checkpoint_seconds)
        slot = lock = None
        with ranks.together(), _claiming(folder):
            if run.tensorboard:
                require_tensorboard()
            if ranks.rank == 0:
                folder.mkdir(parents=True, exist_ok=True)
                own = (s for s in saved_slots(folder) if origin and s.continues(origin))
                slot = next(own, None) if continues else None
                slot, lock = _take(folder, slot, insist=run.resume)
        slot, saved = ranks.from_root((slot, slot and slot.checkpoint.exists()))
        journal = cls(agent, ranks, run, slot, lock)
        if earlier := _owners.get(slot):
            earlier._superseded, earlier._closed = not earlier._closed, True
        _owners[slot], journal._has_checkpoint = journal, saved
        if saved:
            try:
                with ranks.together():
                    journal._logbook.resume(agent.steps)
            except BaseException:
                journal.close()
                raise
        return journal

    def observe(self, obs: Any, *outcome: Any, ids: Any = None, **others: Any) -> None:
        try:
            self._agent.observe(obs, *outcome, ids=ids, **others)
        except DivergedError:  # The step is stored, and the host may go on.
            self._tally.add(ids, *outcome)
            raise
        self._tally.add(ids, *outcome)
        if self._ranks.size == 1:
            self._write_what_is_due()

    def abandon(self, ids: Any) -> None:
        self._agent.abandon(ids)
        self._tally.drop(ids)

    def add(self, *transition: Any, ids: Any, cost: Any) -> None:
        self._agent.add(*transition, ids=ids, cost=cost)
        if self._ranks.size == 1:
            self._write_what_is_due()

    def add_store(self, store: Store) -> None:
        self._agent.add_store(store)
        self._in_file = None

    def update(self, *, force: bool) -> dict[str, float]:
        metrics = self._agent.update(force=force)
        self._write_what_is_due()
        return metrics

    def _write_what_is_due(self) -> None:
        """Collective. Only after an update do all ranks agree on what is due."""
        steps = self._agent.steps
        if self._closed:
            if self._superseded:
                self._superseded = False
                warn(
                    f"a newer agent has taken over {self._slot.checkpoint}: this one logs no more."
                )
        elif self.saves and steps > self._saved_steps and self._save_is_due(steps):
            self._save_or_warn()
        elif steps >= self._due.row_at:
            self._logbook.gather(self._tally.finished, self._ranks)
            self._write_row()
        self._due.logged(steps)

    def _save_is_due(self, steps: int) -> bool:
        # The first comes at once, so that a job that looks for the file finds it.
        if not self._has_checkpoint or steps >= self._due.save_at:
            return True
        due = self._due.saves_by_the_clock() or self._awaited is not None
        return due if self._ranks.size == 1 else bool(self._ranks.sum(np.array([int(due)]))[0])

    def _save_or_warn(self) -> None:
        """A row goes with each checkpoint, so that a resumed log misses no episode."""
        steps, stretch = self._agent.steps, self._logbook.stretch
        self._logbook.gather(self._tally.finished, self._ranks)
        has_news = self._has_checkpoint or stretch.episodes or steps >= self._due.row_at
        if steps > stretch.start and has_news:
            self._write_row()
        with self._due.saving(steps):
            try:
                self._save()
            except CheckpointError as error:
                if self._ranks.rank == 0:
                    warn(f"no checkpoint at step {steps:,}: {error} Training goes on.")
        self._saved_steps, self._has_checkpoint = steps, True

    def _save(self) -> None:
        self._logbook.sync()
        try:
            self._agent.save(self._slot.checkpoint)
            self._in_file = self._agent.steps, self._agent.updates
        finally:
            if self._awaited:
                self._awaited.set()

    @property
    def needs_others(self) -> bool:
        """Whether saving takes other ranks, which can still be reached."""
        return self._ranks.size > 1 and not mpi_has_ended()

    def ask_for_checkpoint(self) -> threading.Event | None:
        """From another thread: have the ranks save in their next `update`, and set the event."""
        if self.saves and not self._closed and self.needs_others:
            self._awaited = threading.Event()
        return self._awaited

    def finish(self) -> None:
        """The last row and checkpoint. It raises if the latter fails. Collective."""
        if self._ranks.size == 1 or self.needs_others:
            self._write_last(self._ranks)
        else:
            self.finish_alone()

    def finish_alone(self) -> None:
        """As the process ends. The host's own exit handlers may yet make more calls."""
        try:
            self._write_last(Ranks())
        finally:
            self._unlock()

    def _write_last(self, present: Ranks) -> None:
        """A row needs only the ranks that are `present`, and a checkpoint needs them all."""
        if self._closed:
            return
        self._logbook.gather(self._tally.finished, present)
        stretch = self._logbook.stretch
        if stretch.episodes or self._agent.steps > stretch.start:
            self._write_row()
        unsaved = self._in_file != (self._agent.steps, self._agent.updates)
        if self.saves and present.size == self._ranks.size and any(present.each(unsaved)):
            self._save()

    def close(self) -> None:
        self._closed = True
        self._unlock()

    def _unlock(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            lock.release()

    def _write_row(self) -> None:
        since, self._row_time = self._row_time, perf_counter()
        self._logbook.stretch.seconds = self._row_time - since
        self._logbook.report()


def _take(folder: Path, own: Slot | None, *, insist: bool) -> tuple[Slot, Lock]:
    """The agent's own slot, or a free one. With `insist`, a live process there is an error."""
    # In Fortran, loading into a handle destroys the agent that it held only afterwards.
    if own and (earlier := _owners.get(own)) and earlier._lock and not earlier._closed:
        lock, earlier._lock = earlier._lock, None
        return own, lock
    try:
        if own:
            return own, own.lock()
        if insist:
            Slot(folder, 1).lock().release()
    except InUseError:
        if insist:
            raise
    return free_slot(folder)


def bring_up_to_date(slot: Slot, ranks: Ranks) -> None:
    """Before resuming from a slot that an agent of these ranks still writes to. Collective."""
    if (owner := _owners.get(slot)) and owner._ranks.size == ranks.size:
        owner.finish()


@contextmanager
def _claiming(folder: Path) -> Iterator[None]:
    try:
        yield
    except InUseError as error:
        raise ConfigError(str(error), ("run", "out")) from None
    except OSError as error:
        raise ConfigError(
            f"cannot write to {folder}: {reason_of(error)}.", ("run", "out")
        ) from None


@contextmanager
def _or_warn(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        warn(f"cannot write to {path}: {reason_of(error)}. Training goes on.")
    except TrimtabError as error:  # Somebody has edited the table.
        warn(f"{error} Training goes on.")
