"""What a checkpoint of the agent leaves out: the row being gathered, and the environment.

A bookmark is named after the agent's steps. It is written before the checkpoint and the older one
is removed after, so whichever checkpoint a kill leaves, its bookmark is there.
"""

import random
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import gymnasium
import numpy as np

from trimtab import __version__
from trimtab.files.archive import ArchiveWriter, open_archive
from trimtab.jobs.folder import BOOKMARK
from trimtab.jobs.logbook import Stretch
from trimtab.jobs.snapshot import Snapshot, UnrestorableError, capture, restore
from trimtab.runs.loop import Loop

_NAME = re.compile(r"\.+resume-\d+\.tt(\.\w+\.trimtab\.tmp)?")


@dataclass
class Bookmark:
    stretch: Stretch
    setting: dict[str, Any]
    """What the snapshot holds good for."""
    snapshot: Snapshot | str
    """This rank's environment, or why there is none."""

    @classmethod
    def of(cls, loop: Loop, stretch: Stretch) -> Self:
        snapshot: Snapshot | str
        try:
            snapshot = capture(_World(loop.adapter))
        except Exception as error:  # A user's `state_dict` must not cost them the checkpoint.
            snapshot = _reason(error)
        return cls(stretch, _setting(loop), snapshot)

    def save(self, folder: Path, loop: Loop) -> None:
        """Collective."""
        ours = self.snapshot if isinstance(self.snapshot, str) else list(self.snapshot)
        with loop.ranks.together():
            if loop.ranks.rank:
                loop.ranks.hand_in(ours)
                return
            path = folder / BOOKMARK.format(loop.done)
            # An environment may hold a licence key.
            with closing(ArchiveWriter(path, private=True)) as writer:
                parts: list[Any] = []
                loop.ranks.hand_in(ours, lambda r, part: parts.append(writer.put(f"{r}", part)))
                episodes = np.array(self.stretch.episodes, float).reshape(-1, 3)
                stretch = writer.put("stretch", vars(self.stretch) | {"episodes": episodes})
                writer.finish(
                    "bookmark", {"stretch": stretch, "setting": self.setting, "ranks": parts}
                )

    @classmethod
    def load(cls, folder: Path, steps: int, rank: int) -> Self | None:
        if not (path := folder / BOOKMARK.format(steps)).exists():
            return None
        with open_archive(path, "bookmark") as archive:
            stretch, parts = archive.get(archive.manifest["stretch"]), archive.manifest["ranks"]
            episodes = [(int(s), total, int(n)) for s, total, n in stretch["episodes"].tolist()]
            ours = archive.get(parts[rank % len(parts)])
            return cls(
                Stretch(stretch["start"], stretch["seconds"], episodes),
                archive.manifest["setting"],
                ours if isinstance(ours, str) else Snapshot(*ours),
            )

    def restore(self, loop: Loop) -> str | None:
        """Put this rank's environment back, or say why that cannot be."""
        for name, value in _setting(loop).items():
            if self.setting.get(name) != value:
                return f"{name} has changed"
        if isinstance(self.snapshot, str):
            return self.snapshot
        try:
            restore(world := _World(loop.adapter), self.snapshot)
        except Exception as error:
            return _reason(error)
        world.set_global_randomness()
        return None


def remove_bookmarks(folder: Path, *, but: int | None = None) -> None:
    """Half-written ones too: the next save has another name, and so would not clear them away."""
    for path in folder.iterdir():
        if _NAME.fullmatch(path.name) and path.name != BOOKMARK.format(but):
            with suppress(OSError):
                path.unlink()


class _World:
    """The environment, and the global generators that many environments draw from."""

    def __init__(self, adapter: Any) -> None:
        self.adapter = adapter
        self.numpy = np.random.get_state(legacy=False)  # noqa: NPY002
        self.python = random.getstate()

    def set_global_randomness(self) -> None:
        np.random.set_state(self.numpy)  # noqa: NPY002
        random.setstate(self.python)


def _setting(loop: Loop) -> dict[str, Any]:
    return {
        "the version of Trimtab": __version__,
        "the version of Gymnasium": gymnasium.__version__,
        "the number of ranks": loop.ranks.size,
        # If the last call is a short one, the streams have ids from the start.
        "whether the steps divide among the copies": (
            loop.steps % (loop.adapter.width * loop.ranks.size) == 0
        ),
    }


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, UnrestorableError) else f"it raised {error!r}"
