"""Settings of the whole process, which a command may make and an imported library may not."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trimtab.engines.xla.disk_cache import use_disk_cache
from trimtab.errors import TrimtabError

# Open MPI; MPICH, Intel MPI and Slurm's PMI; MVAPICH.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
_SECONDS_FOR_ALL_TO_FAIL = 10
# `timeout` and some launchers send one request twice: to the process, and to its group.
_ECHO_SECONDS = 1
_failure_comm: Any = None


def prepare() -> None:
    """Keep compilations, and let `module:id` find a module here, as under `python -m trimtab`."""
    use_disk_cache()
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def launched_ranks() -> int:
    """How many ranks an MPI launcher says that it started."""
    names = [*_SIZE_VARIABLES, *(["SLURM_STEP_NUM_TASKS"] if "PMIX_RANK" in os.environ else [])]
    return next((int(os.environ[name]) for name in names if os.environ.get(name)), 1)


def world() -> Any:
    """The communicator of all ranks, or None if this process is alone."""
    global _failure_comm
    if (ranks := launched_ranks()) == 1:
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise TrimtabError(
            f"this is one of {ranks} MPI ranks, but mpi4py does not load: {error}. "
            "Install it with `pip install mpi4py`."
        ) from None
    if MPI.COMM_WORLD.Get_size() != ranks:
        raise TrimtabError(
            f"the launcher started {ranks} ranks, but mpi4py sees {MPI.COMM_WORLD.Get_size()}. "
            "Use the mpiexec of the MPI library that mpi4py was built for."
        )
    _failure_comm = MPI.COMM_WORLD.Dup()
    return MPI.COMM_WORLD


@contextmanager
def failing() -> Iterator[bool]:
    """Whether this process should tell of its failure. If other ranks go on, they are ended."""
    if _failure_comm is None:
        yield True
        return
    arrival, deadline = _failure_comm.Ibarrier(), time.monotonic() + _SECONDS_FOR_ALL_TO_FAIL
    while not (all_failed := arrival.Test()) and time.monotonic() < deadline:
        time.sleep(0.01)
    yield not all_failed or _failure_comm.Get_rank() == 0
    if not all_failed:
        _failure_comm.Abort(1)
    _failure_comm.Barrier()  # The launcher kills every rank once the first has exited.


class StopRequest:
    """Notes Ctrl-C or SIGTERM, for the run to stop between two steps. A second one is not held."""

    def __init__(self) -> None:
        self.signal = 0
        self._noted = 0.0

    def __call__(self) -> bool:
        return self.signal != 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        def note(number: int, _: object) -> None:
            if not self.signal:
                self.signal, self._noted = number, time.monotonic()
            elif time.monotonic() - self._noted > _ECHO_SECONDS:
                signal.signal(number, before[number])
                signal.raise_signal(number)

        before: dict[int, Any] = {
            n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
