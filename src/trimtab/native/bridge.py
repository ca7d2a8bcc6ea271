"""Where the C library enters Python: handles, locks, and exceptions turned into statuses."""

import atexit
import itertools
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from trimtab.engines.xla.disk_cache import use_disk_cache
from trimtab.errors import (
    CheckpointError,
    ConfigError,
    ConnectError,
    ContractError,
    DivergedError,
    FinishedError,
    TrimtabError,
    warn,
)
from trimtab.native import PROTOCOL
from trimtab.native.arguments import Flag
from trimtab.native.calls import HostAgent, HostClient, HostPolicy, HostStepper
from trimtab.native.hosted import Hosted
from trimtab.native.journal import Journal
from trimtab.native.mpi import at_mpi_finalize, mpi_has_ended
from trimtab.native.shortcuts import SHORTCUTS, Shortcut, Usual, key_of
from trimtab.spaces.notation import FORTRAN

Answer = tuple[int, int, str | None]
"""The status, a whole-number result, and a text result or the error's message."""
Kind = TypeVar("Kind", bound=Hosted)

# As in trimtab.h.
_STATUSES = {ContractError: 1, ConfigError: 2, CheckpointError: 3, DivergedError: 4}
_STATUSES |= {ConnectError: 7, FinishedError: 8}
_OTHER_ERROR = 6
_LOCAL = ("get", "get_json", "done", "saves")
"""The calls that one rank of a solver may make alone."""
_PATIENCE_SECONDS = 30
"""How long a process that is ending waits for a call. Slurm waits as long before it kills."""

_hosted: dict[int, Hosted] = {}
_serial_numbers = itertools.count(1)


def connect(protocol: int, embedded: int) -> tuple[Callable[..., Answer], dict[int, Shortcut]]:
    """The library's first call. `embedded` says that this interpreter is the library's alone."""
    if protocol != PROTOCOL:
        raise TrimtabError("the library was built by another version of Trimtab.")
    if embedded:
        warnings.formatwarning = lambda message, *_, **__: f"trimtab: warning: {message}\n"
        use_disk_cache()
        # For the user's own encoders. It comes last, so that a stray value can hide nothing.
        sys.path += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    else:  # The host's Python ends before the library's own exit handler runs.
        atexit.register(_finish_alone)
        os.register_at_fork(after_in_child=_hosted.clear)
    return serve, SHORTCUTS


def serve(name: str, *arguments: Any) -> Answer:
    """Run one C call. This never raises."""
    try:
        result = _CALLS[name](*arguments)
    except BaseException as error:  # Not even SystemExit may reach the host.
        status = next((n for kind, n in _STATUSES.items() if isinstance(error, kind)), _OTHER_ERROR)
        return status, 0, _message(error)
    if isinstance(result, Hosted):
        result.handle = next(_serial_numbers)
        _hosted[result.handle] = result
        return 0, result.handle, None
    return (0, 0, result) if isinstance(result, str) else (0, result or 0, None)


def _message(error: BaseException) -> str:
    if isinstance(error, TrimtabError):
        lines = [str(error), *getattr(error, "__notes__", ())]
    else:  # The cause comes first, since the caller's buffer may be short.
        lines = [
            f"{type(error).__name__}: {error}",
            "".join(traceback.format_tb(error.__traceback__)),
        ]
    return "\n".join(lines).encode(errors="backslashreplace").decode().replace("\0", "\\0")


def _find(kind: type[Kind], handle: int) -> Kind:
    if not isinstance(found := _hosted.get(handle), kind):
        if kind is HostAgent and isinstance(found, HostClient):
            raise ContractError(
                "this agent is connected to a server, which holds its weights, store and files. "
                "A client has act, observe, abandon, ramp, predict, steps and done."
            )
        noun = "policy" if kind is HostPolicy else "agent"
        state = (
            "has been destroyed, or never existed" if handle else "has not been created or loaded"
        )
        raise ContractError(f"this {noun} {state}.")
    return found


