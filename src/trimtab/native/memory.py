"""Read the host's `trimtab_array` structs, and see the memory they describe as NumPy arrays."""

import ctypes
import struct
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from trimtab.errors import ContractError
from trimtab.spaces.notation import FORTRAN, shape_text
from trimtab.spaces.spec import Array, Shape

_MAX_RANK, _MAX_NAME = 15, 200
_FIELDS = struct.Struct(f"ii{_MAX_RANK}q{_MAX_RANK}q{_MAX_NAME}s")
_STRUCT = struct.Struct(f"P{_FIELDS.size}s")

# The whole address space as one buffer, so that a view costs one call. It starts at 1 because
# NumPy takes a buffer at 0 for none.
_ORIGIN = 1
_MEMORY: Any = (ctypes.c_char * (sys.maxsize - _ORIGIN)).from_address(_ORIGIN)

_SIZES = {"b": (1, 2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8), "c": (8, 16)}
_GROUP = ord("g") * 256
_OTHER_FORTRAN_TYPES, _EMPTY_OR_ABSENT = (ord("d"), ord("?")), (0, -1)  # As in descriptors.c.
# A logical is read as an integer: compilers differ on its size, and on the bits of true.
_DTYPES = {
    ord(kind) * 256 + size: np.dtype(f"{'i' if kind == 'b' else kind}{size}")
    for kind, sizes in _SIZES.items()
    for size in sizes
} | {_GROUP: np.dtype((np.void, _STRUCT.size))}


class Layout(NamedTuple):
    """All that a `trimtab_array` says, but where its data is."""

    name: str
    kind: str
    """The letter of the C dtype: NumPy's, or "g" for a group."""
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape | None

    @property
    def type_name(self) -> str:
        if self.kind == "b":
            return "logical" if FORTRAN.get() else "bool"
        if FORTRAN.get() and self.kind in "fc":
            return f"{'real' if self.kind == 'f' else 'complex'}(real{np.finfo(self.dtype).bits})"
        return self.dtype.name


class View(NamedTuple):
    layout: Layout
    array: Array
    """The host's own memory. It must not be used after the call."""

    def values(self) -> Array:
        return np.asarray(self.array != 0) if self.layout.kind == "b" else self.array

    def members(self, where: str) -> Iterator["View"]:
        """The arrays in a group."""
        for index in np.ndindex(self.array.shape):
            member = view_at(self.array[(*index, ...)].ctypes.data, where)
            if member is None or member.layout.kind == "g":
                raise ContractError(
                    f"{where}: each member of a group must be an array from trimtab_named. "
                    'Groups do not nest: name a leaf by its whole path, as in "a/b".'
                )
            yield member


def view_at(address: int, where: str) -> View | None:
    """The `trimtab_array` at `address`, or None if it is absent."""
    if not address:
        return None
    data, fields = _STRUCT.unpack_from(_MEMORY, address - _ORIGIN)
    try:
        layout = _layout(fields)
    except ContractError as reason:
        name = _name(fields[-_MAX_NAME:])
        raise ContractError(f"{where}{f' {name!r}' if name else ''}: {reason}") from None
    if layout is None:
        if data:
            raise ContractError(f"{where}: the array has no dtype.")
        return None
    _, _, dtype, shape, strides = layout
    if not data and 0 not in shape:
        raise ContractError(f"{where}: the array's data is a null pointer. Is it allocated?")
    try:
        return View(layout, np.ndarray(shape, dtype, _MEMORY, max(data - _ORIGIN, 0), strides))
    except (TypeError, ValueError):
        raise ContractError(
            f"{where}: no memory can have the shape {shape_text(shape)} with these strides. "
            "Are they initialised?"
        ) from None


def fields_at(address: int) -> bytes:
    """All of the `trimtab_array` at `address` but its pointer."""
    return bytes(_STRUCT.unpack_from(_MEMORY, address - _ORIGIN)[1])


def array_at(address: int, where: str, default: Any = None) -> Any:
    """An argument that is never a group. A scalar is a Python number, which is checked fastest."""
    if not address or (view := view_at(address, where)) is None:
        return default
    if view.layout.kind == "g":
        raise ContractError(f"{where}: expected one array, got named arrays.")
    return view.values() if view.layout.shape else view.values().item()


def overlap_text(strides: Shape) -> str:
    return f"the strides {shape_text(strides)} make elements overlap. Strides count bytes."


def _name(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


@lru_cache(maxsize=256)
def _layout(fields: bytes) -> Layout | None:
    code, rank, *sizes, name = _FIELDS.unpack(fields)
    if (code, rank) == _EMPTY_OR_ABSENT:
        raise ContractError(
            "this is either not allocated, or an empty expression that went through a procedure "
            "of yours, and gfortran passes both alike. For no streams, pass an empty variable or "
            "section, such as ids(1:0). For all, leave the argument out."
        )
    if code == 0:
        return None
    if code // 256 in _OTHER_FORTRAN_TYPES:
        raise ContractError(
            "expected real or complex of kind real32 or real64, integer, or logical; got another "
            "type. To name part of each element, such as cells%p or z%im, go through a pointer "
            "or a copy."
        )
    if code not in _DTYPES:
        raise ContractError(
            f"{code} is not a dtype. Use TRIMTAB_FLOAT64, TRIMTAB_INT32 and the like."
        )
    if not 0 <= rank <= _MAX_RANK:
        raise ContractError(f"the rank must be from 0 to {_MAX_RANK}, got {rank}.")
    shape, strides = tuple(sizes[:rank]), tuple(sizes[_MAX_RANK : _MAX_RANK + rank])
    if min(shape, default=0) < 0:
        cure = " Give an assumed-size array its last bound, as in w(:, 1:n)." * FORTRAN.get()
        raise ContractError(f"the shape {shape_text(shape)} has a negative size.{cure}")
    kind, dtype = chr(code // 256), _DTYPES[code]
    steps = (abs(step) for size, step in zip(shape, strides, strict=True) if size > 1)
    if 0 not in shape and any(0 < step < dtype.itemsize for step in steps):
        raise ContractError(overlap_text(strides))
    return Layout(_name(name), kind, dtype, shape, strides if any(strides) else None)
