"""The arguments of a C call that are not arrays: flags, text and the communicator."""

import json
import os
import sys
from enum import IntEnum
from typing import Any

from trimtab.config.config_file import parse_value
from trimtab.errors import ConfigError, ContractError

_NO_COMM = -(2**31)


class Flag(IntEnum):
    """As in trimtab.h."""

    SAMPLE = 1
    HISTORY = 2
    WITHOUT_STORE = 4
    ALLOW_CODE = 8
    COLUMN_MAJOR = 16


def read_flags(flags: int, *taken: Flag) -> list[bool]:
    """Whether each of the flags that a call takes is set."""
    if flags & ~sum(taken):
        names = " and ".join(f"TRIMTAB_{flag.name}" for flag in taken)
        raise ContractError(f"flags: this call takes only {names}, got {flags}.")
    return [bool(flags & flag) for flag in taken]


def require(pointer: int, name: str) -> None:
    if not pointer:
        raise ContractError(f"{name}: expected a place to write the result to, got a null pointer.")


def read_path(path: bytes | None) -> str:
    if not path:
        raise ContractError("path: expected the name of a file, got none.")
    return os.fsdecode(path)


def read_overrides(text: bytes | None) -> dict[str, Any]:
    try:
        overrides = parse_value(os.fsdecode(text or b""))
    except ConfigError as error:
        raise error.under("overrides") from None
    if not isinstance(overrides, dict | None):
        raise ConfigError(f"overrides: expected YAML such as {{seed: 3}}, got {overrides!r}.")
    return overrides or {}


def read_metadata(text: bytes | None) -> Any:
    try:
        return json.loads(text) if text else None
    except (ValueError, RecursionError) as error:
        raise ContractError(f'metadata: expected JSON such as {{"step": 3}}. {error}.') from None


def own_communicator(handle: int) -> Any:
    """A private duplicate of the host's communicator, from its Fortran handle. Collective."""
    if handle == _NO_COMM:
        return None
    mpi = _import_mpi()
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise ContractError(
            "comm: MPI is not running. Pass a communicator between MPI_Init and MPI_Finalize, or "
            "TRIMTAB_NO_COMM for none. If it is running, mpi4py has found another MPI than this "
            "program's: rebuild it with `pip install --force-reinstall --no-binary mpi4py mpi4py`."
        )
    host = mpi.Comm.f2py(handle) if handle != -1 else mpi.COMM_NULL
    if host == mpi.COMM_NULL or not host.handle or host.Is_inter():
        raise ContractError(
            "comm: expected an intracommunicator that this rank belongs to. "
            "From C, pass MPI_Comm_c2f(comm)."
        )
    comm = host.Dup()
    comm.Set_errhandler(mpi.ERRORS_RETURN)
    return comm


def mpi_has_ended() -> bool:
    """After MPI_Finalize, any other MPI call would abort the host."""
    return bool(_import_mpi().Is_finalized())


def _import_mpi() -> Any:
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            # Starting and ending MPI, and its error handlers, are the host's business.
            mpi4py.rc(initialize=False, finalize=False, errors="default")
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ConfigError(
            f"comm: a communicator needs mpi4py ({error}). Install it with "
            f"`{sys.executable} -m pip install mpi4py`, or pass TRIMTAB_NO_COMM."
        ) from None
    return MPI
