"""Reshaping, joining, padding and indexing."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trimtab.graphs.graph import BOOL, FLOAT
from trimtab.graphs.values import Complex, UnsupportedError, cat
from trimtab.pytorch.operators.rules import RULES, rule

# The tracer gives every result PyTorch's shape and type, which is all that these do.
_RESHAPES = (
    "view _unsafe_view _reshape_alias squeeze unsqueeze alias clone _to_copy lift_fresh_copy"
)
rule(_RESHAPES)(lambda x: x)
RULES |= {
    "detach": lambda x: x.detach(),
    "expand": lambda x, result: x.expand(result.shape),
    "copy": lambda x, src: x.lift(src).expand(x.shape),
    "fill": lambda x, value: x.lift(value).expand(x.shape),
    "zero": lambda x: x.lift(0).expand(x.shape),
    "permute": lambda x, dims: x.permute(dims),
    "t": lambda x: x.permute(range(x.ndim)[::-1]),
    "slice": lambda x, dim, start, end, step: x.slice(dim, start, end, step),
    "select": lambda x, dim, index: x.take([index % x.shape[dim]], dim),
    "unbind": lambda x, dim: [x.take([i], dim) for i in range(x.shape[dim])],
    # An empty vector may stand among arrays of any rank.
    "cat": lambda x, dim: cat([part for part in x if part.shape != (0,)] or x, dim),
    "stack": lambda x, dim, result: _stack(x, dim % result.ndim),
    "tril": lambda x, diagonal: lower(x, diagonal).choose(x, 0),
    "triu": lambda x, diagonal: lower(x, diagonal - 1).choose(0, x),
}
_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def lower(x: Any, diagonal: int) -> Any:
    """Flags for the entries of the last two axes that are on a diagonal or below it."""
    return x.lift(np.tri(x.shape[-2], x.shape[-1], diagonal) > 0)


def _stack(parts: Sequence[Any], axis: int) -> Any:
    return cat([x.view((*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


@rule("transpose")
def _transpose(x: Any, dim0: int, dim1: int) -> Any:
    swap = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return x.permute([swap.get(axis, axis) for axis in range(x.ndim)])


@rule("split split_with_sizes unsafe_split unsafe_split_with_sizes")
def _split(x: Any, dim: int, result: Any) -> Any:
    ends = itertools.accumulate((part.shape[dim] for part in result), initial=0)
    return [x.slice(dim, start, stop) for start, stop in itertools.pairwise(ends)]


@rule("flip")
def _flip(x: Any, dims: Sequence[int]) -> Any:
    for axis in dims:
        x = x.take(np.arange(x.shape[axis])[::-1], axis)
    return x


@rule("roll")
def _roll(x: Any, shifts: Sequence[int], dims: Sequence[int]) -> Any:
    x = x if dims else x.view((math.prod(x.shape),))
    for shift, axis in zip(shifts, dims or [0], strict=True):
        x = x.take(np.roll(np.arange(x.shape[axis]), shift), axis)
    return x


@rule("repeat")
def _repeat(x: Any, repeats: Sequence[int]) -> Any:
    sizes = (1,) * (len(repeats) - x.ndim) + x.shape
    spread = x.view([n for size in sizes for n in (1, size)])
    return spread.expand([n for pair in zip(repeats, sizes, strict=True) for n in pair])


@rule("pad constant_pad_nd")
def _pad(x: Any, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Any:
    for axis, before, after in zip(itertools.count(-1, -1), pad[::2], pad[1::2]):
        if mode == "constant":
            x = x.padded(axis, before, after, value or 0)
        else:
            widths, kind = (max(before, 0), max(after, 0)), _PAD_MODES[mode]
            places = np.pad(np.arange(x.shape[axis]), widths, kind)  # type: ignore[call-overload]
            x = x.take(places[max(-before, 0) : len(places) - max(-after, 0)], axis)
    return x


def _pad_by(mode: str) -> Any:
    return lambda x, padding: _pad(x, padding, mode)


for _rank in (1, 2, 3):
    RULES[f"reflection_pad{_rank}d"] = _pad_by("reflect")
    RULES[f"replication_pad{_rank}d"] = _pad_by("replicate")


@rule("diagonal unfold im2col as_strided pixel_shuffle pixel_unshuffle channel_shuffle")
def _rearranged(x: Any, run: Any) -> Any:
    """PyTorch shows where each entry goes, by running on their numbers. 0 is padding."""
    size = math.prod(x.shape)
    places = run(np.arange(1, size + 1, dtype=np.float64).reshape(x.shape)).astype(np.int64)
    return x.view((size,)).padded(0, 1, 0, 0).take(places.ravel(), 0)


def _within(index: Any, size: int) -> tuple[Any, Any]:
    """Counted from the start, and kept in range; and where it was."""
    index = (index < 0).choose(index + size, index)
    return (safe := index.maximum(0).minimum(size - 1)), safe.equals(index)


def _or_nan(valid: Any, x: Any) -> Any:
    """PyTorch raises for an index that is out of range. An agent refuses an output of NaN."""
    return valid.choose(x, math.nan) if isinstance(x, Complex) or x.dtype == FLOAT else x


def _select(x: Any, index: Any, fixed: Any, axis: int) -> Any:
    """The index's own axes take the place of `axis`. `fixed` is the index, if it is known."""
    axis, flat = x.axis(axis), index.view((math.prod(index.shape),))
    if fixed is not None:
        chosen = x.take(np.ravel(fixed) % x.shape[axis], axis)
    else:
        safe, valid = _within(flat, x.shape[axis])
        chosen = _or_nan(
            valid.view(flat.shape + (1,) * (x.ndim - axis - 1)), x.index_select(safe, axis)
        )
    return chosen.view((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))


