"""Constants in C source."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trimtab.export.errors import ExportError
from trimtab.spaces.spec import Array

_TYPES = {"float32": "float", "float64": "double", "int64": "int64_t"}

# A compiler takes hundreds of bytes of memory for each number that it parses, and about one for
# each byte of a string. So a large table is written as the bytes of its numbers.
_MOST_NUMBERS = 2**14
_ROW_BYTES = 960  # Escaped, a row stays within the 4,095 characters that C99 allows a line.

_ABOUT_BYTES = """\
/* Large tables are written as little-endian bytes, which compile far sooner than numbers. */
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "this policy's tables are for little-endian machines"
#endif
#if (defined(__GNUC__) && __GNUC__ >= 15) || (defined(__clang__) && __clang_major__ >= 21)
#pragma GCC diagnostic ignored "-Wunterminated-string-initialization"
#endif

"""


def literal(number: Any) -> str:
    """A NumPy number, with the fewest digits that give it back exactly."""
    if number.dtype == np.int64 and number == np.iinfo(np.int64).min:
        return "INT64_MIN"
    return f"{number!s}f" if number.dtype == np.float32 else str(number)


class Tables:
    def __init__(self) -> None:
        self._tables: dict[int, tuple[str, Array]] = {}

    def pointer(self, label: str, array: Array) -> str:
        """To the array's first value. An array that is used several times is stored once."""
        _check_finite(array)
        name, _ = self._tables.setdefault(id(array), (f"{label}_{len(self._tables)}", array))
        return f"{name}.values" if array.size > _MOST_NUMBERS else name

    def entry(self, label: str, array: Array) -> str:
        """The array's value at `i`, which needs no table if all are the same."""
        _check_finite(array)
        return (
            literal(array[0]) if (array == array[0]).all() else f"{self.pointer(label, array)}[i]"
        )

    def definitions(self) -> Iterator[bytes]:
        if any(array.size > _MOST_NUMBERS for _, array in self._tables.values()):
            yield _ABOUT_BYTES.encode()
        for name, array in self._tables.values():
            write = _as_bytes if array.size > _MOST_NUMBERS else _as_numbers
            yield from write(name, _TYPES[array.dtype.name], array.ravel())


def _check_finite(array: Array) -> None:
    if not np.isfinite(array).all():
        raise ExportError("the policy holds weights or statistics that are not finite.")


def _as_numbers(name: str, kind: str, values: Array) -> Iterator[bytes]:
    yield f"static const {kind} {name}[{len(values)}] = {{\n".encode()
    across = 24 // values.itemsize
    for start in range(0, len(values), across):
        yield f"    {', '.join(map(literal, values[start : start + across]))},\n".encode()
    yield b"};\n\n"


def _as_bytes(name: str, kind: str, values: Array) -> Iterator[bytes]:
    data = values.astype(values.dtype.newbyteorder("<"), copy=False).view(np.uint8)
    yield (
        f"static const union {{\n"
        f"    unsigned char bytes[{-(-len(data) // _ROW_BYTES)}][{_ROW_BYTES}];\n"
        f"    {kind} values[{len(values)}];\n"
        f"}} {name} = {{{{\n"
    ).encode()
    plain = set(range(32, 127)) - set(b'"?\\')
    spellings = np.array([chr(n) if n in plain else f"\\{n:03o}" for n in range(256)], "S4")
    for start in range(0, len(data), _ROW_BYTES):
        row = spellings[data[start : start + _ROW_BYTES]].tobytes()
        yield b'"' + row.translate(None, b"\0") + b'",\n'
    yield b"}};\n\n"
