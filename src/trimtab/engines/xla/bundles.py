"""Many small arrays as one. A compiled call pays for each array that crosses, whatever its size."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

Function = Callable[..., Any]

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


def with_bundles(function: Function, compile: Callable[[Function], Function]) -> Function:
    """`compile(function)`, whose small arguments cross joined.

    XLA takes time to compile that grows with the square of the arrays that a network joins, unless
    they lie next to each other in one array already.
    """
    programs: dict[Any, tuple[Bundling, Function]] = {}

    def call(*given: Any) -> Any:
        leaves, tree = jax.tree.flatten(given)
        if (key := (tree, *[(type(x), x.shape) for x in leaves])) not in programs:
            new = Bundling(given)
            programs[key] = new, compile(lambda *arrays: function(*new.split(arrays)))
        bundling, program = programs[key]
        return program(*bundling.join(given))

    return call