@rule("index_select")
def _index_select(x: Any, dim: int, index: Any, known: Any) -> Any:
    return _select(x, index, known["index"], dim)


@rule("embedding")
def _embedding(x: Any, indices: Any, padding_idx: int, scale_grad_by_freq: bool, known: Any) -> Any:
    if scale_grad_by_freq:
        raise UnsupportedError("with scale_grad_by_freq")
    if padding_idx >= 0:
        x = x.lift(np.arange(x.shape[0])[:, None] == padding_idx).choose(x.detach(), x)
    return _select(x, indices, known["indices"], 0)


@rule("gather")
def _gather(x: Any, dim: int, index: Any) -> Any:
    for axis, size in enumerate(index.shape):
        x = x if axis == x.axis(dim) else x.slice(axis, 0, size)
    safe, valid = _within(index, x.shape[dim])
    return _or_nan(valid, x.gather(safe, dim))


@rule("index _unsafe_index")
def _index(x: Any, indices: Sequence[Any], known: Any) -> Any:
    """The indexed axes are made one, so that one number finds each entry."""
    by_axis: list[Any] = []
    for index, fixed in zip(indices, known["indices"], strict=True):
        if index is not None and index.dtype == BOOL:
            if fixed is None:
                raise UnsupportedError("with a mask, whose result's size depends on the data")
            by_axis += np.nonzero(fixed)
        else:
            by_axis.append(index if fixed is None else fixed)
    axes = [axis for axis, index in enumerate(by_axis) if index is not None]
    place, valid = 0, None
    for axis in axes:
        index, size = by_axis[axis], x.shape[axis]
        if isinstance(index, np.ndarray):
            index = index % size
        else:
            index, in_range = _within(index, size)
            valid = in_range if valid is None else valid * in_range
        place = place * size + index if valid is None else x.lift(place) * size + index
    # Where the indexed axes are not together, theirs come first.
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    sizes = [x.shape[axis] for axis in rest]
    joined = x.permute([*rest[:first], *axes, *rest[first:]]).view(
        (*sizes[:first], math.prod(x.shape[axis] for axis in axes), *sizes[first:])
    )
    if valid is None:
        return _select(joined, x.lift(place), place, first)
    return _select(joined, valid.choose(place, joined.shape[first]), None, first)


