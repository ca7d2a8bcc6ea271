"""What `jax.jit` is to XLA: a function of NumPy arrays, lowered once for each set of shapes."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from trimtab.engines.simd.assembler import Assembler
from trimtab.engines.simd.chains import chained
from trimtab.engines.simd.encoding import FIRST_ARGUMENT, encode
from trimtab.engines.simd.fusion import fused, needed
from trimtab.engines.simd.library import Library
from trimtab.engines.simd.lowering import lane_type, lower
from trimtab.engines.simd.views import Buffer, UnsupportedError, View, whole
from trimtab.spaces.spec import Array

_flatten = jax.tree_util.default_registry.flatten
_CACHE_LINE = 64


class _Arena(threading.local):
    """All programs of a thread work in the same memory, which so stays in the cache."""

    lanes: Array = np.zeros(0, np.int32)

    def grown(self, size: int) -> Array:
        if len(self.lanes) < size:
            block = np.zeros(size + _CACHE_LINE // 4, np.int32)
            self.lanes = block[-block.ctypes.data % _CACHE_LINE // 4 :]
        return self.lanes


_arena = _Arena()


def _lower(a: Assembler, jaxpr: Any, given: Sequence[View]) -> list[View]:
    try:
        return lower(a, jaxpr, given)
    except (KeyError, AttributeError) as error:  # A later release may rename a parameter.
        raise UnsupportedError(f"a form of JAX {jax.__version__} ({error!r})") from error


class Program:
    """Its results are new arrays, and its arguments are never changed."""

    def __init__(self, function: Callable[..., Any], arguments: Any, library: Library) -> None:
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        self._tree: Any = jax.tree.structure(shapes)
        a, given, made = Assembler(), jaxpr.in_avals, jaxpr.out_avals
        buffers = [Buffer(x.size, None, i) for i, x in enumerate(given, FIRST_ARGUMENT)]
        results = _lower(
            a, jaxpr, [whole(buffer, x.shape) for buffer, x in zip(buffers, given, strict=True)]
        )
        for result in results:
            if (
                not result.is_whole
                or result.buffer.array is not None
                or result.buffer.data is not None
            ):
                result = a.copied(result)
            result.buffer.array = FIRST_ARGUMENT + len(buffers)
            buffers.append(result.buffer)
        sizes, live = [x.size for x in buffers], {*buffers[len(given) :], *a.kept}
        instructions = chained(fused(needed(a.operations, live), live))
        self._words, self._constants, self._arena = encode(
            instructions, live, sizes, len(made), library.steps
        )
        self._run = library.run
        self._types = [lane_type(x.dtype) for x in given]
        leaves = jax.tree.leaves(arguments)
        self._widened = [i for i, x in enumerate(leaves) if x.dtype != self._types[i]]
        self._results = [x.shape for x in made], [lane_type(x.dtype) for x in made]
        self._narrowed = [(i, x.dtype) for i, x in enumerate(made) if x.dtype.itemsize != 4]

    def __call__(self, leaves: Sequence[Array]) -> Any:
        results = list(map(np.empty, *self._results))
        if self._widened:
            leaves = list(leaves)
            for position in self._widened:
                leaves[position] = leaves[position].astype(self._types[position])
        if not self._run(self._words, _arena.lanes, self._constants, *leaves, *results):
            plain = [np.require(x, None, ["C", "A"]) for x in leaves]
            if not self._run(
                self._words, _arena.grown(self._arena), self._constants, *plain, *results
            ):
                raise AssertionError("a program was given arrays of other sizes than its own")
        for position, dtype in self._narrowed:
            results[position] = results[position].astype(dtype)
        return self._tree.unflatten(results)


def lowered(
    function: Callable[..., Any],
    library: Library,
    otherwise: Callable[[UnsupportedError], Any],
    *,
    steady: bool = False,
) -> Callable[..., Any]:
    """`otherwise` gives a function to use in its place, or raises.

    The arguments of a `steady` function always have the same structure, shapes and types.
    """
    programs: dict[Any, Callable[[Sequence[Array]], Any]] = {}

    def build(arguments: Any, tree: Any) -> Callable[[Sequence[Array]], Any]:
        try:
            return Program(function, arguments, library).__call__
        except UnsupportedError as error:
            other = otherwise(error)
            return lambda leaves: other(*tree.unflatten(leaves))

    def call(*arguments: Any) -> Any:
        leaves, tree = _flatten(arguments)
        key = steady or (tree, *[(x.shape, x.dtype) for x in leaves])
        if (program := programs.get(key)) is None:
            programs[key] = program = build(arguments, tree)
        return program(leaves)

    return call
