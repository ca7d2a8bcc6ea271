"""A file of named columns with the episodes end to end, whatever its format."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Tuple

from trimtab.data.columns import columns_in, map_columns, take_rows
from trimtab.data.formats.ends import jumps, warn_of_unused_marks
from trimtab.data.formats.options import (
    FLAGS,
    NESTED,
    REQUIRED,
    USUAL_NAMES,
    LogOptions,
    names_in,
    plain,
)
from trimtab.data.logged import ring_from_log
from trimtab.data.ring import Ring
from trimtab.errors import ConfigError, ContractError, warn
from trimtab.files.large import Column, selected
from trimtab.files.limits import whole
from trimtab.spaces.arguments import read_flag
from trimtab.spaces.spec import Array, children

Fetch = Callable[[str, str | list[str]], Column]
"""The values of one name, or of several side by side, for a role."""


def ring_from_table(
    roles: Mapping[str, Any],
    fetch: Fetch,
    options: LogOptions,
    present: Collection[str] = (),
    runs: Sequence[int] = (),
) -> Ring:
    """`present` are all the file's names. `runs` are the lengths of parts that do not join."""
    log = {}
    for role, names in roles.items():
        space = options.action_space if role == "actions" else options.observation_space
        log[role] = _nest(role, names, fetch, space if role in NESTED else None)
    for role in log.keys() - NESTED:
        log[role] = _one_per_row(log[role], role)
    if not (size := len(log["rewards"])):
        raise ContractError("rewards: the log has no rows.")
    _check_rows(log, log.keys() - {"observations", "final_observations"}, size)
    terminated, truncated = _flags(log, roles, options, runs)
    last = np.append((terminated | truncated)[:-1], True)
    observations, finals, supplied = _split_off_finals(log, last)
    if "next_observations" in log:
        truncated[:-1] |= _unflagged_jumps(observations, log["next_observations"], last)
        last |= truncated
        supplied = np.flatnonzero(last)
        finals = take_rows(log["next_observations"], supplied)
    if finals is not None and options.convention == "action_precedes":
        raise ConfigError(
            'a log with next or final observations is "action_follows".', ("convention",)
        )
    if finals is None and options.convention is None:
        raise ConfigError(
            'say how this log pairs its rows: "action_follows" if row t holds the action chosen on '
            'seeing observation t, or "action_precedes" if it holds the one that led to it.',
            ("convention",),
        )
    if "episode" not in (options.columns or {}):
        unused = sorted(set(present) - set(names_in(roles)))
        marked = runs or roles.keys() & {"truncated", "done", "episode", "episode_starts"}
        warn_of_unused_marks(unused, fetch, terminated & ~truncated, last, counters=not marked)
    steps = log["actions"], log["rewards"], terminated, truncated
    spaces = options.observation_space, options.action_space
    convention = options.convention or "action_follows"
    return ring_from_log(
        observations, *steps, convention, finals, *spaces, supplied, log.get("costs")
    )


def _check_rows(log: Mapping[str, Any], roles: Collection[str], size: int) -> None:
    for role in sorted(roles):
        for where, column in columns_in(log[role], role).items():
            if (count := len(column) if column.shape else 0) != size:
                cure = "" if role in REQUIRED else " To leave it out, set it to null in `columns`."
                raise ContractError(f"{where}: has {count:,} rows, and rewards has {size:,}.{cure}")


def _flags(
    log: Mapping[str, Any], roles: Mapping[str, Any], options: LogOptions, runs: Sequence[int]
) -> tuple[Array, Array]:
    """Terminated and truncated. An end that is not known to be a termination is a truncation."""
    terminated, truncated, ended, starts = (
        read_flag(log.get(role, np.zeros(len(log["rewards"]), bool)), role) for role in FLAGS
    )
    from_done = "terminated" not in roles.keys() | (options.columns or {}).keys()
    if from_done:
        terminated = ended.copy()
    is_done = from_done or plain(roles.get("terminated", "")) in USUAL_NAMES["done"]
    if is_done and terminated[truncated].all():  # It marks the time limits too.
        terminated &= ~truncated
    guessed = "terminated" not in (options.columns or {}) and roles.get("terminated", "")
    if "terminal" in plain(guessed or "") and truncated.sum() > 1 and terminated[truncated].all():
        raise ContractError(
            f'{guessed!r} is set at every time limit too. In `columns`, name it as "done" if it '
            'marks all ends, or as "terminated" if those episodes did terminate.'
        )
    ended[:-1] |= starts[1:]
    ended[np.cumsum(runs[:-1], dtype=int) - 1] = True
    if "episode" in log:
        ended[:-1] |= log["episode"][1:] != log["episode"][:-1]
    return terminated, truncated | (ended & ~terminated)


def _split_off_finals(log: Mapping[str, Any], last: Array) -> tuple[Any, Any, Array | None]:
    """The observations, the final ones and their rows, where the log or each episode has T + 1."""
    observations, size, ends = log["observations"], len(last), np.flatnonzero(last)
    counts = {column.shape[:1] for column in columns_in(observations).values()}
    if counts not in ({(size + 1,)}, {(size + len(ends),)}):
        _check_rows(log, ["observations"], size)
        return observations, log.get("final_observations"), None
    [(count,)] = counts
    supplied = ends[size - count :]
    places = supplied + 1 + np.arange(len(supplied))
    rows = np.delete(np.arange(count), places)
    others = map_columns(lambda column: selected(column, rows), observations)
    if "final_observations" in log:
        return others, log["final_observations"], None
    return others, take_rows(observations, places), supplied


def _unflagged_jumps(observations: Any, successors: Any, last: Array) -> Array:
    found: Array = jumps(observations, successors, len(last)) & ~last[:-1]
    if (count := np.count_nonzero(found)) > max(3, len(last) / 2):
        warn(
            f"in {count:,} of {len(last):,} rows the next observation is not where the next row "
            "starts, so most episodes have one step. Unless the rows are shuffled, sort them by "
            "stream, and check that both arrays have the same scale."
        )
    return found


def _one_per_row(column: Any, role: str) -> Array:
    values = None if isinstance(column, dict) else whole(column)
    if values is None or not values.ndim or values.size != len(values):
        found = f"the group {list(column)}" if values is None else f"shape {values.shape}"
        raise ContractError(
            f"{role}: expected one entry for each row, got {found}. "
            "Lay the episodes of several streams end to end."
        )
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
