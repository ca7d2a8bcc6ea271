"""Walk an object, and write down everything in it that can change.

A node is a JSON scalar, or `[tag, ...]`. What can be shared is numbered in the order of the walk,
and is `["same", number]` from its second appearance.
"""

import json
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Wrapper

from trimtab.jobs.snapshot import kinds
from trimtab.jobs.snapshot.kinds import UnrestorableError, name_of
from trimtab.jobs.snapshot.simulators import SIMULATORS
from trimtab.spaces.spec import Array

CONTAINERS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (tuple, list, set, frozenset, deque, dict, OrderedDict, Counter, defaultdict)
}
_SCALARS = frozenset({type(None), bool, int, float, str})
# Beyond these, a snapshot would cost more than the episodes that it saves.
_MOST_VALUES, _MOST_BYTES = 2_000_000, 2**30


class Snapshot(NamedTuple):
    """Two arrays of bytes: the nodes as JSON, and the contents of all arrays end to end."""

    nodes: Array
    contents: Array


def capture(root: Any) -> Snapshot:
    """Raises `UnrestorableError` if part of the state cannot be seen."""
    walk = Walk(root)
    parts = json.dumps(walk.root, separators=(",", ":")).encode(), walk.contents
    return Snapshot(*(np.frombuffer(part, np.uint8) for part in parts))


