"""The numbered sets of files in a host's `run.out`, so that no job loses another's."""

import itertools
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trimtab.files.archive import as_path
from trimtab.files.lock import InUseError, Lock
from trimtab.jobs.folder import CHECKPOINT, EVENTS, LOCK, METRICS


@dataclass(frozen=True)
class Slot:
    """The first has metrics.csv and agent.tt, the second metrics-2.csv and agent-2.tt, etc."""

    folder: Path
    number: int

    def _named(self, first: str) -> Path:
        path = self.folder / first
        return path if self.number == 1 else path.with_stem(f"{path.stem}-{self.number}")

    @property
    def table(self) -> Path:
        return self._named(METRICS)

    @property
    def checkpoint(self) -> Path:
        return self._named(CHECKPOINT)

    @property
    def events(self) -> Path:
        return self._named(EVENTS)

    @property
    def used(self) -> bool:
        return self.checkpoint.exists() or (self.table.exists() and self.table.stat().st_size > 0)

    def continues(self, origin: Path) -> bool:
        """Whether an agent that was loaded from `origin` may go on with these files."""
        if self.checkpoint.resolve() != as_path(origin).resolve():
            return False
        if not self.table.is_file():
            return True
        with self.table.open("rb") as table:  # It may be the user's own, put beside a checkpoint.
            header = table.readline()
        return not header or b"steps_per_second" in header

    def lock(self) -> Lock:
        return Lock.take(self._named(LOCK))


def saved_slots(folder: Path) -> list[Slot]:
    """Those that have a checkpoint, oldest first."""
    numbers = (re.sub(r"\D", "", path.stem) for path in folder.glob("agent*.tt"))
    slots = (Slot(folder, number) for number in sorted({int(n or 1) for n in numbers}))
    return [slot for slot in slots if slot.checkpoint.exists()]


def free_slot(folder: Path) -> tuple[Slot, Lock]:
    """The first with no files and no live owner, after all that have a checkpoint."""
    after = max((slot.number for slot in saved_slots(folder)), default=0)
    for number in itertools.count(after + 1):
        with suppress(InUseError):
            lock = (slot := Slot(folder, number)).lock()
            if not slot.used:
                break
            lock.release()
    return slot, lock
