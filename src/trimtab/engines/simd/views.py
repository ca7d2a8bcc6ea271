"""Strided views of buffers. Reshaping, transposing, slicing and broadcasting only make new ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from trimtab.spaces.spec import Array, Shape


class UnsupportedError(Exception):
    """The kernels cannot run a program. The text names what they lack."""


class Buffer:
    """`size` lanes of 32 bits.

    Attributes:
        data: Its lanes, if it is a constant.
        array: Which argument or result of the program it is, if any.
    """

    __slots__ = ("array", "data", "size")

    def __init__(self, size: int, data: Array | None = None, array: int | None = None) -> None:
        self.size, self.data, self.array = size, data, array


def contiguous(shape: Sequence[int]) -> Shape:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride if size != 1 else 0)
        stride *= size
    return tuple(strides[::-1])


class View(NamedTuple):
    """An axis of length 1 has a stride of 0, so equal views compare equal."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return self.strides == contiguous(self.shape)

    @property
    def is_whole(self) -> bool:
        return self.size == self.buffer.size and not self.offset and self.is_contiguous

    def runs(self, axes: Sequence[int] | None = None) -> list[tuple[int, int]]:
        """The size and stride of as few axes as go through these in the same order."""
        runs: list[tuple[int, int]] = []
        for axis in range(len(self.shape)) if axes is None else axes:
            size, stride = self.shape[axis], self.strides[axis]
            if runs and runs[-1][1] == size * stride and size != 1:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size != 1:
                runs.append((size, stride))
        return runs

    def reshaped(self, shape: Sequence[int]) -> "View | None":
        """None if that needs a copy."""
        runs, strides, left, stride = self.runs(), [], 1, 0
        for size in reversed(shape):
            if size > 1 and 0 not in shape:
                left, stride = runs.pop() if left == 1 else (left, stride)
                if left % size:
                    return None
                strides.append(stride)
                left, stride = left // size, stride * size
            else:
                strides.append(0)
        return View(self.buffer, self.offset, tuple(shape), tuple(strides[::-1]))

    def permuted(self, axes: Sequence[int]) -> "View":
        shape, strides = (tuple([values[axis] for axis in axes]) for values in self[2:])
        return View(self.buffer, self.offset, shape, strides)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis], strides[axis] = count, strides[axis] * step if count != 1 else 0
        return View(self.buffer, offset, tuple(shape), tuple(strides))

    def without(self, axes: Sequence[int]) -> "View":
        """At the first place of these axes."""
        return self.permuted([axis for axis in range(len(self.shape)) if axis not in axes])

    def broadcast(self, shape: Sequence[int], axes: Sequence[int] | None = None) -> "View":
        """`axes` says where its own go. By default they are the last."""
        places = range(len(shape) - len(self.shape), len(shape)) if axes is None else axes
        strides = [0] * len(shape)
        for place, stride in zip(places, self.strides, strict=True):
            strides[place] = stride
        return View(self.buffer, self.offset, tuple(shape), tuple(strides))


def whole(buffer: Buffer, shape: Sequence[int]) -> View:
    return View(buffer, 0, tuple(shape), contiguous(shape))


def fresh(shape: Sequence[int]) -> View:
    return whole(Buffer(math.prod(shape)), shape)
