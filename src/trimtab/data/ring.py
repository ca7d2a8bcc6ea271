"""One ring of rows with previous and next links: the memory behind every store.

Row t holds observation t, the action chosen on seeing it, and the reward and flags that followed.
A row's id counts every row ever written, so it is also its generation stamp: it lives in slot
`id % capacity`, and is alive while `id >= oldest`. Links hold ids.

An episode's first row is its own `previous`, and a row with no step yet (a final observation, or
a stream's newest) is its own `next`. Walking a link therefore pads by repeating. A successor is
always newer than its row, so only `previous` can lead to a row that has been overwritten.

The column of a shared leaf holds an index, and its values lie once each in a pool beside the ring.
`gather` gives whole arrays as for any leaf. `stacks`, which feeds the networks, gives `Shared`.
"""

import copy
import itertools
import sys
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from trimtab import undo
from trimtab.data.pool import SharedColumn, packed
from trimtab.data.ranges import Ranges
from trimtab.files.large import blocks
from trimtab.spaces.shared import INDEX, Shared
from trimtab.spaces.spec import Array, Leaf, Leaves, Spec
from trimtab.spaces.wide import put

LOST = -1
"""A link to a row that the ring does not hold. It is older than every row."""
COST = "cost"
"""The one extra column that is a fact about a step, so it goes wherever the step does."""
_UNPINNED = sys.maxsize
_LAYOUTS = itertools.count(1)


class Steps(NamedTuple):
    """What followed one observation in each of several streams."""

    action: Leaves
    reward: Array
    terminated: Array
    truncated: Array
    next_obs: Leaves
    cost: Array | None = None


