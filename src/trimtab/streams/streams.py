"""What is live in each stream: its recent frames, its memory, and where it is in a step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab import undo
from trimtab.data.pool import SharedColumn, packed
from trimtab.errors import warn
from trimtab.spaces.problem import Problem
from trimtab.spaces.shared import INDEX, joined
from trimtab.spaces.spec import Array, Leaves, Shape
from trimtab.streams.index import Call, StreamIndex

CLOSED, OPEN, ACTED = 0, 1, 2
"""No episode is under way; one is, and its next action is due; that action awaits its outcome."""

# More open streams than this, and than so many calls' worth, were probably left behind.
_MANY_OPEN, _MANY_CALLS = 4096, 64


class Streams:
    """Tables with a row for each stream. `more` gives the shape and dtype of a user's own."""

    def __init__(
        self,
        problem: Problem,
        carry_size: int,
        restart: str,
        more: Mapping[str, tuple[Shape, Any]] | None = None,
    ) -> None:
        self.index = StreamIndex(restart)
        self.depth, self._restart = problem.frame_stack, restart
        self._widest, self._warned = 1, False
        self.problem, spec = problem, problem.observation
        self.given = len(problem.outer.observation.leaves)
        """How many leaves of a frame the caller gives. Any others hold the previous action."""
        self.frame_names = [f"frames/{leaf.name}".rstrip("/") for leaf in spec.leaves]
        tables = dict(zip(self.frame_names, spec.zeros(0, self.depth), strict=True))
        self._shared: dict[str, SharedColumn] = {}
        for position in sorted(problem.shared):
            name = self.frame_names[position]
            tables[name] = np.zeros((0, self.depth), INDEX)
            self._shared[name] = SharedColumn(spec.leaves[position], tables[name])
        rows = {"phase": ((), np.int8), "carry": ((carry_size,), np.float32), **(more or {})}
        self._adopt(tables | _empty(rows, 0))
        self._saved = list(self.tables)

    def add_tables(self, more: Mapping[str, tuple[Shape, Any]]) -> None:
        """These are left out of `state`."""
        self._adopt(self.tables | _empty(more, len(self.phase)))

    def _adopt(self, tables: dict[str, Array]) -> None:
        undo.keep(self)
        self.tables = tables
        self.phase, self.carry = tables["phase"], tables["carry"]
        for name, column in self._shared.items():
            column.move_to(tables[name])
        columns: dict[str, Any] = {**tables, **self._shared}
        self.frames: Leaves = [columns[name] for name in self.frame_names]

    def call(self, leading: Shape, ids: Any) -> Call:
        call = self.index.call(leading, ids, self.phase)
        self._widest = max(self._widest, call.size)
        if (missing := max(call.size, self.index.size) - len(self.phase)) > 0:
            self._warn_if_none_end()
            # Doubling, since named streams may arrive one at a time.
            extra = max(missing, len(self.phase))
            self._adopt(
                {
                    name: np.concatenate([table, np.zeros((extra, *table.shape[1:]), table.dtype)])
                    for name, table in self.tables.items()
                }
            )
        return call

    def _warn_if_none_end(self) -> None:
        count = np.count_nonzero(self.phase)
        if count >= max(_MANY_OPEN, _MANY_CALLS * self._widest) and not self._warned:
            warn(
                f"{count:,} streams are in mid-episode, and new ids keep coming. Each takes memory "
                f"until its episode ends. Name the ids that are gone in {self._restart}."
            )
            self._warned = True

    def keep(self, slots: slice | Array) -> None:
        """Before these streams' rows of the tables are changed."""
        for table in self.tables.values():
            if table.size:
                undo.keep_items(table, slots)

    def stacks(self, call: Call) -> Leaves:
        """`[streams, frames, ...]`, oldest first. These may be views."""
        return [frames[call.slots] for frames in self.frames]

    def newest(self, call: Call) -> Leaves:
        return [frames[call.slots, -1] for frames in self.frames]

    def has_seen(self, position: int, given: Any) -> bool:
        """Whether a call's shared leaf is the one that any named stream was last given."""
        newest: Any = self.frames[position][: self.index.size, -1]
        return not newest.differs(given[0]).all()

    def start(self, call: Call, obs: Leaves, starting: Array) -> Array:
        """An episode's first frame fills its stack, and its carry is zero. Returns their slots."""
        which = np.flatnonzero(starting)
        slots = which if isinstance(call.slots, slice) else call.slots[which]
        self.keep(slots)
        if len(obs) < len(self.frames):
            obs = self.problem.with_rest(obs)
        for frames, frame in zip(self.frames, obs, strict=True):
            frames[slots] = frame[which, None]
        self.carry[slots] = 0
        return slots

    def push(self, call: Call, obs: Leaves) -> None:
        for frames, frame in zip(self.frames, obs, strict=True):
            if self.depth > 1:
                frames[call.slots, :-1] = frames[call.slots, 1:]
            frames[call.slots, -1] = frame

    def pushed(self, call: Call, obs: Leaves) -> tuple[Leaves, Array]:
        """The stacks and carry that go with a new frame, with nothing changed until `hold`."""
        starting = self.phase[call.slots] == CLOSED
        stacks = []
        for old, frame in zip(self.stacks(call), obs, strict=True):
            stacks.append(stack := joined(old[:, 1:], frame[:, None], axis=1))
            stack[starting] = frame[starting, None]
        return stacks, np.where(starting[:, None], np.float32(0), self.carry[call.slots])

    def hold(self, call: Call, stacks: Leaves, carry: Array | None) -> None:
        """Keep these as the state of open episodes."""
        self.index.commit(call)
        self.keep(call.slots)
        self.phase[call.slots] = OPEN
        for frames, stack in zip(self.frames, stacks, strict=True):
            frames[call.slots] = stack
        if carry is not None:
            self.carry[call.slots] = carry

    def close(self, ids: Any = None) -> Array:
        """Close some streams, or all and free the leading shape. Returns those that were open."""
        slots = np.arange(len(self.phase)) if ids is None else self.index.find(ids)
        was_open: Array = slots[self.phase[slots] != CLOSED]
        undo.keep_items(self.phase, slots)
        self.phase[slots] = CLOSED
        if ids is None:
            self.index.clear()
        return was_open

    def state(self) -> dict[str, Any]:
        tables, shared = packed({name: self.tables[name] for name in self._saved}, self._shared)
        state = {"roster": self.index.state(), "tables": tables}
        return state | {"shared": shared} if shared else state

    def restore(self, state: Mapping[str, Any]) -> None:
        tables = {name: state["tables"][name] for name in self.tables}
        for name, table in self.tables.items():
            if tables[name].shape != (len(tables["phase"]), *table.shape[1:]):
                raise ValueError(f"the streams' {name} do not have the shape that is asked for")
        self.index.restore(state["roster"])
        self._adopt(tables)
        for name, column in self._shared.items():
            column.adopt(state["shared"][name])


def _empty(forms: Mapping[str, tuple[Shape, Any]], rows: int) -> dict[str, Array]:
    return {name: np.zeros((rows, *shape), dtype) for name, (shape, dtype) in forms.items()}
