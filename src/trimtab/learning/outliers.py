"""Keeps a value that is wildly out of range, as from a solver that blows up, out of statistics.

Such a value would set the scale for good, and squeeze every ordinary one to nothing. But a range
can truly change, so values that keep coming are let in after all.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab import undo
from trimtab.maths.moments import Moments
from trimtab.spaces.spec import Array, Shape

_DEVIATIONS = 30.0
LOOSE = 1000.0
"""With no trustworthy deviation, a value is far if it is this many times the usual size."""
_ENOUGH = 32
"""The samples that make a deviation trustworthy, and the far values that make a new range."""


def usual_distance(moments: Moments) -> Array:
    """How far from the mean a value may plainly be. It is 0 while there are no samples."""
    deviation, size = np.sqrt(moments.variance), np.abs(moments.mean)
    if not moments.samples:
        return size
    loose = LOOSE * np.where(deviation + size > 0, deviation + size, 1.0)
    if moments.samples < _ENOUGH:
        return loose
    return np.where(_varies(moments), _DEVIATIONS * deviation, loose)


def _varies(moments: Moments) -> Array:
    return moments.variance > np.square(1e-13 * moments.mean)


class Outliers:
    """Judges each entry by itself. A far value is forgotten over about `memory` samples."""

    def __init__(self, shape: Shape, memory: float) -> None:
        self._memory = memory
        self.reach: Array = np.zeros(shape)
        """The distance that values have shown to be ordinary, by coming again and again."""
        self._count, self._log_sum = np.zeros(shape), np.zeros(shape)  # Of the recent far values.
        self._as_of = 0

    def find(self, batch: Array, known: Moments, counts: Array | None = None) -> Array:
        """Which values of `batch` to leave out, given the `known` moments of earlier ones.

        `counts` says how often each sample occurred, if not once.
        """
        distance = np.abs(batch - known.mean)
        usual = usual_distance(known) if known.samples else LOOSE
        far: Array = distance > np.maximum(usual, self.reach)
        if not far.any():
            return far
        undo.keep(self)
        # An entry that has never varied has no range to defend, so a second value is proof.
        varies = _varies(known)
        kept = np.where(varies, np.exp(min(self._as_of - known.samples, 0) / self._memory), 1.0)
        times = np.ones(len(batch)) if counts is None else counts
        count = kept * self._count + np.tensordot(times, far, 1)
        log_sum = kept * self._log_sum + np.tensordot(times, np.log(np.where(far, distance, 1)), 1)
        proven = count > np.maximum(np.where(varies, _ENOUGH, 1), times.sum() / 100)
        # The geometric mean, which one huge value among them hardly moves.
        reach = np.where(proven, _DEVIATIONS * np.exp(log_sum / np.maximum(count, 1)), 0.0)
        self.reach = np.maximum(self.reach, np.where(varies, reach, 0.0))
        self._count, self._log_sum = np.where(proven, 0.0, count), np.where(proven, 0.0, log_sum)
        self._as_of = known.samples
        far &= distance > reach
        return far

    def state(self) -> dict[str, Any]:
        arrays = {"reach": self.reach, "count": self._count, "log_sum": self._log_sum}
        return arrays | {"as_of": self._as_of}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.reach, self._count, self._log_sum = state["reach"], state["count"], state["log_sum"]
        self._as_of = state["as_of"]