class Ring:
    """`extras` gives the width of each float32 column that an algorithm adds, and `shared` the
    positions of the observation's shared leaves."""

    def __init__(
        self,
        observation: Spec,
        action: Spec,
        capacity: int,
        extras: Mapping[str, int] | None = None,
        shared: Collection[int] = (),
    ) -> None:
        self.observation, self.action = observation, action
        self.oldest = 0
        self.head = 0
        """The id of the next row to be written."""
        self.layout = 0
        """Changes whenever rows move to other slots."""
        self._pinned = _UNPINNED
        self._ranges, self._ranged = Ranges({}), 0
        self.shared: dict[str, SharedColumn] = {}
        columns: dict[str, Array] = {}
        for spec in (observation, action):
            for position, leaf in enumerate(spec.leaves):
                name = _column_name(spec, leaf)
                if spec is observation and position in shared:
                    columns[name] = np.zeros(capacity, INDEX)
                    self.shared[name] = SharedColumn(leaf, columns[name])
                else:
                    columns[name] = np.zeros((capacity, *leaf.shape), leaf.dtype)
        for name, dtype in [("reward", "f8"), ("terminated", "?"), ("truncated", "?")]:
            columns[name] = np.zeros(capacity, dtype)
        for name in ("previous", "next"):
            columns[name] = np.zeros(capacity, np.int64)
        for name, width in (extras or {}).items():
            if width:
                columns[f"extras/{name}"] = np.zeros((capacity, width), np.float32)
        self._adopt(columns)

    def _adopt(self, columns: dict[str, Array]) -> None:
        self.columns = columns
        for name, column in self.shared.items():
            column.move_to(columns[name])
        self._leaves: dict[str, Any] = {**columns, **self.shared}
        arrays, split = list(self._leaves.values()), len(self.observation.leaves)
        self.observations: Leaves = arrays[:split]
        self.actions: Leaves = arrays[split : split + len(self.action.leaves)]
        self.reward, self.previous, self.next = (columns[k] for k in ("reward", "previous", "next"))
        self.terminated, self.truncated = columns["terminated"], columns["truncated"]
        self.extras = {
            name.removeprefix("extras/"): column
            for name, column in columns.items()
            if name.startswith("extras/")
        }
        self.capacity = len(self.reward)
        self.layout = next(_LAYOUTS)

    @property
    def row_bytes(self) -> int:
        return sum(column[:1].nbytes for column in self.columns.values())

    @property
    def call_bytes(self) -> int:
        """What the shared leaves take for each call, whatever its number of rows."""
        return sum(column.value_bytes for column in self.shared.values())

    def recast(self, observation: Spec, action: Spec, more: Leaves, actions: Leaves) -> "Ring":
        """A view for reading, with other actions. Its observations are as many of these as
        `observation` has room for beside `more`."""
        view, own = copy.copy(self), len(self.observation.leaves)
        view.observation, view.action = observation, action
        columns = list(self.columns.items())
        kept = len(observation.leaves) - len(more)
        names = [_column_name(observation, leaf) for leaf in observation.leaves[kept:]]
        names += [_column_name(action, leaf) for leaf in action.leaves]
        given = zip(names, [*more, *actions], strict=True)
        view._adopt(dict([*columns[:kept], *given, *columns[own + len(self.action.leaves) :]]))
        return view

    # Writing

    def begin(self, obs: Leaves, previous: Array | None = None) -> Array:
        """Write observations that have no step yet. By default each starts an episode."""
        first = self.claim(count := len(obs[0]))
        rows, slots = np.arange(first, first + count), self._span(first, count)
        for column, values in zip(self.observations, obs, strict=True):
            column[slots] = values
        for column in self.extras.values():
            column[slots] = 0
        self.previous[slots] = rows if previous is None else previous
        self.next[slots] = rows
        return rows

    def advance(self, rows: Array, steps: Steps, notes: Array | None = None) -> Array:
        """Complete `rows` with their steps, and return their successors' rows."""
        successors = self.begin(steps.next_obs, rows)
        self.complete(rows, steps, successors, notes)
        return successors

    def complete(
        self, rows: Array, steps: Steps, successors: Array, notes: Array | None = None
    ) -> None:
        """Give `rows` their steps. Their successors are written already."""
        columns = [*self.actions, self.reward, self.terminated, self.truncated, self.next]
        values = [*steps.action, steps.reward, steps.terminated, steps.truncated, successors]
        if notes is not None and "notes" in self.extras:
            columns.append(self.extras["notes"])
            values.append(notes)
        if steps.cost is not None and COST in self.extras:
            columns.append(self.extras[COST])
            values.append(steps.cost[:, None])
        self._fill(rows, columns, values, self.next)

    def annotate(self, rows: Array, name: str, values: Array) -> None:
        """Write one of the algorithm's own columns, if it has that one."""
        if name in self.extras:
            self._fill(rows, [self.extras[name]], [values], self.extras[name])

    def amend(self, position: int, slots: Array, values: Array) -> None:
        """Replace one leaf of the observations in `slots`."""
        undo.keep_items(list(self.columns.values())[position], slots)
        self.observations[position][slots] = values

    def close(self, rows: Array) -> None:
        """Make `rows` the final observations of truncated episodes."""
        slots = self._steps_into(rows[rows >= self.oldest]) % self.capacity
        undo.keep_items(self.truncated, slots)
        self.truncated[slots] = True

    def extend(self, other: "Ring", *, extras: bool = False) -> None:
        """Copy in another ring's rows, a bounded amount at a time."""
        shift = self.head - other.oldest
        block = max(1, min(2**26 // (other.row_bytes + other.call_bytes), self.capacity))
        for start in range(other.oldest, other.head, block):
            source = np.arange(start, min(start + block, other.head)) % other.capacity
            slots = self._span(self.claim(len(source)), len(source))
            for name, column in self._leaves.items():
                copied = (extras or is_fact(name)) and name in other._leaves
                column[slots] = other._leaves[name][source] if copied else 0
            for links in (self.previous, self.next):
                links[slots] = np.where(links[slots] < other.oldest, LOST, links[slots] + shift)

    def _fill(self, rows: Array, columns: list[Array], values: list[Array], kept: Array) -> None:
        """Only `kept` need be undone, since the rest means nothing in a row with no step."""
        # In a ring that barely holds one call, that call can overwrite its own first rows.
        if np.count_nonzero(dead := rows < self.oldest):
            rows, values = rows[~dead], [value[~dead] for value in values]
        slots = rows % self.capacity
        undo.keep_items(kept, slots)
        for column, value in zip(columns, values, strict=True):
            put(column, slots, value)

    def claim(self, count: int) -> int:
        """Make room for `count` new rows, and return the first. Only this evicts old ones."""
        first = self.head
        if 2 * (first + count - self._ranged) > self.capacity:
            self.track(self.ranges())
        if (needed := first + count - self._pinned) > self.capacity:
            self.resize(2 * needed)
        if (evicted := first + count - self.capacity - self.oldest) > 0:
            slots = self._span(self.oldest, min(evicted, self.capacity))
            for column in self.columns.values():
                undo.keep_items(column, slots)
            self.oldest += evicted
        self.head = first + count
        return first

    def _span(self, first: int, count: int) -> slice | Array:
        start = first % self.capacity
        if start + count <= self.capacity:
            return slice(start, start + count)
        return np.arange(start, start + count) % self.capacity

    def oldest_after(self, count: int) -> int:
        """The oldest row that is sure to outlive the writing of `count` more."""
        return max(self.oldest, min(self.head + count - self.capacity, self._pinned))

    def pin(self, row: int) -> None:
        """Until `release`, grow rather than overwrite `row` or anything newer."""
        self._pinned = min(self._pinned, max(row, self.oldest))

    def release(self) -> None:
        self._pinned = _UNPINNED

    def forget(self) -> None:
        """Rows were put back as they had been, so whatever lists them must start afresh."""
        self.layout = next(_LAYOUTS)

    def resize(self, capacity: int) -> None:
        """Keep the newest rows that fit, and every pinned one."""
        capacity = max(capacity, self.head - self._pinned)
        if capacity != self.capacity:
            self.track(self.ranges())
            self._move_in(self.columns, self.capacity, capacity)

    def _move_in(self, columns: Mapping[str, Array], old_capacity: int, capacity: int) -> None:
        oldest = max(self.oldest, self.head - capacity)
        moved = {
            name: np.zeros((capacity, *column.shape[1:]), column.dtype)
            for name, column in self.columns.items()
        }
        row = oldest
        while row < self.head:  # At most three runs, since each ring wraps once.
            source, target = row % old_capacity, row % capacity
            run = min(self.head - row, old_capacity - source, capacity - target)
            for name in moved.keys() & columns.keys():
                moved[name][target : target + run] = columns[name][source : source + run]
            row += run
        self.oldest = oldest
        self._adopt(moved)

    # Reading

    def ranges(self) -> Ranges:
        """Of the observations of all the steps that it has held since `track`.

        They are read in large runs, before the rows are evicted, so a step pays nothing for them.
        """
        if not (ranges := self._ranges).by_leaf:
            return ranges
        for run in blocks(len(rows := self.completed(self._ranged)), self.row_bytes):
            slots = self._slots(rows[run])
            values = {i: self.observations[i].take(slots, axis=0) for i in ranges.by_leaf}
            ranges = ranges.including(
                {i: x.compact().values if isinstance(x, Shared) else x for i, x in values.items()}
            )
        return ranges

    def track(self, ranges: Ranges) -> None:
        """Take these for the ranges of all steps so far."""
        self._ranges, self._ranged = ranges, self.head

    def completed(self, since: int = 0) -> Array:
        """The rows whose steps were completed once the head was at `since`, in that order."""
        return self._steps_into(np.arange(max(since, self.oldest), self.head))

    def _slots(self, rows: Array) -> Array:
        """For many rows. NumPy has vector code for dividing, and none for the remainder."""
        slots: Array = rows - rows // self.capacity * self.capacity
        return slots

    def _steps_into(self, rows: Array) -> Array:
        before = self.previous.take(self._slots(rows))
        linked = self.next.take(self._slots(before)) == rows
        steps: Array = before[linked & (before >= self.oldest) & (before != rows)]
        return steps

    def reach(self, rows: Array, depth: int) -> Array:
        """The oldest row in each stack of `depth` frames. Below `oldest`, the stack is broken."""
        for _ in range(depth - 1):
            rows = np.where(rows < self.oldest, LOST, self.previous[rows % self.capacity])
        return rows

    def history(self, rows: Array, depth: int) -> Array:
        """Each row and the `depth - 1` before it, oldest first, on a new last axis."""
        path = np.empty((*rows.shape, depth), np.int64)
        path[..., -1] = rows
        for age in range(depth - 1, 0, -1):
            path[..., age - 1] = self.previous[path[..., age] % self.capacity]
        return path

    def future(self, rows: Array, length: int) -> Array:
        """Each row and the `length` after it, on a new last axis."""
        path = np.empty((*rows.shape, length + 1), np.int64)
        path[..., 0] = rows
        for step in range(length):
            path[..., step + 1] = self.next[path[..., step] % self.capacity]
        return path

    def gather(self, columns: list[Array], rows: Array) -> Leaves:
        slots = rows % self.capacity
        return [np.asarray(column.take(slots, axis=0)) for column in columns]

    def stacks(self, rows: Array, depth: int) -> Leaves:
        """The frame stack named after each row: `[*rows.shape, depth, *leaf shape]`."""
        slots = self.history(rows, depth) % self.capacity
        return [column.take(slots, axis=0) for column in self.observations]

    # Checkpoints

    def state(self) -> dict[str, Any]:
        used = {name: column[: self.head] for name, column in self.columns.items()}
        columns, shared = packed(used, self.shared)
        state = {
            "capacity": self.capacity,
            "oldest": self.oldest,
            "head": self.head,
            "pinned": None if self._pinned == _UNPINNED else self._pinned,
            "columns": columns,
        }
        return state | {"shared": shared} if shared else state

    def restore(self, state: Mapping[str, Any]) -> None:
        """An extra column that the state lacks starts at zero."""
        columns, used = state["columns"], min(state["head"], state["capacity"])
        for name, column in self.columns.items():
            if name in columns or not name.startswith("extras/"):
                expected = (used, *column.shape[1:])
                if columns[name].shape != expected:
                    raise ValueError(f"{name} has shape {columns[name].shape}, not {expected}")
        self.oldest, self.head = state["oldest"], state["head"]
        self._pinned = _UNPINNED if state["pinned"] is None else state["pinned"]
        self._move_in(columns, state["capacity"], state["capacity"])
        self._ranged = 0
        for name, pool in self.shared.items():
            pool.adopt(state["shared"][name])


def is_fact(column: str) -> bool:
    """Whether the column tells what happened, and not what an algorithm made of it."""
    return not column.startswith("extras/") or column == f"extras/{COST}"


def _column_name(spec: Spec, leaf: Leaf) -> str:
    return f"{spec.label}/{leaf.name}".rstrip("/")
