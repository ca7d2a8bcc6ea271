"""The host's MPI, which the library uses but never starts or ends."""

import ctypes
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from trimtab.errors import ConfigError, ContractError
from trimtab.ranks import Ranks
from trimtab.solver import Solver

NO_COMM = -(2**31)
_MOST_FENV_BYTES = 128


class Communicators:
    """The library's own, for one agent. Building one is collective, and so is `close`.

    Attributes:
        solver: The ranks of the host's `solver_comm`, if it gave one.
        ranks: Those that learn together. With a solver, only its first rank is among them.
    """

    def __init__(self, comm: int, solver_comm: int, *, shares_node: bool = True) -> None:
        self._owned: list[Any] = []
        self.solver: Solver | None = None
        with self.closed_on_failure():
            own = self._duplicate(comm, "comm")
            if (together := self._duplicate(solver_comm, "solver_comm")) is not None:
                self.solver = Solver(together, shares_node=shares_node)
                self._owned.append(own := self.solver.first_ranks(own))
            self.ranks = Ranks(own)

    def _duplicate(self, handle: int, name: str) -> Any:
        if handle == NO_COMM:
            return None
        self._owned.append(comm := _duplicate(handle, name))
        return comm

    def of_the_solver(self, call: str) -> AbstractContextManager[None]:
        """A block that fails on all of the solver's ranks if it fails on one."""
        return self.solver.ranks.together(call) if self.solver else nullcontext()

    @contextmanager
    def closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        owned, self._owned = list(filter(None, self._owned)), []
        for comm in owned if owned and not mpi_has_ended() else ():
            comm.Free()


def _duplicate(handle: int, name: str) -> Any:
    """Of the communicator with this Fortran handle."""
    mpi = _import_mpi()
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise ContractError(
            f"{name}: MPI is not running. Pass a communicator between MPI_Init and MPI_Finalize, "
            "or TRIMTAB_NO_COMM for none. If it is running, mpi4py has found another MPI than this "
            "program's: rebuild it with `pip install --force-reinstall --no-binary mpi4py mpi4py`."
        )
    host = mpi.Comm.f2py(handle) if handle != -1 else mpi.COMM_NULL
    if host == mpi.COMM_NULL or not host.handle or host.Is_inter():
        raise ContractError(
            f"{name}: expected an intracommunicator that this rank belongs to. "
            "From C, pass MPI_Comm_c2f(comm)."
        )
    comm = host.Dup()
    comm.Set_errhandler(mpi.ERRORS_RETURN)
    return comm


def mpi_has_ended() -> bool:
    """After MPI_Finalize, any other MPI call would abort the host."""
    return bool(_import_mpi().Is_finalized())


@cache
def at_mpi_finalize(action: Callable[[], None]) -> None:
    """MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, while MPI still works."""

    def without_traps(*_: object) -> None:
        # This call does not come through the C library, which would see to the traps.
        libm, host = ctypes.CDLL(None), ctypes.create_string_buffer(_MOST_FENV_BYTES)
        libm.feholdexcept(host)
        try:
            action()
        finally:
            libm.fesetenv(host)

    mpi = _import_mpi()
    mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=without_traps), True)


def _import_mpi() -> Any:
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            # Starting and ending MPI, and its error handlers, are the host's business.
            mpi4py.rc(initialize=False, finalize=False, errors="default")
        from mpi4py import MPI
    except ImportError as error:
        raise ConfigError(
            f"comm: a communicator needs mpi4py ({error}). Install it with "
            f"`{shlex.quote(sys.executable)} -m pip install mpi4py`, or pass TRIMTAB_NO_COMM."
        ) from None
    except RuntimeError as error:  # Its further lines list the paths that were tried.
        raise ConfigError(
            f"comm: mpi4py {str(error).splitlines()[0]}. Link the program with a shared MPI "
            "library, as mpicc and mpifort do, or pass TRIMTAB_NO_COMM."
        ) from None
    return MPI
