"""Feeds a table: each stored step once, in the order that the steps came."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab import undo
from trimtab.algorithms.table_steps import NO_ACTION, ONE, Experience
from trimtab.engines.tables.tables import TableModel
from trimtab.learning.backlog import Backlog
from trimtab.learning.model import Trainer, TrainingContext
from trimtab.spaces.spec import Array, Leaves

CHOSEN = "chosen"
"""The store's column for the action chosen on a row, counted from 1, before its outcome is in."""

# A stream that never acts again must not make the store grow for ever. Its last step waits for
# this many rows, or the store's size if that is more, and then counts as cut off.
_PATIENCE = 2**20


class TableTrainer(Trainer):
    def __init__(self, model: TableModel, context: TrainingContext) -> None:
        self._model, self._context, self._ring = model, context, context.ring
        self._depth = context.problem.frame_stack
        self.waits_for_action = model.algorithm.waits_for_action
        self._by_single_rows = (
            model.numbers_states
            and self._depth == 1
            and context.ranks.size == 1
            and not context.problem.shared
        )
        self.backlog = Backlog(context.ring, self._depth)
        """Its `waiting` are the steps whose next action is still to be chosen."""
        self.changing = [self.backlog]

    def acted(self, rows: Array, action: Leaves) -> None:
        if self.waits_for_action:
            self._ring.annotate(rows, CHOSEN, self._model.numbering.action(action)[:, None] + 1)

    def update(self, fresh: int, force: bool) -> dict[str, float]:
        """Every step is due as soon as its target is known, so `force` adds nothing."""
        if self._by_single_rows and (row := self._only_step()) is not None:
            return self._learn_one(row)
        model, progress = self._model, self._context.progress
        rows = self._take_due()
        shares = self._context.ranks.each(self._read(rows) if len(rows) else None)
        if not (shares := [share for share in shares if share is not None]):
            return {}
        now, steps = progress.scheduled(), _joined(shares)
        for name, index in model.algorithm.changes(model.tables, steps).items():
            undo.keep_items(model.tables[name], index)
        errors = model.algorithm.learn_in_order(model.tables, now, steps)
        progress.updates += len(errors)
        return {"td_error": float(errors.sum()) / len(errors), **now}

    def _take_due(self) -> Array:
        ring, rows = self._ring, self.backlog.take()
        if not self.waits_for_action:
            return rows
        slots = rows % ring.capacity
        due = ring.terminated[slots] | ring.truncated[slots]
        due |= self._next_actions(ring.next[slots]) != NO_ACTION
        due |= rows < self._oldest_to_wait()
        self.backlog.hold(rows[~due])
        return rows.compress(due)

    def _oldest_to_wait(self) -> int:
        settings: Any = self._context.progress.algorithm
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
        unseen, waiting = ring.head - self.backlog.consumed, self.backlog.waiting
        if len(waiting):
            return None if unseen or len(waiting) > 1 else waiting.item()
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
        self.backlog.clear()
        next_action = NO_ACTION
        if self.waits_for_action:
            next_action = int(ring.extras[CHOSEN].item(after)) - 1
            ended = terminated or ring.truncated.item(slot)
            if next_action == NO_ACTION and not ended and row >= self._oldest_to_wait():
                self.backlog.hold(np.array([row]))
                return {}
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
        return self.learn_step(step)

    def learn_step(self, step: Experience) -> dict[str, float]:
        """Apply the rule to one step, and return its metrics."""
        model, progress = self._model, self._context.progress
        now = progress.scheduled()
        for table in model.tables.values():
            undo.keep_items(table, step.state)
        error = float(model.algorithm.learn(model.tables, now, ONE, step))
        progress.updates += 1
        return {"td_error": error, **now}

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        pass

    def local_state(self) -> dict[str, Any]:
        return self.backlog.state()

    def restore_local(self, state: Mapping[str, Any] | None) -> None:
        self.backlog.restore(state)


def _joined(shares: list[Experience]) -> Experience:
    if len(shares) == 1:
        return shares[0]
    columns = zip(*shares, strict=True)
    return Experience._make(None if part[0] is None else np.concatenate(part) for part in columns)
