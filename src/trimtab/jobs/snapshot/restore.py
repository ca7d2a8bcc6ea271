"""Lay a snapshot over a new object. `capture.py` describes the nodes."""

import json
import math
import random
import sys
from collections import defaultdict, deque
from collections.abc import Callable
from enum import Enum
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from trimtab.jobs.snapshot import kinds
from trimtab.jobs.snapshot.capture import CONTAINERS, Snapshot, Walk
from trimtab.jobs.snapshot.kinds import UnrestorableError, name_of
from trimtab.jobs.snapshot.simulators import SIMULATORS
from trimtab.spaces.spec import Array

_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_UNLIKE = "it is no longer built as it was"


def restore(root: Any, snapshot: Snapshot) -> None:
    """Raises `UnrestorableError` if the snapshot does not fit. Reset the environment after that."""
    rebuild = _Rebuild(root, snapshot.contents)
    try:
        rebuild.value(json.loads(snapshot.nodes.tobytes()), root)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UnrestorableError(f"{_UNLIKE} ({type(error).__name__}: {error})") from None
    for change in rebuild.changes:
        change()


class _Rebuild:
    """Each method takes `new`, what the new object has in the same place, and a node's fields.

    Data is built afresh, since the new object may share its own with a class or module.
    Environments and functions stay who they are, and get their contents through `changes`.
    """

    def __init__(self, root: Any, contents: Array) -> None:
        self.changes: list[Callable[[], object]] = []
        self._root, self._contents = root, contents
        self._known = Walk(root)
        self._modules = {kind.__module__ for kind in self._known.classes.values()}
        self._shared: dict[int, Any] = {}
        self._count = 0
        self._stayed: set[int] = set()

    def value(self, node: Any, new: Any) -> Any:
        if not isinstance(node, list):
            return node
        if node[0] != "shared":
            return getattr(self, f"_as_{node[0]}")(new, *node[1:])
        number, self._count = self._count, self._count + 1
        self._shared[number] = getattr(self, f"_as_{node[1]}")(new, *node[2:])
        return self._shared[number]

    def _early(self, shared: Any) -> Any:
        """Number a container before it is filled, since its contents may lead back to it."""
        self._shared[self._count - 1] = shared
        return shared

    def _values(self, nodes: list[Any], new: Any) -> list[Any]:
        others = list(new) if isinstance(new, list | tuple | deque) else []
        # A list that has grown since its start is most likely more of the same.
        return [
            self.value(node, others[min(i, len(others) - 1)] if others else None)
            for i, node in enumerate(nodes)
        ]

    def _class(self, name: str) -> Any:
        module, _, inner = name.partition(":")
        found = (
            SimpleNamespace if name == name_of(SimpleNamespace) else self._known.classes.get(name)
        )
        if found is None and module in self._modules:
            found = vars(sys.modules[module]).get(inner)
        if not isinstance(found, type) or name_of(found) != name:
            raise UnrestorableError(f"it held a {inner}, and a new one knows of no such class")
        return found

    def _as_fixture(self, new: Any, name: str) -> Any:
        candidates = self._known.fixtures.get(name, {})
        if id(new) in candidates:
            return new
        if len(candidates) != 1:
            raise UnrestorableError(f"it held {name.rpartition(':')[2]}, and a new one does not")
        return next(iter(candidates.values()))

    def _bytes(self, description: Any, shape: list[int], start: int) -> Array:
        dtype = np.lib.format.descr_to_dtype(description)
        data = self._contents[start : start + math.prod(shape) * dtype.itemsize]
        return np.frombuffer(data.tobytes(), dtype).reshape(shape).copy()

    def _as_same(self, new: Any, number: int) -> Any:
        return self._shared[number]

    def _as_drawing(self, new: Any) -> Any:
        return new

    def _as_frozen(self, new: Any, kind: str, nodes: list[Any]) -> Any:
        return CONTAINERS[kind](self._values(nodes, new))

    def _as_record(self, new: Any, name: str, nodes: list[Any]) -> Any:
        return tuple.__new__(self._class(name), self._values(nodes, new))

    def _as_member(self, new: Any, name: str, member: str) -> Any:
        kind: type[Enum] = self._class(name)
        return kind.__members__[member]

    def _as_number(self, new: Any, *where: Any) -> Any:
        return self._bytes(*where)[()]

    def _as_dtype(self, new: Any, text: str) -> Any:
        return new if isinstance(new, np.dtype) and new.str == text else np.dtype(text)

    def _as_path(self, new: Any, text: str) -> Path:
        return Path(text)

    def _as_bytes(self, new: Any, *where: Any) -> bytes:
        return self._bytes(*where).tobytes()

    def _as_complex(self, new: Any, real: float, imaginary: float) -> complex:
        return complex(real, imaginary)

    def _as_range(self, new: Any, *nodes: Any) -> range:
        return range(*self._values(list(nodes), None))

    def _as_slice(self, new: Any, *nodes: Any) -> Any:
        return slice(*self._values(list(nodes), None))

    def _as_method(self, new: Any, owner: Any, name: str) -> Any:
        owner = self.value(owner, getattr(new, "__self__", None))
        if isinstance(new, MethodType) and new.__name__ == name:
            return MethodType(new.__func__, owner)
        return getattr(owner, name)

    def _as_partial(self, new: Any, node: Any) -> Any:
        parts = (new.func, new.args, new.keywords) if isinstance(new, partial) else None
        function, arguments, keywords = self.value(node, parts)
        return partial(function, *arguments, **keywords)

    def _as_items(self, new: Any, kind: str, size: int | None, nodes: list[Any]) -> Any:
        items = self._early(deque(maxlen=size) if kind == "deque" else CONTAINERS[kind]())
        (items.update if kind == "set" else items.extend)(self._values(nodes, new))
        return items

    def _as_mapping(self, new: Any, kind: str, default: Any, pairs: list[Any]) -> Any:
        mapping = self._early(CONTAINERS[kind]())
        factory = self.value(default, getattr(new, "default_factory", None))
        if isinstance(mapping, defaultdict):
            mapping.default_factory = factory
        for key_node, node in pairs:
            key = self.value(key_node, None)
            mapping[key] = self.value(node, new.get(key) if isinstance(new, dict) else None)
        return mapping

    def _as_objects(self, new: Any, shape: list[int], nodes: list[Any]) -> Array:
        array: Array = self._early(np.empty(shape, object))
        others = list(new.flat) if isinstance(new, np.ndarray) else None
        for index, item in zip(np.ndindex(*shape), self._values(nodes, others), strict=True):
            array[index] = item
        return array

    def _as_view(self, new: Any, node: Any, dtype: str, shape: Any, *place: Any) -> Array:
        base = self.value(node, getattr(new, "base", None))
        if np.dtype(dtype).hasobject:
            raise ValueError("a view cannot hold objects")
        return np.ndarray(shape, dtype, base, *place)

    def _as_array(self, new: Any, borrowed: bool, order: str, *where: Any) -> Array:
        array = self._bytes(*where)
        array = array.T.copy("F") if order == "F" else array
        if not (borrowed and isinstance(new, np.ndarray) and new.base is not None):
            return array
        # The memory is a solver's, which must see the values too.
        if (new.shape, new.dtype) != (array.shape, array.dtype) or not new.flags.writeable:
            raise UnrestorableError(_UNLIKE)
        self.changes.append(partial(np.copyto, new, array))
        return new

    def _as_jax(self, new: Any, is_key: bool, *where: Any) -> Any:
        jax, known, data = sys.modules["jax"], kinds.is_jax_array(new), self._bytes(*where)
        like = jax.random.key_data(new) if known and is_key else new
        # An array that is made from the new one stays wherever that was put.
        fits = known and (like.shape, like.dtype) == (data.shape, data.dtype)
        array = like.at[...].set(data) if fits else jax.numpy.asarray(data)
        if not is_key:
            return array
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(new) if known else None)

    def _as_random(self, new: Any, name: str, node: Any) -> Any:
        state = self.value(node, None)
        if name == name_of(random.Random):
            (source := random.Random()).setstate(state)
            return source
        if state["bit_generator"] not in _BIT_GENERATORS:
            raise UnrestorableError(f"it draws from a {state['bit_generator']}")
        bits = getattr(np.random, state["bit_generator"])()
        if name == name_of(np.random.RandomState):
            (legacy := np.random.RandomState(bits)).set_state(state)
            return legacy
        bits.state = state
        return np.random.Generator(bits)

    def _as_function(self, new: Any, name: str, nodes: list[Any]) -> Any:
        function: FunctionType = self._early(self._as_fixture(new, name))
        for cell, node in zip(function.__closure__ or (), nodes, strict=True):
            contents = self.value(node, cell.cell_contents)
            self.changes.append(partial(setattr, cell, "cell_contents", contents))
        return function

    def _as_simulator(self, new: Any, name: str, node: Any) -> Any:
        if name_of(type(new)) != name:
            raise UnrestorableError(_UNLIKE)
        self.changes.append(partial(SIMULATORS[name].set, self._early(new), self.value(node, None)))
        return new

    def _as_own(self, new: Any, name: str, node: Any, inner: Any = None) -> Any:
        if name_of(type(new)) != name or not kinds.saves_itself(new):
            raise UnrestorableError(_UNLIKE)
        self._early(new)
        state = self.value(node, new.state_dict())
        if inner is not None:
            self.changes.append(partial(restore, new.env, Snapshot(*self.value(inner, None))))
        self.changes.append(partial(new.load_state_dict, state))
        return new

    def _as_object(self, new: Any, name: str, nodes: dict[str, Any]) -> Any:
        kind = type(new) if new is self._root else self._class(name)
        if not kinds.is_plain_class(kind):
            raise UnrestorableError(_UNLIKE)
        others = kinds.attributes_of(new) if type(new) is kind else {}
        is_env = kinds.is_environment(kind)
        stays = type(new) is kind and (new is self._root or is_env) and id(new) not in self._stayed
        if stays:
            self._stayed.add(id(new))
        blank = SimpleNamespace if kind is SimpleNamespace else partial(object.__new__, kind)
        made = self._early(new if stays else blank())
        attributes = {key: self.value(node, others.get(key)) for key, node in nodes.items()}
        if stays:
            self.changes.append(partial(_set_attributes, made, attributes))
        else:
            _set_attributes(made, attributes)
        return made


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    """Past any `__setattr__`. An attribute that the class has gained since keeps its new value."""
    slots = kinds.slots_of(type(target))
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(target, value)
        else:
            vars(target)[name] = value
