"""The door: check a caller's value against a spec, and copy it into flat batches."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from trimtab.errors import ContractError, warn
from trimtab.spaces.arguments import FLOAT32_MAX, as_array, check_flag_shape
from trimtab.spaces.notation import FORTRAN, at_text, first_index, shape_text
from trimtab.spaces.spec import Array, Leaf, Leaves, Shape, Spec
from trimtab.spaces.structure import Records, Structure

# Running statistics sum the squares of values in float64.
_LARGEST_SCALED = 1e140


class Reading(NamedTuple):
    leading: Shape
    arrays: Leaves
    """Fresh copies in the declared dtypes, with the leading axes flattened into one."""
    lost: Array | None = None
    """The excused positions that held no usable value, if there were any."""


class Reader:
    """Checks structure, shape, dtype, finiteness and range.

    `optional` leaves may be left out, and then read as their lower bound or zero. `as_float32`
    leaves go into a network unscaled, so they must fit in float32.
    """

    def __init__(
        self, spec: Spec, *, optional: Collection[int] = (), as_float32: Collection[int] = ()
    ) -> None:
        paths = frozenset(spec.leaves[position].path for position in optional)
        self._structure = Structure(spec.space, spec.label, paths)
        self._leaves = [
            _LeafReader(leaf, spec.where(leaf), position in optional, position in as_float32)
            for position, leaf in enumerate(spec.leaves)
        ]

    def read(self, value: Any, excused: Array | None = None) -> Reading:
        """Read `value`. It may be None or non-finite where `excused` (one flag, or one each)."""
        if len(self._leaves) == 1 and (quick := self._leaves[0].read_plain(value)) is not None:
            return quick
        raws = self._structure.split(value)
        arrays = [leaf.gather(raw) for leaf, raw in zip(self._leaves, raws, strict=True)]
        leading = self._common_leading(arrays, excused)
        size = math.prod(leading)
        if excused is not None:
            excused = np.broadcast_to(check_flag_shape(excused, leading, "terminated"), leading)
        batches, lost = [], None
        for leaf, array in zip(self._leaves, arrays, strict=True):
            batch, missing = leaf.convert(array, leading, excused)
            batches.append(batch.reshape((size, *leaf.shape)))
            if missing is not None:
                lost = missing if lost is None else lost | missing
        return Reading(leading, batches, None if lost is None else lost.reshape(size))

    def _common_leading(self, arrays: list[Array | None], excused: Array | None) -> Shape:
        found = [
            (leaf, leaf.leading(array))
            for leaf, array in zip(self._leaves, arrays, strict=True)
            if array is not None
        ]
        if not found:
            return () if excused is None else excused.shape
        first, leading = found[0]
        for leaf, other in found[1:]:
            if other != leading:
                raise ContractError(
                    f"{leaf.where}: expected shape {shape_text(leading + leaf.shape)}, got "
                    f"{shape_text(other + leaf.shape)}. Every leaf needs the same leading axes, "
                    f"and {first.where} has {shape_text(leading)}."
                )
        return leading


class _LeafReader:
    def __init__(self, leaf: Leaf, where: str, optional: bool, as_float32: bool) -> None:
        self.where = where
        self.shape = leaf.shape
        self._leaf = leaf
        self._optional = optional or leaf.size == 0
        self._limit = FLOAT32_MAX if as_float32 else _LARGEST_SCALED
        self._choices = range(0)
        if leaf.kind == "categorical" and not leaf.shape:
            self._choices = range(int(leaf.low), int(leaf.high) + 1)
        self._set_quiet_range(leaf.low, leaf.high)

    def _set_quiet_range(self, low: Any, high: Any) -> None:
        """Values in this range need no second look. It is finite, so NaN and inf fall outside."""
        dtype = self._leaf.dtype
        if dtype.kind in "fc":
            largest = min(float(np.finfo(dtype).max), self._limit)
            low, high = np.clip([low, high], -largest, largest).astype(np.finfo(dtype).dtype)
        self._low, self._high = np.asarray(low), np.asarray(high)

    def _is_quiet(self, array: Array) -> bool:
        if array.dtype.kind == "c":
            array = np.abs(array)
        return bool(np.count_nonzero((array >= self._low) & (array <= self._high)) == array.size)

    def read_plain(self, value: Any) -> Reading | None:
        """The short way for the usual call: an unnested value with nothing to convert or say."""
        leaf = self._leaf
        if leaf.path:
            return None
        if type(value) is not np.ndarray:
            if type(value) in (int, np.int64) and int(value) in self._choices:
                return Reading((), [np.array([value], leaf.dtype)])
            return None
        if value.dtype != leaf.dtype:
            return None
        rank = value.ndim - len(self.shape)
        if rank < 0 or value.shape[rank:] != self.shape or not self._is_quiet(value):
            return None
        leading = value.shape[:rank]
        return Reading(leading, [value.copy().reshape((math.prod(leading), *self.shape))])

    def gather(self, raw: Any) -> Array | None:
        """`raw` as a numeric array, with NaN for each None in a list."""
        if raw is None:
            return None
        if isinstance(raw, np.ndarray) and raw.dtype == object:
            raw = raw.tolist()
        depth = raw.depth if isinstance(raw, Records) else 0
        if isinstance(raw, list | tuple):
            if not raw and (depth or self.shape != (0,)):
                return np.zeros((0, *self.shape), self._leaf.dtype)
            if any(item is None for item in raw):
                present = [item for item in raw if item is not None]
                if not present and self._optional:
                    return None
                hole = np.full(
                    as_array(present[0], self.where).shape if present else self.shape, np.nan
                )
                raw = [hole if item is None else item for item in raw]
        array = as_array(raw, self.where)
        if depth and array.ndim < depth + len(self.shape):
            raise ContractError(
                f"{self.where}: expected shape {shape_text(self.shape)} in each record of the "
                f"list, got {shape_text(array.shape[depth:])}. A record is one whole sample."
            )
        return array

    def leading(self, array: Array) -> Shape:
        rank = array.ndim - len(self.shape)
        if rank >= 0 and array.shape[rank:] == self.shape:
            return array.shape[:rank]
        raise ContractError(
            f"{self.where}: expected shape {shape_text(('...', *self.shape))}, "
            f"got {shape_text(array.shape)}.{_shape_cure(self.shape, array.shape)}"
        )

    def convert(
        self, array: Array | None, leading: Shape, excused: Array | None
    ) -> tuple[Array, Array | None]:
        """A checked copy in the declared dtype, and the excused positions that it lacks."""
        leaf = self._leaf
        if array is None:
            if not self._optional and (excused is None or not excused.all()):
                raise ContractError(
                    f"{self.where}: expected an array, got None. "
                    "Only the final observation of a terminated episode may be None."
                )
            return self._filler(leading), None if self._optional else np.ones(leading, bool)
        if array.dtype == leaf.dtype and self._is_quiet(array):
            return array.copy(), None
        if array.dtype.kind == "c" and leaf.kind != "complex":
            raise ContractError(
                f"{self.where}: expected {leaf.dtype}, got {array.dtype}. "
                "Declare the space as tt.spaces.Complex, or pass the real part."
            )
        array, lost = self._without_excused(array, leading, excused)
        with np.errstate(invalid="ignore"):
            converted = array.astype(leaf.dtype, order="C")
        if leaf.dtype.kind in "biu":
            self._refuse_first(converted != array, array, f"which {leaf.dtype} cannot hold")
        if not self._is_quiet(converted):
            self._check_bounds(converted)
        return converted, lost

    def _filler(self, leading: Shape) -> Array:
        leaf = self._leaf
        value = (
            0 if leaf.kind == "complex" else np.clip(np.zeros_like(leaf.low), leaf.low, leaf.high)
        )
        return np.full(leading + leaf.shape, value, leaf.dtype)

    def _without_excused(
        self, array: Array, leading: Shape, excused: Array | None
    ) -> tuple[Array, Array | None]:
        """Refuse values that are non-finite or would become so; fill in the excused ones."""
        if array.dtype.kind == "b":
            return array, None
        dtype = self._leaf.dtype
        largest = float(np.finfo(dtype).max) if dtype.kind in "fc" else FLOAT32_MAX
        with np.errstate(over="ignore"):
            bad = np.asarray(~(np.abs(array) <= np.float64(min(largest, self._limit))))
        if not bad.any():
            return array, None
        spread = (..., *[None] * len(self.shape))
        refused = bad if excused is None else bad & ~excused[spread]
        self._refuse_first(
            refused & ~np.isfinite(array),
            array,
            "which is not finite. If the simulation blew up, call observe with terminated=True",
        )
        if largest <= self._limit:
            what = str(dtype)
        elif self._limit == FLOAT32_MAX:
            what = "the float32 that networks use. Set normalize_observations=True"
        else:
            what = "any statistics. If the simulation blew up, call observe with terminated=True"
        self._refuse_first(refused, array, f"which overflows {what}")
        lost = np.asarray(bad.reshape(*leading, -1).any(axis=-1))
        return np.where(lost[spread], self._filler(leading), array), lost

    def _check_bounds(self, array: Array) -> None:
        leaf = self._leaf
        if leaf.kind == "complex":
            return
        outside = (array < leaf.low) | (array > leaf.high)
        if not outside.any():
            return
        index = first_index(outside)
        own = index[array.ndim - len(self.shape) :]
        bounds = f"[{leaf.low[own]}, {leaf.high[own]}]"
        if leaf.discrete:
            self._refuse_first(outside, array, f"outside the range {bounds} of {leaf.space}")
        warn(
            f"{self.where}: {array[index]}{at_text(index)} is outside its bounds {bounds}. "
            "It is used as it is, and this is said only once."
        )
        self._set_quiet_range(-np.inf, np.inf)

    def _refuse_first(self, bad: Array, array: Array, reason: str) -> None:
        if np.any(bad):
            index = first_index(bad)
            raise ContractError(f"{self.where}: got {array[index]}{at_text(index)}, {reason}.")


def _shape_cure(expected: Shape, got: Shape) -> str:
    rank = len(expected)
    if rank > 1 and got[-rank:] == expected[::-1]:
        other = "check `order` in the config" if FORTRAN.get() else "declare `order: fortran`"
        return f"\nThe axes look reversed: transpose the array, or {other}."
    if len(got) > rank and got[:rank] in (expected, expected[::-1]):
        side = "last" if FORTRAN.get() else "first"
        return f"\nThe axes that count streams must come {side}: move them there."
    if math.prod(got) == math.prod(expected):
        return "\nThe number of values is right: reshape the array, or declare this shape."
    return "\nPass an array of the declared shape, or correct the space."
