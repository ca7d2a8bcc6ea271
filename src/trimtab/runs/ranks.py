"""The processes that share a run: one, or the ranks of an MPI communicator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from trimtab.errors import TrimtabError
from trimtab.spaces.spec import Array

Value = TypeVar("Value")


class Ranks:
    """Every method is collective. With no communicator, there is one rank."""

    def __init__(self, comm: Any = None) -> None:
        self.comm = comm
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()

    @property
    def first(self) -> bool:
        """Whether this is the rank that prints and writes."""
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, in rank order."""
        return [value] if self.size == 1 else list(self.comm.allgather(value))

    def gather_counts(self, *counts: int) -> Array:
        """A row of integers from each rank. Cheap enough for every step."""
        table = np.empty((self.size, len(counts)), np.int64)
        self.comm.Allgather(np.array(counts, np.int64), table)
        return table

    @contextmanager
    def together(self) -> Iterator[None]:
        """Fail on every rank if the block fails on any, so that none is left waiting."""
        try:
            yield
        except Exception as error:
            self.share(error)
        else:
            self.share(None)

    def share(self, failure: Exception | None) -> None:
        """Raise this rank's own failure, or else the first of the others'."""
        account = None
        if isinstance(failure, TrimtabError):
            account = type(failure), str(failure)
        elif failure is not None:
            account = TrimtabError, f"{type(failure).__name__}: {failure}"
        accounts: list[tuple[type[TrimtabError], str] | None] = self.gather(account)
        if failure is not None:
            raise failure
        for rank, other in enumerate(accounts):
            if other is not None:
                raise other[0](f"on rank {rank}: {other[1]}")
