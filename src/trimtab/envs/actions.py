"""Check one environment's action, and read it as plain Python numbers.

These run on every step, and take a small part of the time of `Space.contains`.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from trimtab.errors import ContractError

Range = tuple[float, float]


def read_choice(action: Any, count: int, where: str = "action") -> int:
    """An integer below `count`."""
    try:
        choice = operator.index(action)
    except TypeError:
        choice = -1
    if not 0 <= choice < count:
        raise ContractError(f"{where}: expected an integer from 0 to {count - 1}, got {action!r}.")
    return choice


def read_number(action: Any, where: str = "action") -> float:
    """A finite number, bare or with shape `(1,)`."""
    try:
        array = np.asarray(action)
    except ValueError:  # A ragged list.
        array = np.empty(0)
    if array.size == 1 and array.ndim <= 1 and array.dtype.kind in "fiu":
        number = float(array.item())
        if math.isfinite(number):
            return number
    raise ContractError(f"{where}: expected one finite number, of shape (1,), got {action!r}.")


def read_parameterized(action: Any, ranges: Sequence[Range | None]) -> tuple[int, float]:
    """The choice, and its one parameter clipped to its range (0 where it has none)."""
    try:
        raw_choice, parameters = action
        fits = isinstance(parameters, tuple | list | np.ndarray) and len(parameters) == len(ranges)
    except (TypeError, ValueError):
        fits = False
    if not fits:
        raise ContractError(
            f"action: expected (choice, (parameters of each of the {len(ranges)} choices)), "
            f"got {action!r}."
        )
    choice = read_choice(raw_choice, len(ranges), "action[0]")
    bounds = ranges[choice]
    if bounds is None:
        return choice, 0.0
    number = read_number(parameters[choice], f"action[1][{choice}]")
    low, high = bounds
    return choice, low if number < low else high if number > high else number
