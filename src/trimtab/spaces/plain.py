"""Recognises values that are plainly valid, at a fraction of the cost of reading them in full.

A check returns the bytes that are to be stored, or None. None is no verdict: the value then goes
to a `Reader`, which converts, warns or refuses. So a check may miss a valid value, and must never
pass one that the reader would have something to say about.
"""

import itertools
import math
from collections.abc import Callable, Collection
from functools import partial
from operator import getitem
from struct import Struct
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Discrete

from trimtab.spaces.problem import Problem
from trimtab.spaces.reader import Reader
from trimtab.spaces.spec import Array, Leaf, Leaves, Shape, Spec, children

# Up to this many values, a loop over Python numbers beats the fixed cost of NumPy's calls.
_FEW = 48

Bytes = bytes | memoryview
Check = Callable[[Any], bytes | None]

WHOLE = frozenset({int, np.int64, np.int32})
_REAL = frozenset({float, np.float64, np.float32})
FLAGS = frozenset({bool, np.bool_})
# What converts without surprise, once it is known to lie within a leaf's range.
_WHOLE_DTYPES = frozenset(map(np.dtype, ["i8", "i4", "i1", "u1", "?"]))
_REAL_DTYPES = frozenset(map(np.dtype, ["f8", "f4"]))


def bytes_of(array: Array) -> memoryview:
    """The memory of a contiguous array, to read and write."""
    assert array.flags.c_contiguous
    return array.reshape(-1).view(np.uint8).data


def has_format(dtype: np.dtype[Any]) -> bool:
    """Whether `struct` knows the dtype by its `char`."""
    return dtype.isnative and dtype.char in "?bBhHiIlLqQfd"


class PlainReader:
    """For observations with exactly these leading axes, in which some action is legal."""

    def __init__(self, problem: Problem, reader: Reader, leading: Shape) -> None:
        self._problem, self._reader, self._leading = problem, reader, leading
        self._spec, space = problem.observation, problem.observation.space
        self._space = None if children(space) is None else _skeleton(space)
        self._ranges: list[tuple[Array, Array]] = []
        self._checks: list[Check] = []
        self._follow_reader()

    def read(self, obs: Any) -> list[bytes] | None:
        """Each leaf, in its dtype and in C order."""
        leaves: list[Any] = []
        if self._space is None:
            if (leaf := self._checks[0](obs)) is not None:
                return [leaf]
        elif _split(self._space, obs, leaves):
            for position, check in enumerate(self._checks):
                leaves[position] = leaf = check(leaves[position])
                if leaf is None:
                    break
            else:
                return None if self._spec.graphs and self._has_stray_link(leaves) else leaves
        self._follow_reader()
        return None

    def _has_stray_link(self, leaves: list[bytes]) -> bool:
        pairs = zip(leaves, self._spec.leaves, strict=True)
        return bool(self._spec.stray_link([np.frombuffer(x, leaf.dtype) for x, leaf in pairs]))

    def _follow_reader(self) -> None:
        """The reader warns about a leaf's bounds only once, and then widens its range."""
        problem, leaves = self._problem, self._problem.observation.leaves
        ranges = [self._reader.quiet_range(position) for position in range(len(leaves))]
        if self._ranges and all(a[0] is b[0] for a, b in zip(ranges, self._ranges, strict=True)):
            return
        self._ranges = ranges
        self._checks = [
            _leaf_check(leaf, self._leading, *quiet)
            for leaf, quiet in zip(leaves, ranges, strict=True)
        ]
        if (mask := problem.mask) is not None:
            counts = problem.code.counts * math.prod(self._leading)
            self._checks[mask] = _mask_check(self._checks[mask], leaves[mask].dtype, counts)


def _skeleton(space: Space[Any]) -> Any:
    """A nest's type and members, with None for each leaf."""
    if (members := children(space)) is None:
        return None
    return dict if isinstance(space, Dict) else tuple, [(k, _skeleton(m)) for k, m in members]


def _split(skeleton: Any, value: Any, leaves: list[Any]) -> bool:
    kind, members = skeleton
    if type(value) is not kind or len(value) != len(members):
        return False
    for key, member in members:
        item = value.get(key) if kind is dict else value[key]
        if member is None:
            leaves.append(item)
        elif not _split(member, item, leaves):
            return False
    return True


