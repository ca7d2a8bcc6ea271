"""Spaces as plain data, for config files and checkpoints."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, Tuple

from trimtab.errors import ConfigError, suggest
from trimtab.settings import as_number
from trimtab.spaces.kinds import (
    MOST_ENTRIES,
    Array,
    Complex,
    Parameterized,
    Shape,
    is_from_old_gym,
    old_gym_cure,
)
from trimtab.spaces.padded import Ignored, PaddedGraph, PaddedSequence, padded

# The key that selects each kind of space, and the keys that may go with it.
_KINDS = {
    "shape": ("dtype", "low", "high"),
    "discrete": ("start", "dtype"),
    "multi_discrete": ("start", "dtype"),
    "multi_binary": (),
    "dict": (),
    "tuple": ("ownership",),
    "parameterized": (),
    "sequence": ("max_size", "stack"),
    "graph": ("edges", "max_size"),
    "ignored": (),
}
_FORTRAN_DTYPES = {"real32": "float32", "real64": "float64", "logical": "bool"}


def describe_space(space: Space[Any]) -> dict[str, Any]:
    """Strict JSON data that `parse_space` turns back into an equal space."""
    match space:
        case Parameterized(spaces=(_, Tuple(spaces=boxes))):
            none = Box(0.0, 0.0, (0,))
            return {
                "parameterized": [None if box == none else describe_space(box) for box in boxes]
            }
        case Tuple():
            data: dict[str, Any] = {"tuple": [describe_space(member) for member in space.spaces]}
            if isinstance(space, Parameterized):
                data["ownership"] = space.ownership.astype(int).tolist()
            return data
        case Ignored():
            return {"ignored": True}
        case PaddedSequence():
            item = describe_space(space.item)
            return {"sequence": item, "max_size": space.most, "stack": space.stack}
        case PaddedGraph():
            edges = None if space.edge is None else describe_space(space.edge)
            return {"graph": describe_space(space.node), "edges": edges, "max_size": [*space.most]}
        case Dict():
            members = {key: describe_space(member) for key, member in space.spaces.items()}
            # JSON would turn an integer key into text.
            named = all(isinstance(key, str) for key in members)
            return {"dict": members if named else [list(pair) for pair in members.items()]}
        case Discrete():
            return {"discrete": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
        case MultiDiscrete():
            start = _compact(space.start)
            return {
                "multi_discrete": space.nvec.tolist(),
                "start": start,
                "dtype": str(space.dtype),
            }
        case MultiBinary():
            return {"multi_binary": np.asarray(space.n).tolist()}
    data = {"shape": list(space.shape or ()), "dtype": str(space.dtype)}
    if isinstance(space, Box):
        data |= {"low": _compact(space.low), "high": _compact(space.high)}
    return data


def _compact(values: Array) -> Any:
    """One number where all are equal. Infinities become text, which JSON can hold."""
    if values.size == 0:
        return 0
    if (values == values.flat[0]).all():
        values = np.asarray(values.flat[0])
    plain = (values.astype(int) if values.dtype == bool else values).astype(object)
    plain[np.isposinf(values)], plain[np.isneginf(values)] = "inf", "-inf"
    return plain.tolist()


def parse_space(data: Any, *, fortran: bool = False) -> Space[Any]:
    """Build a space. With `fortran`, shapes and arrays are in Fortran's axis order."""
    if isinstance(data, Space):
        return data
    if not isinstance(data, Mapping) or is_from_old_gym(data):
        raise ConfigError(
            f"expected a space such as {{shape: [3]}} or {{discrete: 5}}, got {data!r}."
            + old_gym_cure(data)
        )
    kind = next((key for key in _KINDS if key in data), None)
    allowed = list(_KINDS) if kind is None else [kind, *_KINDS[kind]]
    known = allowed if kind else [*allowed, *(key for keys in _KINDS.values() for key in keys)]
    if unknown := [key for key in data if key not in known]:
        raise ConfigError(f"unknown key. {suggest(unknown[0], allowed)}", (unknown[0],))
    if kind is None:
        raise ConfigError(f"a space needs one of the keys {', '.join(_KINDS)}.")
    try:
        return _Parser(data, fortran).build(kind)
    except ConfigError:
        raise
    except (ValueError, TypeError, AssertionError, OverflowError) as error:
        raise ConfigError(f"not a valid space: {error}", (kind,)) from None


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


