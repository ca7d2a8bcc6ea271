"""The fast path through `act` and `observe`, for the calls that nearly every loop makes.

With few streams, the general path's time goes on the fixed cost of many small NumPy calls. This
one serves unnamed streams that move in lockstep: all start an episode or none does, so their rows
in the ring are consecutive, and each column is one copy of bytes. One stream always moves so.

It recognises a call that is plainly valid, and then leaves exactly the state that the general
path would. Any other call it declines before changing anything, and has nothing to say about it:
every conversion, warning and error is the general path's. It keeps no state of its own, so the
two can take turns freely.
"""

import math
import threading
from collections.abc import Mapping
from operator import or_
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from trimtab import undo
from trimtab.agent import calls
from trimtab.agent.core import Core
from trimtab.agent.table_fast_path import TableFastPath
from trimtab.algorithms.base import Mode
from trimtab.data.lockstep import Lockstep
from trimtab.data.ring import LOST
from trimtab.engines.tables.tables import TableModel
from trimtab.engines.tables.trainer import TableTrainer
from trimtab.learning.model import ActBuffers, Chooser, Model
from trimtab.spaces.plain import (
    PlainReader,
    bytes_of,
    flag_check,
    presenter,
    range_test,
    reward_check,
)
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaves, Shape
from trimtab.streams.call_checker import CallChecker
from trimtab.streams.index import Call
from trimtab.streams.streams import ACTED, CLOSED, OPEN

# Beyond this the general path's fixed cost is a small part of a call, and lockstep is rare.
_MOST_STREAMS = 256
_ALL = slice(None)


def has_fast_path(core: Core) -> bool:
    if core.problem.shared or core.problem.actuator or core.model.normalizers.costs:
        return False
    return all(table.flags.c_contiguous for table in core.acting.streams.tables.values())


def open_fast_path(core: Core) -> "FastPath | TableFastPath | None":
    """A fast path for the streams that have just acted, if they can have one."""
    leading = core.acting.streams.index.leading
    problem, model, trainer = core.problem, core.model, core.trainer
    if leading is None or not has_fast_path(core):
        return None
    # Several streams' newest frames lie together only if they are the whole of their stacks.
    if math.prod(leading) > (_MOST_STREAMS if problem.frame_stack == 1 else 1):
        return None
    textbook = (
        all(isinstance(spec.space, Discrete) for spec in (problem.observation, problem.action))
        and (leading, problem.frame_stack, problem.mask) == ((), 1, None)
        and core.auto_update
    )
    if textbook and isinstance(model, TableModel) and model.numbers_states:
        assert isinstance(trainer, TableTrainer)
        return TableFastPath(core, model, trainer)
    return FastPath(core, leading)


