"""Pooling and interpolation. Each works on one axis after another."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from trimtab.graphs.values import UnsupportedError
from trimtab.pytorch.operators.rules import RULES

_LONGEST_DENSE = 256
"""Up to this length a product with a whole matrix is quicker than gathering its bands."""
_PROBES = 256
_LINEAR = {
    1: "upsample_linear1d",
    2: "upsample_bilinear2d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa "
    "_adaptive_avg_pool2d",
    3: "upsample_trilinear3d _adaptive_avg_pool3d",
}
_LINEAR_AT_ANY_RANK = "avg_pool adaptive_avg_pool upsample_nearest _upsample_nearest_exact"


def _linear(rank: int, x: Any, run: Any) -> Any:
    """PyTorch shows each axis's matrix, by running on unit vectors. So every mode is its own."""
    sites = x.shape[-rank:]
    corner = run(np.ones((1, 1, *sites))).flat[0]
    for axis in range(-rank, 0):
        matrix = _response(run, sites, axis) / (corner if axis < -1 else 1)
        x = _along(x.moved(axis, -1), matrix.astype(np.float32)).moved(-1, axis)
    return x


def _response(run: Any, sites: Sequence[int], axis: int) -> np.ndarray[Any, Any]:
    """`[inputs, outputs]` along one axis, at the first place of the others."""
    size, rows = sites[axis], []
    for start in range(0, size, _PROBES):
        units = np.eye(min(_PROBES, size - start), size, start)
        spread = units.reshape(len(units), 1, *[1] * (len(sites) + axis), size, *[1] * (-axis - 1))
        outputs = np.moveaxis(run(np.broadcast_to(spread, (len(units), 1, *sites))), axis, 1)
        rows.append(outputs.reshape(*outputs.shape[:2], -1)[..., 0])
    return np.concatenate(rows)


def _along(x: Any, matrix: np.ndarray[Any, Any]) -> Any:
    if len(matrix) <= _LONGEST_DENSE:
        weight = x.lift(matrix.T)
        return x.builder.add("linear", (x, weight), (*x.shape[:-1], matrix.shape[1]), x.dtype)
    places = np.argsort(matrix == 0, axis=0, kind="stable")[: (matrix != 0).sum(axis=0).max()]
    bands = x.take(places.ravel(), -1).view((*x.shape[:-1], *places.shape))
    return (
        (bands * np.take_along_axis(matrix, places, 0))
        .sum(-2)
        .view(bands.shape[:-2] + places.shape[1:])
    )


def _greatest(candidates: Sequence[Any]) -> Any:
    """The first of equals gets the gradient, as in PyTorch."""
    return reduce(lambda best, x: (x > best).choose(x, best), candidates)


def _pooled(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result


def _with_places(x: Any, result: Any) -> Any:
    return (
        (x, UnsupportedError("for the indices of its maxima")) if isinstance(result, tuple) else x
    )


def _max_pool(
    rank: int, x: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any, result: Any
) -> Any:
    settings = [
        np.broadcast_to(s, rank).tolist()
        for s in (kernel_size, stride or kernel_size, padding, dilation)
    ]
    for axis in range(-1, -rank - 1, -1):
        kernel, step, before, gap = (values[axis] for values in settings)
        span = (_pooled(result).shape[axis] - 1) * step + 1
        x = x.padded(axis, before, span + gap * (kernel - 1) - before - x.shape[axis], -math.inf)
        x = _greatest([x.slice(axis, i * gap, i * gap + span, step) for i in range(kernel)])
    return _with_places(x, result)


def _adaptive_max_pool(rank: int, x: Any, result: Any) -> Any:
    for axis in range(-1, -rank - 1, -1):
        size, count = x.shape[axis], _pooled(result).shape[axis]
        starts, stops = (
            np.arange(count) * size // count,
            -(-np.arange(1, count + 1) * size // count),
        )
        places = np.minimum(starts[:, None] + np.arange((stops - starts).max()), stops[:, None] - 1)
        last = x.moved(axis, -1)
        windows = last.take(places.ravel(), -1).view((*last.shape[:-1], *places.shape))
        x = windows.gather(windows.argmax(-1), -1).view(windows.shape[:-1]).moved(-1, axis)
    return _with_places(x, result)


for _rank, _names in _LINEAR.items():
    _all = [f"{name}{_rank}d" for name in _LINEAR_AT_ANY_RANK.split()]
    RULES |= dict.fromkeys([*_all, *_names.split()], partial(_linear, _rank))
    RULES[f"adaptive_max_pool{_rank}d"] = partial(_adaptive_max_pool, _rank)
    for _suffix in ("", "_with_indices"):
        RULES[f"max_pool{_rank}d{_suffix}"] = partial(_max_pool, _rank)
