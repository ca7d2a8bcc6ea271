"""The fast path of the textbook case: a table, one stream, and one `Discrete` in and out.

A whole step is a few dozen operations on Python numbers, so loops over leaves, and reading the
step back from the ring to learn from it, would be most of its time. This hands each step straight
to the algorithm's rule. Its terms are those of `trimtab.agent.fast_path`: the same state as the
general path, or no change at all.
"""

from typing import Any

import numpy as np

from trimtab import undo
from trimtab.agent.core import Core
from trimtab.algorithms.table_steps import NO_ACTION, ONE, Experience
from trimtab.data.lockstep import Lockstep
from trimtab.data.ring import LOST
from trimtab.engines.tables.tables import TableModel
from trimtab.engines.tables.trainer import CHOSEN, TableTrainer
from trimtab.spaces.plain import FLAGS, WHOLE, plain_reward
from trimtab.streams.streams import ACTED, CLOSED, OPEN


def _cells(array: Any) -> Any:
    """One number for each row, several times quicker to reach than in the array itself."""
    return array.reshape(-1).data


class TableFastPath:
    """For agents with `auto_update`, and for as long as the trainer has nothing else to do."""

    def __init__(self, core: Core, model: TableModel, trainer: TableTrainer) -> None:
        ring, streams = core.ring, core.acting.streams
        self._core, self._ring, self._streams, self._trainer = core, ring, streams, trainer
        self._tables, self._layout, self._lockstep = streams.tables, ring.layout, Lockstep(ring, 1)
        self._model, self._waits, self._backlog = model, trainer.waits_for_action, trainer.backlog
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
        self._rewards, self._previous = _cells(ring.reward), _cells(ring.previous)
        self._next, self._terminated, self._truncated = map(
            _cells, (ring.next, ring.terminated, ring.truncated)
        )
        self._chosen: Any = _cells(ring.extras[CHOSEN]) if self._waits else None

    @property
    def _live(self) -> tuple[int, int, int, bool]:
        """What `observe` changes in the stream's tables."""
        return self._phase[0], self._frame[0], self._row[0], self._stepped[0]

    @_live.setter
    def _live(self, saved: tuple[int, int, int, bool]) -> None:
        self._phase[0], self._frame[0], self._row[0], self._stepped[0] = saved

    def fits(self) -> bool:
        streams = self._streams
        return (
            streams.index.leading == ()
            and streams.tables is self._tables
            and self._ring.layout == self._layout
        )

    def act(self, obs: Any) -> Any:
        """The action, or None if the call is declined."""
        core = self._core
        with core.calls.lock:
            if type(obs) not in WHOLE or core.calls.changes or not self.fits():
                return None
            obs, phase = int(obs), self._phase[0]
            if phase == ACTED or not 0 <= (state := obs - self._first_state) < self._states:
                return None
            if phase == CLOSED:
                self._frame[0], self._row[0], self._stepped[0] = obs, LOST, False
                self._return[0] = 0.0
            elif obs != self._frame[0]:
                return None
            elif self._waits:
                return core.calls.run(self._act_and_learn, state)
            before = core.rng.bit_generator.state
            try:
                self._choose(state)
                return self._action[0]
            except BaseException:
                self._phase[0], core.rng.bit_generator.state = phase, before
                raise

    def _choose(self, state: int) -> int:
        model, rng, now = self._model, self._core.rng, self._core.progress.scheduled()
        choice: int = ONE.choose(model.algorithm.explore(model.tables, state, now, rng), None, rng)
        self._pending[0], self._phase[0] = choice + self._first_action, ACTED
        return choice

    def _act_and_learn(self, state: int) -> Any:
        """The step before this one has been waiting for the action."""
        ring, backlog = self._ring, self._backlog
        before = self._previous[slot := self._row[0] % ring.capacity]
        if backlog.consumed != ring.head or backlog.waiting.tolist() != [before]:
            return None
        undo.note(self._phase, 0, OPEN)
        undo.note(self._chosen, slot, 0)
        undo.keep_generator(self._core.rng)
        choice = self._choose(state)
        self._chosen[slot] = choice + 1
        backlog.clear()
        self._learn(before % ring.capacity, False, state, choice)
        return self._action[0]

    def observe(self, obs: Any, reward: Any, terminated: Any, truncated: Any) -> bool:
        """Whether the step was stored, and learned from if that is due."""
        if not (type(obs) in WHOLE and type(terminated) in FLAGS and type(truncated) in FLAGS):
            return False
        reward = plain_reward(reward, self._reward_limit)
        if reward is None or self._phase[0] != ACTED or not self.fits():
            return False
        ring, backlog, progress, obs = self._ring, self._backlog, self._core.progress, int(obs)
        if backlog.consumed != ring.head or len(backlog.waiting) or progress.unshared:
            return False
        state, starting, lockstep = obs - self._first_state, not self._stepped[0], self._lockstep
        row = ring.head if starting else self._row[0]
        if not (0 <= state < self._states and lockstep.has_room(row, row)):
            return False

        undo.note(self, "_live", (ACTED, self._frame[0], self._row[0], not starting))
        if starting:
            self._write_frame(self._frame[0], row)
        successor, slot = self._write_frame(obs, row), row % ring.capacity
        undo.note(self._next, slot, row)
        self._actions[slot], self._rewards[slot] = self._pending[0], reward
        self._terminated[slot], self._truncated[slot] = terminated, truncated
        self._next[slot] = self._row[0] = successor
        self._frame[0], self._stepped[0] = obs, True
        self._phase[0] = CLOSED if terminated or truncated else OPEN
        progress.steps += 1
        backlog.consumed = ring.head
        if self._waits and not (terminated or truncated):
            backlog.waiting = np.array([row])
            ring.pin(row)
        else:
            self._learn(slot, bool(terminated), state, NO_ACTION)
        return True

    def _write_frame(self, obs: int, previous: int) -> int:
        """A new row that has no step yet. Returns its id."""
        slot = (row := self._ring.claim(1)) % self._ring.capacity
        self._observations[slot], self._previous[slot], self._next[slot] = obs, previous, row
        if self._waits:
            self._chosen[slot] = 0
        return row

    def _learn(self, slot: int, terminated: bool, next_state: int, next_action: int) -> None:
        step = Experience(
            self._observations[slot] - self._first_state,
            self._actions[slot] - self._first_action,
            self._rewards[slot],
            terminated,
            next_state,
            next_action,
            None,
            None,
        )
        self._core.metrics = self._trainer.learn_step(step)