def _open(constructor: Callable[..., Hosted], flags_at: int, *arguments: Any) -> Hosted:
    token = FORTRAN.set(bool(arguments[flags_at] & Flag.COLUMN_MAJOR))
    try:
        hosted = constructor(*arguments)
    finally:
        FORTRAN.reset(token)
    if isinstance(hosted, HostAgent) and hosted.journal and hosted.journal.needs_others:
        at_mpi_finalize(_finish_together)
    return hosted


def _use(kind: type[Hosted], name: str, handle: int, *arguments: Any) -> Any:
    hosted = _find(kind, handle)
    with hosted.lock:
        _find(kind, handle)  # Another thread may have destroyed it while this one waited.
        if hosted.solver is None or name in _LOCAL or (name == "close" and mpi_has_ended()):
            return hosted.context.run(getattr(hosted, name), *arguments)
        with hosted.solver.ranks.together(name):
            return hosted.context.run(getattr(hosted, name), *arguments)


def _add_store(handle: int, source: int) -> None:
    # Locks are always taken in the same order, so that two threads cannot block each other.
    first, second = (_find(HostAgent, each) for each in sorted((handle, source)))
    with first.lock, second.lock:
        _use(HostAgent, "add_store", handle, _find(HostAgent, source))


def _destroy(kind: type[Hosted], handle: int) -> None:
    hosted = _find(kind, handle)
    with hosted.lock:
        # First, so that a failure keeps the handle.
        _use(kind, "close", handle)
        if isinstance(hosted, HostStepper):
            hosted.comms.close()
        for usual in Usual:
            SHORTCUTS.pop(key_of(handle, usual), None)
        del _hosted[handle]


def _raise(error: BaseException) -> None:
    """What a shortcut raised gets its status and message in the same way as any other."""
    raise error


def _journals() -> list[tuple[HostAgent, Journal]]:
    """In the order of their making, which is the same on every rank."""
    agents = (each for each in list(_hosted.values()) if isinstance(each, HostAgent))
    return [(agent, agent.journal) for agent in agents if agent.journal]


def _finish_all(finish: Callable[[Journal], None]) -> None:
    """No call is left to return a status, so a failure is a warning."""
    for agent, journal in _journals():
        if agent.lock.acquire(timeout=_PATIENCE_SECONDS):
            try:
                agent.context.run(finish, journal)
            except Exception as error:
                warn(f"the last steps are not saved: {_message(error)}")
            finally:
                agent.lock.release()


_finish_together = partial(_finish_all, Journal.finish)
_finish_alone = partial(_finish_all, Journal.finish_alone)


def _stop() -> None:
    """A signal is about to end the process. This is not the host's thread, so it cannot use MPI."""
    for awaited in [journal.ask_for_checkpoint() for _, journal in _journals()]:
        if awaited:
            awaited.wait(_PATIENCE_SECONDS)
    _finish_alone()


def _methods(prefix: str, kind: type[Hosted], names: str) -> dict[str, Callable[..., Any]]:
    return {f"{prefix}_{name}": partial(_use, kind, name) for name in names.split()}


_CALLS: dict[str, Callable[..., Any]] = {
    "agent_create": partial(_open, HostAgent.create, 4),
    "agent_load": partial(_open, HostAgent.load, 4),
    "agent_connect": partial(_open, HostClient.connect, 4),
    "agent_add_store": _add_store,
    "agent_destroy": partial(_destroy, HostStepper),
    **_methods("agent", HostStepper, "act ramp observe abandon predict update done get get_json"),
    **_methods("agent", HostAgent, "add save value action_values policy"),
    "policy_load": partial(_open, HostPolicy.load, 3),
    "policy_destroy": partial(_destroy, HostPolicy),
    **_methods("policy", HostPolicy, "act ramp unfamiliar reset save get get_json"),
    "saves": partial(_use, HostStepper, "saves"),
    "flush": _finish_alone,
    "stop": _stop,
    "raise": _raise,
}