class Walk:
    """Beside the nodes, it notes the classes and fixtures that it meets, by name."""

    def __init__(self, root: Any) -> None:
        self.contents = bytearray()
        self.classes: dict[str, type] = {}
        self.fixtures: dict[str, dict[int, Any]] = defaultdict(dict)
        self._numbers: dict[int, int] = {}
        self._alive: list[Any] = []  # An id is only unique for as long as its object lives.
        self._values = 0
        self._offered = False  # Whether the walk is within what a `state_dict` gave.
        try:
            self.root = self._node(root, type(root).__name__)
        except RecursionError:
            raise UnrestorableError("its objects nest too deeply") from None

    def _node(self, value: Any, where: str) -> Any:
        """`where` is the nearest attribute, for messages."""
        self._values += 1
        if type(value) in _SCALARS:
            return value
        if self._values > _MOST_VALUES:
            raise UnrestorableError(f"it holds over {_MOST_VALUES:,} Python values")
        if (number := self._numbers.get(id(value))) is not None:
            return ["same", number]
        if (node := self._immutable(value, where)) is not None:
            return node
        if kinds.is_for_drawing(value):
            return ["drawing"]
        if (name := kinds.fixture_name(value)) is not None:
            self.fixtures[name][id(value)] = value
            return ["fixture", name]
        self._numbers[id(value)] = len(self._alive)
        self._alive.append(value)
        return ["shared", *self._mutable(value, where)]

    def _nodes(self, values: Any, where: str) -> list[Any]:
        return [self._node(value, where) for value in values]

    def _immutable(self, value: Any, where: str) -> list[Any] | None:
        kind = type(value)
        if kind in (tuple, frozenset):
            return ["frozen", kind.__name__, self._nodes(value, where)]
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["record", self._class(kind), self._nodes(value, where)]
        if isinstance(value, Enum):
            return ["member", self._class(kind), value.name]
        if isinstance(value, np.generic):
            return ["number", *self._bytes(np.asarray(value), where)]
        if isinstance(value, np.dtype):
            return ["dtype", value.str]
        if isinstance(value, Path):
            return ["path", str(value)]
        if kind is bytes:
            return ["bytes", *self._bytes(np.frombuffer(value, np.uint8), where)]
        if kind is complex:
            return ["complex", value.real, value.imag]
        if kind in (range, slice):
            return [kind.__name__, *self._nodes((value.start, value.stop, value.step), where)]
        if kind is MethodType:
            return ["method", self._node(value.__self__, where), value.__name__]
        if kind is partial:
            return ["partial", self._node((value.func, value.args, value.keywords), where)]
        return None

    def _mutable(self, value: Any, where: str) -> list[Any]:
        kind: Any = type(value)
        if kind in CONTAINERS.values():
            if not isinstance(value, dict):
                size = value.maxlen if isinstance(value, deque) else None
                return ["items", kind.__name__, size, self._nodes(value, where)]
            default = self._node(getattr(value, "default_factory", None), where)
            pairs = [self._nodes(pair, where) for pair in value.items()]
            return ["mapping", kind.__name__, default, pairs]
        if kind is np.ndarray:
            return self._array(value, where)
        if kinds.is_jax_array(value):
            return self._jax_array(value, where)
        if (state := _random_state(value)) is not None:
            return ["random", name_of(kind), self._node(state, where)]
        if kind is FunctionType:
            if not kinds.is_known(value):
                raise UnrestorableError(f"{where} holds a function, which may keep any state")
            self.fixtures[name_of(value)][id(value)] = value
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return ["function", name_of(value), self._nodes(cells, where)]
        if simulator := SIMULATORS.get(name_of(kind)):
            return ["simulator", name_of(kind), self._node(simulator.get(value), where)]
        if kinds.saves_itself(value):
            return self._own(value)
        if kinds.is_environment(kind) and not (self._offered or kinds.is_known(kind)):
            raise UnrestorableError(f"{kind.__name__} has no state_dict() and load_state_dict()")
        if not (kinds.is_plain_class(kind) and (self._offered or kinds.is_known(kind))):
            raise UnrestorableError(f"{where} holds a {kind.__name__}, which is not plain data")
        attributes = {
            name: self._node(item, where if self._offered else f"{kind.__name__}.{name}")
            for name, item in kinds.attributes_of(value).items()
        }
        return ["object", self._class(kind), attributes]

    def _own(self, value: Any) -> list[Any]:
        where, inner = f"{type(value).__name__}.state_dict()", None
        if (state := value.state_dict()) is None:
            raise UnrestorableError(f"{where} gave None")
        # A wrapper may save only itself. It answers for what it wraps only if we cannot.
        if isinstance(value, Wrapper):
            with suppress(UnrestorableError):
                inner = list(capture(value.env))
        outside, self._offered = self._offered, True
        nodes = self._nodes((state, inner), where)
        self._offered = outside
        return ["own", self._class(type(value)), *nodes]

    def _class(self, kind: type) -> str:
        self.classes[name_of(kind)] = kind
        return name_of(kind)

    def _array(self, array: Array, where: str) -> list[Any]:
        if array.dtype == object:
            return ["objects", array.shape, self._nodes(array.flat, where)]
        base = array.base
        if type(base) is np.ndarray and base.flags.forc and base.size and not array.dtype.names:
            offset = array.ctypes.data - base.ctypes.data
            layout = array.dtype.str, array.shape, offset, array.strides
            return ["view", self._node(base, where), *layout]
        borrowed = base is not None and array.flags.writeable
        order = "F" if array.flags.fnc else "C"
        return ["array", borrowed, order, *self._bytes(array.T if order == "F" else array, where)]

    def _jax_array(self, array: Any, where: str) -> list[Any]:
        jax = sys.modules["jax"]
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        data = jax.random.key_data(array) if is_key else array
        return ["jax", is_key, *self._bytes(np.asarray(data), where)]

    def _bytes(self, array: Array, where: str) -> list[Any]:
        if array.dtype.hasobject:
            raise UnrestorableError(f"{where} holds records with objects in them")
        if (start := len(self.contents)) + array.nbytes > _MOST_BYTES:
            raise UnrestorableError(f"its arrays take over {_MOST_BYTES >> 30} GiB")
        self.contents += array.tobytes()
        return [np.lib.format.dtype_to_descr(array.dtype), array.shape, start]


def _random_state(value: Any) -> Any:
    kind = type(value)
    if kind is np.random.Generator:
        return value.bit_generator.state
    if kind is np.random.RandomState:
        return value.get_state(legacy=False)
    return value.getstate() if kind is random.Random else None