class _Parser:
    def __init__(self, data: Mapping[str, Any], fortran: bool) -> None:
        self._data = data
        self._fortran = fortran

    def build(self, kind: str) -> Space[Any]:
        value = self._data[kind]
        match kind:
            case "shape":
                return self._array_space()
            case "discrete":
                count, start = self._whole(kind), self._whole("start")
                if count.size != 1:
                    reason = f"expected one number, got {value!r}. For several, use multi_discrete."
                    raise ConfigError(reason, (kind,))
                dtype = self._dtype_holding(count, start)
                # Gymnasium 1.1 has no dtype argument here.
                options: dict[str, Any] = {} if dtype == np.int64 else {"dtype": dtype}
                return Discrete(count.item(), start=start.item(), **options)
            case "multi_discrete":
                counts = self._whole(kind)
                starts = self._spread("start", self._whole("start"), counts.shape)
                return MultiDiscrete(counts, self._dtype_holding(counts, starts).type, start=starts)
            case "multi_binary":
                shape = self._shape(kind)
                return MultiBinary(shape if isinstance(value, list | tuple) else shape[0])
            case "ignored":
                if not self._flag(kind):
                    raise ConfigError("expected true. To keep a leaf, give its space.", (kind,))
                return Ignored()
            case "sequence" | "graph":
                return self._padded(kind)
            case "dict":
                return self._dict(value)
        if not isinstance(value, list | tuple):
            raise ConfigError(f"expected a list of spaces, got {value!r}.", (kind,))
        members: list[Any] = [
            None if member is None and kind == "parameterized" else self._member(member, kind, i)
            for i, member in enumerate(value)
        ]
        if kind == "parameterized":
            return Parameterized(members)
        if "ownership" in self._data:
            return Parameterized.from_ownership(Tuple(members), self._data["ownership"])
        return Tuple(members)

    def _dict(self, value: Any) -> Dict:
        pairs = list(value.items()) if isinstance(value, Mapping) else value
        if not isinstance(pairs, list) or not all(map(_is_pair, pairs)):
            raise ConfigError(f"expected `name: space` pairs, got {value!r}.", ("dict",))
        if len(dict(pairs)) < len(pairs):
            raise ConfigError(f"a name is there twice in {[key for key, _ in pairs]}.", ("dict",))
        return Dict([(key, self._member(member, "dict", key)) for key, member in pairs])

    def _padded(self, kind: str) -> Space[Any]:
        item: Any = self._member(self._data[kind], kind)
        if "max_size" not in self._data:
            raise ConfigError(f"a {kind} needs its `max_size`.")
        sizes = self._whole("max_size")
        is_pair = kind == "graph" and sizes.shape == (2,)
        if not is_pair and sizes.shape not in ((), (1,)):
            pair = ", or [nodes, edges]" if kind == "graph" else ""
            reason = f"expected one number{pair}; got {self._data['max_size']!r}."
            raise ConfigError(reason, ("max_size",))
        if kind == "sequence":
            return PaddedSequence(item, sizes.item(), stack=self._flag("stack"))
        edges = self._data.get("edges")
        edge: Any = None if edges is None else self._member(edges, "edges")
        return padded(Graph(item, edge), tuple(sizes.tolist()) if is_pair else sizes.item())

    def _array_space(self) -> Space[Any]:
        shape, dtype = self._shape("shape"), self._dtype("float32")
        if dtype.kind == "c":
            if bounds := [key for key in ("low", "high") if key in self._data]:
                raise ConfigError("a complex space has no bounds.", (bounds[0],))
            return Complex(shape, dtype)
        low = self._spread("low", self._bound("low", -np.inf, dtype), shape)
        high = self._spread("high", self._bound("high", np.inf, dtype), shape)
        if (low > high).any():
            raise ConfigError("must not be above `high`.", ("low",))
        return Box(low, high, shape, dtype.type)

    def _bound(self, key: str, none: float, dtype: np.dtype[Any]) -> Array:
        """`none` is the infinity that means no bound. For whole numbers that is the dtype's own."""
        numbers = self._numbers(key, none)
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                return numbers.astype(dtype)
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        numbers[numbers == none] = least if none < 0 else most
        if not all(least <= number <= most and not number % 1 for number in numbers.flat):
            raise ConfigError(
                f"{dtype} holds whole numbers from {least} to {most}, got {self._data[key]!r}.",
                (key,),
            )
        return numbers.astype(dtype)

    def _member(self, data: Any, *path: str | int) -> Space[Any]:
        try:
            return parse_space(data, fortran=self._fortran)
        except ConfigError as error:
            raise error.under(*path) from None

    def _dtype(self, default: str) -> np.dtype[Any]:
        name = str(self._data.get("dtype", default)).lower()
        name = _FORTRAN_DTYPES.get(name, name)
        valid = [np.dtype(code).name for code in "?bBhHiIqQefdFD"]
        if name not in valid:
            raise ConfigError(f"unknown dtype {name!r}. {suggest(name, valid)}", ("dtype",))
        return np.dtype(name)

    def _dtype_holding(self, counts: Array, starts: Array) -> np.dtype[Any]:
        """That of a discrete space. Gymnasium lets what does not fit wrap round."""
        if (dtype := self._dtype("int64")).kind in "iu":
            limits, lasts = np.iinfo(dtype), starts.astype(object) + counts - 1
            if np.any((starts < limits.min) | (counts > limits.max) | (lasts > limits.max)):
                reason = (
                    f"{dtype} is too small for {counts.tolist()} values from {_compact(starts)}."
                )
                raise ConfigError(reason, ("dtype",))
        return dtype

    def _flag(self, key: str) -> bool:
        if not isinstance(value := self._data.get(key, False), bool):
            raise ConfigError(f"expected true or false, got {value!r}.", (key,))
        return value

    def _numbers(self, key: str, default: float = 0) -> Array:
        """Python numbers in an object array, so that no integer loses digits."""
        read: Callable[[Any], Any] = np.frompyfunc(as_number, 1, 1)
        try:
            numbers = np.asarray(read(np.array(self._data.get(key, default), object)), object)
        except ConfigError as error:
            raise error.under(key) from None
        if not all(isinstance(x, int | float) and x == x for x in numbers.flat):
            raise ConfigError(f"expected numbers, got {self._data[key]!r}.", (key,))
        return numbers.T if self._fortran else numbers

    def _whole(self, key: str) -> Array:
        numbers = self._numbers(key)
        if any(number % 1 for number in numbers.flat):
            raise ConfigError(f"expected whole numbers, got {self._data[key]!r}.", (key,))
        return numbers.astype(np.int64)

    def _shape(self, key: str) -> Shape:
        sizes = np.atleast_1d(self._whole(key))
        if sizes.ndim != 1 or (sizes < 0).any():
            raise ConfigError(f"expected a list of sizes, got {self._data[key]!r}.", (key,))
        if math.prod(size or 1 for size in sizes.tolist()) > MOST_ENTRIES:
            reason = f"a leaf may have at most {MOST_ENTRIES:,} entries, got {sizes.tolist()}."
            raise ConfigError(reason, (key,))
        return tuple(sizes.tolist()[:: -1 if self._fortran else 1])

    def _spread(self, key: str, values: Array, shape: Shape) -> Array:
        if values.shape not in ((), shape):
            order = -1 if self._fortran else 1
            raise ConfigError(
                f"expected one number or shape {list(shape[::order])}, "
                f"got shape {list(values.shape[::order])}.",
                (key,),
            )
        return np.array(np.broadcast_to(values, shape))
