"""Drawing rows in proportion to their priority (Schaul et al., 2016)."""

import numpy as np

from trimtab import undo
from trimtab.data.ring import Ring
from trimtab.data.starts import Starts
from trimtab.spaces.spec import Array

# A wide tree is shallow, and each level costs a few NumPy calls whatever its width.
_WIDTH = 32


class SumTree:
    """Sums are recomputed from their children, so rounding never builds up."""

    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []
        while not self._levels or size > 1:
            size = -(-size // _WIDTH)
            self._levels.append(np.zeros((size, _WIDTH)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, slots: Array, values: Array | float) -> None:
        for level in self._levels:
            level.reshape(-1)[slots] = values
            slots = np.unique(slots // _WIDTH)
            values = level[slots].sum(axis=1)

    def find(self, fractions: Array) -> Array:
        """The slot at each fraction of the total. A slot that holds 0 is never found."""
        nodes, each = np.zeros(len(fractions), np.int64), np.arange(len(fractions))
        for level in reversed(self._levels):
            weights = level[nodes]
            running = weights.cumsum(axis=1)
            target = np.clip(fractions, 0.0, 1 - 1e-12) * running[:, -1]
            child = (running <= target[:, None]).sum(axis=1)
            fractions = 1 - (running[each, child] - target) / weights[each, child]
            nodes = nodes * _WIDTH + child
        return nodes


class Priorities:
    """Priorities live in the ring's `priority` column, where 0 marks a row not yet seen."""

    def __init__(self, ring: Ring, depth: int) -> None:
        self.highest = 1.0
        """What a new row gets, so that it is drawn soon."""
        self._ring = ring
        self._starts = Starts(ring, depth)
        self._layout = -1
        self._tree = SumTree(1)

    def refresh(self) -> float:
        """Catch up with the ring, and return the total priority."""
        ring = self._ring
        if self._layout != ring.layout:
            self._layout, self._tree = ring.layout, SumTree(ring.capacity)
        dropped, added = self._starts.refresh()
        if len(dropped):
            self._tree.set(dropped % ring.capacity, 0.0)
        if len(added):
            stored = ring.extras["priority"][added % ring.capacity, 0]
            self._set(added, np.where(stored > 0, stored, self.highest))
        return self._tree.total

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Rows, and their priorities."""
        ring = self._ring
        slots = self._tree.find(rng.random(count))
        rows = ring.oldest + (slots - ring.oldest) % ring.capacity
        return rows, ring.extras["priority"][slots, 0]

    def update(self, rows: Array, priorities: Array) -> None:
        """A row whose new priority is not finite keeps its old one."""
        finite = np.isfinite(priorities)
        self._set(rows[finite], priorities[finite])
        undo.note(self, "highest", self.highest)
        self.highest = float(priorities[finite].max(initial=self.highest))

    def _set(self, rows: Array, priorities: Array) -> None:
        column, slots = self._ring.extras["priority"], rows % self._ring.capacity
        undo.keep_items(column, slots)
        column[slots, 0] = priorities
        # Read back: a row may be here twice, and a resumed run sees only the float32 column.
        self._tree.set(slots, column[slots, 0])
