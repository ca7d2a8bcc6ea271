"""Named arrays in a .npz file, or in an HDF5 file such as D4RL's or MATLAB's."""

import re
import zipfile
from collections.abc import Collection, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from trimtab.data.formats import require
from trimtab.data.formats.buffers import Arrays, unstacked
from trimtab.data.formats.flat import ring_from_table
from trimtab.data.formats.options import USUAL_NAMES, LogOptions, plain
from trimtab.data.ring import Ring
from trimtab.errors import ContractError, warn
from trimtab.files.large import Column, FileColumn, Streams, joined
from trimtab.files.limits import check_zip, column_in, whole
from trimtab.spaces.spec import Array

_D4RL_TIME_LIMIT = 1_000
_BYTES_PER_LINK = 8
"""Less than any link takes in an HDF5 file. More names than that allows come from a maze."""


def read_npz(path: Path, options: LogOptions) -> Ring:
    with zipfile.ZipFile(path) as source, Streams() as streams:
        check_zip(source, path.stat().st_size)
        names = [name.removesuffix(".npy") for name in source.namelist() if name.endswith(".npy")]

        def array(name: str) -> Column:
            entry = source.getinfo(f"{name}.npy")
            return column_in(streams.add(source.open(entry)), entry.file_size, name)

        return _ring_from_arrays(names, cache(array), options, d4rl=False)


def is_hdf5(path: Path) -> bool:
    """The signature may follow a block of the writer's own, of 512 bytes or a doubling of that."""
    with path.open("rb") as file:
        for start in (0, *(2**power for power in range(9, path.stat().st_size.bit_length()))):
            file.seek(start)
            if file.read(8) == b"\x89HDF\r\n\x1a\n":
                return True
    return False


def read_hdf5(path: Path, options: LogOptions) -> Ring:
    h5py = require("h5py", "reading HDF5", "h5py")

    def names_under(group: Any, above: tuple[Any, ...]) -> Iterator[str]:
        """By every link, where h5py's `visit` skips soft links and an array's second name."""
        for name, item in group.items():
            if isinstance(item, h5py.Group) and item not in above:
                yield ""  # A group counts towards the limit too.
                yield from (each and f"{name}/{each}" for each in names_under(item, (*above, item)))
            elif not isinstance(item, h5py.Group | h5py.Datatype):
                yield name

    def array(name: str) -> Column:
        if (data := source.get(name)) is None:
            raise ContractError(f"{name!r} is missing, or is a link that leads nowhere.")
        return FileColumn(data.shape, data.dtype, data.__getitem__) if data.ndim else data[...]

    with h5py.File(path, "r") as source:
        walk = names_under(source, (source["/"],))
        names = list(filter(None, islice(walk, path.stat().st_size // _BYTES_PER_LINK)))
        if next(walk, None) is not None:
            raise ContractError("its links lead to the same groups over and over.")
        return _ring_from_arrays(names, array, options, d4rl=True)


def _ring_from_arrays(names: list[str], array: Arrays, options: LogOptions, *, d4rl: bool) -> Ring:
    if groups := _episode_groups(names, options):
        inside = set(groups)
        names = sorted({tail for name in names for head, tail in _splits(name) if head in inside})
    roles, runs = options.roles(names), list[int]()
    if groups:
        array, runs = _joined_groups(groups, roles["rewards"], array)
    elif buffer := unstacked(roles, names, array, options):
        (array, runs, options), names = buffer, []
    elif isinstance(roles["rewards"], str):
        array = _with_rows_first(array, array(roles["rewards"]).shape)
    if d4rl and not groups and roles.get("terminated") == "terminals":
        options = options.replace(convention=options.convention or "action_follows")
        told = roles.keys() | (options.columns or {}).keys()
        if not told & {"truncated", "done", "episode", "episode_starts", "next_observations"}:
            _check_without_timeouts(whole(array("terminals")))

    def fetch(role: str, names: str | list[str]) -> Column:
        if isinstance(names, str):
            return array(names)
        return np.column_stack([whole(array(name)) for name in names])

    return ring_from_table(roles, fetch, options, names, runs)


def _check_without_timeouts(terminals: Array) -> None:
    cure = (
        'Add `timeouts`, or if there are no time limits, say so with columns={"truncated": None}.'
    )
    longest = np.diff(np.flatnonzero(terminals), prepend=-1, append=terminals.size - 1).max()
    if longest > _D4RL_TIME_LIMIT:
        raise ContractError(
            f"the file has no `timeouts`, and runs {longest:,} rows without an end, which is past "
            f"D4RL's time limits. Its episodes would run on into each other. {cure}"
        )
    warn(f"the file has no `timeouts`, so only `terminals` end its episodes. {cure}")


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to part a name into a group, which may be none, and a name within that."""
    starts = [0, *(slash.end() for slash in re.finditer("/", name))]
    return ((name[:start], name[start:]) for start in starts)


def _episode_groups(names: Collection[str], options: LogOptions) -> list[str]:
    """The outermost groups with rewards of their own, by number. None if the file itself has."""
    given = (options.columns or {}).get("rewards")
    rewards = [plain(given)] if given else USUAL_NAMES["rewards"]
    found = {head for name in names for head, tail in _splits(name) if plain(tail) in rewards}
    depth = min((group.count("/") for group in found), default=0)
    groups = [group for group in found if group.count("/") == depth > 0]
    return sorted(
        groups, key=lambda group: (re.sub(r"\d+", lambda n: n[0].zfill(20), group), group)
    )


def _joined_groups(groups: list[str], rewards: str, array: Arrays) -> tuple[Arrays, list[int]]:
    shapes = [array(group + rewards).shape for group in groups]
    arrays = [_with_rows_first(array, shape) for shape in shapes]
    runs = [len(each(group + rewards)) for group, each in zip(groups, arrays, strict=True)]

    def join(name: str) -> Column:
        parts = [each(group + name) for group, each in zip(groups, arrays, strict=True)]
        extra = int(len(parts[0]) > runs[0])  # Observations may have T + 1 rows.
        for group, part, steps in zip(groups, parts, runs, strict=True):
            if len(part) != steps + extra:
                raise ContractError(f"{group}{name}: has {len(part):,} rows for {steps:,} rewards.")
        return joined(parts)

    return join, [steps for steps in runs if steps]


def _with_rows_first(array: Arrays, rewards: tuple[int, ...]) -> Arrays:
    """MATLAB and Fortran reverse the axes, which shows in rewards of the shape (1, N)."""
    if len(rewards) != 2 or rewards[0] != 1 or rewards[1] == 1:
        return array

    def turned(name: str) -> Column:
        column = array(name)
        return whole(column).T if column.shape[-1:] >= rewards[1:] else column

    return turned
