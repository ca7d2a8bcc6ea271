"""The lane of the textbook case: a table, one stream, and one `Discrete` in and out.

A whole step is a few dozen operations on Python numbers, so even a lane's loops over leaves, and
reading the step back from the ring to learn from it, would be most of its time. This one writes
through memoryviews, and hands each step straight to the algorithm's rule. Its terms are those of
`trimtab.agent.fast_path`: the same state as the general path, or no change at all.
"""

from typing import Any

import numpy as np

from trimtab.agent.core import Core
from trimtab.algorithms.table_steps import NO_ACTION, ONE, Experience
from trimtab.data.ring import LOST
from trimtab.engines.tables.tables import TableModel
from trimtab.engines.tables.trainer import CHOSEN, NO_ROWS, TableTrainer
from trimtab.spaces.plain import FLAGS, WHOLE, plain_reward
from trimtab.streams.streams import ACTED, CLOSED, OPEN


def _cells(array: Any) -> Any:
    """One number for each row, several times quicker to reach than in the array itself."""
    return array.reshape(-1).data


class TableFastPath:
    """For agents with `auto_update`, and for as long as the trainer has nothing else to do."""

    learns = True

    def __init__(self, core: Core, model: TableModel, trainer: TableTrainer) -> None:
        ring, streams = core.ring, core.acting.streams
        self._core, self._ring, self._streams, self._trainer = core, ring, streams, trainer
        self._tables, self._layout = streams.tables, ring.layout
        self._model, self._waits = model, trainer.waits_for_action
        self._first_state = int(core.problem.observation.leaves[0].low)
        self._first_action = int(core.problem.action.leaves[0].low)
        self._states = model.numbering.states
        self._reward_limit = core.checker.reward_limit

        self._action = streams.tables["action"]
        self._phase, self._frame, self._pending, self._row, self._stepped, self._return = (
            _cells(streams.tables[name])
            for name in ("phase", "frames", "action", "row", "stepped", "return")
        )
        self._observations, self._actions = _cells(ring.observations[0]), _cells(ring.actions[0])
        self._rewards, self._previous, self._next, self._terminated, self._truncated = map(
            _cells, (ring.reward, ring.previous, ring.next, ring.terminated, ring.truncated)
        )
        self._chosen: Any = _cells(ring.extras[CHOSEN]) if self._waits else None
        self._waiting = np.zeros(1, np.int64)
        """What the trainer's `waiting` is while the step that waits is one of this lane's."""
        self._waiting_row = _cells(self._waiting)

    def fits(self) -> bool:
        streams = self._streams
        return (
            streams.index.leading == ()
            and streams.tables is self._tables
            and self._ring.layout == self._layout
        )

    def act(self, obs: Any) -> Any:
        """The action, or None if the call is declined."""
        if type(obs) not in WHOLE or not self.fits():
            return None
        obs, phase, ring = int(obs), self._phase[0], self._ring
        state = obs - self._first_state
        if phase == ACTED or not 0 <= state < self._states:
            return None
        due = self._waits and phase == OPEN
        if phase == OPEN and obs != self._frame[0]:
            return None
        if due and self._trainer.waiting is not self._waiting:
            return None

        if phase == CLOSED:
            self._frame[0], self._row[0], self._stepped[0], self._return[0] = obs, LOST, False, 0.0
        model, rng, now = self._model, self._core.rng, self._core.progress.scheduled()
        choice = ONE.choose(model.algorithm.explore(model.tables, state, now, rng), None, rng)
        self._phase[0], self._pending[0] = ACTED, choice + self._first_action
        if due:
            self._chosen[self._row[0] % ring.capacity] = choice + 1
            self._trainer.waiting = NO_ROWS
            ring.release()
            self._learn(self._waiting_row[0] % ring.capacity, state, choice)
        return self._action[0]

    def observe(self, obs: Any, reward: Any, terminated: Any, truncated: Any) -> bool:
        """Whether the step was stored, and learned from if that is due."""
        if not (type(obs) in WHOLE and type(terminated) in FLAGS and type(truncated) in FLAGS):
            return False
        reward = plain_reward(reward, self._reward_limit)
        if reward is None or self._phase[0] != ACTED or not self.fits():
            return False
        ring, trainer, progress, obs = self._ring, self._trainer, self._core.progress, int(obs)
        if trainer.consumed != ring.head or len(trainer.waiting) or progress.unshared:
            return False
        state, capacity, starting = obs - self._first_state, ring.capacity, not self._stepped[0]
        row, successor = (ring.head, ring.head + 1) if starting else (self._row[0], ring.head)
        if not (0 <= state < self._states and row >= ring.oldest and row > successor - capacity):
            return False

        here, there = row % capacity, successor % capacity
        ring.head = trainer.consumed = successor + 1
        if ring.head - capacity > ring.oldest:
            ring.oldest = ring.head - capacity
        if starting:
            self._observations[here], self._previous[here] = self._frame[0], row
            self._stepped[0] = True
        self._observations[there] = self._frame[0] = obs
        self._previous[there] = row
        self._next[here] = self._next[there] = self._row[0] = successor
        self._actions[here], self._rewards[here] = self._pending[0], reward
        self._terminated[here], self._truncated[here] = terminated, truncated
        self._phase[0] = CLOSED if terminated or truncated else OPEN
        progress.steps += 1
        if self._waits:
            self._chosen[there] = 0
            if starting:
                self._chosen[here] = 0
            if not (terminated or truncated):
                self._waiting_row[0], trainer.waiting = row, self._waiting
                ring.pin(row)
                return True
        self._learn(here, state, NO_ACTION)
        return True

    def _learn(self, slot: int, next_state: int, next_action: int) -> None:
        step = Experience(
            self._observations[slot] - self._first_state,
            self._actions[slot] - self._first_action,
            self._rewards[slot],
            self._terminated[slot],
            next_state,
            next_action,
            None,
            None,
        )
        self._trainer.learn_step(step, self._core.metrics)
