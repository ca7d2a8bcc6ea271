"""`trimtab_array` structs made in Python, as a C caller would make them."""

import ctypes
from collections import deque

# An address is only a number, so something has to keep recent structs and their data alive.
_alive = deque(maxlen=100)


class Struct(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 15),
        ("strides", ctypes.c_int64 * 15),
        ("name", ctypes.c_char * 200),
    )

    @property
    def address(self):
        return ctypes.addressof(self)


def describe(array, **changes):
    code = ord(array.dtype.kind) * 256 + array.itemsize
    fields = {"data": array.ctypes.data, "dtype": code, "rank": array.ndim}
    struct = Struct(**fields | {"shape": array.shape, "strides": array.strides} | changes)
    _alive.append((struct, array))
    return struct


def group(*members):
    packed = (Struct * len(members))(*members)
    struct = Struct(ctypes.addressof(packed), ord("g") * 256, 1, (len(members),))
    _alive.append((struct, packed))
    return struct
