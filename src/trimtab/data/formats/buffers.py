"""The arrays of a Stable-Baselines3 buffer, which are `[steps, environments, ...]`.

A replay buffer is a ring that is written at `pos`, and has zeros where it has not been yet. Once a
rollout buffer has been trained on, some of its arrays hold one environment after another.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from trimtab.data.formats.options import LogOptions, names_in
from trimtab.errors import ContractError, warn
from trimtab.files.large import Column
from trimtab.files.limits import whole
from trimtab.spaces.spec import Array

Arrays = Callable[[str], Column]


def unstacked(
    roles: Mapping[str, Any], present: Collection[str], array: Arrays, options: LogOptions
) -> tuple[Arrays, list[int], LogOptions] | None:
    """A buffer's arrays with the environments end to end, each one's length, and how to read them.

    None for any other log, and for a buffer's arrays that are in that order already.
    """
    names = set(names_in(roles))
    replay = "dones" in names and "timeouts" in present
    if not (replay or "episode_starts" in names) or not isinstance(roles["rewards"], str):
        return None
    if len(shape := array(roles["rewards"]).shape) not in (1, 2) or not all(shape):
        return None
    steps, width = (*shape, 1)[:2]
    stacked = width > 1 or len(shape) == 2 < len(array(next(names_in(roles["actions"]))).shape)
    by_environment = stacked or (len(shape) == 2 and not replay)
    flag = whole(array("dones" if replay else "episode_starts"))
    # A whole episode in each row shows in a flag at the same end of every row.
    if flag.shape != shape or (min(steps, width) > 1 and flag[:, -1 if replay else 0].all()):
        return None

    def by_step(name: str) -> Array:
        values = whole(array(name))
        if stacked and values.shape[:2] == shape:
            return values
        if values.shape[:1] != (steps * width,):
            raise ContractError(f"{name}: has shape {values.shape}, and rewards has {shape}.")
        return values.reshape(width, steps, *values.shape[1:]).swapaxes(0, 1)

    found = {key: whole(array(key)) for key in (set(present) - names) & {"pos", "full"}}
    cursor = {key: value for key, value in found.items() if value.size == 1}
    if not (by_environment or cursor) and any(_ends_written(array(name)) for name in names):
        return None
    arrays = {name: by_step(name) for name in names}
    if "pos" not in cursor and replay and "next_observations" in roles:
        cursor |= _cursor_by_seam(roles, arrays)
    order = _oldest_first(arrays.values(), steps, cursor)
    if replay and "next_observations" not in roles:
        # `optimize_memory_usage` keeps no next observations, and records no time limits.
        timed = whole(array("timeouts")).any()
        if len(order) == steps and "pos" not in cursor and not (timed and flag[-1].all()):
            raise ContractError(
                "this replay buffer may have wrapped, and has no `next_observations` to show "
                "where. Save its `pos` and `full` too."
            )
        if len(order) == steps and not timed:
            order = order[1:]  # The newest next observation has replaced this row's own.
        unsaid = "timeouts" in arrays and "terminated" not in (options.columns or {})
        if unsaid and flag.any() and not timed:
            raise ContractError(
                "`dones` may be terminations or time limits, since `optimize_memory_usage` records "
                'no `timeouts`. In `columns`, set "terminated" to null if they are time limits, or '
                '"truncated" if none is.'
            )
    options = options.replace(convention=options.convention or "action_follows")
    if replay and stacked and isinstance(name := roles["actions"], str):
        arrays[name], space = _unscaled(arrays[name], order, options.action_space)
        options = options.replace(action_space=space)

    def flat(name: str) -> Array:
        values = arrays[name].swapaxes(0, 1)[:, order]
        is_discrete = by_environment and values.dtype.kind == "i" and values.shape[2:] == (1,)
        return values.reshape(width * len(order), *(() if is_discrete else values.shape[2:]))

    return flat, [len(order)] * width, options


def _ends_written(column: Column) -> bool:
    return not column.shape or not len(column) or bool(column[np.array([len(column) - 1])].any())


def _cursor_by_seam(roles: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Array]:
    """In a ring that has wrapped, only the newest row does not lead to the one after it."""
    seen, led_to = (
        arrays[next(names_in(roles[role]))] for role in ("observations", "next_observations")
    )
    if seen.shape != led_to.shape:
        return {}
    differs = (np.roll(seen, -1, axis=0) != led_to).reshape(*seen.shape[:2], -1).any(axis=2)
    seams = np.flatnonzero((differs & (arrays["dones"] == 0)).any(axis=1))
    is_ring = len(seams) == 1 and seen[-1].any()
    return {"pos": seams + 1, "full": np.array(True)} if is_ring else {}


def _oldest_first(arrays: Collection[Array], steps: int, cursor: Mapping[str, Array]) -> Array:
    filled = np.any([values.any(axis=tuple(range(1, values.ndim))) for values in arrays], axis=0)
    written = len(np.trim_zeros(filled, "b"))
    if "pos" not in cursor:
        if written < steps:
            warn(
                f"the last {steps - written:,} of the buffer's {steps:,} rows are all zeros, and "
                "are left out as never written. Save its `pos` and `full` too, to be exact."
            )
        return np.arange(written)
    if not 0 <= (pos := int(cursor["pos"].item())) <= steps:
        raise ContractError(f"pos: is {pos:,}, and the buffer has {steps:,} rows.")
    return np.roll(np.arange(steps), -pos) if cursor.get("full", written > pos) else np.arange(pos)


def _unscaled(actions: Array, rows: Array, space: Any) -> tuple[Array, Any]:
    """Stable-Baselines3's agents store actions in [-1, 1]. Others fill its buffers with their own.

    With no space to scale them to, their space says that they are scaled, for `check_scale`.
    """
    used = actions[rows]
    if actions.dtype.kind != "f" or not (np.abs(used) <= 1).all():
        return actions, space
    if space is None:
        return actions, Box(-1, 1, actions.shape[2:], actions.dtype.type)
    is_box = isinstance(space, Box) and space.low.dtype.kind == "f" and space.is_bounded()
    if not is_box or space.low.size != np.prod(actions.shape[2:]):
        return actions, space
    low, high = (bound.reshape(actions.shape[2:]) for bound in (space.low, space.high))
    # Random actions come first and fill the range, so scaled ones would not fit a narrower box.
    if ((low >= -1) & (low <= used) & (used <= high) & (high <= 1)).all():
        return actions, space
    return np.clip(low + (actions + 1) / 2 * (high - low), low, high), space
