"""Columns that may not fit in memory: read from a file in blocks, and kept in a temporary one."""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from trimtab.errors import TrimtabError
from trimtab.spaces.spec import Array, Leaves, Shape, Spec

BLOCK_BYTES = 2**24
MOST_BYTES_IN_MEMORY = 2**31


def blocks(count: int, row_bytes: int) -> Iterator[slice]:
    """Slices that cover `count` rows, each of a bounded size in bytes."""
    step = max(1, BLOCK_BYTES // max(1, row_bytes))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def allocate(spec: Spec, rows: int) -> Leaves:
    """Zeroed columns. Large ones are mapped from files that vanish with them."""
    if (size := rows * spec.nbytes) <= MOST_BYTES_IN_MEMORY:
        return spec.zeros(rows)
    # Writing to a mapped file on a full disk kills the process, so look first.
    if (free := shutil.disk_usage(folder := tempfile.gettempdir()).free) < size:
        raise TrimtabError(
            f"the {spec.label}s need up to {size / 2**30:,.1f} GiB, and {folder} has "
            f"{free / 2**30:,.1f} GiB free. Set TMPDIR to a folder on a larger disk."
        )
    return [_mapped((rows, *leaf.shape), leaf.dtype) for leaf in spec.leaves]


def _mapped(shape: Shape, dtype: np.dtype[Any]) -> Array:
    if not math.prod(shape):
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


class FileColumn:
    """An array that stays in its file. `read` gives a run of rows."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any], read: Callable[[slice], Array]) -> None:
        self.shape, self.dtype, self.read = shape, dtype, read
        self.row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array) -> Array:
        """The given rows, which must be in order, so that a compressed file is read forwards."""
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        reach, done = max(1, BLOCK_BYTES // max(1, self.row_bytes)), 0
        while done < len(rows):
            first = int(rows[done])
            stop = int(np.searchsorted(rows, first + reach))
            run = self.read(slice(first, int(rows[stop - 1]) + 1))
            values[done:stop], done = run[rows[done:stop] - first], stop
        return values


def npy_column(file: IO[bytes]) -> FileColumn | Array:
    """The array in an open .npy stream. It is read at once if its rows are not laid end to end."""
    shape, by_column, dtype = npy_header(file)
    if by_column or dtype.hasobject or not shape:
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
    start = file.tell()

    def read(rows: slice) -> Array:
        count = rows.stop - rows.start
        file.seek(start + rows.start * column.row_bytes)
        return np.frombuffer(file.read(count * column.row_bytes), dtype).reshape(count, *shape[1:])

    column = FileColumn(shape, dtype, read)
    return column


def npy_header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    """The shape, whether the order is Fortran's, and the dtype. The data follows."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)
