"""A file of named columns with the episodes end to end, whatever its format."""

from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Tuple

from trimtab.data.columns import columns_in, map_columns, take_rows
from trimtab.data.formats.options import NESTED, LogOptions
from trimtab.data.logged import ring_from_log
from trimtab.data.ring import Ring
from trimtab.errors import ConfigError, ContractError
from trimtab.files.large import FileColumn, blocks, npy_column
from trimtab.files.limits import check_npy, check_room
from trimtab.spaces.arguments import read_flag
from trimtab.spaces.spec import Array, children

Column = Array | FileColumn
Fetch = Callable[[str, str | list[str]], Column]
"""The values of one name, or of several side by side, for a role."""


def ring_from_table(roles: Mapping[str, Any], fetch: Fetch, options: LogOptions) -> Ring:
    convention = options.convention
    if convention is None and roles.keys() & {"next_observations", "final_observations"}:
        convention = "action_follows"
    if convention is None:
        raise ConfigError(
            'say how this log pairs its rows: "action_follows" if row t holds the action chosen on '
            'seeing observation t, or "action_precedes" if it holds the one that led to it.',
            ("convention",),
        )
    log = {}
    for role, names in roles.items():
        space = options.action_space if role == "actions" else options.observation_space
        log[role] = _nest(role, names, fetch, space if role in NESTED else None)
    for role in log.keys() - NESTED:
        log[role] = _one_per_row(log[role], role)
    size = len(log["rewards"])
    for role in log.keys() - {"final_observations"}:
        for column in columns_in(log[role]):
            if (count := len(column) if column.shape else 0) != size:
                raise ContractError(f"{role}: has {count:,} rows, and rewards has {size:,}.")
    terminated, truncated = (
        read_flag(log.get(role, np.zeros(size, bool)), role) for role in ("terminated", "truncated")
    )
    finals = log.get("final_observations")
    breaks = np.zeros(size, bool)
    if "episode" in log:
        breaks[:-1] |= log["episode"][1:] != log["episode"][:-1]
    if "next_observations" in log and size:
        if convention != "action_follows":
            raise ConfigError('a log with next observations is "action_follows".', ("convention",))
        breaks[:-1] |= _jumps(log["observations"], log["next_observations"], size)
        ends = np.append((terminated | truncated | breaks)[:-1], True)
        finals = take_rows(log["next_observations"], np.flatnonzero(ends))
        # With one for each row, they would be taken for a column that is read only where flagged.
        breaks[-1] = ends.all()
    return ring_from_log(
        log["observations"],
        map_columns(whole, log["actions"]),
        log["rewards"],
        terminated,
        truncated | (breaks & ~terminated),
        convention,
        finals,
        options.observation_space,
        options.action_space,
    )


def column_in(file: IO[bytes], size: int, name: str, *, exact: bool = True) -> Column:
    """The array in a .npy stream of `size` bytes, or unless `exact` of at most that many."""
    shape, by_column, dtype = check_npy(file, size, name, exact=exact)
    if by_column:
        check_room(shape, dtype)
    return npy_column(file)


def whole(column: Column) -> Array:
    if not isinstance(column, FileColumn):
        return column
    check_room(column.shape, column.dtype)
    return column[np.arange(len(column))]


def _one_per_row(column: Any, role: str) -> Array:
    values = None if isinstance(column, dict) else whole(column)
    if values is None or not values.ndim or values.size != len(values):
        found = f"the group {list(column)}" if values is None else f"shape {values.shape}"
        raise ContractError(f"{role}: expected one entry for each row, got {found}.")
    return values.reshape(-1)


def _nest(role: str, names: Any, fetch: Fetch, space: Space[Any] | None) -> Any:
    """The columns, in the structure and shapes of `space` where they plainly stand for it."""
    members = dict(children(space) or ()) if space is not None else {}
    if isinstance(names, dict):
        if isinstance(space, Tuple):
            names = {int(key) if str(key).isdigit() else key: item for key, item in names.items()}
        nest = {key: _nest(role, item, fetch, members.get(key)) for key, item in names.items()}
        is_tuple = isinstance(space, Tuple) and nest.keys() == members.keys()
        return tuple(nest[key] for key in members) if is_tuple else nest
    column = fetch(role, names)
    shape = None if space is None else space.shape
    flat = isinstance(names, list) or column.shape[1:] in ((), (1,))
    if shape is not None and column.shape and flat and np.prod(shape) == np.prod(column.shape[1:]):
        return whole(column).reshape(len(column), *shape)
    return column


def _jumps(observations: Any, successors: Any, size: int) -> Array:
    """For each row but the last, whether the next row starts anywhere but where it led."""
    expected, got = (
        map_columns(lambda column: list(column.shape[1:]), nest)
        for nest in (observations, successors)
    )
    if expected != got:
        raise ContractError(
            f"next_observations: expected the shapes of observations, {expected}; got {got}."
        )
    if isinstance(observations, dict | tuple):
        keys = observations if isinstance(observations, dict) else range(len(observations))
        found: Array = np.any([_jumps(observations[k], successors[k], size) for k in keys], axis=0)
        return found
    found = np.zeros(size - 1, bool)
    for run in blocks(size - 1, observations[np.arange(1)].nbytes):
        rows = np.arange(run.start, run.stop)
        start, end = observations[rows + 1], successors[rows]
        if start.dtype != end.dtype and start.dtype.kind == end.dtype.kind == "f":
            coarser = min(start.dtype, end.dtype, key=lambda dtype: dtype.itemsize)
            start, end = start.astype(coarser), end.astype(coarser)
        found[run] = (start != end).reshape(len(rows), -1).any(axis=1)
    return found
