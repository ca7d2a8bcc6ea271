"""What a file may claim about its own size, so that a small one cannot use up the memory.

Each check runs before anything is allocated, and raises ValueError. docs/errors.md lists them.
"""

import math
import tokenize
import zipfile
from typing import IO, Any

import numpy as np

from trimtab import machine
from trimtab.files.large import Column, FileColumn
from trimtab.spaces.spec import Array, Shape

MOST_DEFLATION = 1032
"""The most that zip's and gzip's method can shrink anything (RFC 1951: 258 bytes in 2 bits)."""
# Version 2 of .npy lets a header claim 4 GiB for itself, which NumPy reads before it objects.
_MOST_HEADER_BYTES = 2**14


def check_zip(source: zipfile.ZipFile, file_size: int) -> int:
    """The size of all members once unpacked, which their streams are then sure not to pass."""
    entries = source.infolist()
    for entry in entries:
        # Python unpacks the other methods with no bound on a single read.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{entry.filename} is compressed by another method than deflate")
        most = MOST_DEFLATION if entry.compress_type == zipfile.ZIP_DEFLATED else 1
        if entry.file_size > most * entry.compress_size:
            raise ValueError(
                f"{entry.filename} claims {entry.file_size:,} bytes, which its "
                f"{entry.compress_size:,} cannot hold"
            )
    if sum(entry.compress_size for entry in entries) > file_size:
        raise ValueError("its members overlap, or claim more bytes than the file has")
    return sum(entry.file_size for entry in entries)


def check_npy(
    file: IO[bytes], size: int, name: str, *, exact: bool = True
) -> tuple[Shape, bool, np.dtype[Any]]:
    """Hold a .npy stream's header to the stream's `size`, or to a bound on it.

    Gives the shape, whether the order is Fortran's, and the dtype. The data is next in the stream.
    """
    start = file.read(12)
    if start[6:7] != b"\x01" and int.from_bytes(start[8:], "little") > _MOST_HEADER_BYTES:
        raise ValueError(f"{name} is not a .npy array")
    file.seek(0)
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, by_column, dtype = np.lib.format.read_array_header_2_0(file)
    except (SyntaxError, tokenize.TokenError, TypeError, RecursionError):
        raise ValueError(f"{name} has a broken header") from None
    if dtype.hasobject:
        raise ValueError(f"{name} holds pickled objects, which are never loaded")
    claimed, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if min(shape, default=0) < 0 or claimed > held or (exact and claimed < held):
        bound = "" if exact else "at most "
        raise ValueError(f"{name} claims to be {dtype} {shape}, and has {bound}{held:,} bytes")
    return shape, by_column, dtype


def column_in(file: IO[bytes], size: int, name: str, *, exact: bool = True) -> Column:
    """The array in a .npy stream of `size` bytes, or unless `exact` of at most that many.

    It stays in the file if its rows are laid end to end.
    """
    shape, by_column, dtype = check_npy(file, size, name, exact=exact)
    if by_column or not shape:
        _check_room(shape, dtype)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
    start = file.tell()

    def read(rows: slice) -> Array:
        count = rows.stop - rows.start
        file.seek(start + rows.start * column.row_bytes)
        return np.frombuffer(file.read(count * column.row_bytes), dtype).reshape(count, *shape[1:])

    column = FileColumn(shape, dtype, read)
    return column


def whole(column: Column) -> Array:
    if not isinstance(column, FileColumn):
        return column
    _check_room(column.shape, column.dtype)
    return column[np.arange(len(column))]


def _check_room(shape: Shape, dtype: np.dtype[Any]) -> None:
    """For an array that must be read whole. Allocating it would succeed, and filling it kill."""
    # Each row also gets an index, even one that takes no bytes.
    size = math.prod(shape) * dtype.itemsize + 8 * (shape[0] if shape else 1)
    if size > machine.total_memory() // 2:
        raise ValueError(
            f"an array of {dtype} {shape} must be read whole, and its {size / 2**30:,.1f} GiB "
            "are over half of the memory"
        )
