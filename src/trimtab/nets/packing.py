"""A module's weights as a few flat arrays.

A compiled call pays for each array that it takes or returns, and an optimiser for each that it
updates. So small arrays are joined into one. Large ones stay apart: slicing them out would copy.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

_LARGE = 2**15
# A module that only wraps a network, in a field of this name, is no part of a weight's path.
_WRAPPERS = re.compile(r"(?<![^.])(_network\.)+(?=(encoder|core|hidden|output|own)\.)")


class Packed(NamedTuple):
    small: Any
    large: tuple[Any, ...]


class Paced(eqx.Module):
    """The base of a module whose weights may learn at a rate of their own."""

    learning_rate: eqx.AbstractVar[Any]
    """A static number, a schedule, or the name of one of the algorithm's settings. None is the
    rate of whatever holds it, and 0 freezes it."""


class Statistics(Paced):
    """Running statistics, as of batch norm. A gradient step moves them, and no optimiser does.

    A loss is a pure function, so their moves leave it as their gradient. That of `passes` counts
    the passes that made them. So all are summed over ranks and minibatches like any gradient.
    """

    learning_rate: Any = eqx.field(static=True, default=0)
    values: dict[str, Any] = field(default_factory=dict)
    passes: Any = field(default_factory=lambda: np.zeros((), np.float32))
    is_descended: bool = eqx.field(static=True, default=False)

    def moving(self, outputs: Any, moves: Mapping[str, Sequence[Any]]) -> Any:
        """`outputs` as they are. If the loss depends on them, the statistics make these `moves`."""
        total = {
            name: sum(moves.get(name, ()), jnp.zeros_like(x)) for name, x in self.values.items()
        }
        return _with_gradient(outputs, (self.values, self.passes), (total, jnp.float32(1)))

    def moved(self, gradient: "Statistics") -> "Statistics":
        share = 1 / jnp.maximum(gradient.passes, 1)
        return replace(
            self, values={k: x + share * gradient.values[k] for k, x in self.values.items()}
        )


@jax.custom_vjp
def _with_gradient(outputs: Any, _of: Any, _gradient: Any) -> Any:
    return outputs


_with_gradient.defvjp(
    lambda outputs, _, gradient: (outputs, gradient),
    lambda gradient, slope: (slope, gradient, jax.tree.map(jnp.zeros_like, gradient)),
)


def _on_statistics(function: Callable[..., Any], *trees: Any) -> Any:
    def is_one(node: Any) -> bool:
        return isinstance(node, Statistics)

    return jax.tree.map(lambda *x: function(*x) if is_one(x[0]) else x[0], *trees, is_leaf=is_one)


def _is_frozen(node: Any) -> bool:
    return isinstance(node, Paced) and node.learning_rate == 0


def _held(node: Any) -> Any:
    """Of a whole frozen module, or of an array outside any. Statistics there follow the batch."""
    if isinstance(node, Statistics):
        return replace(node, is_descended=True)
    if not _is_frozen(node):
        return node
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if eqx.is_inexact_array(x) else x, node)


def _own_rates(tree: Any, rate: Any = None) -> list[Any]:
    """The `learning_rate` of the innermost `Paced` that sets one, for each weight."""
    if isinstance(tree, Paced) and tree.learning_rate is not None:
        rate = tree.learning_rate
    rates = []
    for node in jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, Paced) and x is not tree):
        rates += _own_rates(node, rate) if isinstance(node, Paced) else [rate]
    return rates


def nodes_of(kind: Any, tree: Any) -> list[Any]:
    """The outermost modules of a class, or of a union of classes."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _unwrapped(path: str) -> str:
    return _WRAPPERS.sub("", path) or "value"


class Packing:
    """The layout of one module, or of any tree of modules and arrays."""

    def __init__(self, module: Any) -> None:
        weights, self._static = eqx.partition(module, eqx.is_inexact_array)
        named, self._tree = jax.tree_util.tree_flatten_with_path(weights)
        self._shapes = {
            _unwrapped(jax.tree_util.keystr(path, simple=True, separator=".")): leaf.shape
            for path, leaf in named
        }
        self._sizes = [leaf.size for _, leaf in named]
        self._rates = _own_rates(weights)
        self._has_statistics = bool(nodes_of(Statistics, module))
        self.own_rates = tuple(dict.fromkeys(rate for rate in self._rates if rate))
        """The distinct rates of its `Paced` modules, without 0."""

    @property
    def layout(self) -> str:
        """Equal for modules that differ only in their weights, if Trimtab defines them all."""
        return f"{self._tree} {self._shapes} {jax.tree.leaves(self._static)}"

    def held(self, module: Any) -> Any:
        """The module, with no gradient into its frozen weights."""
        return jax.tree.map(_held, module, is_leaf=_is_frozen) if 0 in self._rates else module

    def without_moves(self, gradient: Packed) -> Packed:
        """The true gradient: see `Statistics`."""
        if not self._has_statistics:
            return gradient
        cleared = partial(jax.tree.map, jnp.zeros_like)
        return self.pack(_on_statistics(cleared, self.unpack(gradient)))

    def with_moves(self, weights: Packed, gradient: Packed, due: Any) -> Packed:
        if not self._has_statistics:
            return weights
        moved = _on_statistics(Statistics.moved, self.unpack(weights), self.unpack(gradient))
        result: Packed = jax.tree.map(partial(jnp.where, due), self.pack(moved), weights)
        return result

    def rates(self, usual: Any, own: Sequence[Any]) -> Packed:
        """Each weight's rate, given the current values of `own_rates`. A frozen array's is None."""
        values: dict[Any, Any] = {None: usual, 0: None}
        values.update(zip(self.own_rates, own, strict=True))
        pairs = list(zip(self._rates, self._sizes, strict=True))
        large = tuple(values[rate] for rate, size in pairs if size >= _LARGE)
        small = [(rate, size) for rate, size in pairs if size < _LARGE]
        if len({rate for rate, _ in small}) < 2:
            return Packed(values[small[0][0]] if small else usual, large)
        runs = [
            jnp.full(size, 0 if rate == 0 else values[rate], jnp.float32) for rate, size in small
        ]
        return Packed(jnp.concatenate(runs), large)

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
        # The first release kept the wrappers in the paths of users' algorithms.
        named = {_unwrapped(name): array for name, array in named.items()}
        found = {name: array.shape for name, array in named.items()}
        for name in sorted(found.keys() | self._shapes.keys()):
            if found.get(name) != self._shapes.get(name):
                raise ValueError(
                    f"the weights {name} have shape {found.get(name, 'none')} in the file, and "
                    f"the settings ask for {self._shapes.get(name, 'none')}"
                )
        return self._join([named[name] for name in self._shapes])
