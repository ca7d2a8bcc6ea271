"""Bounds for values that are about to be rounded to another type."""

from typing import Any

import numpy as np

from trimtab.spaces.spec import Array


def bounds_within(bounds: Array, dtype: np.dtype[Any]) -> Array:
    """The widest finite lower and upper bounds of a float `dtype` that lie inside `bounds`.

    A value that is clipped to them stays inside when it is rounded. They cross where `dtype` has
    no value between the bounds.
    """
    # Python compares an integer with a float exactly, and NumPy does not.
    exact = bounds.astype(object) if bounds.dtype.kind in "iu" else bounds
    with np.errstate(over="ignore"):
        largest = np.finfo(dtype).max
        low, high = np.split(bounds.astype(dtype).clip(-largest, largest), 2)
        low = np.where(low < exact[:1], np.nextafter(low, largest), low)
        high = np.where(high > exact[1:], np.nextafter(high, -largest), high)
    return np.concatenate([low, high])
