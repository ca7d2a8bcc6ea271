"""The processes that train one agent together. Without a communicator there is one.

Every collective starts with a meeting: one small sum, always of the same size, in which each rank
says what it is about to do, or that it has failed. A rank that fails anywhere in a `together` block
goes to one more meeting, which pairs with whichever the others reach next. So no rank waits for
one that has given up, and ranks that make different calls are told so.
"""

import pickle
import secrets
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from trimtab import machine
from trimtab.errors import ConfigError, ContractError, TrimtabError
from trimtab.spaces.spec import Array

# A meeting sums these three, and then has room for a few numbers, which need no second message.
_FAILED, _PURPOSE, _PURPOSE_SQUARED, _NUMBERS = range(4)
_ROOM = 13
_ALONE = nullcontext()
_RULE = (
    "Construction, update, save and load are collective: "
    "every rank must make the same calls, in the same order."
)


def check_comm(comm: Any, name: str) -> None:
    if not hasattr(comm, "Allreduce") or not comm or comm.Is_inter():
        raise ConfigError(f"expected an mpi4py intracommunicator, got {comm!r}.", (name,))


class Ranks:
    """Building one, and every method, is collective. On one process they cost nothing.

    Args:
        shares_node: Whether to divide the node's cores and memory among them.
        rule: What ranks that make different calls are told.
    """

    def __init__(self, comm: Any = None, *, shares_node: bool = True, rule: str = _RULE) -> None:
        self.comm, self.rank, self.size, self._rule = comm, 0, 1, rule
        self.memory = machine.total_memory()
        """The bytes that each rank may count on."""
        self._identity, self._call = 0, ""
        self._told: BaseException | None = None
        if comm is None:
            return
        check_comm(comm, "comm")
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        if self.size > 1:
            _abort_if_uncaught()
            with self.together("construction"):
                if shares_node:
                    self._share_node()
                # So that two agents' calls are never taken for each other.
                self._identity = self.from_root(secrets.randbits(32))

    def _share_node(self) -> None:
        self._meet("node")
        node, cores = self.comm.Split_type(_mpi().COMM_TYPE_SHARED), machine.usable_cores()
        neighbours = node.allgather(cores)
        machine.local_rank = node.Get_rank()
        node.Free()
        machine.limit_threads(machine.fair_threads(cores, neighbours))
        self.memory = min(self.each(self.memory // len(neighbours)))

    def agree(self) -> None:
        """Go on only once all ranks are in the same call, and none has failed."""
        if self.size > 1:
            self._meet("agree")

    def sum(self, array: Array) -> Array:
        if self.size == 1:
            return array
        purpose = f"sum {array.size} {array.dtype.char}"
        if array.size <= _ROOM and array.dtype.kind in "iuf":
            return self._meet(purpose, array).astype(array.dtype).reshape(array.shape)
        ours, total = np.ascontiguousarray(array), np.empty(array.shape, array.dtype)
        self._meet(purpose)
        self.comm.Allreduce(ours, total)
        return total

    def each(self, value: Any) -> list[Any]:
        """Every rank's value, in rank order."""
        if self.size == 1:
            return [value]
        ours = pickle.dumps(value)  # This can fail, so it comes before the meeting.
        self._meet("each")
        return [pickle.loads(theirs) for theirs in self.comm.allgather(ours)]

    def from_root(self, value: Any) -> Any:
        if self.size == 1:
            return value
        ours = pickle.dumps(value if self.rank == 0 else None)
        self._meet("from root")
        return pickle.loads(_without_size_limit(self.comm).bcast(ours))

    def hand_in(self, value: Any, take: Callable[[int, Any], None] = lambda *_: None) -> None:
        """On rank 0, call `take` with each rank and its value. It holds one value at a time."""
        if self.size == 1:
            take(0, value)
            return
        with self.together(), ExitStack() as cleanup:
            self._meet("hand in")
            # On a duplicate, no message can be mistaken for one of the solver's.
            comm = _without_size_limit(self.comm.Dup())
            cleanup.callback(comm.Free)
            if self.rank:
                comm.ssend(value, 0)
                return
            waiting = iter(range(1, self.size))
            try:
                take(0, value)
                for rank in waiting:
                    take(rank, comm.recv(source=rank))
            finally:
                for rank in waiting:  # If `take` failed, the rest are still sending.
                    comm.recv(source=rank)

    def together(self, call: str = "") -> AbstractContextManager[None]:
        """A block that fails on every rank if it fails on any. `call` names it in messages.

        It may hold this object's collectives and other such blocks, and must not swallow their
        errors.
        """
        return _ALONE if self.size == 1 else self._together(call)

    @contextmanager
    def _together(self, call: str) -> Iterator[None]:
        outer, self._call, self._told = self._call, self._call or call, None
        try:
            yield
        except Exception as error:
            if not _stems_from(error, self._told):
                self._meet("end", failure=error)
            raise
        else:
            self._meet("end")
        finally:
            self._call = outer

    def _meet(
        self, purpose: str, numbers: Array | None = None, failure: Exception | None = None
    ) -> Array:
        """The sum of `numbers`. A rank with no `failure` of its own raises another's."""
        if not self.comm or _mpi().Is_finalized():
            raise ContractError("this call needs all ranks, but MPI or the communicator has ended.")
        ours, total = np.zeros((2, _NUMBERS + _ROOM))
        code = zlib.crc32(f"{self._identity} {self._call} {purpose}".encode()) % 2**16
        ours[:_NUMBERS] = failure is not None, code, code * code
        end = _NUMBERS
        if numbers is not None:
            end += numbers.size
            ours[_NUMBERS:end] = numbers.ravel()
        self.comm.Allreduce(ours, total)
        self._told = None
        # The codes are all equal just if their variance is 0. These sums are exact.
        agreed = self.size * int(total[_PURPOSE_SQUARED]) == int(total[_PURPOSE]) ** 2
        if total[_FAILED] or not agreed:
            accounts = self.comm.allgather(_Account.of(self._call, failure))
            self._told = failure or _error_from(accounts, self._rule)
            if failure is None:
                raise self._told
        return total[_NUMBERS:end]


class _Account(NamedTuple):
    """What a rank was doing and how it failed, in a form that always pickles."""

    call: str
    kind: type[TrimtabError] | None = None
    message: str = ""
    path: tuple[str | int, ...] = ()

    @classmethod
    def of(cls, call: str, failure: Exception | None) -> "_Account":
        if failure is None:
            return cls(call)
        if not isinstance(failure, TrimtabError):
            return cls(call, TrimtabError, f"{type(failure).__name__}: {failure}")
        kind = next(k for k in type(failure).__mro__ if k.__module__ == TrimtabError.__module__)
        return cls(call, kind, str(failure), getattr(failure, "path", ()))


def _error_from(accounts: list[_Account], rule: str) -> TrimtabError:
    for rank, account in enumerate(accounts):
        if account.kind is not None:
            error = account.kind(f"on rank {rank}: {account.message}")
            if isinstance(error, ConfigError):
                error.path = account.path
            return error
    calls = [account.call or "another call" for account in accounts]
    other = next((rank for rank, call in enumerate(calls) if call != calls[0]), None)
    found = (
        f"the ranks are in {calls[0]} for different agents"
        if other is None
        else f"rank 0 is in {calls[0]} while rank {other} is in {calls[other]}"
    )
    return ContractError(f"{found}. {rule}")


def _stems_from(error: BaseException | None, cause: BaseException | None) -> bool:
    while error is not None and error is not cause:
        error = error.__context__
    return error is not None


@cache
def _mpi() -> Any:
    from mpi4py import MPI

    return MPI


def _without_size_limit(comm: Any) -> Any:
    """The same communicator, for objects of any size. MPI's own counts end at 2 GiB."""
    from mpi4py.util import pkl5

    return pkl5.Intracomm(comm)


@cache
def _abort_if_uncaught() -> None:
    """Make a script that dies of an exception end the whole job.

    It would otherwise wait in MPI_Finalize for the other ranks, while they wait for it.
    """
    from mpi4py.run import set_abort_status

    report = sys.excepthook

    def report_and_abort(*exception: Any) -> None:
        if not (sys.flags.inspect or hasattr(sys, "ps1")):
            set_abort_status(1)
        report(*exception)

    sys.excepthook = report_and_abort
