"""The episodes of a loop that the host owns."""

from typing import Any

import numpy as np

from trimtab.agent.agent import Agent, core_of
from trimtab.runs.progress import Episode
from trimtab.spaces.spec import Array
from trimtab.streams.streams import CLOSED


class Tally:
    """The return and length so far of each stream's episode, and the `finished` ones."""

    def __init__(self, unfinished: set[int]) -> None:
        self._begun_unseen = unfinished
        self._by_position = np.zeros((2, 0))
        self._by_id: dict[int, tuple[float, int]] = {}
        self.finished: list[Episode] = []

    def add(self, ids: Any, reward: Any, terminated: Any, truncated: Any) -> None:
        """A step, as the agent has accepted it."""
        if ids is None and isinstance(reward, float):
            self._add_one(0, reward, terminated or truncated)  # without the cost of arrays
        else:
            self._add_many(ids, np.ravel(reward), np.ravel(np.logical_or(terminated, truncated)))

    def _add_many(self, ids: Any, rewards: Array, ended: Array) -> None:
        if ids is not None:
            flags = np.broadcast_to(ended, rewards.shape)
            for stream, reward, end in zip(np.ravel(ids).tolist(), rewards, flags, strict=True):
                self._add_one(stream, float(reward), end)
        elif len(rewards) == 1:
            self._add_one(0, float(rewards[0]), bool(ended[0]))
        elif len(rewards):
            if self._by_position.shape[1] != len(rewards):
                self._by_position = np.zeros((2, len(rewards)))
            returns, lengths = self._by_position
            returns += rewards
            lengths += 1
            if np.count_nonzero(ended):
                for stream in np.flatnonzero(np.broadcast_to(ended, rewards.shape)).tolist():
                    self._finish(stream, float(returns[stream]), int(lengths[stream]))
                    returns[stream] = lengths[stream] = 0

    def _add_one(self, stream: int, reward: float, ended: bool) -> None:
        total, length = self._by_id.pop(stream, (0.0, 0))
        if ended:
            self._finish(stream, total + reward, length + 1)
        else:
            self._by_id[stream] = total + reward, length + 1

    def _finish(self, stream: int, total: float, length: int) -> None:
        if stream not in self._begun_unseen:
            self.finished.append((stream, total, length))
        self._begun_unseen.discard(stream)

    def drop(self, ids: Any) -> None:
        if ids is None:
            self._begun_unseen, self._by_position, self._by_id = set(), np.zeros((2, 0)), {}
            return
        for stream in np.ravel(ids).tolist():
            self._begun_unseen.discard(stream)
            self._by_id.pop(stream, None)
            if 0 <= stream < self._by_position.shape[1]:
                self._by_position[:, stream] = 0


def unfinished(agent: Agent) -> set[int]:
    """The streams that a checkpoint left in mid-episode: their ids, or else their positions."""
    state = core_of(agent).acting.streams.state()
    slots, index = np.flatnonzero(state["tables"]["phase"] != CLOSED), state["roster"]
    return set((index["ids"][slots] if index["named"] else slots).tolist())
