"""A run's rows as TensorBoard events."""

import importlib.util
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trimtab.errors import ConfigError
from trimtab.files.text import printable

EVENT_FILES = "events.out.tfevents.*"
_SECTIONS = dict.fromkeys(("return_mean", "return_min", "return_max", "length_mean"), "episodes")
_SECTIONS |= dict.fromkeys(("episodes", "updates", "seconds", "steps_per_second"), "progress")


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise ConfigError(
            "this needs TensorBoard. Install it with `pip install tensorboard`.",
            ("run", "tensorboard"),
        )


class EventLog:
    """Writes on the caller's thread, so that a failure is an `OSError` there and then."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path: Path | None = None
        self._first_step = 0

    def resume(self, steps: int) -> None:
        """TensorBoard is to forget what earlier files hold after `steps`."""
        self._first_step = steps + 1

    def add(self, cells: Mapping[str, str], section: str | None = None) -> None:
        values = [
            {
                "tag": f"{section or _SECTIONS.get(name, 'learning')}/{printable(name)}",
                "simple_value": float(cell),
            }
            for name, cell in cells.items()
            if cell and name != "steps"
        ]
        events: list[dict[str, Any]] = [{"step": int(cells["steps"]), "summary": {"value": values}}]
        if (path := self._path) is None:
            path = self._next_file()
            start = {"step": self._first_step, "session_log": {"status": "START"}}
            events = [{"file_version": "brain.Event:2"}, start, *events]
        # Nothing after half a record can be read, so a failure is followed by a new file.
        self._path, self._first_step = None, int(cells["steps"])
        _append(path, events)
        self._path = path

    def _next_file(self) -> Path:
        """TensorBoard reads a folder's files in the order of their names."""
        self.folder.mkdir(parents=True, exist_ok=True)
        stamps = (path.name.split(".")[3] for path in self.folder.glob(EVENT_FILES))
        stamp = max([int(time.time()), *(int(old) + 1 for old in stamps if old.isdecimal())])
        return self.folder / EVENT_FILES.replace("*", f"{stamp}.{socket.gethostname()}")


def _append(path: Path, events: list[dict[str, Any]]) -> None:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    with path.open("ab") as file:
        for fields in events:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
