"""The primitives that read or write at computed places, which they work out for each entry."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trimtab.engines.simd.assembler import Assembler
from trimtab.engines.simd.primitives import Rule, extreme, kind_of, shape_of
from trimtab.engines.simd.views import UnsupportedError, View, contiguous
from trimtab.spaces.spec import Shape


def _clamped(a: Assembler, index: View, last: int) -> View:
    return extreme("min", a, "i", extreme("max", a, "i", index, 0), last)


def _window(
    a: Assembler, shape: Shape, window: Shape, starts: Sequence[View]
) -> tuple[View, Shape]:
    """The places of a window's runs of neighbouring entries, and the shape of a run."""
    partial = [axis for axis, size in enumerate(window) if size != shape[axis]]
    split, strides = max(partial, default=0), contiguous(shape)
    grid = zip(np.indices(window[:split], sparse=True), strides, strict=False)
    places = a.constant(
        sum((steps * stride for steps, stride in grid), np.zeros(window[:split], int))
    )
    for axis in partial:
        start = _clamped(a, starts[axis], shape[axis] - window[axis])
        places = a.each("int_add", places, a.each("int_mul", start, strides[axis]))
    return places, window[split:]


def _dynamic_slice(a: Assembler, equation: Any, x: View, *starts: View) -> View:
    if shape_of(equation) == x.shape:
        return x
    return a.take(x, *_window(a, x.shape, shape_of(equation), starts))


def _dynamic_update(a: Assembler, _: Any, x: View, values: View, *starts: View) -> View:
    a.put(result := a.copied(x), _window(a, x.shape, values.shape, starts)[0], values)
    return result


def _places(
    a: Assembler, shape: Shape, index: View, result: Shape, numbers: Any
) -> tuple[View, View]:
    """For each entry of a gather's `result`: its place in `shape`, and whether that was in range.

    A scatter's dimension numbers come in the same order, and its values are that `result`.
    """
    window_axes, collapsed, indexed, batching, index_batching = numbers
    others = [axis for axis in range(len(result)) if axis not in window_axes]
    spanned = [axis for axis in range(len(shape)) if axis not in (*collapsed, *batching)]
    # The axis of the result that runs along each axis of the array.
    along = dict(zip(spanned, window_axes, strict=True))
    sizes = {axis: result[own] for axis, own in along.items()}
    along |= {axis: others[own] for axis, own in zip(batching, index_batching, strict=True)}
    strides, grid = contiguous(shape), np.indices(result, sparse=True)
    fixed = sum((grid[own] * strides[axis] for axis, own in along.items()), np.zeros((), int))
    places, valid = a.constant(fixed).broadcast(result), a.constant(1).broadcast(result)
    for column, axis in enumerate(indexed):
        last = len(index.shape) - 1
        given = index.sliced(last, column, 1).without([last]).broadcast(result, others)
        start = _clamped(a, given, shape[axis] - sizes.get(axis, 1))
        valid = a.each("and", valid, a.each("int_eq", start, given))
        places = a.each("int_add", places, a.each("int_mul", start, strides[axis]))
    return places, valid


def _gather(a: Assembler, equation: Any, x: View, index: View) -> View:
    settings, shape = equation.params, shape_of(equation)
    if not math.prod(shape):
        return a.constant(0).broadcast(shape)
    places, valid = _places(a, x.shape, index, shape, settings["dimension_numbers"])
    if settings["mode"].name != "FILL_OR_DROP":
        return a.take(x, places)
    fill = np.asarray(settings["fill_value"], equation.outvars[0].aval.dtype)
    return a.each("where", valid, a.take(x, places), fill)


def _scatter(a: Assembler, equation: Any, x: View, index: View, values: View) -> View:
    adds = equation.primitive.name == "scatter-add"
    if adds and kind_of(equation) != "f":
        raise UnsupportedError("scatter-add of integers")
    if not adds and equation.params["update_jaxpr"] is not None:
        raise UnsupportedError("a scatter that applies a function")
    if not values.size or not x.size:
        return x
    places, valid = _places(a, x.shape, index, values.shape, equation.params["dimension_numbers"])
    if equation.params["mode"].name != "CLIP":
        places = a.each("where", valid, places, -1)
    a.put(result := a.copied(x), places, values, adds=adds)
    return result


INDEXING: dict[str, Rule] = {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "gather": _gather,
    "scatter": _scatter,
    "scatter-add": _scatter,
}
