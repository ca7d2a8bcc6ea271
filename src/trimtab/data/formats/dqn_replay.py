"""Shards of the DQN Replay data set: snapshots of Dopamine's buffer, as gzipped .npy files.

Row i holds a frame, the action chosen on seeing it, and the reward and flag that followed. Three
rows of zeros come before each episode, and no episode's final frame is stored.
"""

import gzip
import re
from pathlib import Path
from typing import Any

import numpy as np

from trimtab.data.formats.options import LogOptions
from trimtab.data.logged import ring_from_log
from trimtab.data.ring import Ring
from trimtab.errors import ContractError
from trimtab.files.archive import first_bytes
from trimtab.files.large import Column, Streams, joined, selected
from trimtab.files.limits import MOST_DEFLATION, column_in, whole
from trimtab.spaces.spec import Array

_PADDING = 3
_TIME_LIMIT = 27_000
_FRAMES = re.compile(r"\$store\$_observation_ckpt\.(\d+)\.gz")
_ANY_PART = re.compile(r".+_ckpt\.(\d+)\.gz")


def shards_at(path: Path) -> tuple[Path, list[int]]:
    """The folder and numbers of a folder's shards, or of the one that a file belongs to."""
    if not path.is_dir():
        part = _ANY_PART.fullmatch(path.name)
        return path.parent, [int(part[1])] if part else []
    folder = path / "replay_logs" if (path / "replay_logs").is_dir() else path
    names = (_FRAMES.fullmatch(file.name) for file in folder.iterdir())
    return folder, sorted(int(name[1]) for name in names if name)


def read_dqn_replay(path: Path, options: LogOptions) -> Ring:
    folder, numbers = shards_at(path)
    with Streams() as streams:
        frames, *parts = zip(*(_steps_of(folder, n, streams) for n in numbers), strict=True)
        action, reward, terminal = map(np.concatenate, parts)
        # The next shard need not go on where one stops.
        ends = np.cumsum(list(map(len, frames)))
        cut = np.isin(np.arange(len(terminal)), ends - 1) & (terminal == 0)
        # Dopamine flags an episode that reaches its time limit as terminal too.
        flagged = np.flatnonzero(terminal)
        cut[flagged[np.diff(flagged, prepend=-1) == _TIME_LIMIT]] = True
        log = joined(frames), action, reward, np.where(cut, 0, terminal), cut
        spaces = options.observation_space, options.action_space
        return ring_from_log(*log, "action_follows", None, *spaces)


def _steps_of(folder: Path, number: int, streams: Streams) -> tuple[Column, Array, Array, Array]:
    """A shard's frames, actions, rewards and flags, in the rows that are steps."""

    def part(name: str) -> Any:
        if not (file := folder / f"{name}_ckpt.{number}.gz").exists():
            raise ContractError(f"shard {number} lacks {file.name}.")
        first_bytes(file)
        stream = streams.add(gzip.open(file))  # noqa: SIM115
        return column_in(stream, MOST_DEFLATION * file.stat().st_size, file.name, exact=False)

    frames = part("$store$_observation")
    action, reward, terminal = (
        whole(part(f"$store$_{name}")) for name in ("action", "reward", "terminal")
    )
    if len({len(frames), len(action), len(reward), len(terminal)}) > 1:
        raise ContractError(f"the arrays of shard {number} differ in length.")
    # Rows from the write cursor on are unwritten, or left from the lap before.
    added = int(whole(part("add_count")))
    used = (added - 1) % len(action) + 1 if added else 0
    padding = np.zeros(used + _PADDING, bool)
    for ahead in range(1, _PADDING + 1):
        padding[np.flatnonzero(terminal[:used]) + ahead] = True
    # The flag that explains padding at the very start is in the shard before.
    opening = frames[np.arange(min(_PADDING, used))]
    padding[: len(opening)] |= np.logical_and.accumulate([not frame.any() for frame in opening])
    blank = np.flatnonzero(padding[:used])
    if (filled := (action[blank] != 0) | (reward[blank] != 0) | (terminal[blank] != 0)).any():
        raise ContractError(
            f"row {blank[filled][0]} of shard {number} holds a step where DQN Replay has "
            f"padding, which is {_PADDING} rows of zeros before each episode."
        )
    rows = np.flatnonzero(~padding[:used])
    return selected(frames, rows), action[rows], reward[rows], terminal[rows]
