"""`solver_comm`: the ranks of one simulation, whose first makes each call for them all."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from trimtab.errors import ContractError, warn
from trimtab.ranks import Ranks, check_comm

Result = TypeVar("Result")
Facts = Callable[[Any], dict[str, Any]]
"""What all ranks may read of the agent or client without a collective call, where it is new."""

_RULE = "The ranks of a solver_comm must make the same calls, in the same order."


class Solver:
    """Building one, and every method, is collective.

    Attributes:
        own: On the first rank, the agent or client that does the work.
        front: What stands before it there, for the calls that it has too.
        facts: The same on every rank.
    """

    def __init__(self, comm: Any, *, shares_node: bool) -> None:
        check_comm(comm, "solver_comm")
        self.ranks = Ranks(comm, shares_node=shares_node, rule=_RULE)
        self.own: Any = None
        self.front: Any = None
        self.facts: dict[str, Any] = {}
        self._acts = 0

    def first_ranks(self, comm: Any) -> Any:
        """Among those of `comm`, the first rank of each solver. None on the others."""
        if not comm:
            return None
        from mpi4py import MPI

        check_comm(comm, "comm")
        return comm.Split(MPI.UNDEFINED if self.ranks.rank else 0) or None

    def open(self, call: str, build: Callable[[], Any], facts: Facts) -> None:
        def keep() -> None:
            self.own = build()

        self._gather = facts
        self.run(call, keep)

    def run(self, call: str, function: Callable[[], Result]) -> Result:
        """What `function` gives on the first rank, or what it raises there."""
        with self.ranks.together(call):
            self.ranks.agree()  # First, so that a refused call has changed nothing.
            ours = None if self.ranks.rank else (function(), self._gather(self.own))
            answer: tuple[Result, dict[str, Any]] = self.ranks.from_root(ours)
        self.facts |= answer[1]
        return answer[0]

    def call(self, name: str, *arguments: Any, **options: Any) -> Any:
        def on_first_rank() -> Any:
            method = getattr(self.front, name, None) or getattr(self.own, name)
            return method(*arguments, **options)

        result = self.run(name, on_first_rank)
        if name == "act":
            self._compare(arguments[0] if arguments else options.get("obs"))
        return result

    def _compare(self, obs: Any) -> None:
        """Now and then, look for a solver whose ranks each pass their own part of the domain."""
        self._acts += 1
        if self._acts & (self._acts - 1) or self.ranks.size == 1:
            return
        ours = [np.asarray(leaf) for leaf in _leaves(obs)]
        first = self.ranks.from_root(ours)
        if self.ranks.rank == self.ranks.size - 1 and any(map(_differs, ours, first)):
            warn(
                f"rank {self.ranks.rank} of the solver passes another observation than rank 0, "
                "and only rank 0's counts. Gather the whole observation there."
            )


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = tuple(value[key] for key in sorted(value, key=str))
    if isinstance(value, tuple):
        for member in value:
            yield from _leaves(member)
    elif isinstance(value, np.ndarray):
        yield value


def _differs(ours: Any, first: Any) -> bool:
    """Zeros are what a reduction to the first rank leaves on the others."""
    if ours.dtype.kind not in "biufc" or ours.shape != first.shape or not ours.any():
        return False
    return not np.allclose(ours, first, rtol=1e-3, atol=1e-3 * np.abs(first).max())


def collective(name: str) -> Any:
    """A method, for a class whose objects have a `_solver`."""
    return lambda self, *arguments, **options: self._solver.call(name, *arguments, **options)


def mirrored(name: str) -> Any:
    """A property that is as of the last collective call."""
    return property(lambda self: copy.copy(self._solver.facts[name]))


def on_first_rank(name: str) -> Any:
    """A property that the other ranks lack."""

    def read(self: Any) -> Any:
        if self._solver.own is None:
            raise ContractError(f"{name}: only rank 0 of the solver_comm has this.")
        return getattr(self._solver.own, name)

    return property(read)
