"""A module's weights as a few flat arrays.

A compiled call pays for each array that it takes or returns, and an optimiser for each that it
updates. So small arrays are joined into one. Large ones stay apart: slicing them out would copy.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

_LARGE = 2**15


class Packed(NamedTuple):
    small: Any
    large: tuple[Any, ...]


class Packing:
    """The layout of one module, or of any tree of modules and arrays."""

    def __init__(self, module: Any) -> None:
        weights, self._static = eqx.partition(module, eqx.is_inexact_array)
        named, self._tree = jax.tree_util.tree_flatten_with_path(weights)
        self._shapes = {
            jax.tree_util.keystr(path, simple=True, separator=".") or "value": leaf.shape
            for path, leaf in named
        }
        self._sizes = [leaf.size for _, leaf in named]

    def pack(self, module: Any) -> Packed:
        """Of a module, or of gradients in its form. Works on the host and when traced."""
        return self._join(jax.tree.leaves(eqx.filter(module, eqx.is_inexact_array)))

    def _join(self, leaves: Sequence[Any]) -> Packed:
        xp: Any = jnp if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves) else np
        leaves = [xp.asarray(leaf, np.float32) for leaf in leaves]
        small = [leaf.reshape(-1) for leaf in leaves if leaf.size < _LARGE]
        joined = xp.concatenate(small) if small else xp.zeros(0, np.float32)
        return Packed(joined, tuple(leaf for leaf in leaves if leaf.size >= _LARGE))

    def _split(self, packed: Packed) -> list[Any]:
        leaves, large, start = [], iter(packed.large), 0
        for shape, size in zip(self._shapes.values(), self._sizes, strict=True):
            if size >= _LARGE:
                leaves.append(next(large))
            else:
                leaves.append(packed.small[start : start + size].reshape(shape))
                start += size
        return leaves

    def unpack(self, packed: Packed) -> Any:
        return eqx.combine(jax.tree.unflatten(self._tree, self._split(packed)), self._static)

    def to_names(self, packed: Packed) -> dict[str, Any]:
        """Host copies by path, which is how checkpoints hold them."""
        return dict(zip(self._shapes, self._split(jax.tree.map(np.array, packed)), strict=True))

    def from_names(self, named: Mapping[str, Any]) -> Packed:
        found = {name: array.shape for name, array in named.items()}
        for name in sorted(found.keys() | self._shapes.keys()):
            if found.get(name) != self._shapes.get(name):
                raise ValueError(
                    f"the weights {name} have shape {found.get(name, 'none')} in the file, and "
                    f"the settings ask for {self._shapes.get(name, 'none')}"
                )
        return self._join([named[name] for name in self._shapes])