def overwritten(x: Any, places: np.ndarray[Any, Any], values: Any) -> Any:
    """`x` with `values` at the fixed `places`, which number its entries in C order."""
    size, flat = math.prod(x.shape), places.ravel()
    if not flat.size:
        return x
    if (box := box_of(flat, x.shape)) is not None:
        return _with_box(x, box, values.view([stop - start for start, stop in box]), 0)
    source = np.arange(size)
    source[flat] = size + np.arange(flat.size)
    return cat([x.view((size,)), values.view(flat.shape)], 0).take(source, 0).view(x.shape)


def box_of(flat: np.ndarray[Any, Any], shape: Sequence[int]) -> list[tuple[int, int]] | None:
    """The start and stop on each axis, if these places are all those between, in their order."""
    if not flat.size or not len(shape):
        return [] if flat.size else None
    box = [(int(axis.min()), int(axis.max()) + 1) for axis in np.unravel_index(flat, shape)]
    is_full = flat.size == math.prod(stop - start for start, stop in box)
    return box if is_full and (np.diff(flat) > 0).all() else None


def _with_box(x: Any, box: Sequence[tuple[int, int]], values: Any, axis: int) -> Any:
    if axis == x.ndim:
        return values
    start, stop = box[axis]
    inner = _with_box(x.slice(axis, start, stop), box, values, axis + 1)
    return cat([x.slice(axis, 0, start), inner, x.slice(axis, stop, None)], axis)


@rule("slice_scatter")
def _slice_scatter(x: Any, src: Any, dim: int, start: Any, end: Any, step: int) -> Any:
    numbers = np.arange(math.prod(x.shape)).reshape(x.shape)
    return overwritten(x, numbers.take(range(x.shape[dim])[start:end:step], dim), src)


@rule("select_scatter")
def _select_scatter(x: Any, src: Any, dim: int, index: int) -> Any:
    return _slice_scatter(x, src, dim, index, index + 1 or None, 1)


@rule("index_put")
def _index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool, known: Any) -> Any:
    pairs = list(zip(indices, known["indices"], strict=True))
    if not accumulate and all(index is None or fixed is not None for index, fixed in pairs):
        numbers = np.arange(math.prod(x.shape)).reshape(x.shape)
        places = numbers[tuple(slice(None) if fixed is None else fixed for _, fixed in pairs)]
        return overwritten(x, np.asarray(places), values.expand(places.shape))
    mask = indices[-1]
    if accumulate or any(indices[:-1]) or mask.dtype != BOOL or math.prod(values.shape) > 1:
        raise UnsupportedError("with computed indices, except to put one number under a mask")
    spread = mask.view(mask.shape + (1,) * (x.ndim - mask.ndim - len(indices) + 1))
    return spread.choose(values.view(()), x)


@rule("index_add")
def _index_add(x: Any, dim: int, index: Any, source: Any, alpha: float) -> Any:
    """As a product with the index's one-hot rows."""
    safe, valid = _within(index.view((*index.shape, 1)), x.shape[dim])
    flags = _or_nan(valid, safe.equals(np.arange(x.shape[dim])).cast(FLOAT))
    last = source.moved(dim, -1)
    added = last.view((math.prod(last.shape[:-1]), last.shape[-1])) @ flags
    return x + added.view((*last.shape[:-1], x.shape[dim])).moved(-1, dim) * alpha


@rule("scatter_add")
def _scatter_add(x: Any, dim: int, index: Any, src: Any) -> Any:
    axis = x.axis(dim)
    if index.shape != src.shape or index.with_axis(axis, 0) != x.with_axis(axis, 0):
        raise UnsupportedError("with an index that covers only a part of its arrays")
    flags = index.view((*index.shape, 1)).equals(np.arange(x.shape[axis]))
    added = flags.choose(src.view((*src.shape, 1)), 0).sum(axis)
    return x + _transpose(added, axis, -1).view(x.shape)
