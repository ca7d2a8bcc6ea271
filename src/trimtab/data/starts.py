"""The rows that a window may start from, so that sampling needs no retries."""

import numpy as np

from trimtab.data.ring import Ring
from trimtab.spaces.spec import Array, Shape

_NONE = np.zeros(0, np.int64)


class Starts:
    """The rows that hold a step and all `depth` frames of its history.

    The list depends only on the ring's contents, never on when it was refreshed, so a checkpoint
    need not hold it. Pruning it costs a full pass. A large ring is therefore pruned ahead, in 64
    blocks a lap, and up to 1/64 of its oldest rows are held but no longer drawn.
    """

    def __init__(self, ring: Ring, depth: int) -> None:
        self._ring = ring
        self._depth = depth
        self._layout = -1
        self._rows = self._needs = _NONE
        self._count = self._seen = self._horizon = 0

    @property
    def rows(self) -> Array:
        """As of the last `refresh`, in order of completion."""
        return self._rows[: self._count]

    def __len__(self) -> int:
        return self._count

    def refresh(self) -> tuple[Array, Array]:
        """Catch up with the ring. Returns the rows dropped and the rows added."""
        ring = self._ring
        if self._layout != ring.layout:
            self._layout, self._count, self._seen, self._horizon = ring.layout, 0, 0, 0
            self._rows, self._needs = np.empty((2, ring.capacity), np.int64)
        elif self._seen == ring.head:
            return _NONE, _NONE
        block = ring.capacity // 64 if ring.capacity > 1024 else 1
        horizon = -(-ring.oldest // block) * block
        dropped = _NONE
        if horizon > self._horizon:
            rows, needs = self.rows, self._needs[: self._count]
            keep = needs >= horizon
            dropped, self._count, self._horizon = rows[~keep], 0, horizon
            self._append(rows[keep], needs[keep])
        if ring.head == self._seen + 1:
            self._seen = ring.head
            return dropped, self._add_newest(horizon)
        added = ring.completed(self._seen)
        needs = ring.reach(added, self._depth)
        keep = needs >= horizon
        added = added[keep]
        self._append(added, needs[keep])
        self._seen = ring.head
        return dropped, added

    def _add_newest(self, horizon: int) -> Array:
        """What `refresh` does for one new row, as one stream brings, in plain integers."""
        ring, count = self._ring, self._count
        newest, capacity = ring.head - 1, ring.capacity
        needs = row = ring.previous.item(newest % capacity)
        if not ring.oldest <= row < newest or ring.next.item(row % capacity) != newest:
            return _NONE
        for _ in range(self._depth - 1):
            if needs >= horizon:
                needs = ring.previous.item(needs % capacity)
        if needs < horizon:
            return _NONE
        self._rows[count], self._needs[count], self._count = row, needs, count + 1
        return self._rows[count : count + 1].copy()

    def _append(self, rows: Array, needs: Array) -> None:
        span = slice(self._count, self._count + len(rows))
        self._rows[span], self._needs[span] = rows, needs
        self._count = span.stop

    def draw(self, shape: int | Shape, rng: np.random.Generator) -> Array:
        """Uniformly, with replacement."""
        return self._rows.take(self.places(shape, rng))

    def places(self, shape: int | Shape, rng: np.random.Generator) -> Array:
        """The same, as places in `rows`."""
        shares = rng.random(shape)
        shares *= self._count
        return shares.astype(np.intp)
