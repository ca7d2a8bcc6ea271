"""Any action as one float32 vector, the form in which networks choose and judge it."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from trimtab.spaces.kinds import NO_BOUND, Parameterized
from trimtab.spaces.narrowing import bounds_within
from trimtab.spaces.notation import index_text
from trimtab.spaces.spec import Array, KeyPath, Leaf, Leaves, Spec, children
from trimtab.spaces.wide import LongRows, along_a_row, is_wide


class Ownership(NamedTuple):
    """Which of a run of continuous entries each value of one discrete entry uses."""

    choice: int
    parameters: slice
    matrix: Array


class ActionCode:
    """The code of an action: its discrete entries from 0, then its continuous entries.

    A continuous entry with two bounds is scaled to [-1, 1]. One without is left as it is,
    unless its one bound excludes 0. Then it is counted from that bound. Without `centred`,
    as in files of the first release, it never is, and the limits of int32 count as bounds.
    """

    def __init__(self, spec: Spec, *, centred: bool = True) -> None:
        self.spec = spec
        discrete = [leaf for leaf in spec.leaves if leaf.discrete]
        continuous = [leaf for leaf in spec.leaves if not leaf.discrete]
        self.counts: tuple[int, ...] = tuple(int(n) for leaf in discrete for n in leaf.counts)
        """How many values each discrete entry can take."""
        self._columns: dict[Leaf, slice] = {}
        self.size = 0
        for leaf in discrete + continuous:
            width = leaf.size * (2 if leaf.kind == "complex" else 1)
            self._columns[leaf] = slice(self.size, self.size + width)
            self.size += width
        self.discrete = len(self.counts)
        self.continuous = self.size - self.discrete
        self.width = sum(self.counts) + self.continuous
        """Of an action with a flag for each value of each discrete entry, as a critic sees it."""

        limits = np.concatenate([_limits(leaf, centred) for leaf in discrete + continuous], axis=1)
        (low, high, resolution), (self.low, self.high) = limits[:3], limits[3:]
        is_real = np.arange(self.size) >= self.discrete
        scaled = (np.abs(limits[:2]) < NO_BOUND).all(axis=0) & is_real
        self.bounded: Array = scaled[self.discrete :]
        """Which continuous entries have two bounds."""
        self.centre: Array = np.where(is_real, np.clip(0, low, high) * centred, low)
        # Beside a huge bound, a step of 1 would be lost in rounding.
        self.radius: Array = np.maximum(1, 4 * resolution * np.abs(self.centre) * is_real)
        """An entry's value is `centre + radius * code`."""
        self.centre[scaled] = (high[scaled] + low[scaled]) / 2
        self.radius[scaled] = (high[scaled] - low[scaled]) / 2
        self._inverse = np.divide(1, self.radius, out=np.zeros(self.size), where=self.radius > 0)
        room = (limits[:2, self.discrete :] - self.centre[is_real]) * self._inverse[is_real]
        inward = np.where(self.bounded, 0, np.clip(0, room[0] + 1, room[1] - 1))
        self.inward: Array = inward.astype(np.float32)
        """How far each continuous entry's codes from -1 to 1 must move to clear its one bound."""
        self.ownerships = tuple(self._find_ownerships(spec.space, ()))

    def __repr__(self) -> str:
        return f"ActionCode({self.spec.space})"

    def _find_ownerships(self, space: Space[Any], path: KeyPath) -> Iterator[Ownership]:
        if isinstance(space, Parameterized):
            inside = [leaf for leaf in self.spec.leaves if leaf.path[: len(path)] == path]
            choice, first = (self._columns[leaf].start for leaf in inside[:2])
            start = first - self.discrete
            yield Ownership(choice, slice(start, start + space.ownership.shape[1]), space.ownership)
        else:
            for key, member in children(space) or ():
                yield from self._find_ownerships(member, (*path, key))

    @property
    def is_moved(self) -> bool:
        """Whether it differs from the code that is not `centred`."""
        return not np.array_equal(self.centre, ActionCode(self.spec, centred=False).centre)

    def first_unbounded(self) -> str | None:
        """The first continuous entry that lacks a bound, as messages name it."""
        if self.bounded.all():
            return None
        entry = self.discrete + int(np.argmin(self.bounded))
        leaf, columns = next(item for item in self._columns.items() if item[1].stop > entry)
        if leaf.kind == "complex" or not leaf.shape:
            return self.spec.where(leaf)
        index = np.unravel_index(entry - columns.start, leaf.shape)
        return f"{self.spec.where(leaf)} dimension {index_text(map(int, index))}"

    def encode(self, leaves: Leaves) -> Array:
        """The codes of actions with any leading axes."""
        first = self.spec.leaves[0]
        leading = leaves[0].shape[: leaves[0].ndim - len(first.shape)]
        values = np.empty((math.prod(leading), self.size))
        for leaf, array in zip(self.spec.leaves, leaves, strict=True):
            flat = array.reshape(len(values), leaf.size)
            if leaf.kind == "complex":
                flat = np.ascontiguousarray(flat, np.complex128).view(np.float64)
            values[:, self._columns[leaf]] = flat
        code: Array = ((values - self.centre) * self._inverse).astype(np.float32)
        return code.reshape(*leading, self.size)

    def decode(self, code: Array, xp: Any = np) -> Leaves:
        """A flat batch of actions in their own dtypes, shapes and bounds. `xp` may be JAX's."""
        if xp is np and is_wide(code, self.size):
            values = self._many_values(code)
        else:
            values = xp.minimum(xp.maximum(self.centre + self.radius * code, self.low), self.high)
        leaves = []
        for leaf in self.spec.leaves:
            part = values[:, self._columns[leaf]]
            if leaf.kind == "complex":
                part = part[:, 0::2] + 1j * part[:, 1::2]
            elif leaf.kind == "box" and leaf.dtype.kind != "f":
                part = xp.rint(part)
            dtype = leaf.dtype if xp is np else xp.result_type(np.empty(0, leaf.dtype))
            leaves.append(part.astype(dtype).reshape((len(code), *leaf.shape)))
        return leaves

    def _many_values(self, code: Array) -> Array:
        long, (radius, centre, low, high) = LongRows(code, self.size), self._long_scaling
        long.rows *= radius
        long.rows += centre
        np.minimum(np.maximum(long.rows, low, out=long.rows), high, out=long.rows)
        return long.batch()

    @cached_property
    def _long_scaling(self) -> list[Array]:
        return [along_a_row(x) for x in (self.radius, self.centre, self.low, self.high)]


def _limits(leaf: Leaf, centred: bool) -> Array:
    """A column for each entry: its two bounds, its dtype's relative resolution, and the two bounds
    that it is clipped to, within which it cannot overflow that dtype."""
    exact = np.array([leaf.low.ravel(), leaf.high.ravel()])
    bounds = clipped = exact.astype(np.float64)
    floats = np.finfo(leaf.dtype if leaf.dtype.kind == "f" else np.float64)
    if leaf.kind == "box" and leaf.dtype.kind in "iu":
        # An integer Box with no bound reports its dtype's. Those of 8 or 16 bits may be meant.
        largest = 2.0**31 - 1 if centred and leaf.dtype == np.int32 else 2.0**63
        bounds = np.where(np.abs(bounds) >= largest, np.copysign(np.inf, bounds), bounds)
        clipped = bounds_within(exact, floats.dtype)
    elif floats.bits < 64:
        clipped = bounds.clip(floats.min, floats.max)
    limits = np.vstack([bounds, np.full(leaf.size, floats.eps), clipped])
    return np.repeat(limits, 2, axis=1) if leaf.kind == "complex" else limits
