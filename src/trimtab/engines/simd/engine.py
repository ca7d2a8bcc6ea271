"""The native engine, and the rule for when it is the one to use."""

import math
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from trimtab.engines.simd.functions import lowered
from trimtab.engines.simd.library import library
from trimtab.engines.simd.views import UnsupportedError
from trimtab.engines.xla.bundles import Function
from trimtab.engines.xla.devices import Kind, on_host_arrays
from trimtab.engines.xla.engine import TracedEngine
from trimtab.engines.xla.program_cache import (
    MOST_AGENTS,
    ProgramCache,
    XlaCache,
    cache_for,
    largest_product,
)
from trimtab.errors import warn
from trimtab.learning.programs import Programs, Weights
from trimtab.nets.encoders import Branch, SiteMLP
from trimtab.nets.imported import imported_in
from trimtab.nets.packing import nodes_of

_LARGEST_LAYER, _WIDE_CALL = 2**16, 4096
"""Beyond so many weights, or from so many samples, XLA's threads gain more than its calls cost."""


def objection(programs: Programs, modules: Any, device: Any) -> str | None:
    """Why the kernels cannot run an agent."""
    if library() is None:
        return "this install has no kernels for this processor. They need AVX2 or NEON."
    if device.platform != "cpu":
        return "it runs on the CPU only. Set device='cpu'."
    if jax.dtypes.canonicalize_dtype(float) != np.float32:
        return "it has no 64-bit numbers, and jax_enable_x64 is on."
    transforms = any(x.captured.acting.has("convolution", "fft") for x in imported_in(modules))
    convolves = any(
        hasattr(x, "grid") and not isinstance(x, SiteMLP) for x in nodes_of(Branch, modules)
    )
    if programs.remembers or transforms or convolves:
        return "it runs dense networks only, with no memory, convolutions or FFTs."
    return None


def is_quicker(programs: Programs, modules: Any) -> bool:
    """For small networks of flat inputs. A user's own code may use anything that JAX has."""
    is_flat = not (programs.problem.encoded_once or programs.problem.observation.sequences)
    return programs.built_in and is_flat and largest_product(modules) <= _LARGEST_LAYER


class LoweredCache(ProgramCache):
    """Programs for `wide` samples or more are XLA's, which has threads."""

    def __init__(self, programs: Programs, device: Any, largest: float, wide: float) -> None:
        super().__init__(programs, device, largest)
        self._wide = wide

    def jit(
        self, function: Function, kind: Kind, barriers: bool, rows: int | None, steady: bool
    ) -> Function:
        def by_xla(error: UnsupportedError | None = None) -> Function:
            if error is not None:
                warn(f"the simd engine lacks {error}, so XLA runs this part. Or set engine='xla'.")
            program = self.on_xla().jit(function, kind, barriers, rows, steady)
            return on_host_arrays(program, self.device)

        if (rows or 0) >= self._wide:
            return by_xla()
        kernels = library()
        assert kernels is not None
        return lowered(function, kernels, by_xla, steady=steady)

    def _options(self) -> Hashable:
        return None

    def has_threads(self, rows: int) -> bool:
        return rows >= self._wide and self.on_xla().has_threads(rows)

    def on_xla(self) -> XlaCache:
        return cache_for(self.programs, self.device, self.largest)


_recent = lru_cache(MOST_AGENTS)(LoweredCache)


class SimdEngine(TracedEngine):
    """It traces what `XlaEngine` does, and holds its state in NumPy arrays.

    Unless it was `asked_for`, it leaves very wide calls to XLA.
    """

    name = "simd"

    def __init__(
        self, programs: Programs, weights: Weights, device: str | None, *, asked_for: bool = True
    ) -> None:
        self._wide = math.inf if asked_for else _WIDE_CALL
        super().__init__(programs, weights, device)

    def _cache_for(self, programs: Programs, largest: float) -> ProgramCache:
        build = _recent if programs.built_in else LoweredCache
        return build(programs, self.device, largest, self._wide)

    def _place(self, tree: Any) -> Any:
        return jax.tree.map(np.array, tree)
