"""Builds a graph, by arithmetic on values that stand for its nodes."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from trimtab.graphs.graph import BOOL, DRAWS, FLOAT, INT, SOURCES, Graph, Node
from trimtab.spaces.spec import Array, Shape

_WIDTH = {BOOL: 0, INT: 1, FLOAT: 2}
_MOST_RUNS = 8
"""Up to so many slices are quicker than a gather, whose gradient is a scatter."""


class UnsupportedError(Exception):
    """An operator is used in a way that no graph can hold. The text says which way."""


class GraphBuilder:
    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._constants: list[Array] = []
        self._known: dict[Any, Value] = {}

    def add(
        self,
        name: str,
        inputs: Sequence["Value"],
        shape: Sequence[int],
        dtype: str,
        /,
        **attributes: Any,
    ) -> "Value":
        """An operator on the same inputs is added once, unless it draws."""
        node = Node(name, tuple(x.index for x in inputs), tuple(map(int, shape)), dtype, attributes)
        if (key := repr(node)) not in self._known or name in DRAWS:
            self._known[key] = Value(self, len(self._nodes), node, inputs)
            self._nodes.append(node)
        return self._known[key]

    def constant(self, values: Any) -> Any:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            return Complex(self.constant(array.real), self.constant(array.imag))
        dtype = {"b": BOOL, "f": FLOAT}.get(array.dtype.kind, INT)
        if dtype == INT and array.size and np.abs(array.astype(float)).max() >= 2**31:
            raise UnsupportedError("on integers beyond 32 bits")
        with np.errstate(over="ignore"):
            array = array.astype(dtype, order="C")
        if array.size > 1 and (array == array.flat[0]).all():
            return self.constant(array.flat[0]).expand(array.shape)
        if (key := (dtype, array.shape, array.tobytes())) not in self._known:
            self._known[key] = self.add(
                "constant", (), array.shape, dtype, position=len(self._constants)
            )
            self._constants.append(array)
        return self._known[key]

    def finish(self, output: "Value", rows: int) -> Graph:
        """Without the nodes that the output does not need."""
        needed = {output.index}
        for index in range(output.index, -1, -1):
            needed.update(self._nodes[index].inputs if index in needed else ())
        places = {index: place for place, index in enumerate(sorted(needed))}
        nodes, constants = [], list[Array]()
        for index in places:
            node = self._nodes[index]
            if node.operator == "constant":
                constants.append(self._constants[node.attributes["position"]])
                node = node._replace(attributes={"position": len(constants) - 1})
            nodes.append(node._replace(inputs=tuple(places[i] for i in node.inputs)))
        return Graph(rows, tuple(nodes), tuple(constants))


def _arithmetic(name: str, *, swapped: bool = False, dtype: str | None = None) -> Any:
    def method(self: "Value", other: Any) -> Any:
        if isinstance(other, Complex | complex):
            pair = Complex.of(self), Complex.of(self.lift(other))
            return getattr(operator, name.replace("div", "truediv"))(*pair[:: -1 if swapped else 1])
        operands = (other, self) if swapped else (self, other)
        least = FLOAT if name in ("div", "pow") else INT
        return self.combined(name, operands, least, dtype)

    return method


class Shaped:
    """What real and complex values have in common. Axes may count from the end."""

    shape: Shape
    builder: GraphBuilder
    view: Callable[..., Any]
    permute: Callable[..., Any]
    slice: Callable[..., Any]
    index_select: Callable[..., Any]
    sum: Callable[..., Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def axis(self, axis: int) -> int:
        return axis % max(self.ndim, 1)

    def axes(self, axes: int | Sequence[int] | None) -> list[int]:
        """None, or an empty list, is all."""
        given = [axes] if isinstance(axes, int) else axes or range(self.ndim)
        return sorted({self.axis(axis) for axis in given}) if self.ndim else []

    def with_axis(self, axis: int, size: int) -> Shape:
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])

    def lift(self, other: Any) -> Any:
        return other if isinstance(other, Shaped) else self.builder.constant(other)

    def moved(self, source: int, target: int) -> Any:
        order = [axis for axis in range(self.ndim) if axis != self.axis(source)]
        order.insert(self.axis(target), self.axis(source))
        return self.permute(order)

    def mean(self, axes: int | Sequence[int] | None) -> Any:
        """As `sum`, it keeps the axes."""
        return self.sum(axes) / math.prod(self.shape[axis] for axis in self.axes(axes))

    def take(self, places: Any, axis: int) -> Any:
        """The entries at fixed places along an axis."""
        axis, places = self.axis(axis), np.asarray(places, np.int64)
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        if not len(places):
            return self.slice(axis, 0, 0)
        if len(runs) <= _MOST_RUNS:
            return cat([self.slice(axis, int(run[0]), int(run[-1]) + 1) for run in runs], axis)
        return self.index_select(self.lift(places), axis)

    def padded(self, axis: int, before: int, after: int, fill: Any) -> Any:
        """A negative width cuts."""
        axis = self.axis(axis)
        kept = self.slice(axis, max(-before, 0), self.shape[axis] - max(-after, 0))
        ends = [self.lift(fill).expand(self.with_axis(axis, max(n, 0))) for n in (before, after)]
        return cat([ends[0], kept, ends[1]], axis)


class Value(Shaped):
    """
    Attributes:
        varies: Whether it differs from sample to sample.
        has_gradient: Whether one can pass through it to an input or a weight.
    """

    def __init__(
        self, builder: GraphBuilder, index: int, node: Node, inputs: Sequence["Value"]
    ) -> None:
        self.builder, self.index, self.shape, self.dtype = builder, index, node.shape, node.dtype
        self.varies: bool = node.operator in SOURCES or any(x.varies for x in inputs)
        reaches = node.operator in ("input", "weight") or any(x.has_gradient for x in inputs)
        self.has_gradient: bool = reaches and node.dtype == FLOAT and node.operator != "detach"

    def _then(self, name: str, shape: Sequence[int], *more: "Value", **attributes: Any) -> "Value":
        return self.builder.add(name, (self, *more), shape, self.dtype, **attributes)

    def cast(self, dtype: str) -> "Value":
        return self if dtype == self.dtype else self.builder.add("cast", (self,), self.shape, dtype)

    def apply(self, name: str) -> "Value":
        """A function of each entry."""
        return self.cast(FLOAT)._then(name, self.shape)

    def detach(self) -> "Value":
        return self._then("detach", self.shape) if self.has_gradient else self

    def in_place_of(self, old: "Value") -> Any:
        """These entries, whose gradient goes to `old` as if that had not changed."""
        if not old.has_gradient:
            return self.detach()
        zero = old - old.detach()  # NaN where `old` is infinite.
        return self.detach() + zero.equals(0).choose(zero, 0)

    def combined(
        self, name: str, operands: Sequence[Any], least: str, dtype: str | None
    ) -> "Value":
        values = list(map(self.lift, operands))
        common = max([least, *(x.dtype for x in values)], key=_WIDTH.__getitem__)
        shape = np.broadcast_shapes(*(x.shape for x in values))
        ranked = [x.cast(common).ranked(len(shape)) for x in values]
        return self.builder.add(name, ranked, shape, dtype or common)

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", swapped=True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", swapped=True)
    __mul__, __rmul__ = _arithmetic("mul"), _arithmetic("mul", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("div"), _arithmetic("div", swapped=True)
    __pow__, __rpow__ = _arithmetic("pow"), _arithmetic("pow", swapped=True)
    maximum, minimum = _arithmetic("maximum"), _arithmetic("minimum")
    equals = _arithmetic("eq", dtype=BOOL)
    __lt__, __gt__ = _arithmetic("lt", dtype=BOOL), _arithmetic("lt", swapped=True, dtype=BOOL)
    __le__, __ge__ = _arithmetic("le", dtype=BOOL), _arithmetic("le", swapped=True, dtype=BOOL)

    def __neg__(self) -> Any:
        return self * -1

    def choose(self, then: Any, otherwise: Any) -> Any:
        """Where this is true, and where it is not."""
        options = self.lift(then), self.lift(otherwise)
        if any(isinstance(x, Complex) for x in options):
            first, second = map(Complex.of, options)
            return Complex(
                self.choose(first.real, second.real), self.choose(first.imag, second.imag)
            )
        dtype = max([INT, *(x.dtype for x in options)], key=_WIDTH.__getitem__)
        operands = [self.cast(BOOL), *(x.cast(dtype) for x in options)]
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        return self.builder.add("where", [x.ranked(len(shape)) for x in operands], shape, dtype)

    def ranked(self, rank: int) -> "Value":
        return self.view((1,) * (rank - self.ndim) + self.shape)

    def view(self, shape: Sequence[int]) -> "Value":
        return self if tuple(shape) == self.shape else self._then("view", shape)

    def expand(self, shape: Sequence[int]) -> "Value":
        ranked = self.ranked(len(shape))
        return ranked if tuple(shape) == ranked.shape else ranked._then("expand", shape)

    def permute(self, order: Sequence[int]) -> "Value":
        axes = list(map(self.axis, order))
        shape, long = [self.shape[i] for i in axes], [i for i in axes if self.shape[i] != 1]
        return self.view(shape) if long == sorted(long) else self._then("permute", shape, axes=axes)

    def slice(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> "Value":
        axis = self.axis(axis)
        taken = range(self.shape[axis])[start:stop:step]
        if len(taken) == self.shape[axis]:
            return self
        shape = self.with_axis(axis, len(taken))
        return self._then("slice", shape, axis=axis, start=taken.start if taken else 0, step=step)

    def index_select(self, index: "Value", axis: int) -> "Value":
        """`index` has one axis, and is in range."""
        axis = self.axis(axis)
        return self._then("index_select", self.with_axis(axis, *index.shape), index, axis=axis)

    def gather(self, index: "Value", axis: int) -> "Value":
        return self._then("gather", index.shape, index, axis=self.axis(axis))

    def _reduced(self, name: str, axes: int | Sequence[int] | None) -> "Value":
        own = self.cast(INT) if self.dtype == BOOL else self
        long = [axis for axis in self.axes(axes) if self.shape[axis] != 1]
        shape = [1 if axis in long else size for axis, size in enumerate(self.shape)]
        return own._then(name, shape, axes=long) if long else own

    def sum(self, axes: int | Sequence[int] | None) -> "Value":
        """It keeps the axes, with length 1. So do `amax` and `argmax`."""
        return self._reduced("sum", axes)

    def amax(self, axes: int | Sequence[int] | None) -> "Value":
        return self._reduced("amax", axes)

    def argmax(self, axis: int) -> "Value":
        axis = self.axis(axis)
        return self.builder.add(
            "argmax", (self.cast(FLOAT),), self.with_axis(axis, 1), INT, axis=axis
        )

    def __matmul__(self, other: Any) -> Any:
        """Both have two axes or more."""
        if isinstance(other, Complex):
            return Complex(self @ other.real, self @ other.imag)
        rank = max(self.ndim, other.ndim)
        left, right = (x.cast(FLOAT).ranked(rank) for x in (self, other))
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        return left._then("matmul", (*batch, left.shape[-2], right.shape[-1]), right)


def _to_both(name: str) -> Any:
    return lambda self, *given: Complex(*(getattr(x, name)(*given) for x in (self.real, self.imag)))


class Complex(Shaped):
    """Two real values, so that no graph has complex numbers."""

    def __init__(self, real: Value, imag: Value) -> None:
        self.shape, self.builder = np.broadcast_shapes(real.shape, imag.shape), real.builder
        self.real, self.imag = (x.cast(FLOAT).expand(self.shape) for x in (real, imag))
        self.varies = real.varies or imag.varies

    @classmethod
    def of(cls, x: Any) -> "Complex":
        return x if isinstance(x, Complex) else cls(x, x.lift(0.0))

    @classmethod
    def from_pairs(cls, pairs: Value) -> Self:
        return cls(*(pairs.slice(-1, i, i + 1).view(pairs.shape[:-1]) for i in range(2)))

    def pairs(self) -> Any:
        return cat([x.view((*self.shape, 1)) for x in (self.real, self.imag)], -1)

    view, expand, permute, slice = map(_to_both, ("view", "expand", "permute", "slice"))
    index_select, gather, sum, detach = map(_to_both, ("index_select", "gather", "sum", "detach"))
    __neg__ = _to_both("__neg__")

    def in_place_of(self, old: "Complex") -> "Complex":
        return Complex(self.real.in_place_of(old.real), self.imag.in_place_of(old.imag))

    def conj(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def __add__(self, other: Any) -> "Complex":
        other = Complex.of(self.lift(other))
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> Any:
        return self + -self.lift(other)

    def _product(self, other: Any, times: Callable[[Any, Any], Any]) -> "Complex":
        if not isinstance(other := self.lift(other), Complex):
            return Complex(times(self.real, other), times(self.imag, other))
        parts = itertools.product((self.real, self.imag), (other.real, other.imag))
        rr, ri, ir, ii = itertools.starmap(times, parts)
        return Complex(rr - ii, ri + ir)

    def __mul__(self, other: Any) -> "Complex":
        return self._product(other, operator.mul)

    def __matmul__(self, other: Any) -> "Complex":
        return self._product(other, operator.matmul)

    def __truediv__(self, other: Any) -> "Complex":
        if not isinstance(other := self.lift(other), Complex):
            return self._product(other, operator.truediv)
        return self * other.conj() / (other * other.conj()).real

    __radd__, __rmul__ = __add__, __mul__


def cat(parts: Sequence[Any], axis: int) -> Any:
    axis = parts[0].axis(axis)
    parts = [x for x in parts if x.shape[axis]] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if any(isinstance(x, Complex) for x in parts):
        whole = list(map(Complex.of, parts))
        return Complex(cat([x.real for x in whole], axis), cat([x.imag for x in whole], axis))
    dtype = max((x.dtype for x in parts), key=_WIDTH.__getitem__)
    shape = parts[0].with_axis(axis, sum(x.shape[axis] for x in parts))
    return parts[0].builder.add("cat", [x.cast(dtype) for x in parts], shape, dtype, axis=axis)
