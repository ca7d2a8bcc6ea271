"""The folder that holds one run's files, or the folders of its seeds."""

import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from trimtab.config.config_file import dump_config
from trimtab.errors import ConfigError, TrimtabError, reason_of
from trimtab.files.lock import InUseError, Lock
from trimtab.files.replacing import replace_bytes
from trimtab.jobs.events import EVENT_FILES

CONFIG, METRICS, CURVE, CHECKPOINT = "config.yaml", "metrics.csv", "curve.png", "agent.tt"
FILES = (CONFIG, METRICS, CURVE, CHECKPOINT)
"""What every finished run leaves."""
EVALUATIONS, BEST, EVENTS, LOCK = "evaluations.csv", "best.tt", "tensorboard", ".lock"
BOOKMARK, SEED = ".resume-{}.tt", "seed-{}"
DEFAULT_PARENT = Path("runs")

_OURS = (*FILES, EVALUATIONS, BEST, BOOKMARK.format("*"), f"{EVENTS}/{EVENT_FILES}")


class RunFolder:
    """A folder that this process alone writes to, until `close`.

    An earlier run's files stay until this one has begun.
    """

    def __init__(self, path: Path, *, created: bool, parent: "RunFolder | None" = None) -> None:
        self.path = path
        self._created, self.parent = created, parent
        self._config: Mapping[str, Any] | None = None
        self.begun = False
        try:
            self._lock = Lock.take(path / LOCK)
        except InUseError as error:
            raise InUseError(f"{error} Wait for it to end, or choose another --out.") from None
        seeds = [seed for seed in path.glob(SEED.format("[0-9]*")) if seed.is_dir()]
        self._earlier = [
            file for folder in (path, *seeds) for name in _OURS for file in folder.glob(name)
        ]
        self._replaces = True

    @classmethod
    def numbered(cls, name: str) -> Self:
        """The first of runs/NAME-1, runs/NAME-2, ... that does not exist."""
        with writing(DEFAULT_PARENT):
            DEFAULT_PARENT.mkdir(exist_ok=True)
            for number in itertools.count(1):
                # Creating is the test, so that runs started together get a folder each.
                with suppress(FileExistsError):
                    (path := DEFAULT_PARENT / f"{as_file_name(name)}-{number}").mkdir()
                    break
            return cls(path, created=True)

    @classmethod
    def at(cls, path: Path, parent: "RunFolder | None" = None) -> Self:
        with writing(path):
            created = not path.exists()
            path.mkdir(parents=True, exist_ok=True)
            return cls(path, created=created, parent=parent)

    def holds(self, name: str) -> bool:
        return self.path / name in self._earlier

    @property
    def holds_seeds(self) -> bool:
        return any(self._top(file).startswith(SEED.format("")) for file in self._earlier)

    def _top(self, file: Path) -> str:
        return file.relative_to(self.path).parts[0]

    def require_empty(self) -> None:
        names = dict.fromkeys(map(self._top, self._earlier))
        if names:
            shown = ", ".join(name for name in names if not name.startswith(".")) or "a run"
            resume = "Continue that run with --resume, choose" if self.holds(CONFIG) else "Choose"
            raise ConfigError(
                f"{self.path} already holds {shown}. "
                f"{resume} another folder with --out, or replace them with --overwrite."
            )

    def require_idle_seeds(self) -> None:
        """A seed may be running on its own, in a job array."""
        with writing(self.path):
            for lock in self.path.glob(f"{SEED.format('*')}/{LOCK}"):
                Lock.take(lock).release()

    def keep(self) -> None:
        """The files that are here belong to this run."""
        self._replaces = False

    def announce(self, config: Mapping[str, Any]) -> None:
        """Write the config of a run that may yet fail to start, unless that loses anything."""
        self._config = config
        if not self._earlier:
            self._write_config()

    def begin(self, config: Mapping[str, Any] | None = None) -> None:
        """Write the config, in place of an earlier run's files. Only the first call counts."""
        if self.begun:
            return
        if self.parent:
            self.parent.begin()
        self._config = config or self._config
        with writing(self.path):
            # The checkpoint goes first, so that no kill leaves it with another run's files.
            doomed = self._earlier if self._replaces else []
            for file in sorted(doomed, key=lambda file: file.name != CHECKPOINT):
                file.unlink(missing_ok=True)
            for folder in sorted({file.parent for file in doomed} - {self.path}, reverse=True):
                with suppress(OSError):
                    folder.rmdir()
        self._write_config()
        self.begun = True

    def _write_config(self) -> None:
        with writing(self.path / CONFIG):
            replace_bytes(self.path / CONFIG, dump_config(self._config or {}).encode())

    def close(self) -> None:
        """Let go. A run that never began is cleared away, so that the next try finds no trace."""
        with suppress(OSError):
            if not self.begun and not self._earlier:
                (self.path / CONFIG).unlink(missing_ok=True)
        self._lock.release()
        with suppress(OSError):
            if not self.begun and self._created:
                self.path.rmdir()


def as_file_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else reason_of(error)
        if path.name in _OURS:
            raise TrimtabError(f"cannot write {path}: {reason}. What it held is intact.") from None
        raise TrimtabError(f"cannot write to the folder {path}: {reason}.") from None
