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
from trimtab.engines.xla.engine import XlaEngine
from trimtab.engines.xla.program_cache import MOST_AGENTS, ProgramCache
from trimtab.errors import warn
from trimtab.learning.programs import Programs, Weights
from trimtab.nets.encoders import Branch, SiteMLP
from trimtab.nets.imported import imported_in

_LARGEST_LAYER, _WIDE_CALL = 2**16, 4096
"""Beyond so many weights, or from so many samples, XLA's threads gain more than its calls cost."""


def _branches(modules: Any) -> list[Branch]:
    nodes = jax.tree.leaves(modules, is_leaf=lambda node: isinstance(node, Branch))
    return [node for node in nodes if isinstance(node, Branch)]


def objection(programs: Programs, modules: Any, device: Any) -> str | None:
    """Why the kernels cannot run an agent."""
    branches, imported = _branches(modules), imported_in(modules)
    if library() is None:
        return "this install has no kernels for this processor. They need AVX2 or NEON."
    if device.platform != "cpu":
        return "it runs on the CPU only. Set device='cpu'."
    if jax.dtypes.canonicalize_dtype(float) != np.float32:
        return "it has no 64-bit numbers, and jax_enable_x64 is on."
    is_dense = not any(x.captured.acting.has("convolution", "fft") for x in imported)
    if (
        programs.remembers
        or not is_dense
        or any(hasattr(x, "grid") and not isinstance(x, SiteMLP) for x in branches)
    ):
        return "it runs dense networks only, with no memory, convolutions or FFTs."
    return None


def is_quicker(programs: Programs, modules: Any) -> bool:
    """For small networks of flat inputs. A user's own code may use anything that JAX has."""
    branches = _branches(modules)
    products = [x.captured.acting.largest_product for x in imported_in(modules)]
    largest = max([*products, *(getattr(x, "size", 0) for x in jax.tree.leaves(modules))])
    is_flat = not any(isinstance(x, SiteMLP) for x in branches) and not (
        programs.problem.encoded_once or programs.problem.observation.sequences
    )
    return programs.built_in and is_flat and largest <= _LARGEST_LAYER


class LoweredCache(ProgramCache):
    """Programs for `wide` samples or more are XLA's, which has threads."""

    def __init__(self, programs: Programs, device: Any, wide: float) -> None:
        super().__init__(programs, device)
        self._wide = wide

    def has_threads(self, rows: int) -> bool:
        return rows >= self._wide and super().has_threads(rows)

    def _options(self) -> Hashable:
        return None

    def _jit(
        self, function: Function, kind: Kind, barriers: bool, rows: int | None, steady: bool
    ) -> Function:
        def on_xla(error: UnsupportedError | None = None) -> Function:
            if error is not None:
                warn(f"the simd engine lacks {error}, so XLA runs this part. Or set engine='xla'.")
            return on_host_arrays(
                ProgramCache._jit(self, function, kind, barriers, rows, steady), self.device
            )

        kernels = library()
        assert kernels is not None
        return (
            on_xla()
            if (rows or 0) >= self._wide
            else lowered(function, kernels, on_xla, steady=steady)
        )


_recent = lru_cache(MOST_AGENTS)(LoweredCache)


class SimdEngine(XlaEngine):
    """It traces what `XlaEngine` does, and holds its state in NumPy arrays.

    Unless it was `asked_for`, it leaves very wide calls to XLA.
    """

    name = "simd"

    def __init__(
        self, programs: Programs, weights: Weights, device: str | None, *, asked_for: bool = True
    ) -> None:
        self._wide = math.inf if asked_for else _WIDE_CALL
        super().__init__(programs, weights, device)

    def _cache_for(self, programs: Programs) -> ProgramCache:
        return (_recent if programs.built_in else LoweredCache)(programs, self.device, self._wide)

    def _place(self, tree: Any) -> Any:
        return jax.tree.map(np.array, tree)
