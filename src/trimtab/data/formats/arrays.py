"""Named arrays in a .npz file, or in an HDF5 file such as D4RL's."""

import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from trimtab.data.formats import require
from trimtab.data.formats.flat import Column, Fetch, column_in, ring_from_table, whole
from trimtab.data.formats.options import LogOptions
from trimtab.data.ring import Ring
from trimtab.errors import ContractError, warn
from trimtab.files.large import FileColumn
from trimtab.files.limits import check_zip


def read_npz(path: Path, options: LogOptions) -> Ring:
    with zipfile.ZipFile(path) as source, ExitStack() as members:
        check_zip(source, path.stat().st_size)
        names = [name.removesuffix(".npy") for name in source.namelist() if name.endswith(".npy")]

        def column(name: str) -> Column:
            entry = source.getinfo(f"{name}.npy")
            return column_in(members.enter_context(source.open(entry)), entry.file_size, name)

        return ring_from_table(options.roles(names), _fetcher(column), options)


def read_hdf5(path: Path, options: LogOptions) -> Ring:
    h5py = require("h5py", "reading HDF5", "h5py")
    with h5py.File(path, "r") as source:
        names: list[str] = []
        source.visit(names.append)
        if "episode_0" in names:
            raise ContractError("this is a part of a Minari data set. Load its folder.")
        roles = options.roles([name for name in names if isinstance(source[name], h5py.Dataset)])
        if roles.get("terminated") == "terminals":  # D4RL's name, and so its convention.
            options = options.replace(convention=options.convention or "action_follows")
            told = roles.keys() | (options.columns or {}).keys()
            if not told & {"truncated", "episode", "next_observations"}:
                warn(
                    f"{path} has no `timeouts`, so episodes that ended at a time limit run on into "
                    'the next. If there are none, say so with columns={"truncated": None}.'
                )

        def column(name: str) -> Column:
            data: Any = source[name]
            return FileColumn(data.shape, data.dtype, data.__getitem__) if data.ndim else data[...]

        return ring_from_table(roles, _fetcher(column), options)


def _fetcher(column: Callable[[str], Column]) -> Fetch:
    def fetch(role: str, names: str | list[str]) -> Column:
        if isinstance(names, str):
            return column(names)
        return np.column_stack([whole(column(name)) for name in names])

    return fetch
