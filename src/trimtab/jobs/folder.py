"""The folder that holds one run's files, or the folders of its seeds."""

import itertools
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from trimtab.config.config_file import ConfigFile, dump_config
from trimtab.errors import ConfigError, TrimtabError, reason_of, warn
from trimtab.files.lock import InUseError, Lock
from trimtab.files.replacing import Replacement
from trimtab.jobs.events import EVENT_FILES

CONFIG, METRICS, CURVE, CHECKPOINT = "config.yaml", "metrics.csv", "curve.png", "agent.tt"
FILES = (CONFIG, METRICS, CURVE, CHECKPOINT)
"""What every finished run leaves."""
EVALUATIONS, BEST, EVENTS, LOCK = "evaluations.csv", "best.tt", "tensorboard", ".lock"
FINAL = "final.csv"
BOOKMARK, SEED, DRAFT = ".resume-{}.tt", "seed-{}", ".new-agent.tt"
SERVER, CLIENTS = "server.json", "clients.json"
DEFAULT_PARENT = Path("runs")

_OURS = (
    *FILES,
    EVALUATIONS,
    FINAL,
    BEST,
    BOOKMARK.format("[0-9]*"),
    f"{EVENTS}/{EVENT_FILES}",
    SERVER,
    CLIENTS,
)
# A run writes out every setting, where a person writes a few.
_SPELT_OUT = {"env", "num_envs", "steps", "out", "resume", "seeds", "interim_eval_episodes"}


class RunFolder:
    """A folder that this process alone writes to, until `close`.

    Files that are there already stay, unless `replace` is called and this run then begins.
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
        self._doomed: list[Path] = []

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

    @property
    def replaces(self) -> bool:
        """Whether beginning will remove any files."""
        return not self.begun and bool(self._doomed or (self.parent and self.parent.replaces))

    def written_config(self) -> dict[str, Any] | None:
        """The config that is here, if a run wrote it."""
        with suppress(ConfigError):
            config = ConfigFile.read(self.path / CONFIG).data
            if isinstance(run := config.get("run"), dict) and run.keys() >= _SPELT_OUT:
                return config
        return None

    def require_empty(self) -> None:
        if not (names := dict.fromkeys(map(self._top, self._earlier))):
            return
        shown = ", ".join(name for name in names if not name.startswith(".")) or "a run"
        if self.written_config() is None:
            cure = f"No run wrote a {CONFIG} there. Choose another folder with --out."
        elif self.holds(BEST) and not self.holds(CHECKPOINT):
            cure = f"Its {CHECKPOINT} is gone. Put that back, or choose another folder with --out."
        else:
            cure = "Continue that run with --resume, choose another folder with --out, "
            cure += "or replace them with --overwrite."
        raise ConfigError(f"{self.path} already holds {shown}. {cure}")

    def replace(self) -> None:
        """The earlier files are to go. A seed may be running on its own, in a job array."""
        with writing(self.path):
            for lock in self.path.glob(f"{SEED.format('*')}/{LOCK}"):
                Lock.take(lock).release()
        self._doomed = self._earlier

    def announce(self, config: Mapping[str, Any]) -> None:
        """Write the config of a run that may yet fail to start, unless that loses anything."""
        self._config = config
        if not self._earlier:
            self._write_config()

    def begin(self, config: Mapping[str, Any] | None = None) -> None:
        """Write the config. Only the first call counts.

        If that `replaces` files, this run's first checkpoint must be waiting as `DRAFT`.
        """
        if self.begun:
            return
        replaces, self._config = self.replaces, config or self._config
        if self.parent:
            self.parent.begin()
        with writing(self.path):
            # Checkpoints go last, so that no kill leaves the new one with the old run's files.
            for file in sorted(self._doomed, key=lambda file: file.name == CHECKPOINT):
                file.unlink(missing_ok=True)
            if replaces and config:
                (self.path / DRAFT).replace(self.path / CHECKPOINT)
            for folder in sorted(
                {file.parent for file in self._doomed} - {self.path}, reverse=True
            ):
                with suppress(OSError):
                    folder.rmdir()
            if not (self._doomed or self.holds(CHECKPOINT) or self.holds_seeds):
                for name in filter(self.holds, (METRICS, EVALUATIONS)):
                    self._set_aside(name, "its run left no checkpoint")
        self._write_config()
        self.begun = True

    def _write_config(self) -> None:
        path, text = self.path / CONFIG, dump_config(self._config or {}).encode()
        with writing(path), closing(Replacement(path)) as replacement:
            replacement.file.write(text)
            replacement.file.flush()
            if self.holds(CONFIG) and path.exists():
                found = ConfigFile.read(path).data
                if found == self._config:
                    return
                if path.read_bytes() != dump_config(found).encode():
                    self._set_aside(CONFIG, "it was edited")
            replacement.commit()

    def _set_aside(self, name: str, reason: str) -> None:
        spares = (self.path / f"{name}.{number}" for number in itertools.count(1))
        if (path := self.path / name).exists():
            spare = path.rename(next(spare for spare in spares if not spare.exists()))
            warn(f"{path} is written anew. Since {reason}, the old one is kept as {spare.name}.")

    def close(self) -> None:
        """Let go. A run that never began is cleared away, so that the next try finds no trace."""
        with suppress(OSError):
            if not self.begun and not self._earlier:
                (self.path / CONFIG).unlink(missing_ok=True)
        self._lock.release()
        with suppress(OSError):
            if not self.begun and self._created:
                self.path.rmdir()


def as_argument(path: Path) -> str:
    """The path as a command must be given it, so that it is taken for no option or home folder."""
    return f"./{path}" if str(path).startswith(("-", "~")) else str(path)


def resume_command(folder: Path, command: str, *, allow_code: bool) -> str:
    words = "trimtab", command, as_argument(folder), "--resume"
    return shlex.join(words) + " --allow-code" * allow_code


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
