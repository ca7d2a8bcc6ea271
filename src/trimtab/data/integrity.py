"""Checks of what a file holds, for the faults that no checksum shows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab.data.ring import LOST
from trimtab.files.large import blocks
from trimtab.spaces.spec import Array

_MOST = 2**62
# Small blocks, so that checking a mapped store takes no memory to speak of.
_BYTES_PER_ROW_CHECKED = 256


class DamageError(ValueError):
    """No settings could have led to what the file holds. `open_archive` reports it."""


def check_form(saved: Any, fresh: Any, where: str, *, shapes: bool = False) -> None:
    """Hold a saved tree to the kinds of value in a fresh one, wherever both have an entry."""
    if isinstance(fresh, dict):
        if not isinstance(saved, dict):
            raise DamageError(f"{where} is {saved!r:.40}, not a mapping")
        for key, item in fresh.items():
            if key in saved:
                check_form(saved[key], item, f"{where}.{key}", shapes=shapes)
    elif isinstance(fresh, np.ndarray):
        if not isinstance(saved, np.ndarray):
            raise DamageError(f"{where} is {saved!r:.40}, not an array")
        misshapen = saved.shape != fresh.shape if shapes else saved.ndim != fresh.ndim
        if saved.dtype != fresh.dtype or misshapen:
            raise DamageError(
                f"{where} is {saved.dtype} {saved.shape}, not {fresh.dtype} {fresh.shape}"
            )
    elif isinstance(fresh, int | float | np.number):
        value = saved.item() if isinstance(saved, np.ndarray) and not saved.ndim else saved
        if not isinstance(value, int | float):
            raise DamageError(f"{where} is {saved!r:.40}, not a number")


def check_counts(where: str, *counts: Any, least: int = 0, most: int = _MOST) -> None:
    """Whole numbers, or arrays of them, within a range."""
    for count in counts:
        whole = count.dtype.kind in "iu" if hasattr(count, "dtype") else isinstance(count, int)
        if not whole or np.any(count < least) or np.any(count > most):
            raise DamageError(f"{where} must be from {least} to {most}, not {count!s:.60}")


def check_links(columns: Mapping[str, Array], capacity: int, oldest: int, head: int) -> None:
    """A ring's links and flags obey the rules at the top of ring.py."""
    check_counts("the store's size and first row", capacity, oldest)
    check_counts("the store's head", head, least=oldest, most=oldest + capacity)
    for name in ("previous", "next", "reward", "terminated", "truncated"):
        if len(columns[name]) < min(head, capacity):
            raise DamageError(f"the store's `{name}` has only {len(columns[name])} rows")
    for run in blocks(head - oldest, _BYTES_PER_ROW_CHECKED):
        _check_rows(columns, capacity, oldest, head, oldest + np.arange(run.start, run.stop))


def _check_rows(
    columns: Mapping[str, Array], capacity: int, oldest: int, head: int, rows: Array
) -> None:
    def refuse(faulty: Array, fault: str) -> None:
        if faulty.any():
            raise DamageError(f"row {rows[faulty.argmax()]} of the store {fault}")

    def at(name: str, places: Array) -> Array:
        return columns[name].take(places % capacity)

    before, after = at("previous", rows), at("next", rows)
    refuse((before < LOST) | (before > rows), "has a `previous` link that leads nowhere")
    refuse((after < rows) | (after >= head), "has a `next` link that leads nowhere")
    steps = after != rows
    refuse(steps & (at("previous", after) != rows), "leads to a row that does not lead back")
    # A row that is kept only as history for a frame stack leads to itself.
    onward = at("next", np.maximum(before, oldest))
    follows = (before >= oldest) & (before != rows)
    refuse(follows & (onward != rows) & (onward != before), "follows a row that leads elsewhere")
    ends = steps & (at("terminated", rows) | at("truncated", rows))
    refuse(ends & (at("next", after) != after), "ends an episode that goes on")
    refuse(steps & ~np.isfinite(at("reward", rows)), "has a reward that is not finite")
