"""The stored steps that an algorithm which learns from each step once has still to learn from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab.data.ring import Ring
from trimtab.spaces.spec import Array

NO_ROWS = np.zeros(0, np.int64)


class Backlog:
    def __init__(self, ring: Ring, depth: int) -> None:
        self._ring, self._depth = ring, depth
        self.consumed = 0
        """The ring's head when steps were last taken."""
        self.waiting = NO_ROWS
        """The rows of earlier steps that are still to be learned from."""

    def take(self) -> Array:
        """The rows of all its steps, oldest first. The ring may then overwrite them."""
        ring, rows = self._ring, self.waiting
        if self.consumed < ring.head:
            rows = np.concatenate([rows, ring.completed(self.consumed)])
        self.clear()
        # An added store's oldest steps may have lost the frames before them.
        return rows if self._depth == 1 else rows[ring.reach(rows, self._depth) >= ring.oldest]

    def clear(self) -> None:
        self.consumed, self.waiting = self._ring.head, NO_ROWS
        self._ring.release()

    def hold(self, rows: Array) -> None:
        """After `take` or `clear`: these steps wait for the next time."""
        self.waiting = rows
        if len(rows):
            self._ring.pin(min(self._ring.reach(rows, self._depth).tolist()))

    def state(self) -> dict[str, Any]:
        return {"consumed": self.consumed, "waiting": self.waiting}

    def restore(self, state: Mapping[str, Any] | None) -> None:
        """None stands for a store that was left out."""
        self.consumed = self._ring.head if state is None else state["consumed"]
        self.hold((state or {}).get("waiting", NO_ROWS))
