"""A logged value, however it is nested: one sequence of rows for each leaf, or a list of records.

In tidy form a dict or a tuple is nesting, and a list or an array is a sequence of rows.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sized
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from trimtab.errors import ContractError
from trimtab.files.large import FileColumn
from trimtab.spaces.arguments import as_array
from trimtab.spaces.kinds import Complex
from trimtab.spaces.notation import path_text
from trimtab.spaces.spec import Array, Leaves, Spec, children


def tidy(value: Any, space: Space[Any] | None, lengths: Collection[int], where: str) -> Any:
    """`lengths` are the row counts expected, which tell a tuple of columns from one of rows."""
    if isinstance(value, FileColumn):
        return value
    members = dict(children(space) or ()) if space is not None else {}
    if isinstance(value, Mapping):
        return {
            key: tidy(item, members.get(key), lengths, path_text(where, [key]))
            for key, item in value.items()
        }
    if _is_tuple_of_columns(value, space, lengths):
        return tuple(
            tidy(item, members.get(i), lengths, path_text(where, [i]))
            for i, item in enumerate(value)
        )
    if _length(value) is None:
        raise ContractError(f"{where}: expected an entry for each row, got {value!r:.80}.")
    if hasattr(value, "__array__") and (value := np.asanyarray(value)).dtype != object:
        return value
    if isinstance(value, np.ndarray) and value.ndim > 1:  # A row of objects would be no numbers.
        value = value.tolist()
    if isinstance(space, Tuple):
        return [tuple(row) if isinstance(row, list | np.ndarray) else row for row in value]
    return list(value)


def _length(value: Any) -> int | None:
    if isinstance(value, Mapping):
        return _length(next(iter(value.values()), None))
    scalar = isinstance(value, str | bytes | set) or getattr(value, "ndim", 1) == 0
    return len(value) if isinstance(value, Sized) and not scalar else None


def _is_tuple_of_columns(value: Any, space: Space[Any] | None, lengths: Collection[int]) -> bool:
    if isinstance(space, Tuple):
        listed = isinstance(value, list) and not any(isinstance(item, tuple) for item in value)
        if not (listed or isinstance(value, tuple)) or len(value) != len(space):
            return False
    elif space is not None or not isinstance(value, tuple) or not value:
        return False
    if len(value) not in lengths:
        return all(_length(item) is not None for item in value)
    return all(
        _length(item) in lengths or _is_tuple_of_columns(item, None, lengths) for item in value
    )


def _members(nest: Any) -> Iterator[tuple[Any, Any]]:
    return iter(nest.items()) if isinstance(nest, dict) else enumerate(nest)


def columns_in(nest: Any, where: str = "") -> dict[str, Any]:
    """Each sequence of rows, by its name in messages."""
    if not isinstance(nest, dict | tuple):
        return {where: nest}
    columns: dict[str, Any] = {}
    for key, item in _members(nest):
        columns |= columns_in(item, path_text(where, [key]))
    return columns


def map_columns(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: map_columns(function, item) for key, item in nest.items()}
    if isinstance(nest, tuple):
        return tuple(map_columns(function, item) for item in nest)
    return function(nest)


def take_rows(nest: Any, rows: Array) -> Any:
    def take(column: Any) -> Any:
        if isinstance(column, list):
            return [column[row] for row in rows.tolist()]
        # `take` is several times quicker, but first copies all of an array that is not contiguous.
        quick = (
            isinstance(column, np.ndarray) and column.flags.c_contiguous and column.flags.aligned
        )
        return column.take(rows, axis=0) if quick else column[rows]

    return map_columns(take, nest)


def widest_space(nest: Any, where: str) -> Space[Any]:
    """The space with the structure, shapes and dtypes of these rows, and no limit on values."""
    if isinstance(nest, list):
        nest = _transposed([row for row in nest if row is not None], where)
    if isinstance(nest, dict | tuple):
        members = {key: widest_space(item, path_text(where, [key])) for key, item in _members(nest)}
        return Dict(members) if isinstance(nest, dict) else Tuple(members.values())
    if isinstance(nest, FileColumn):
        nest = np.empty((0, *nest.shape[1:]), nest.dtype)
    # Only the dtype and shape count here, and the values are checked later.
    array = as_array(np.ma.getdata(nest) if isinstance(nest, np.ndarray) else nest, where)
    shape, dtype = array.shape[1:], np.dtype(array.dtype.name)
    if dtype.kind == "c":
        return Complex(shape, dtype)
    if dtype.kind == "f":
        return Box(-np.inf, np.inf, shape, dtype.type)
    if dtype.kind == "b":
        return MultiBinary(shape) if shape else Discrete(2)
    return Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.type)


def _transposed(rows: list[Any], where: str) -> Any:
    """Records as columns, after the first's pattern. Those that depart are refused on reading."""
    if not rows:
        raise ContractError(f"{where}: every entry is None.")
    if isinstance(rows[0], Mapping):
        records = [row for row in rows if isinstance(row, Mapping)]
        return {key: [row.get(key) for row in records] for key in rows[0]}
    if isinstance(rows[0], tuple):
        tuples = [row for row in rows if isinstance(row, tuple) and len(row) == len(rows[0])]
        return tuple(map(list, zip(*tuples, strict=True)))
    return rows


def narrowed_space(spec: Spec, columns: Leaves, rows: Any, *, arrays_too: bool) -> Space[Any]:
    """A widest space, with its single integers made discrete over the values in those rows."""
    leaves = []
    for leaf, column in zip(spec.leaves, columns, strict=True):
        leaves.append(leaf.space)
        if leaf.kind == "box" and leaf.dtype.kind in "iu" and (arrays_too or not leaf.shape):
            values = column[rows]
            low, high = values.min(axis=0, initial=0), values.max(axis=0)
            if leaf.size and max(-int(low.min()), int(high.max())) < 2**61:
                start = low.astype(np.int64)
                counts = high.astype(np.int64) - start + 1
                kind: Any = MultiDiscrete if leaf.shape else Discrete
                leaves[-1] = kind(counts, start=start)
    return rebuilt_space(spec.space, iter(leaves))


def rebuilt_space(space: Space[Any], leaves: Iterator[Space[Any]]) -> Space[Any]:
    if (members := children(space)) is None:
        return next(leaves)
    rebuilt = {key: rebuilt_space(member, leaves) for key, member in members}
    return Dict(rebuilt) if isinstance(space, Dict) else Tuple(rebuilt.values())
