"""Warns of a leaf that is not normalised, and whose values the networks cannot work with."""

from typing import Any

import numpy as np

from trimtab.errors import warn
from trimtab.spaces.spec import Array

# A few steps settle a leaf that loses everything. One entry may just be slow to start moving.
_EARLY, _LATE = 16, 256
_SMALLEST, _LARGEST = 1e-3, 1e3


class LeafWatch:
    """Follows a leaf's range over its first steps, to see if float32 can resolve it.

    Args:
        for_torch: Whether it is left as it is for a PyTorch module, so that its size matters too.
    """

    def __init__(self, where: str, *, for_torch: bool) -> None:
        self._where, self._for_torch = where, for_torch
        self._calls = self._samples = 0
        self._low: Any = np.inf
        self._high: Any = -np.inf

    def see(self, batch: Array) -> bool:
        """Whether the watch is over."""
        self._low = np.minimum(self._low, batch.min(axis=0))
        self._high = np.maximum(self._high, batch.max(axis=0))
        self._calls, self._samples = self._calls + 1, self._samples + len(batch)
        if self._samples < _EARLY:
            return False
        over = self._calls >= _LATE
        if trouble := self._trouble(over):
            warn(f"{self._where} {trouble}")
        return over or bool(trouble)

    def _trouble(self, over: bool) -> str | None:
        span, size = self._high - self._low, np.maximum(np.abs(self._low), np.abs(self._high))
        most = size.max()
        if self._for_torch and (most > _LARGEST or (over and 0 < most < _SMALLEST)):
            return (
                f"reaches {most:.3g}, and the networks are given it unscaled, since "
                "one is a PyTorch module. If that expects such values, set "
                "normalize_observations=False. Otherwise set it to True."
            )
        varies = span > 1e-13 * size
        erased = varies & (span < 4 * np.finfo(np.float32).eps * size)
        if erased.any() and (over or np.array_equal(erased, varies)):
            return (
                f"varies by {span[erased].max():.3g} around "
                f"{size[erased].max():.9g}, which float32 cannot resolve, so the networks see a "
                "constant. Set normalize_observations=True."
            )
        return None
