"""Many small arrays as one. A compiled call pays for each array that crosses, whatever its size."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import jax
import numpy as np

from trimtab.spaces.spec import Array

# Beyond this size, copying an array into a bundle costs more than its own crossing.
_MOST_VALUES = 2**14


class Bundling:
    """Turns any tree that is shaped like `example` into a short list of arrays, and back.

    Small arrays are joined if they have the same dtype, and the other leaves follow as they are.
    """

    def __init__(self, example: Any, most_values: int = _MOST_VALUES) -> None:
        self._tree: Any
        leaves, self._tree = jax.tree.flatten(example)
        groups: dict[Any, list[int]] = {}
        for i, leaf in enumerate(leaves):
            if isinstance(leaf, np.ndarray | np.generic) and leaf.size <= most_values:
                groups.setdefault(leaf.dtype, []).append(i)
        self._groups = [group for group in groups.values() if len(group) > 1]
        self._shapes = {i: leaves[i].shape for group in self._groups for i in group}
        self._apart = [i for i in range(len(leaves)) if i not in self._shapes]

    def join(self, tree: Any) -> list[Any]:
        """Of host arrays."""
        leaves = self._tree.flatten_up_to(tree)
        joined = [np.concatenate([leaves[i] for i in group], axis=None) for group in self._groups]
        return joined + [leaves[i] for i in self._apart]

    def join_traced(self, tree: Any) -> list[Any]:
        leaves = self._tree.flatten_up_to(tree)
        joined = [
            jax.lax.concatenate([leaves[i].reshape(-1) for i in group], 0) for group in self._groups
        ]
        return joined + [leaves[i] for i in self._apart]

    def split(self, arrays: Sequence[Any]) -> Any:
        """On the host or when traced."""
        leaves = dict(zip(self._apart, arrays[len(self._groups) :], strict=True))
        for group, joined in zip(self._groups, arrays, strict=False):
            start = 0
            for i in group:
                end = start + math.prod(self._shapes[i])
                leaves[i], start = joined[start:end].reshape(self._shapes[i]), end
            assert start == len(joined), "this tree is not shaped like the example"
        return jax.tree.unflatten(self._tree, [leaves[i] for i in range(len(leaves))])


class Columns:
    """Turns a batch like `example` into a float32 row for each sample, and back.

    Its integers must be below 2²⁴, as those that stand for one-hot vectors are.
    """

    def __init__(self, example: Any) -> None:
        self._tree: Any
        leaves, self._tree = jax.tree.flatten(example)
        self._forms = [(leaf.shape[1:], leaf.dtype) for leaf in leaves]
        self._ends = list(accumulate(math.prod(shape) for shape, _ in self._forms))
        self.width = self._ends[-1]

    def join(self, batch: Any) -> Array:
        flat = [leaf.reshape(len(leaf), leaf[0].size) for leaf in self._tree.flatten_up_to(batch)]
        return np.concatenate(flat, axis=1, dtype=np.float32)

    def split(self, rows: Any) -> Any:
        """With any leading axes, on the host or when traced."""
        leaves = [
            rows[..., start:end].reshape(rows.shape[:-1] + shape).astype(dtype)
            for (start, end), (shape, dtype) in zip(
                pairwise([0, *self._ends]), self._forms, strict=True
            )
        ]
        return jax.tree.unflatten(self._tree, leaves)


class Rows(NamedTuple):
    """Stacked minibatches as one array, `[block, batch, width]`."""

    values: Array
    columns: Columns
