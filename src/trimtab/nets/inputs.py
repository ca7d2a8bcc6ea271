"""What a network is given, and its first step: from stored dtypes to float32.

An observation is a tuple with an array for each leaf, `[..., frames, *leaf shape]`. The host has
already normalised it, counted discrete values from 0, and given complex leaves a last axis of
real and imaginary parts. A large shared leaf comes as an `Indexed`, which `features` spreads out.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.nets.shared import whole
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Leaf, Shape

Observation = tuple[Array, ...]

FEW_LEAVES = 16


def input_shape(leaf: Leaf) -> Shape:
    """The shape of one frame of a leaf as it arrives."""
    return (*leaf.shape, 2) if leaf.kind == "complex" else leaf.shape


def feature_shape(leaf: Leaf) -> Shape:
    """The shape of one frame of a leaf after `features`."""
    if leaf.kind == "categorical":
        return (*leaf.shape, int(leaf.counts.max(initial=1)))
    return input_shape(leaf)


def leading_shape(leaf: Leaf, x: Array) -> Shape:
    return x.shape[: x.ndim - len(input_shape(leaf)) - 1]


def features(leaf: Leaf, x: Array) -> Array:
    """float32: one-hot on a new last axis if categorical, and bytes over their upper bound."""
    x = whole(x)
    if leaf.kind == "categorical":
        return jax.nn.one_hot(x, feature_shape(leaf)[-1], dtype=jnp.float32)
    scale = scale_of(leaf, x.dtype)
    return x.astype(jnp.float32) if scale == 1 else x.astype(jnp.float32) * np.float32(scale)


def flat_features(leaf: Leaf, x: Array) -> Array:
    """All frames on one last axis, without the one-hot columns that can never be set."""
    leading, shape = leading_shape(leaf, x), feature_shape(leaf)
    frames = x.shape[len(leading)]
    flat = features(leaf, x).reshape(*leading, frames, math.prod(shape))
    if flat.shape[-1] != leaf.features:
        flat = flat[..., np.flatnonzero(np.arange(shape[-1]) < leaf.counts[:, None])]
    return flat.reshape(*leading, frames * leaf.features)


def joined_features(leaves: Sequence[Leaf], arrays: Sequence[Array]) -> Array:
    """The `flat_features` of several leaves, side by side.

    A join of hundreds of arrays along their last axis takes a minute to compile. So many leaves
    are laid end to end, as they usually arrive, and each feature is gathered from there.
    """
    if len(leaves) <= FEW_LEAVES:
        return jnp.concatenate(list(map(flat_features, leaves, arrays)), axis=-1)
    leading = leading_shape(leaves[0], arrays[0])
    rows, frames = math.prod(leading), arrays[0].shape[len(leading)]
    flat = [whole(x).reshape(-1) for x in arrays]
    pieces, columns, start = [], {}, 0
    for dtype in dict.fromkeys(x.dtype for x in flat):
        members = [i for i, x in enumerate(flat) if x.dtype == dtype]
        pieces.append(jax.lax.concatenate([flat[i] for i in members], 0).astype(jnp.float32))
        for i in members:
            columns[i] = _columns(leaves[i], dtype, frames, start)
            start += len(flat[i])
    first, stride, category, scale = np.hstack([columns[i] for i in range(len(leaves))])
    places = first.astype(np.int32) + jnp.arange(rows)[:, None] * stride.astype(np.int32)
    values = jnp.concatenate(pieces).at[places].get(mode="promise_in_bounds")
    joined = jnp.where(category < 0, values * scale.astype(np.float32), values == category)
    return joined.reshape(*leading, len(first))


def _columns(leaf: Leaf, dtype: Any, frames: int, start: int) -> Any:
    """For each feature of a leaf whose values lie from `start` on: the place of its first sample,
    the step to the next sample, the category that it flags or else -1, and its scale."""
    size = frames * math.prod(input_shape(leaf))
    entries, category = np.arange(size), np.full(size, -1)
    if leaf.kind == "categorical":
        counts = np.tile(leaf.counts, frames)
        entries = entries.repeat(counts)
        category = np.arange(len(entries)) - (counts.cumsum() - counts)[entries]
    return np.stack(np.broadcast_arrays(start + entries, size, category, scale_of(leaf, dtype)))


def scale_of(leaf: Leaf, dtype: Any) -> float:
    is_bytes = leaf.kind == "box" and dtype == np.uint8
    return 1 / max(1, int(leaf.high.max(initial=1))) if is_bytes else 1


def legal_actions(problem: Problem, obs: Observation) -> Array | None:
    """The newest frame's mask: a flag for each value of each discrete entry."""
    if problem.mask is None:
        return None
    leaf, x = problem.observation.leaves[problem.mask], obs[problem.mask]
    return x.reshape(*leading_shape(leaf, x), problem.frame_stack, leaf.size)[..., -1, :] != 0
