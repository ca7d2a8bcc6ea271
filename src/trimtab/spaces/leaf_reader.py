"""Checks on one leaf's shape, dtype and values, and what to say when they are wrong."""

import math
from typing import Any, Literal
from weakref import WeakSet

import numpy as np

from trimtab.errors import ContractError, warn
from trimtab.spaces.actuator import nearest_zero
from trimtab.spaces.arguments import FLOAT32_MAX, as_array
from trimtab.spaces.kinds import NO_BOUND
from trimtab.spaces.notation import FORTRAN, at_text, first_index, shape_text
from trimtab.spaces.shared import INDEX, Shared
from trimtab.spaces.spec import Array, Leaf, Shape
from trimtab.spaces.structure import Records
from trimtab.spaces.wide import extremes, is_wide

# Running statistics sum the squares of values in float64.
_LARGEST_SCALED = 1e140
_BLOW_UP = ". If the simulation blew up, end the episode with terminated=True"
# A value this far outside a bound, as a share of the bounds' size, is only a rounding error.
_ROUNDING = 1e-6
# An agent and its policies have readers of their own, and the same leaves.
_WARNED: WeakSet[Leaf] = WeakSet()
_ONE_OR_NO_STREAM = ((0,), (1,))

Sharing = Literal["once", "sample", "history"]
"""The leading axes that a shared leaf may have: none; none or all; or time alone or all."""


class LeafReader:
    """`Reader` has the meaning of the options. `low` and `high` are its quiet range."""

    def __init__(
        self, leaf: Leaf, where: str, optional: bool, as_float32: bool, limit: float
    ) -> None:
        self.where = where
        self.shape = leaf.shape
        self._leaf, self._size = leaf, leaf.size
        self._optional = optional or leaf.size == 0
        self._largest, self._too_large = _largest(leaf.dtype, as_float32, limit)
        self._choices = range(0)
        if leaf.kind == "categorical" and not leaf.shape:
            self._choices = range(int(leaf.low), int(leaf.high) + 1)
        self._set_quiet_range(leaf.low, leaf.high)

    def _set_quiet_range(self, low: Any, high: Any) -> None:
        """Values in this range need no second look. It is finite, so NaN and inf fall outside."""
        dtype = self._leaf.dtype
        if dtype.kind in "fc":
            # Rounded as the values are, so that the limit itself is accepted in any dtype.
            real = np.finfo(dtype).dtype
            self._largest = max(self._largest, float(real.type(self._largest)))
            largest = np.float64(self._largest)
            low, high = np.maximum(low, -largest), np.minimum(high, largest)
            low, high = low.astype(real), high.astype(real)
        elif self._largest < 2**63:
            low = np.maximum(np.asarray(low, np.float64), -self._largest)
            high = np.minimum(np.asarray(high, np.float64), self._largest)
        self.low, self.high = np.asarray(low), np.asarray(high)

    def _is_quiet(self, array: Array) -> bool:
        if array.dtype.kind == "c":
            array = np.abs(array)
        if is_wide(array, self._size):
            array = extremes(array, self._size).reshape(-1, *self.shape)
        return bool(np.count_nonzero((array >= self.low) & (array <= self.high)) == array.size)

    def read_plain(self, value: Any) -> tuple[Shape, Array] | None:
        """The short way for the usual call: an unnested value with nothing to convert or say."""
        leaf = self._leaf
        if leaf.path:
            return None
        if type(value) is not np.ndarray:
            if type(value) in (int, np.int64) and int(value) in self._choices:
                return (), np.array([value], leaf.dtype)
            return None
        if value.dtype != leaf.dtype:
            return None
        rank = value.ndim - len(self.shape)
        if rank < 0 or value.shape[rank:] != self.shape or not self._is_quiet(value):
            return None
        leading = value.shape[:rank]
        return leading, value.copy().reshape((math.prod(leading), *self.shape))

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
        return np.full(leading + self.shape, nearest_zero(self._leaf))

    def _without_excused(
        self, array: Array, leading: Shape, excused: Array | None
    ) -> tuple[Array, Array | None]:
        """Refuse values that are non-finite or would become so; fill in the excused ones."""
        if array.dtype.kind == "b":
            return array, None
        with np.errstate(over="ignore"):
            # The lowest integer of a dtype has no magnitude in it.
            sizes = np.abs(array.astype(np.float64) if array.dtype.kind == "i" else array)
            bad = np.asarray(~(sizes <= np.float64(self._largest)))
        if not bad.any():
            return array, None
        spread = (..., *[None] * len(self.shape))
        refused = bad if excused is None else bad & ~excused[spread]
        # Only a call that can end an episode is advised to.
        cure = "" if excused is None else _BLOW_UP
        self._refuse_first(refused & ~np.isfinite(array), array, f"which is not finite{cure}")
        self._refuse_first(refused, array, f"which {self._too_large.format(cure=cure)}")
        lost = np.asarray(bad.reshape(*leading, -1).any(axis=-1))
        return np.where(lost[spread], self._filler(leading), array), lost

    def _check_bounds(self, array: Array) -> None:
        leaf = self._leaf
        if leaf.kind == "complex":
            return
        outside = (array < leaf.low) | (array > leaf.high)
        if leaf.dtype.kind == "f" and outside.any():
            size = np.maximum(*np.abs([leaf.low, leaf.high], dtype=np.float64))
            nearest = np.clip(array, leaf.low, leaf.high).astype(np.float64)
            size = np.where(size < NO_BOUND, size, np.maximum(np.abs(nearest), 1))
            outside &= np.abs(array - nearest) > _ROUNDING * size
        if not outside.any():
            return
        index = first_index(outside)
        own = index[array.ndim - len(self.shape) :]
        bounds = f"[{leaf.low[own]}, {leaf.high[own]}]"
        if leaf.discrete:
            self._refuse_first(outside, array, f"outside the range {bounds} of {leaf.space}")
        if leaf not in _WARNED:
            warn(
                f"{self.where}: {array[index]}{at_text(index)} is outside its bounds {bounds}. "
                "It is used as it is, and this is said only once."
            )
            _WARNED.add(leaf)
        self._set_quiet_range(-np.inf, np.inf)

    def _refuse_first(self, bad: Array, array: Array, reason: str) -> None:
        if np.any(bad):
            index = first_index(bad)
            raise ContractError(f"{self.where}: got {array[index]}{at_text(index)}, {reason}.")


