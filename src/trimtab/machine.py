"""What one process may use of its machine, when other ranks run beside it."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

_BLAS_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")

local_rank = 0
"""Which of its node's ranks this process is, once an agent has been given a communicator."""


def total_memory(root: Path = Path("/")) -> int:
    """The machine's, or the far smaller amount that a container or a batch job may have of it."""
    memory = int(psutil.virtual_memory().total)
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # No limit is written as "max".
            memory = min(memory, int(file.read_text()))
    return memory


def _limit_files(root: Path) -> Iterator[Path]:
    """Of this process's control groups, version 1 or 2, and all above: any may hold the limit."""
    groups = {"": "/", "memory": "/"}
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), group)
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        own = Path(groups[controller].lstrip("/"))
        for folder in (own, *own.parents):
            yield root / "sys/fs/cgroup" / controller / folder / name


def address_space_left() -> int:
    """What this process may still allocate under `ulimit -v` and `ulimit -d`."""
    left = sys.maxsize
    if sys.platform == "linux":  # Others do not enforce these.
        import resource

        for kind, field in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                left = min(left, limit - getattr(psutil.Process().memory_info(), field))
    return max(left, 0)


def usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def has_one_thread() -> bool:
    """Whether XLA's pool has no more than that."""
    return len(usable_cores()) == 1 or os.environ.get("PJRT_NPROC") == "1"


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
