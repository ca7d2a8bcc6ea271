"""Columns that may not fit in memory: read from a file in blocks, and kept in a temporary one."""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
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


Column = Array | FileColumn


def joined(columns: Sequence[Column]) -> FileColumn:
    """Columns end to end, which are still read only as they are needed."""
    if len(shapes := {column.shape[1:] for column in columns}) > 1:
        raise ValueError(f"the parts of one array have rows of the shapes {sorted(shapes)}")
    starts = np.cumsum([0, *map(len, columns)])

    def read(run: slice) -> Array:
        first, last = np.searchsorted(starts, [run.start, run.stop - 1], "right") - 1
        parts = np.split(np.arange(run.start, run.stop), starts[first + 1 : last + 1] - run.start)
        return np.concatenate([columns[i][rows - starts[i]] for i, rows in enumerate(parts, first)])

    dtype = np.result_type(*{column.dtype for column in columns})
    return FileColumn((int(starts[-1]), *shapes.pop()), dtype, read)


def selected(column: Column, rows: Array) -> FileColumn:
    """Some rows of a column, in order, which are read only as they are needed."""
    return FileColumn((len(rows), *column.shape[1:]), column.dtype, lambda run: column[rows[run]])


def read_to_end(file: IO[bytes]) -> None:
    """Only there is a zip or gzip stream held to its checksum."""
    while file.read(2**17):
        pass


class Streams(ExitStack):
    """Open zip or gzip streams. All are held to their checksums, however little was read."""

    def add(self, stream: Any) -> Any:
        self.enter_context(stream)
        self.push(lambda failure, *_: None if failure else read_to_end(stream))
        return stream
