"""The processes that train one agent together. Without a communicator there is one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from trimtab.errors import ConfigError, TrimtabError
from trimtab.spaces.spec import Array


class Ranks:
    """Every method is collective, and on one process costs nothing."""

    def __init__(self, comm: Any = None) -> None:
        self.comm, self.rank, self.size = comm, 0, 1
        self.memory = _machine_memory()
        """The bytes that each rank may count on."""
        if comm is None:
            return
        if not hasattr(comm, "Allreduce") or not comm:
            raise ConfigError(f"expected an mpi4py communicator, got {comm!r}.", ("comm",))
        from mpi4py import MPI
        from mpi4py.util import pkl5

        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        # Only collectives are used, so no message can be mistaken for one of the solver's.
        self._comm = pkl5.Intracomm(comm)
        node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        _share_cores(node.allgather(_usable_cores()), node.Get_rank())
        self.memory = min(self.each(self.memory // node.Get_size()))
        node.Free()

    def sum(self, array: Array) -> Array:
        if self.size == 1:
            return array
        total = np.empty(array.shape, array.dtype)
        self._comm.Allreduce(np.ascontiguousarray(array), total)
        return total

    def each(self, value: Any) -> list[Any]:
        """Every rank's value, in rank order."""
        return [value] if self.size == 1 else list(self._comm.allgather(value))

    def from_root(self, value: Any) -> Any:
        return value if self.size == 1 else self._comm.bcast(value)

    def to_root(self, source: int, value: Any) -> Any:
        """On rank 0, the value of rank `source`."""
        if source == 0:
            return value
        gathered = self._comm.gather(value if self.rank == source else None)
        return gathered[source] if self.rank == 0 else None

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block of local work that fails on every rank if it fails on any."""
        try:
            yield
        except Exception as error:
            ours = isinstance(error, TrimtabError)
            self.each((type(error), str(error)) if ours else (TrimtabError, repr(error)))
            raise
        for rank, failure in enumerate(self.each(None)):
            if failure is not None:
                raise failure[0](f"on rank {rank}: {failure[1]}")


def _machine_memory() -> int:
    memory = int(psutil.virtual_memory().total)
    # A container may be allowed far less than the machine has.
    with suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def _usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _share_cores(cores_by_rank: list[set[int]], rank: int) -> None:
    """Size XLA's thread pool to this rank's share. XLA reads this once, when it starts."""
    ours = cores_by_rank[rank]
    sharing = sum(bool(ours & theirs) for theirs in cores_by_rank)
    os.environ.setdefault("PJRT_NPROC", str(max(1, len(ours) // sharing)))
