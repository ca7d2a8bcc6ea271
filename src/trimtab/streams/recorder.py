"""Holds each stream to the order of time, and keeps its action until the outcome comes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab import undo
from trimtab.data.ring import COST, LOST, Ring, Steps
from trimtab.learning.model import Model
from trimtab.learning.progress import Progress
from trimtab.spaces.actuator import at_rest
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaves
from trimtab.spaces.wide import put
from trimtab.streams import order
from trimtab.streams.index import Call
from trimtab.streams.streams import ACTED, CLOSED, OPEN, Streams
from trimtab.streams.writer import StepWriter


class Recorder:
    def __init__(self, problem: Problem, ring: Ring, model: Model, progress: Progress) -> None:
        self._problem, self._ring = problem, ring
        self._action_names = [f"action/{leaf.name}".rstrip("/") for leaf in problem.action.leaves]
        tables: dict[str, Any] = {
            "row": ((), np.int64),  # Of the newest frame, once the episode has a step.
            "stepped": ((), bool),
            "return": ((), np.float64),
            "next_carry": ((model.carry_size,), np.float32),
            "notes": ((model.notes_size,), np.float32),
        }
        if COST in ring.extras:
            tables[COST] = ((), np.float64)  # Of the episode so far.
        for name, leaf in zip(self._action_names, problem.action.leaves, strict=True):
            tables[name] = (leaf.shape, leaf.dtype)
        self.streams = Streams(problem, model.carry_size, "abandon()", tables)
        self.writer = StepWriter(self.streams, ring, model.normalizers, progress)

    def expect_act(self, call: Call, obs: Leaves, *, shared_moves: bool = False) -> Leaves:
        """Check that the streams may act on `obs`, and return the stacks that end with it."""
        starting, moved = order.check_act(self.streams, call, obs, shared_moves=shared_moves)
        if starting is not None:
            self._start(call, obs, starting)
        stacks = self.streams.stacks(call)
        for position in moved:
            stacks[position][:, -1] = obs[position]
        return stacks

    def resume(self, call: Call, obs: Leaves) -> None:
        """As `expect_act`, but a break in continuity starts a new episode."""
        going = self.streams.phase[call.slots] == OPEN
        for _, broken in order.breaks(self.streams, call, obs, going):
            self._truncate(call.only(broken))
            going &= ~broken
        self._start(call, obs, ~going)

    def _start(self, call: Call, obs: Leaves, starting: Array) -> None:
        slots, tables = self.streams.start(call, obs, starting), self.streams.tables
        tables["row"][slots], tables["stepped"][slots], tables["return"][slots] = LOST, False, 0.0
        if COST in tables:
            tables[COST][slots] = 0.0

    def acted(
        self,
        call: Call,
        action: Leaves,
        carry: Array | None,
        notes: Array | None,
        stacks: Leaves | None = None,
    ) -> None:
        """`stacks` are those of `expect_act`. A shared leaf is stored as it was acted on."""
        tables, slots = self.streams.tables, call.slots
        if stacks is not None and (shared := self._problem.shared):
            seen: list[Any] = stacks
            held: list[Any] = self.streams.frames
            if moved := {i: seen[i][:, -1] for i in shared if seen[i].values is not held[i].values}:
                self.amend(call, moved)
        self.streams.index.commit(call)
        undo.keep_items(self.streams.phase, slots)
        self.streams.phase[slots] = ACTED
        for name, values in zip(self._action_names, action, strict=True):
            put(tables[name], slots, values)
        if carry is not None:
            put(tables["next_carry"], slots, carry)
        if notes is not None:
            put(tables["notes"], slots, notes)

    def amend(self, call: Call, leaves: Mapping[int, Array]) -> None:
        """Replace some leaves, by position, of the frames that the streams are acting on."""
        ring, rows = self._ring, self.rows(call)
        held, first = rows >= ring.oldest, ~self.streams.tables["stepped"][call.slots]
        slots, starting = rows[held] % ring.capacity, call.only(first)
        self.streams.keep(call.slots)
        for position, values in leaves.items():
            frames = self.streams.frames[position]
            frames[call.slots, -1], frames[starting] = values, values[first, None]
            ring.amend(position, slots, values[held])

    def rows(self, call: Call) -> Array:
        """The row of each stream's newest frame, or `LOST` at an episode's start."""
        return self.streams.tables["row"][call.slots]

    def pending(self, call: Call) -> Leaves:
        return [self.streams.tables[name][call.slots] for name in self._action_names]

    def present(self, call: Call) -> Leaves:
        """The actions that wait for their outcomes, as the plant is given them."""
        if (actuator := self._problem.actuator) is None:
            return self.pending(call)
        return actuator.action(self.streams.newest(call), self.pending(call))

    def previous(self, call: Call) -> Leaves:
        """The actions before those. One that the store has lost is taken to be the present one."""
        if self._problem.actuator is not None:
            return self.streams.newest(call)[self.streams.given :]
        ring, rows = self._ring, self.rows(call)
        before, stepped = ring.reach(rows, 2), self.streams.tables["stepped"][call.slots]
        held = stepped & (before >= ring.oldest) & (ring.next[before % ring.capacity] == rows)
        previous = at_rest(self._problem.action, call.size)
        for values, present, stored in zip(
            previous, self.pending(call), ring.gather(ring.actions, before), strict=True
        ):
            values[stepped], values[held] = present[stepped], stored[held]
        return previous

    def record(self, call: Call, steps: Steps, lost: Array | None) -> None:
        """Store the pending actions, or `steps.action` if it has any, with their outcomes."""
        if call.size:
            tables, slots = self.streams.tables, call.slots
            carry, notes = tables["next_carry"][slots], tables["notes"][slots]
            self.writer.write(call, self._with_actions(call, steps), lost, carry, notes)

    def pass_over(self, call: Call, steps: Steps) -> None:
        """Move on as `record` does, from steps that the store has already."""
        streams, tables, slots = self.streams, self.streams.tables, call.slots
        streams.keep(slots)
        streams.push(call, self._with_actions(call, steps).next_obs)
        streams.carry[slots] = tables["next_carry"][slots]
        tables["row"][slots], tables["stepped"][slots] = LOST, True
        streams.phase[slots] = np.where(steps.terminated | steps.truncated, CLOSED, OPEN)
        if COST in tables:
            tables[COST][slots] += steps.cost

    def _with_actions(self, call: Call, steps: Steps) -> Steps:
        """As the learner's problem has them."""
        if (actuator := self._problem.actuator) is None:
            return steps if steps.action else steps._replace(action=self.pending(call))
        seen, done = self.streams.newest(call), steps.action or self.present(call)
        choice = actuator.choice(seen, done) if steps.action else self.pending(call)
        return steps._replace(action=choice, next_obs=[*steps.next_obs, *done])

    def abandon(self, ids: Any = None) -> None:
        self._truncate(self.streams.close(ids))

    def _truncate(self, slots: Array) -> None:
        self._ring.close(self.streams.tables["row"][slots])

    def restore(self, state: Mapping[str, Any], *, with_store: bool) -> None:
        self.streams.restore(state)
        if not with_store:
            self.streams.tables["row"][:] = LOST
