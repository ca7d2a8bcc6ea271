"""Batches of many small samples, such as 10,000 streams of 8 sensors.

NumPy runs its inner loop along the last axis, and starting that loop costs as much as a dozen
values do. These give it long runs. Each result is the plain expression's, several times sooner.
"""

import math
from typing import Any

import numpy as np

from trimtab.spaces.spec import Array

MANY = 512
"""From this many samples on, the rearranging pays."""
_SMALL, _RUN = 64, 1024


def is_wide(batch: Array, size: int) -> bool:
    """Whether `batch` is many samples of a small `size`."""
    return 0 < size <= _SMALL and batch.size >= MANY * size


class LongRows:
    """A float64 copy of a batch, to work on in place. Each of its `rows` holds many samples."""

    def __init__(self, batch: Array, size: int) -> None:
        self._shape, self._count, self._size = batch.shape, batch.size, size
        self._times = _RUN // size
        run = self._times * size
        self.rows = np.empty((-(-batch.size // run), run))
        self._flat = self.rows.reshape(-1)
        self._flat[: batch.size], self._flat[batch.size :] = dense(batch).reshape(-1), 0

    def total(self) -> Array:
        """The sum of the samples, flat."""
        self._flat[self._count :] = 0
        total: Array = self.rows.sum(axis=0).reshape(self._times, self._size).sum(axis=0)
        return total

    def batch(self) -> Array:
        """A view in the shape that it came in."""
        return self._flat[: self._count].reshape(self._shape)


def along_a_row(sample: Array) -> Array:
    """One sample's values, repeated to the length of a row of `LongRows`."""
    return sample.reshape(1, -1).repeat(_RUN // sample.size, axis=0).reshape(-1)


def extremes(batch: Array, size: int) -> Array:
    """Far fewer flat samples, with the same least and greatest value of each entry, NaN too."""
    flat, run = batch.reshape(-1), _RUN // size * size
    whole = len(flat) // run * run
    rows = flat[:whole].reshape(-1, run)
    parts = [rows.min(axis=0), rows.max(axis=0)] if whole else []
    return np.concatenate([*parts, flat[whole:]]).reshape(-1, size)


def dense(batch: Array) -> Array:
    """The batch with no gaps, as some columns of a wider one have."""
    if batch.flags.c_contiguous or (items := _as_items(batch)) is None:
        return np.ascontiguousarray(batch)
    return items.copy().view(batch.dtype).reshape(batch.shape)


def put(table: Any, slots: slice | Array, values: Any) -> None:
    """`table[slots] = values`, for a sample in each slot."""
    if isinstance(table, np.ndarray) and table.ndim > 1 and len(values) >= MANY:
        same = (values.dtype, values.shape[1:]) == (table.dtype, table.shape[1:])
        target, source = _as_items(table), _as_items(values) if same else None
        if target is not None and source is not None:
            table, values = target, source
    table[slots] = values


def _as_items(batch: Array) -> Array | None:
    """A view with each sample as one opaque item, if a sample's values lie together."""
    size = math.prod(batch.shape[1:])
    if batch.ndim < 2 or not is_wide(batch, size) or not batch[0].flags.c_contiguous:
        return None
    return batch.reshape(len(batch), size).view(f"V{size * batch.itemsize}")[:, 0]