def _leaf_check(leaf: Leaf, leading: Shape, low: Array, high: Array) -> Check:
    others = _WHOLE_DTYPES if leaf.discrete else _REAL_DTYPES if leaf.dtype.kind == "f" else ()
    shape = leading + leaf.shape
    if shape or leaf.kind != "categorical" or not has_format(leaf.dtype):
        return _array_check(shape, leaf.dtype, others, low, high)
    choices, pack = range(int(low), int(high) + 1), Struct(leaf.dtype.char).pack
    return lambda value: pack(value) if type(value) in WHOLE and int(value) in choices else None


def _array_check(
    shape: Shape, dtype: np.dtype[Any], others: Collection[Any], low: Any, high: Any
) -> Check:
    """For an array of `dtype`, or of one of the `others`, with every value in the range."""
    tests = {form: range_test(shape, form, low, high) for form in {dtype, *others}}
    passed = None

    def check(value: Any) -> bytes | None:
        nonlocal passed
        if type(value) is not np.ndarray:
            if shape or type(value) not in _REAL:
                return None
            value = np.array(value)
        if value.shape != shape:
            return None
        data: bytes = value.tobytes()
        if value.dtype is not dtype:
            test = tests.get(value.dtype)
            return value.astype(dtype).tobytes() if test and test(data) else None
        # In mid-episode, `act` is given what `observe` just was.
        if data != passed and not tests[dtype](data):
            return None
        passed = data
        return data

    return check


def range_test(shape: Shape, dtype: np.dtype[Any], low: Any, high: Any) -> Callable[[bytes], bool]:
    """Whether the bytes of an array hold only values in the range. NaN is in no range."""
    size = math.prod(shape)
    if dtype.kind in "iu" and np.all((low <= np.iinfo(dtype).min) & (high >= np.iinfo(dtype).max)):
        return lambda data: True

    def many(data: bytes) -> bool:
        values = np.frombuffer(data, dtype).reshape(shape)
        values = np.abs(values) if dtype.kind == "c" else values
        return bool(np.count_nonzero((values >= low) & (values <= high)) == size)

    if size > _FEW or not has_format(dtype):
        return many
    unpack = Struct(f"{size}{dtype.char}").unpack
    lows, highs = (np.broadcast_to(bound, shape).ravel().tolist() for bound in (low, high))

    def few(data: bytes) -> bool:
        for position, value in enumerate(unpack(data)):
            if not lows[position] <= value <= highs[position]:
                return False
        return True

    return few


def _mask_check(leaf_check: Check, dtype: np.dtype[Any], counts: tuple[int, ...]) -> Check:
    """Flags of 0 or 1, of which each run of `counts` has a 1."""
    runs = [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(counts, initial=0))]

    def check(value: Any) -> bytes | None:
        if (data := leaf_check(value)) is None:
            return None
        flags = np.frombuffer(data, dtype).tolist()
        return data if {0, 1}.issuperset(flags) and all(1 in flags[run] for run in runs) else None

    return check


def plain_reward(value: Any, limit: float) -> float | None:
    """One stream's reward, as a number."""
    if type(value) in _REAL or (type(value) in WHOLE and -(2**53) < value < 2**53):
        number = float(value)
        if -limit <= number <= limit:
            return number
    return None


def reward_check(leading: Shape, limit: float) -> Check:
    if leading:
        bounds = np.float64(-limit), np.float64(limit)
        return _array_check(leading, np.dtype(np.float64), _REAL_DTYPES | _WHOLE_DTYPES, *bounds)
    pack = Struct("d").pack
    return lambda value: None if (number := plain_reward(value, limit)) is None else pack(number)


def flag_check(leading: Shape) -> Check:
    """For a flag for each stream, or one for all."""
    size, dtype = math.prod(leading), np.dtype(bool)
    false, true = bytes(size), bytes([1]) * size

    def check(value: Any) -> bytes | None:
        if type(value) in FLAGS:
            return true if value else false
        if type(value) is np.ndarray and value.dtype is dtype and value.shape == leading:
            return value.tobytes()
        return None

    return check


def presenter(spec: Spec, leading: Shape, leaves: Leaves) -> Callable[[], Any]:
    """`spec.present` of a copy of whatever `leaves` hold when it is called."""
    if children(spec.space) is not None:
        return lambda: spec.present([leaf.copy() for leaf in leaves], leading)
    if not leading and isinstance(spec.space, Discrete):
        return partial(getitem, leaves[0], 0)
    return leaves[0].reshape(leading + spec.leaves[0].shape).copy