class SharedReader(LeafReader):
    def convert_once(
        self, array: Array | None, leading: Shape, excused: Array | None, sharing: Sharing
    ) -> tuple[Any, Array | None]:
        """As `convert`, with one check and one copy for all leading positions."""
        own = () if array is None else self._own_leading(array, leading, sharing)
        # It belongs to every stream, so it is excused only if they all are.
        if excused is not None and own != leading:
            excused = np.array(excused.all())
        values, lost = self.convert(array, own, excused)
        count = math.prod(own)
        index = np.broadcast_to(np.arange(count, dtype=INDEX).reshape(own), leading)
        shared = Shared(values.reshape(count, *self.shape), index.reshape(-1))
        return shared, None if lost is None else np.broadcast_to(lost, leading)

    def _own_leading(self, array: Array, leading: Shape, sharing: Sharing) -> Shape:
        usual = leading[-1:] if sharing == "history" else ()
        if array.shape == usual + self.shape:
            return usual
        if array.shape == leading + self.shape and (
            sharing != "once" or leading in _ONE_OR_NO_STREAM
        ):
            return leading
        if array.ndim == len(self.shape) and not usual:
            cure = _shape_cure(self.shape, array.shape)
        elif usual:
            cure = " It is shared, so with history=True its only leading axis is time."
        else:
            cure = " It is shared: pass it once for all streams, with no leading axes."
        raise ContractError(
            f"{self.where}: expected shape {shape_text(usual + self.shape)}, "
            f"got {shape_text(array.shape)}.{cure}"
        )


def _largest(dtype: np.dtype[Any], as_float32: bool, limit: float) -> tuple[float, str]:
    """The largest magnitude that a leaf takes, and what is wrong with a larger one."""
    own = float(np.finfo(dtype).max) if dtype.kind in "fc" else FLOAT32_MAX
    networks = "overflows the float32 that networks use. Set normalize_observations=True"
    candidates = [
        (limit, f"is beyond the observation_limit of {limit:g}{{cure}}"),
        (own, f"overflows {dtype}"),
        (FLOAT32_MAX if as_float32 else math.inf, networks),
        (_LARGEST_SCALED, "overflows any statistics{cure}"),
    ]
    return min(candidates, key=lambda candidate: candidate[0])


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
