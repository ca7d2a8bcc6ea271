"""The folder that holds one run's files."""

import itertools
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from trimtab.agent.config_file import dump_config
from trimtab.errors import ConfigError, TrimtabError
from trimtab.runs.evaluation import Evaluation
from trimtab.runs.metrics_log import MetricsLog, read_metrics
from trimtab.runs.plot import plot_curve
from trimtab.runs.progress import Report

CONFIG, METRICS, CURVE, CHECKPOINT = "config.yaml", "metrics.csv", "curve.png", "agent.tt"
FILES = (CONFIG, METRICS, CURVE, CHECKPOINT)

_DEFAULT_PARENT = Path("runs")


class RunFolder:
    """A folder that can be written to. An earlier run's files stay until this one has begun."""

    def __init__(self, path: Path, *, created: bool, earlier: Sequence[str] = ()) -> None:
        self.path = path
        self._earlier = earlier
        self._created = created
        self._log = MetricsLog(path / METRICS)

    @classmethod
    def numbered(cls, name: str) -> Self:
        """The first of runs/NAME-1, runs/NAME-2, ... that does not exist."""
        stem = re.sub(r"[^\w.-]+", "-", name)
        with _writing(_DEFAULT_PARENT):
            _DEFAULT_PARENT.mkdir(exist_ok=True)
            for number in itertools.count(1):
                # Creating is the test, so that runs started together get a folder each.
                with suppress(FileExistsError):
                    (path := _DEFAULT_PARENT / f"{stem}-{number}").mkdir()
                    break
        return cls(path, created=True)

    @classmethod
    def at(cls, path: Path, *, overwrite: bool) -> Self:
        """The folder `path`. Only with `overwrite` may it hold an earlier run."""
        with _writing(path):
            created = not path.exists()
            path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
            taken = [name for name in FILES if (path / name).exists()]
            if taken and not overwrite:
                raise ConfigError(
                    f"{path} already holds {', '.join(taken)}. "
                    "Choose another folder with --out, or replace them with --overwrite."
                )
        return cls(path, created=created, earlier=taken)

    def announce(self, config: Mapping[str, Any]) -> None:
        """Write the config of a run that may yet fail to start, unless that loses anything."""
        if not self._earlier:
            self.begin(config)

    def begin(self, config: Mapping[str, Any]) -> None:
        """Write the config, in place of an earlier run's files."""
        with _writing(self.path):
            for name in self._earlier:
                (self.path / name).unlink(missing_ok=True)
            self._earlier = ()
            (self.path / CONFIG).write_text(dump_config(config), encoding="utf-8")

    def log(self, report: Report) -> None:
        with _writing(self.path):
            self._log.add(report)

    def draw(self, title: str, evaluation: Evaluation | None) -> None:
        with _writing(self.path):
            metrics = self.path / METRICS
            rows = read_metrics(metrics) if metrics.exists() else []
            plot_curve(self.path / CURVE, title, rows, evaluation)

    def discard(self) -> None:
        """Clear away a run that never began, so that the next try can use the folder."""
        if self._earlier:
            return
        with suppress(OSError):
            (self.path / CONFIG).unlink(missing_ok=True)
            if self._created:
                self.path.rmdir()


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror or error
        raise TrimtabError(f"cannot write to the folder {folder}: {reason}.") from None
