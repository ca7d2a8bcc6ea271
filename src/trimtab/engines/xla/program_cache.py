"""Compiled programs, which equal agents trace and compile once between them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import lru_cache, partial
from typing import Any

import jax

from trimtab.engines.xla.bundles import Function, with_bundles
from trimtab.engines.xla.devices import Kind, compiled, options
from trimtab.engines.xla.shared_leaves import with_shared_leaves
from trimtab.learning.programs import Programs
from trimtab.machine import has_one_thread
from trimtab.nets.custom import UserModule
from trimtab.nets.encoders import Grid
from trimtab.nets.imported import imported_in
from trimtab.nets.inputs import FEW_LEAVES
from trimtab.nets.packing import nodes_of

MOST_AGENTS = 16
_MOST_PROGRAMS = 32
_SMALL_PRODUCT = 2**21  # In multiplications.


def largest_product(modules: Any) -> float:
    """The most multiplications that a layer may take for one sample."""
    if nodes_of(Grid | UserModule, modules):  # A weight may meet every site of a grid.
        return math.inf
    sizes = [getattr(x, "size", 0) for x in jax.tree.leaves(modules)]
    return max(sizes + [x.captured.acting.largest_product for x in imported_in(modules)])


class ProgramCache(ABC):
    """It refers to no agent, and so keeps none alive. `largest` is the `largest_product`."""

    def __init__(self, programs: Programs, device: Any, largest: float) -> None:
        self.programs, self.device, self.largest = programs, device, largest
        self.has_many_leaves = len(programs.problem.observation.leaves) > FEW_LEAVES
        self._kept = lru_cache(_MOST_PROGRAMS)(lambda _, build, *key: build(self, *key))

    @abstractmethod
    def jit(
        self, function: Function, kind: Kind, barriers: bool, rows: int | None, steady: bool
    ) -> Function:
        """What takes the place of `jax.jit`."""

    @abstractmethod
    def _options(self) -> Hashable:
        """What else its programs depend on."""

    @abstractmethod
    def has_threads(self, rows: int) -> bool:
        """Whether a program for so many samples may use several cores."""

    @abstractmethod
    def on_xla(self) -> "XlaCache":
        """For programs that run an environment too, which may use anything that JAX has."""

    def get(self, build: Function, *key: Hashable) -> Any:
        """`build(self, *key)`, the first time that it is asked for under these options."""
        return self._kept(self._options(), build, *key)

    def compiled(self, function: Function, *fixed: Hashable, **how: Any) -> Function:
        """`function(self, *fixed, ...)`, compiled once. It must depend on its arguments alone."""
        program: Function = self.get(_bound, function, fixed, *how.items())
        return program

    def compile(
        self,
        function: Function,
        *,
        rows: int | None = None,
        large: Kind = "large",
        own_code: bool = True,
        steady: bool = False,
    ) -> Function:
        """A new program, whose arguments may hold observations.

        `rows` is how many samples go through the networks at once, if that never varies.
        `own_code` is false if the program runs more than the networks, as an environment.
        `steady` promises arguments of the same structure, shapes and types in every call.
        """
        small = rows is not None and rows * self.largest <= _SMALL_PRODUCT
        barriers = own_code and self.programs.built_in
        kind = "small" if small else large
        jit: Function = partial(self.jit, kind=kind, barriers=barriers, rows=rows, steady=steady)
        if self.has_many_leaves:
            jit = partial(with_bundles, compile=jit)
        shares_leaves = self.programs.problem.encoded_once
        return with_shared_leaves(function, jit) if shares_leaves else jit(function)


def _bound(cache: ProgramCache, function: Any, fixed: Any, *how: tuple[str, Any]) -> Function:
    return cache.compile(partial(function, cache, *fixed), **dict(how))


class XlaCache(ProgramCache):
    def jit(
        self, function: Function, kind: Kind, barriers: bool, rows: int | None, steady: bool
    ) -> Function:
        return compiled(function, device=self.device, kind=kind, barriers=barriers)

    def _options(self) -> Hashable:
        return tuple(options(self.device, "small").items())

    def has_threads(self, rows: int) -> bool:
        return not has_one_thread()

    def on_xla(self) -> "XlaCache":
        return self


_recent = lru_cache(MOST_AGENTS)(XlaCache)


def cache_for(programs: Programs, device: Any, largest: float) -> XlaCache:
    """A user's module or algorithm may read anything when it is traced, so it shares with none."""
    return (_recent if programs.built_in else XlaCache)(programs, device, largest)
