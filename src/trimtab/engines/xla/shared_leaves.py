"""How large shared leaves cross into a compiled call: as distinct values and an index."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from trimtab.engines.xla.bundles import Function
from trimtab.maths.shapes import bucket
from trimtab.nets.network import Network, networks_in
from trimtab.nets.shared import Indexed, Table
from trimtab.spaces.problem import Problem
from trimtab.spaces.shared import Shared
from trimtab.spaces.spec import Array

# A large batch goes through in chunks, which bounds both memory and the shapes compiled.
_CHUNK_ROWS = 2**14
_CHUNK_VALUES = 2**22


class _Crossing(NamedTuple):
    stacks: Any
    numbers: Any


def with_shared_leaves(function: Function, compile: Callable[[Function], Function]) -> Function:
    """`compile(function)`, for arguments that hold `Shared` leaves. It sees them as `Indexed`."""

    def arrive(x: Any) -> Any:
        return Indexed(Table(x.stacks), x.numbers) if _is_crossing(x) else x

    program = compile(lambda *given: function(*jax.tree.map(arrive, given, is_leaf=_is_crossing)))

    def call(*arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        shared = {i: x.compact() for i, x in enumerate(leaves) if isinstance(x, Shared)}
        size = _table_size(max((len(x.values) for x in shared.values()), default=1))
        for i, x in shared.items():
            if size < x.index.size:
                leaves[i] = _Crossing(x.values.take(np.arange(size), axis=0, mode="clip"), x.index)
            else:
                leaves[i] = np.asarray(x)
        return program(*jax.tree.unflatten(tree, leaves))

    return call


def _is_crossing(x: Any) -> bool:
    return isinstance(x, _Crossing)


def _table_size(count: int) -> int:
    """1, 8, 32, 128...: each new size costs a compilation."""
    size = 1 if count == 1 else 8
    while size < count:
        size *= 4
    return size


class Chunks:
    """How many rows go through the networks at once. `modules` holds those networks."""

    def __init__(self, problem: Problem, modules: Any) -> None:
        sizes = [problem.frame_stack * leaf.size for leaf in problem.observation.leaves]
        self.rows = _rows_of(sum(sizes))
        """When each has every leaf's values to itself."""
        self._once = once = problem.encoded_once
        self._most = self.rows
        if once and not any(_spreads(network, once) for network in networks_in(modules)):
            self._most = _rows_of(sum(size for i, size in enumerate(sizes) if i not in once))

    def rows_for(self, obs: Sequence[Array]) -> int:
        """More, by as many as have a shared value in common. Those lie together in a batch."""
        if self._most == self.rows or not isinstance(leaf := obs[min(self._once)], Shared):
            return self.rows
        return min(self._most, self.rows * bucket(len(leaf) // max(len(leaf.values), 1)))


def _rows_of(values: int) -> int:
    return min(_CHUNK_ROWS, bucket(_CHUNK_VALUES // max(values, 1)))


def _spreads(network: Network, once: frozenset[int]) -> bool:
    """Whether it reads a shared leaf along with another, and so needs a copy for each sample."""
    if network.own is not None:
        return not once.isdisjoint(network.own.positions)
    return any(
        not once.isdisjoint(branch.positions) and not once.issuperset(branch.positions)
        for branch in network.encoder.branches
    )
