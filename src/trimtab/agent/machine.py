"""What one process may use of its machine, when other ranks run beside it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

_BLAS_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")


def total_memory() -> int:
    memory = int(psutil.virtual_memory().total)
    # A container may be allowed far less than the machine has.
    with suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def fair_threads(ours: set[int], cores_by_rank: Sequence[set[int]]) -> int:
    """Our cores, divided among the ranks that may run on any of them."""
    return max(1, len(ours) // sum(bool(ours & theirs) for theirs in cores_by_rank))


def limit_threads(threads: int) -> None:
    """Shrink the thread pools of XLA and BLAS, unless the user has sized them."""
    # XLA reads this once, when JAX makes its first array.
    os.environ.setdefault("PJRT_NPROC", str(threads))
    if not any(name in os.environ for name in _BLAS_VARIABLES):
        from threadpoolctl import ThreadpoolController

        for pool in ThreadpoolController().select(user_api="blas").lib_controllers:
            pool.set_num_threads(min(threads, pool.num_threads))