class FastPath:
    """Works on the bytes of the streams' tables and of the ring, for as long as it `fits`.

    A caller that keeps track of named streams may give the `first` of their slots.
    """

    def __init__(self, core: Core, leading: Shape, first: int = 0) -> None:
        problem, streams, size = core.problem, core.acting.streams, math.prod(leading)
        self._core, self._ring, self._streams = core, core.ring, streams
        self._leading, self._size, self._depth = streams.index.leading, size, problem.frame_stack
        self._tables, self._layout = streams.tables, core.ring.layout
        self._lockstep = Lockstep(core.ring, size)
        self._call = Call(slice(first, first + size), size, leading, None)

        self._read = PlainReader(problem, core.checker.observations, leading).read
        self._reward = reward_check(leading, core.checker.reward_limit)
        self._flag = flag_check(leading)

        ours = {name: table[self._call.slots] for name, table in streams.tables.items()}
        self._action = [table for name, table in ours.items() if name.split("/")[0] == "action"]
        stacks, seen = streams.stacks(self._call), streams.newest(self._call)
        self._seen, self._writer = [seen], core.acting.writer
        buffers = ActBuffers(stacks, ours["carry"], self._action, ours["next_carry"], ours["notes"])
        self._choose = core.model.chooser("explore", buffers)
        self._present = presenter(problem.action, leading, self._action)

        self._row_array = ours["row"]
        self._phase, self._rows, self._stepped, self._returns = (
            bytes_of(ours[name]) for name in ("phase", "row", "stepped", "return")
        )
        self._carry, self._next_carry, self._notes = map(
            bytes_of, (buffers.carry, buffers.next_carry, buffers.notes)
        )
        self.pending = list(map(bytes_of, self._action))
        self._stacks, self._newest = list(map(bytes_of, stacks)), list(map(bytes_of, seen))
        self._row_ids = self._rows.cast("q")
        self._closed, self._open, self._acted = (bytes([x]) * size for x in (CLOSED, OPEN, ACTED))
        self._false, self._true = bytes(size), bytes([True]) * size
        self._lost = np.full(size, LOST, np.int64).tobytes()
        self._changing = [self._phase, self._rows, self._stepped, self._carry, *self._stacks]

    @property
    def _live(self) -> list[bytes]:
        """What `observe` changes in the streams' tables."""
        return list(map(bytes, self._changing))

    @_live.setter
    def _live(self, saved: list[bytes]) -> None:
        for table, values in zip(self._changing, saved, strict=True):
            table[:] = values

    def fits(self) -> bool:
        streams = self._streams
        return (
            streams.index.leading == self._leading
            and streams.tables is self._tables
            and self._ring.layout == self._layout
        )

    def act(self, obs: Any) -> Any:
        """The action, or None if the call is declined."""
        core = self._core
        with core.calls.lock:
            phase = self._phase.tobytes()
            if phase not in (self._open, self._closed) or core.calls.changes or not self.fits():
                return None
            if (leaves := self._read(obs)) is None:
                return None
            if phase == self._closed:
                self._start(leaves)
            elif leaves != list(map(bytes, self._newest)):
                return None
            if core.trainer.waits_for_action:
                return core.calls.run(self._choose_and_learn, phase)
            # Until this one statement nothing that counts has changed, so there is nothing to undo.
            _, self._phase[:] = self._choose(core.progress.now(), core.rng), self._acted
            return self._present()

    def _choose_and_learn(self, phase: bytes) -> Any:
        core = self._core
        undo.note(self._phase, _ALL, phase)
        undo.keep_generator(core.rng)
        self._choose(core.progress.now(), core.rng)
        self._phase[:] = self._acted
        core.trainer.acted(self._row_array, self._action)
        calls.after_choice(core)
        return self._present()

    def _start(self, leaves: list[bytes]) -> None:
        for position, stack in enumerate(self._stacks):
            stack[:] = leaves[position] * self._depth
        self._carry[:], self._returns[:] = bytes(len(self._carry)), bytes(len(self._returns))
        self._rows[:], self._stepped[:] = self._lost, self._false

    def observe(self, obs: Any, reward: Any, terminated: Any, truncated: Any) -> bool:
        """Whether the step was stored. If not, the call is declined."""
        if self._phase.tobytes() != self._acted or not self.fits():
            return False
        core, lockstep = self._core, self._lockstep
        starting = self._stepped.tobytes() == self._false
        if starting:
            first = needed = self._ring.head
        else:
            first = self._row_ids[0]
            needed = first if self._depth == 1 else lockstep.reach(first, self._depth)
            if self._size > 1 and self._rows.tobytes() != lockstep.rows(first):
                return False
        if not lockstep.has_room(first, needed) or (leaves := self._read(obs)) is None:
            return False
        reward, terminated = self._reward(reward), self._flag(terminated)
        if reward is None or terminated is None or (truncated := self._flag(truncated)) is None:
            return False

        undo.note(self, "_live", list(map(bytes, self._changing)))
        if core.model.normalizers.active:
            self._writer.account(self._seen, np.frombuffer(reward), self._call)
        else:
            core.progress.count(self._size)
        if self._writer.pins:
            self._ring.pin(needed)
        step = (*self.pending, reward, terminated, truncated)
        successors = lockstep.write(first, self._newest if starting else None, step, leaves)
        if self._notes:
            lockstep.annotate(first, "notes", self._notes)
        if self._carry:
            self._carry[:] = self._next_carry
            lockstep.annotate(self._ring.head - self._size, "memory", self._carry)
        self._rows[:], self._stepped[:] = successors, self._true
        self._push(leaves)
        if terminated == truncated == self._false:
            self._phase[:] = self._open
        else:
            ended = map(or_, terminated, truncated)
            self._phase[:] = bytes(CLOSED if end else OPEN for end in ended)
        calls.after_step(core)
        return True

    def _push(self, leaves: list[bytes]) -> None:
        for position, stack in enumerate(self._stacks):
            kept = len(stack) - len(leaves[position])
            if kept:
                stack[:kept] = stack[-kept:]
            stack[kept:] = leaves[position]


class QueryFastPath:
    """The same for `predict` and `Policy.act`, on one observation that needs no history."""

    def __init__(
        self,
        problem: Problem,
        checker: CallChecker,
        model: Model,
        familiar: Mapping[int, Array] | None = None,
    ) -> None:
        """It declines an observation beyond the `familiar` limits."""
        has_history = model.remembers or problem.frame_stack > 1
        self._open = not (has_history or problem.shared or problem.actuator)
        self._within = [
            (
                position,
                range_test(ends.shape[1:], problem.observation.leaves[position].dtype, *ends),
            )
            for position, ends in (familiar or {}).items()
        ]
        self._model, self._lock = model, threading.RLock()
        self._read = PlainReader(problem.outer, checker.for_actor, ()).read
        carry, next_carry = np.zeros((2, 1, model.carry_size), np.float32)
        stacks, action = problem.observation.zeros(1, 1), problem.action.zeros(1)
        self._buffers = ActBuffers(stacks, carry, action, next_carry, np.zeros((1, 0), np.float32))
        self._frames = list(map(bytes_of, stacks))
        self._choosers: dict[Mode, Chooser] = {}
        self._present = presenter(problem.action, (), action)

    def act(self, obs: Any, mode: Mode, now: Mapping[str, float], rng: np.random.Generator) -> Any:
        """The action, or None if the call is declined."""
        if not self._open or (leaves := self._read(obs)) is None:
            return None
        for position, test in self._within:
            if not test(leaves[position]):
                return None
        with self._lock:  # Threads may share a policy, and there is one set of buffers.
            for position, frame in enumerate(self._frames):
                frame[:] = leaves[position]
            if mode not in self._choosers:
                self._choosers[mode] = self._model.chooser(mode, self._buffers)
            self._choosers[mode](now, rng)
            return self._present()

    def last_action(self) -> Leaves:
        return [leaf.copy() for leaf in self._buffers.action]
