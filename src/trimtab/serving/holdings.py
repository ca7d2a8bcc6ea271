"""What a client holds of its streams: enough to check its calls, and for a server to go on from."""

from typing import Any

import numpy as np

from trimtab import undo
from trimtab.data.ring import Steps
from trimtab.serving import wire
from trimtab.spaces.actuator import at_rest
from trimtab.spaces.problem import Problem
from trimtab.spaces.shared import distinct
from trimtab.spaces.spec import Array, Leaves
from trimtab.streams.index import Call
from trimtab.streams.streams import ACTED, CLOSED, OPEN, Streams

Slots = slice | Array


class Holdings:
    """Beside its frames, a stream has its last two actions and the server's `state` of it.

    One that is `ready` has been sent the action that its next `act` is to give.
    """

    def __init__(self, problem: Problem, state_bytes: int) -> None:
        forms = [(leaf.shape, leaf.dtype) for leaf in problem.action.leaves]
        self._present, self._previous = (
            [f"{when}/{i}" for i in range(len(forms))] for when in ("present", "previous")
        )
        tables: dict[str, Any] = dict(zip(self._present + self._previous, forms * 2, strict=True))
        tables |= {"state": ((state_bytes,), np.uint8), "ready": ((), bool)}
        self._problem, self.streams = problem, Streams(problem, 0, "abandon()", tables)

    def present(self, slots: Slots) -> Leaves:
        """These may be views, and so may those of `previous`."""
        return [self.streams.tables[name][slots] for name in self._present]

    def previous(self, slots: Slots) -> Leaves:
        return [self.streams.tables[name][slots] for name in self._previous]

    def _put(self, names: list[str], slots: Slots, action: Leaves) -> None:
        for name, values in zip(names, action, strict=True):
            self.streams.tables[name][slots] = values

    def start(self, call: Call, obs: Leaves, starting: Array) -> None:
        slots = self.streams.start(call, obs, starting)
        self.streams.tables["ready"][slots] = False
        self._put(self._previous, slots, at_rest(self._problem.action, 1))

    def take(self, slots: Slots, chosen: wire.Chosen) -> None:
        tables, size = self.streams.tables, len(chosen.ready)
        self.streams.keep(slots)
        tables["state"][slots] = np.frombuffer(chosen.state, np.uint8).reshape(size, -1)
        tables["ready"][slots] = np.frombuffer(chosen.ready, bool)
        self._put(self._present, slots, wire.as_leaves(chosen.action, self._problem.action, size))

    def acted(self, call: Call, obs: Leaves, moved: list[int]) -> None:
        """`moved` are the shared leaves that are not as they were observed."""
        streams = self.streams
        for position in moved:
            streams.frames[position][call.slots, -1] = obs[position]
        streams.index.commit(call)
        undo.keep_items(streams.phase, call.slots)
        streams.phase[call.slots] = ACTED

    def step(self, call: Call, steps: Steps, chosen: wire.Chosen | None) -> None:
        streams, slots = self.streams, call.slots
        streams.keep(slots)
        self._put(self._previous, slots, steps.action or self.present(slots))
        streams.push(call, steps.next_obs)
        streams.phase[slots] = np.where(steps.terminated | steps.truncated, CLOSED, OPEN)
        if chosen is not None:
            self.take(slots, chosen)

    def held(self) -> list[wire.Held]:
        """The open streams."""
        slots = np.flatnonzero(self.streams.phase != CLOSED)
        stacks: list[Any] = [self.streams.frames[i][slots] for i in self._problem.shared]
        first, group = distinct([np.zeros_like(slots), *(x for y in stacks for x in y.index.T)])
        return [self._held(slots[group == number]) for number in range(len(first))]

    def _held(self, slots: Array) -> wire.Held:
        streams = self.streams
        frames = [
            wire.as_bytes([leaf[slots, age] for leaf in streams.frames], self._problem.shared)
            for age in range(streams.depth)
        ]
        return wire.Held(wire.numbers(slots), frames, streams.tables["state"][slots].tobytes())
