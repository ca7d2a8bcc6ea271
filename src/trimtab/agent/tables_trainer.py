"""Feeds a table: each stored step once, in the order that the steps came."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab.agent.engine import Trainer, Workshop
from trimtab.agent.tables import TableModel
from trimtab.algorithms.table_family import NO_ACTION, Experience
from trimtab.spaces.spec import Array, Leaves

CHOSEN = "chosen"
"""The store's column for the action chosen on a row, counted from 1, before its outcome is in."""

# A stream that never acts again must not make the store grow for ever. Its last step waits for
# this many rows, or the store's size if that is more, and then counts as cut off.
_PATIENCE = 2**20
_NO_ROWS = np.zeros(0, np.int64)


class TableTrainer(Trainer):
    def __init__(self, model: TableModel, shop: Workshop) -> None:
        self._model, self._shop, self._ring = model, shop, shop.ring
        self._depth = shop.problem.frame_stack
        self.waits_for_action = model.algorithm.waits_for_action
        self._consumed = 0
        self._waiting = _NO_ROWS

    def acted(self, rows: Array, action: Leaves) -> None:
        if self.waits_for_action:
            self._ring.annotate(rows, CHOSEN, self._model.numbering.action(action)[:, None] + 1)

    def update(self, fresh: int, force: bool) -> dict[str, float]:
        """Every step is due as soon as its target is known, so `force` adds nothing."""
        model, progress = self._model, self._shop.progress
        rows = self._take_due()
        shares = self._shop.ranks.each(self._read(rows) if len(rows) else None)
        if not (shares := [share for share in shares if share is not None]):
            return {}
        now = model.algorithm.at(progress.steps)
        errors = model.algorithm.learn(model.tables, _joined(shares), now)
        progress.updates += len(errors)
        return {"td_error": float(errors.sum()) / len(errors)} | now

    def _take_due(self) -> Array:
        ring = self._ring
        rows = ring.completed(self._consumed) if self._consumed < ring.head else _NO_ROWS
        self._consumed = ring.head
        ring.release()
        if self._depth > 1:
            # An added store's oldest steps may have lost the frames before them.
            rows = rows[ring.reach(rows, self._depth) >= ring.oldest]
        if not self.waits_for_action:
            return rows
        rows = np.concatenate([self._waiting, rows])
        slots = rows % ring.capacity
        due = ring.terminated[slots] | ring.truncated[slots]
        due |= self._next_actions(ring.next[slots]) != NO_ACTION
        settings: Any = self._shop.progress.algorithm
        due |= rows < ring.head - max(_PATIENCE, settings.buffer_size)
        self._waiting = rows[~due]
        if len(self._waiting):
            ring.pin(int(ring.reach(self._waiting, self._depth).min()))
        return rows.compress(due)

    def _next_actions(self, successors: Array) -> Array:
        if not self.waits_for_action:
            return np.full(len(successors), NO_ACTION)
        chosen: Array = self._ring.extras[CHOSEN][successors % self._ring.capacity, 0]
        return chosen.astype(np.int64) - 1

    def _read(self, rows: Array) -> Experience:
        ring, numbering, size = self._ring, self._model.numbering, len(rows)
        reward, terminated, successors, *action = ring.gather(
            [ring.reward, ring.terminated, ring.next, *ring.actions], rows
        )
        stacks = ring.stacks(np.concatenate([rows, successors]), self._depth)
        states, legal = numbering.state(stacks), numbering.legal(stacks)
        return Experience(
            state=states[:size],
            action=numbering.action(action),
            reward=reward,
            terminated=terminated,
            next_state=states[size:],
            next_action=self._next_actions(successors),
            legal=None if legal is None else legal[:size],
            next_legal=None if legal is None else legal[size:],
        )

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        pass

    def local_state(self) -> dict[str, Any]:
        return {"consumed": self._consumed, "waiting": self._waiting}

    def restore_local(self, state: Mapping[str, Any] | None) -> None:
        if state is None:
            self._consumed = self._ring.head
        else:
            self._consumed, self._waiting = state["consumed"], state["waiting"]


def _joined(shares: list[Experience]) -> Experience:
    if len(shares) == 1:
        return shares[0]
    columns = zip(*shares, strict=True)
    return Experience._make(None if part[0] is None else np.concatenate(part) for part in columns)
