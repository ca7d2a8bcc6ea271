"""Small transitions, kept as the networks take them, so that a minibatch is a single gather.

Building a batch takes some forty NumPy calls, which last as long as a small network's update.
This only remembers what that building gave, so a checkpoint need not hold it.
"""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import jax
import numpy as np

from trimtab.data.ring import Ring
from trimtab.data.starts import Starts
from trimtab.spaces.spec import Array, Shape

_MOST_BYTES = 2**26
_MOST_VALUES = 256  # In one transition. Beyond it the calls no longer matter beside the copying.
_MOST_BETWEEN_ROUNDS = 32  # Transitions. With more, most would be built and never drawn.
_CHUNK = 2**14


class Columns:
    """Turns a batch like `example` into a float32 row for each sample, and back.

    Its integers must be below 2²⁴, as those that stand for one-hot vectors are.
    """

    def __init__(self, example: Any) -> None:
        self._tree: Any
        leaves, self._tree = jax.tree.flatten(example)
        self._forms = [(leaf.shape[1:], leaf.dtype) for leaf in leaves]
        self._ends = list(accumulate(math.prod(shape) for shape, _ in self._forms))
        self.width = self._ends[-1]

    def join(self, batch: Any) -> Array:
        flat = [leaf.reshape(len(leaf), leaf[0].size) for leaf in self._tree.flatten_up_to(batch)]
        return np.concatenate(flat, axis=1, dtype=np.float32)

    def split(self, rows: Any) -> Any:
        """With any leading axes, on the host or when traced."""
        leaves = [
            rows[..., start:end].reshape(rows.shape[:-1] + shape).astype(dtype)
            for (start, end), (shape, dtype) in zip(
                pairwise([0, *self._ends]), self._forms, strict=True
            )
        ]
        return jax.tree.unflatten(self._tree, leaves)


class Rows(NamedTuple):
    """Stacked minibatches, still to be gathered: `table[slots]` is `[block, batch, width]`."""

    table: Array
    slots: Array
    columns: Columns


class TransitionCache:
    """`build` makes the transitions of some rows. A row's must never change once it is whole."""

    def __init__(self, ring: Ring, starts: Starts, build: Callable[[Array], Any]) -> None:
        self._ring, self._starts, self._build = ring, starts, build
        self._layout, self._seen = -1, 0
        self._columns: Columns
        self._table = np.zeros((0, 0), np.float32)

    def suits(self, train_every: int) -> bool:
        """Whether the transitions are small and few enough to keep twice."""
        if train_every > _MOST_BETWEEN_ROUNDS:
            return False
        if self._layout != self._ring.layout:
            self._start()
        return len(self._table) > 0

    def _start(self) -> None:
        self._layout, self._seen, capacity = self._ring.layout, 0, self._ring.capacity
        self._columns = Columns(self._build(self._starts.rows[:1]))
        width = self._columns.width
        if width > _MOST_VALUES or capacity * (4 * width + 8) > _MOST_BYTES:
            capacity = 0
        # Zeros take no memory until they are written.
        self._table = np.zeros((capacity, width), np.float32)

    def draw(self, shape: Shape, rng: np.random.Generator) -> tuple[Rows, Array]:
        """As `starts` does. Returns the transitions and their rows."""
        listed, places = self._starts.rows, self._starts.places(shape, rng)
        # Each row written since the last time has completed one step at most.
        built = max(len(listed) - (self._ring.head - self._seen), 0)
        if places.item(places.argmax()) >= built:
            self._build_from(listed[built:])
        slots = rows = listed.take(places)
        if self._ring.head > len(self._table):
            slots = rows % len(self._table)
        return Rows(self._table, slots, self._columns), rows

    def _build_from(self, fresh: Array) -> None:
        """Only once a new row is drawn, since building many takes hardly longer than one."""
        for start in range(0, len(fresh), _CHUNK):
            rows = fresh[start : start + _CHUNK]
            self._table[rows % len(self._table)] = self._columns.join(self._build(rows))
        self._seen = self._ring.head
