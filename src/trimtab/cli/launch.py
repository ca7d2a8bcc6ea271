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
# What users, schedulers, terminals and resource limits end a process with.
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM)
_OTHER_ENDINGS = ("HUP", "QUIT", "USR1", "USR2", "XCPU", "ALRM", "VTALRM", "PWR", "BREAK")
SIGPIPE = 13  # Windows lacks the name.
_failure_comm: Any = None
output_lost = False
"""Whether printing has failed, as it does once a pipe's reader or a terminal has gone."""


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
        reason = str(error).partition("\n")[0]  # A line follows for each library that it tried.
        cure = (
            "Install it with `pip install mpi4py`."
            if isinstance(error, ModuleNotFoundError)
            else "With the launcher's mpicc on the PATH, build it with "
            "`pip install --force-reinstall --no-binary mpi4py mpi4py`."
        )
        raise TrimtabError(
            f"this is one of {ranks} MPI ranks, but mpi4py does not load: {reason}. {cure}"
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
    """Notes a signal that would end the process, for the run to stop between two steps.

    A second Ctrl-C or SIGTERM does not wait for the step to end.
    """

    def __init__(self) -> None:
        self._noted: dict[int, float] = {}
        self._process = os.getpid()

    def __call__(self) -> bool:
        return bool(self._noted) or output_lost

    @property
    def signal(self) -> int:
        """The first that came, or 0."""
        return next(iter(self._noted), SIGPIPE if output_lost else 0)

    @contextmanager
    def listening(self) -> Iterator[None]:
        others = filter(None, (getattr(signal, f"SIG{name}", None) for name in _OTHER_ENDINGS))
        # `nohup` ignores one of them, and an environment may have its own use for another.
        numbers = [*_INTERRUPTS, *(n for n in others if signal.getsignal(n) == signal.SIG_DFL)]
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        except KeyboardInterrupt:
            sys.exit(128 + (self.signal or signal.SIGINT))
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        waited = time.monotonic() - self._noted.setdefault(number, time.monotonic())
        insists = number in _INTERRUPTS and waited > _ECHO_SECONDS
        # A worker that the environment has forked inherits this, and must still be terminable.
        is_worker = os.getpid() != self._process
        if insists or (is_worker and number == signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
            if not is_worker and launched_ranks() == 1:  # One rank cannot save on its own.
                raise KeyboardInterrupt
            signal.raise_signal(number)
