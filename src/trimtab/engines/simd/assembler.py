"""Writes down the operations of a program, each only once."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from trimtab.engines.simd.instructions import (
    JUMP,
    LABEL,
    LANES,
    PLAIN,
    PRODUCT,
    PUT,
    REDUCE,
    REDUCTIONS,
    TAKE,
    Instruction,
    Operation,
    Product,
    Step,
)
from trimtab.engines.simd.views import Buffer, View, fresh, whole
from trimtab.spaces.spec import Shape


class Assembler:
    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.kept: set[Buffer] = set()
        """Those that a loop reads before it writes them."""
        self._known: dict[Any, View] = {}
        self._constants: dict[bytes, Buffer] = {}

    def constant(self, values: Any) -> View:
        """Python's numbers are float32 and int32, and a flag is 0 or 1."""
        array = np.asarray(values)
        lanes = (
            array.astype(np.float32 if array.dtype.kind == "f" else np.int32).view(np.int32).ravel()
        )
        is_same = lanes.size < 2 or (lanes == lanes[0]).all()
        lanes = lanes[:1] if is_same else lanes
        if (key := lanes.tobytes()) not in self._constants:
            self._constants[key] = Buffer(lanes.size, lanes)
        buffer = self._constants[key]
        return whole(buffer, ()).broadcast(array.shape) if is_same else whole(buffer, array.shape)

    def _once(self, key: Any, make: Callable[[], View]) -> View:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def each(self, name: str, *given: Any) -> View:
        """An operation of `c/map.h`. Along an axis where all operands repeat, it is done once."""
        operands = [x if isinstance(x, View) else self.constant(x) for x in given]
        shape = operands[0].shape
        if any(x.shape != shape for x in operands):
            shape = np.broadcast_shapes(*(x.shape for x in operands))
            operands = [x.broadcast(shape) for x in operands]
        if 0 in shape:
            return fresh(shape)
        varies = map(any, zip(*(x.strides for x in operands), strict=True))
        own = tuple([size if differs else 1 for size, differs in zip(shape, varies, strict=True)])
        narrowed = tuple([View(x.buffer, x.offset, own, x.strides) for x in operands])
        if (result := self._known.get(key := (name, narrowed))) is None:
            self._known[key] = result = fresh(own)
            self.operations.append(Step(name, narrowed, result))
        return View(result.buffer, 0, shape, result.strides)

    def copy(self, source: View, target: View) -> None:
        """The parts of a buffer that are written so must not overlap."""
        if source.size:
            self.operations.append(Step(None, (source,), target))

    def _emit(self, code: int, operands: tuple[View, ...], result: View, *numbers: int) -> View:
        self.operations.append(Instruction(code, operands, (result,), numbers))
        return result

    def copied(self, x: View) -> View:
        self.copy(x, result := fresh(x.shape))
        return result

    def contiguous(self, x: View) -> View:
        return x if x.is_contiguous else self._once(("copy", x), lambda: self.copied(x))

    def reshape(self, x: View, shape: Sequence[int]) -> View:
        result = x.reshaped(shape) or self.contiguous(x).reshaped(shape)
        assert result is not None
        return result

    def concatenate(self, parts: Sequence[View], axis: int) -> View:
        parts = [x for x in parts if x.shape[axis]] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        first, start = parts[0].shape, 0
        result = fresh((*first[:axis], sum(x.shape[axis] for x in parts), *first[axis + 1 :]))
        for x in parts:
            self.copy(x, result.sliced(axis, start, x.shape[axis]))
            start += x.shape[axis]
        return result

    def product(self, a: View, b: View, *, is_turned_next: bool = False) -> View:
        """Of `[batch, rows, terms]` and `[batch, terms, columns]`."""
        (batch, rows, terms), columns = a.shape, b.shape[2]
        if terms == 0 or 0 in (batch, rows, columns):
            return self.constant(0.0).broadcast((batch, rows, columns))
        turned = b.permuted((0, 2, 1)), a.permuted((0, 2, 1))
        # A later reader of a result that lies the other way round gathers it entry by entry.
        turning = rows * columns * (min(rows, columns) > 1) * (-2 if is_turned_next else 2)
        if _cost(*turned) + turning < _cost(a, b):
            return self._product(*turned).permuted((0, 2, 1))
        return self._product(a, b)

    def _product(self, a: View, b: View) -> View:
        (batch, rows, terms), columns = a.shape, b.shape[2]
        sizes = batch, a.strides[0], b.strides[0], rows, terms, columns
        numbers = Product._make((*sizes, *a.strides[1:], *b.strides[1:], False, PLAIN))
        result = fresh((batch, rows, columns))
        return self._once((PRODUCT, a, b), lambda: self._emit(PRODUCT, (a, b), result, *numbers))

    def reduce(self, kind: str, x: View, axes: Sequence[int]) -> View:
        """There must be terms to reduce."""
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        result = fresh([x.shape[axis] for axis in kept])
        if not result.size or math.prod(x.shape[axis] for axis in axes) == 1:
            is_place = kind == "argmax"
            return self.constant(0).broadcast(result.shape) if is_place else x.without(axes)
        results, terms = x.runs(kept), x.runs(axes)
        if len(results) > 2 or len(terms) > 1:
            x = self.contiguous(x.permuted([*kept, *axes]))
            return self.reduce(kind, x, range(len(kept), len(x.shape)))
        outer, inner = [(1, 0), (1, 0), *results][-2:]
        numbers = *outer, REDUCTIONS.index(kind), *inner, *terms[0]
        return self._once(
            (kind, x, tuple(axes)), lambda: self._emit(REDUCE, (x,), result, *numbers)
        )

    def take(self, x: View, places: View, run: Shape = ()) -> View:
        """At each of the flat `places`, the entries that fill the shape `run`."""
        result, length = fresh((*places.shape, *run)), math.prod(run)
        if not result.size:
            return result
        views = self.contiguous(x), self.contiguous(places)
        return self._emit(TAKE, views, result, places.size, length, x.size - length)

    def put(self, target: View, places: View, values: View, *, adds: bool = False) -> None:
        """In place, so nothing may have read `target` yet. It is contiguous."""
        if values.size and target.size:
            views, length = (
                (self.contiguous(values), self.contiguous(places)),
                values.size // places.size,
            )
            self._emit(PUT, views, target, places.size, length, target.size - length, adds)

    def jump_unless(self, flag: View, value: int, label: object) -> None:
        self.operations.append(Instruction(JUMP, (flag,), numbers=(label, value)))

    def jump(self, label: object) -> None:
        self.jump_unless(self.constant(0), 1, label)

    def mark(self, label: object) -> None:
        self.operations.append(Instruction(LABEL, numbers=(label,)))

    @contextmanager
    def branch(self) -> Iterator[None]:
        """What is worked out inside is of no use outside."""
        known = dict(self._known)
        yield
        self._known = known


def _cost(a: View, b: View) -> float:
    """In multiplications of a vector."""
    (_, rows, terms), columns = a.shape, b.shape[2]
    vectors = -(-columns // LANES)
    if b.strides[2] == 1:
        packing = 4.0 * bool(columns % LANES)
    else:
        packing = columns * (0.7 if b.strides[1] == 1 else 2) + 2
    return terms * (rows * (vectors + 0.3) + packing) + 8 * rows * bool(columns % LANES)
