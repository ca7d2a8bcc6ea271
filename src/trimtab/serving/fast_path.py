"""A client's fast path: plainly valid calls of unnamed streams that are all in mid-episode.

As the agent's does, it works on bytes, leaves the state that the general path would, and declines
any other call before changing anything.
"""

import math
from operator import or_
from typing import Any

import numpy as np

from trimtab import undo
from trimtab.serving import wire
from trimtab.serving.holdings import Holdings
from trimtab.spaces.plain import PlainReader, bytes_of, flag_check, presenter, reward_check
from trimtab.spaces.spec import Shape
from trimtab.streams.call_checker import CallChecker
from trimtab.streams.streams import ACTED, CLOSED, OPEN

_MOST_STREAMS = 256


def open_fast_path(holdings: Holdings, checker: CallChecker) -> "FastPath | None":
    problem, leading = checker.problem, holdings.streams.index.leading
    if leading is None or problem.shared or problem.limits_cost:
        return None
    # Several streams' newest frames lie together only if they are the whole of their stacks.
    most = _MOST_STREAMS if problem.frame_stack == 1 else 1
    return FastPath(holdings, checker, leading) if math.prod(leading) <= most else None


class FastPath:
    def __init__(self, holdings: Holdings, checker: CallChecker, leading: Shape) -> None:
        self._streams = streams = holdings.streams
        self._tables, self._leading, size = streams.tables, leading, math.prod(leading)
        self._read = PlainReader(checker.problem, checker.observations, leading).read
        self._reward, self._flag = reward_check(leading, checker.reward_limit), flag_check(leading)
        ours = slice(0, size)
        self._action = presenter(checker.problem.action, leading, holdings.present(ours))
        self._present = list(map(bytes_of, holdings.present(ours)))
        self._previous = list(map(bytes_of, holdings.previous(ours)))
        self._phase, self._ready, self._state = (
            bytes_of(streams.tables[name][ours]) for name in ("phase", "ready", "state")
        )
        self._stacks = [bytes_of(frames[ours]) for frames in streams.frames]
        self._newest = [bytes_of(frames[ours, -1]) for frames in streams.frames]
        self._changing = [self._phase, self._ready, self._state]
        self._changing += [*self._present, *self._previous, *self._stacks]
        self._open, self._acted, self._true = (bytes([x]) * size for x in (OPEN, ACTED, True))
        self._slots = np.arange(size, dtype=wire.SLOT).tobytes()

    @property
    def _live(self) -> list[bytes]:
        return list(map(bytes, self._changing))

    @_live.setter
    def _live(self, values: list[bytes]) -> None:
        for table, content in zip(self._changing, values, strict=True):
            table[:] = content

    def fits(self) -> bool:
        return self._streams.index.leading == self._leading and self._streams.tables is self._tables

    def act(self, obs: Any) -> Any:
        """The action that came with the last reply, or None if the call is declined."""
        if self._phase != self._open or self._ready != self._true or not self.fits():
            return None
        if self._read(obs) != list(map(bytes, self._newest)):
            return None
        action, self._phase[:] = self._action(), self._acted
        return action

    def request(
        self, obs: Any, reward: Any, terminated: Any, truncated: Any, serial: int
    ) -> wire.Observe | None:
        """What an `observe` is to send, or None if it is declined."""
        if self._phase != self._acted or not self.fits() or (leaves := self._read(obs)) is None:
            return None
        reward, terminated = self._reward(reward), self._flag(terminated)
        if reward is None or terminated is None or (truncated := self._flag(truncated)) is None:
            return None
        return wire.Observe(
            self._slots, leaves, reward, terminated, truncated, None, None, None, serial
        )

    def step(self, request: wire.Observe, chosen: wire.Chosen | None) -> None:
        undo.note(self, "_live", live := self._live)
        present = live[3 : 3 + len(self._present)]
        state, ready, action = chosen or (live[2], live[1], present)
        phase = bytes(
            CLOSED if end else OPEN for end in map(or_, request.terminated, request.truncated)
        )
        stacks = [
            bytes(x[len(frame) :]) + frame
            for x, frame in zip(self._stacks, request.obs, strict=True)
        ]
        self._live = [phase, ready, state, *action, *present, *stacks]
