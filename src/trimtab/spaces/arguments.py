"""Checks on the arguments that belong to no space: rewards, flags, ids, counts and seeds."""

import math
from collections.abc import Set
from typing import Any

import numpy as np

from trimtab.errors import ContractError
from trimtab.spaces.kinds import Array, Shape
from trimtab.spaces.notation import at_text, first_index, shape_text

FLOAT32_MAX = float(np.finfo(np.float32).max)

_DLPACK_CPU = 1


def as_array(value: Any, where: str) -> Array:
    """`value` as a numeric array, which may share its memory."""
    if np.ma.is_masked(value):
        raise ContractError(f"{where}: got a masked array with hidden values. Fill them first.")
    try:
        array = np.asarray(_on_the_host(value))
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise ContractError(
            f"{where}: this {type(value).__name__} does not make a regular array. "
            f"{reset_cure(value) or error}"
        ) from None
    if array.dtype.kind not in "biufc":
        message = f"{where}: expected numbers, got {value!r:.80}. {reset_cure(value)}"
        raise ContractError(message.rstrip())
    return array


def _on_the_host(value: Any) -> Any:
    """An array on a GPU is copied through DLPack, since the checks and the store are the host's."""
    if isinstance(value, list | tuple) and value and hasattr(value[0], "__dlpack_device__"):
        return value if isinstance(value[0], np.ndarray) else list(map(_on_the_host, value))
    if not hasattr(value, "__dlpack_device__") or isinstance(value, np.ndarray):
        return value
    is_at_hand = hasattr(value, "__array__") and value.__dlpack_device__()[0] == _DLPACK_CPU
    return value if is_at_hand else np.from_dlpack(value, device="cpu")


def reset_cure(value: Any) -> str:
    """What to do if `value` looks like all that `env.reset()` returned, or else nothing."""
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict):
        return "If it came from env.reset(), unpack it: `obs, info = env.reset()`."
    return ""


def read_reward(
    value: Any, leading: Shape, limit: float = FLOAT32_MAX, name: str = "reward"
) -> Array:
    """A flat float64 copy of a reward, which has exactly the leading shape."""
    if isinstance(value, (float, int)) and not leading and abs(value) <= limit:
        return np.array([float(value)])
    reward = as_array(value, name)
    plural, penalty = ("Rewards", "penalty") if name == "reward" else ("Costs", "cost")
    if reward.shape != leading:
        raise ContractError(
            f"{name}: expected shape {shape_text(leading)}, one number for each observation, "
            f"got {shape_text(reward.shape)}. {plural} are never broadcast."
        )
    if reward.dtype.kind == "c":
        raise ContractError(f"{name}: expected real numbers, got {reward.dtype}.")
    flat = reward.astype(np.float64, order="C").reshape(-1)
    if np.count_nonzero(usable := np.abs(flat) <= limit) != flat.size:
        index = first_index(~usable.reshape(leading))
        if abs(float(reward[index])) <= FLOAT32_MAX:
            reason = f"beyond the reward_limit of {limit:g}. Give a failure a penalty within it"
        else:
            reason = f"not finite in float32. Give a failure a finite {penalty}"
        raise ContractError(f"{name}: got {reward[index]}{at_text(index)}, which is {reason}.")
    return flat


def read_cost(value: Any, leading: Shape, name: str = "cost") -> Array:
    """As a reward. True counts as 1, so that a limit can count the steps that break a rule."""
    return read_reward(value, leading, name=name)


def read_flag(value: Any, name: str) -> Array:
    """A flag as booleans, in the shape that it came in."""
    if isinstance(value, bool):
        return np.array(value)
    flag = as_array(value, name)
    if flag.dtype != bool and not ((flag == 0) | (flag == 1)).all():
        raise ContractError(f"{name}: expected true or false, got {value!r:.80}.")
    return flag.astype(bool, order="C")


def check_flag_shape(flag: Array, leading: Shape, name: str) -> Array:
    if flag.shape not in (leading, ()):
        raise ContractError(
            f"{name}: expected shape {shape_text(leading)} or one bool for all, "
            f"got {shape_text(flag.shape)}."
        )
    return flag


def flatten_flag(flag: Array, leading: Shape, name: str) -> Array:
    """One flag for each stream."""
    if flag.shape == leading:
        return flag.reshape(-1)
    return np.full(math.prod(leading), check_flag_shape(flag, leading, name))


def read_ids(value: Any) -> Array:
    """Distinct integers on one axis. A single integer is one id."""
    ids = np.atleast_1d(as_array(list(value) if isinstance(value, Set) else value, "ids"))
    if ids.ndim != 1 or (ids.dtype.kind not in "iu" and ids.size):
        cure = " For a mask, pass np.flatnonzero(mask)." if ids.dtype == bool else ""
        raise ContractError(
            f"ids: expected integers on one axis, got {ids.dtype} of shape "
            f"{shape_text(ids.shape)}.{cure}"
        )
    ids = ids.astype(np.int64)
    ordered = np.sort(ids)
    if (repeated := ordered[1:][ordered[1:] == ordered[:-1]]).size:
        raise ContractError(f"ids: {repeated[0]} is there twice. Each stream may appear only once.")
    return ids


def read_count(value: Any, name: str, least: int = 1) -> int:
    """A whole number, which may be written as `1e5`."""
    number = isinstance(value, int | float | np.integer | np.floating)
    if not number or isinstance(value, bool) or not least <= value < math.inf or value % 1:
        raise ContractError(f"{name}: expected a whole number of {least} or more, got {value!r}.")
    return int(value)


def read_seed(value: Any) -> int | None:
    return None if value is None else read_count(value, "seed", least=0)
