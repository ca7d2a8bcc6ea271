"""Feeds a table: each stored step once, in the order that the steps came."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab.algorithms.table_steps import NO_ACTION, ONE, Experience
from trimtab.engines.tables.tables import TableModel
from trimtab.learning.model import Trainer, TrainingContext
from trimtab.spaces.spec import Array, Leaves

CHOSEN = "chosen"
"""The store's column for the action chosen on a row, counted from 1, before its outcome is in."""

# A stream that never acts again must not make the store grow for ever. Its last step waits for
# this many rows, or the store's size if that is more, and then counts as cut off.
_PATIENCE = 2**20
NO_ROWS = np.zeros(0, np.int64)


class TableTrainer(Trainer):
    def __init__(self, model: TableModel, shop: TrainingContext) -> None:
        self._model, self._shop, self._ring = model, shop, shop.ring
        self._depth = shop.problem.frame_stack
        self.waits_for_action = model.algorithm.waits_for_action
        self._by_single_rows = self._depth == 1 and shop.ranks.size == 1 and not shop.problem.shared
        self.consumed = 0
        """The ring's head when it was last searched for steps."""
        self.waiting = NO_ROWS
        """The rows of steps whose next action is still to be chosen."""

    def acted(self, rows: Array, action: Leaves) -> None:
        if not self.waits_for_action:
            return
        ring, numbering = self._ring, self._model.numbering
        if len(rows) > 1:
            ring.annotate(rows, CHOSEN, numbering.action(action)[:, None] + 1)
        elif len(rows) and (row := rows.item()) >= ring.oldest:
            ring.extras[CHOSEN][row % ring.capacity, 0] = numbering.action_at(action, 0) + 1

    def update(self, fresh: int, force: bool) -> dict[str, float]:
        """Every step is due as soon as its target is known, so `force` adds nothing."""
        if self._by_single_rows and (row := self._only_step()) is not None:
            return self._learn_one(row)
        model, progress = self._model, self._shop.progress
        rows = self._take_due()
        shares = self._shop.ranks.each(self._read(rows) if len(rows) else None)
        if not (shares := [share for share in shares if share is not None]):
            return {}
        now = progress.scheduled()
        errors = model.algorithm.learn_in_order(model.tables, now, _joined(shares))
        progress.updates += len(errors)
        return {"td_error": float(errors.sum()) / len(errors), **now}

    def _take_due(self) -> Array:
        ring = self._ring
        rows = ring.completed(self.consumed) if self.consumed < ring.head else NO_ROWS
        self.consumed = ring.head
        ring.release()
        if self._depth > 1:
            # An added store's oldest steps may have lost the frames before them.
            rows = rows[ring.reach(rows, self._depth) >= ring.oldest]
        if not self.waits_for_action:
            return rows
        rows = np.concatenate([self.waiting, rows])
        slots = rows % ring.capacity
        due = ring.terminated[slots] | ring.truncated[slots]
        due |= self._next_actions(ring.next[slots]) != NO_ACTION
        due |= rows < self._oldest_to_wait()
        self.waiting = rows[~due]
        if len(self.waiting):
            ring.pin(int(ring.reach(self.waiting, self._depth).min()))
        return rows.compress(due)

    def _oldest_to_wait(self) -> int:
        settings: Any = self._shop.progress.algorithm
        patience: int = max(_PATIENCE, settings.buffer_size)
        return self._ring.head - patience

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

    # One stream brings one step at a time, and arrays of length 1 would take most of that time.

    def _only_step(self) -> int | None:
        """The row of the step that has not been learned from, if there is plainly just one."""
        ring, newest = self._ring, self._ring.head - 1
        unseen = ring.head - self.consumed
        if len(self.waiting):
            return None if unseen or len(self.waiting) > 1 else self.waiting.item()
        if not 1 <= unseen <= 2:
            return None
        previous, capacity = ring.previous, ring.capacity
        row: int = previous.item(newest % capacity)
        if not ring.oldest <= row < newest or ring.next.item(row % capacity) != newest:
            return None
        # A second new row must be the start of this step's episode.
        return row if unseen == 1 or row == newest - 1 == previous.item(row % capacity) else None

    def _learn_one(self, row: int) -> dict[str, float]:
        ring = self._ring
        slot = row % ring.capacity
        after, terminated = ring.next.item(slot) % ring.capacity, ring.terminated.item(slot)
        self.consumed, next_action = ring.head, NO_ACTION
        ring.release()
        if self.waits_for_action:
            next_action = int(ring.extras[CHOSEN].item(after)) - 1
            ended = terminated or ring.truncated.item(slot)
            if next_action == NO_ACTION and not ended and row >= self._oldest_to_wait():
                self.waiting = self.waiting if len(self.waiting) else np.array([row])
                ring.pin(row)
                return {}
            self.waiting = NO_ROWS
        numbering, frames = self._model.numbering, ring.observations
        step = Experience(
            numbering.state_at(frames, slot),
            numbering.action_at(ring.actions, slot),
            ring.reward.item(slot),
            terminated,
            numbering.state_at(frames, after),
            next_action,
            numbering.legal_at(frames, slot),
            numbering.legal_at(frames, after),
        )
        return self.learn_step(step, {})

    def learn_step(self, step: Experience, metrics: dict[str, float]) -> dict[str, float]:
        """Apply the rule to one step. Returns `metrics`, with that step's written into it."""
        model, progress = self._model, self._shop.progress
        now = progress.scheduled()
        metrics["td_error"] = float(model.algorithm.learn(model.tables, now, ONE, step))
        metrics.update(now)
        progress.updates += 1
        return metrics

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        pass

    def local_state(self) -> dict[str, Any]:
        return {"consumed": self.consumed, "waiting": self.waiting}

    def restore_local(self, state: Mapping[str, Any] | None) -> None:
        if state is None:
            self.consumed = self._ring.head
        else:
            self.consumed, self.waiting = state["consumed"], state["waiting"]


def _joined(shares: list[Experience]) -> Experience:
    if len(shares) == 1:
        return shares[0]
    columns = zip(*shares, strict=True)
    return Experience._make(None if part[0] is None else np.concatenate(part) for part in columns)
