"""The agent's fast path for one named stream, whose request has come alone."""

from collections.abc import Iterable

import numpy as np

from trimtab.agent.core import Core
from trimtab.agent.fast_path import FastPath
from trimtab.errors import ContractError
from trimtab.serving import wire
from trimtab.spaces.plain import bytes_of

TOTAL, LENGTH, ROUND = "served/total", "served/length", "served/round"
"""The server's own tables: an episode's return and length, and when its action was chosen."""


class OneStream:
    """`layout` names the tables that its client holds."""

    def __init__(self, core: Core, stream: int, slot: int, layout: Iterable[str]) -> None:
        self._core, self._stream, self._slot = core, stream, slot
        self._path, streams = FastPath(core, (1,), slot), core.acting.streams
        ours = {name: bytes_of(table[slot : slot + 1]) for name, table in streams.tables.items()}
        self._index, self._state = streams.index, [ours[name] for name in layout]
        self.total, self.length, self.round = (ours[x].cast("d") for x in (TOTAL, LENGTH, ROUND))

    def fits(self) -> bool:
        ids = self._index.ids
        return self._slot < len(ids) and ids[self._slot] == self._stream and self._path.fits()

    def step(self, request: wire.Observe, rounds: int) -> wire.Chosen | None:
        """Store the step, and choose the next action. None if it is declined."""
        spec, reward = self._core.problem.observation, np.frombuffer(request.reward)
        obs = spec.nest(wire.as_leaves(request.obs, spec, 1))
        terminated, truncated = any(request.terminated), any(request.truncated)
        if not self._core.calls.run(self._path.observe, obs, reward, terminated, truncated):
            return None
        self.total[0] += reward.item()
        self.length[0] += 1
        self.round[0] = rounds
        try:
            ready = not (terminated or truncated) and self._path.act(obs) is not None
        except ContractError:  # The client's `act` will be told of it.
            ready = False
        action = list(map(bytes, self._path.pending))
        return wire.Chosen(b"".join(self._state), bytes([ready]), action)
