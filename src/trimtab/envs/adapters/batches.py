"""Rows of a batch, which is an array or a nest of dicts and tuples of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def rows_of(batch: Any, index: Any) -> Any:
    if isinstance(batch, np.ndarray):
        return batch[index]
    if isinstance(batch, Mapping):
        return {key: rows_of(member, index) for key, member in batch.items()}
    if isinstance(batch, tuple):
        return tuple(rows_of(member, index) for member in batch)
    return np.asarray(batch)[index]


def copied(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: copied(member) for key, member in batch.items()}
    return tuple(map(copied, batch)) if isinstance(batch, tuple) else np.array(batch)


def put_rows(batch: Any, index: Any, rows: Any) -> None:
    """In place. None, as a terminated episode's final observation may be, makes reals NaN."""
    if not isinstance(batch, np.ndarray):
        for key in batch if isinstance(batch, dict) else range(len(batch)):
            put_rows(batch[key], index, None if rows is None else rows[key])
    elif rows is not None:
        batch[index] = rows
    elif batch.dtype.kind in "fc":
        batch[index] = np.nan
