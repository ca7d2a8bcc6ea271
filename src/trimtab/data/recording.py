"""Rings that never wrap: over arrays that exist, or filled one episode after another."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
from gymnasium import Space

from trimtab.data.ring import COST, Ring, Steps
from trimtab.errors import ContractError
from trimtab.files.large import allocate
from trimtab.spaces.arguments import flatten_flag, read_flag, read_reward
from trimtab.spaces.reader import Reader
from trimtab.spaces.spec import Array, Leaves, Spec


class GivenRing(Ring):
    """A ring that keeps its rows in the given arrays, which may be mapped from a file.

    `arrays` are the observation's leaves, and then as many of the other columns as are given.
    `shared` has the values of the leaves, by position, whose arrays are indices into those.
    """

    def __init__(
        self,
        observation: Spec,
        action: Spec,
        arrays: Leaves,
        shared: Mapping[int, Array] | None = None,
        costs: Array | None = None,
    ) -> None:
        shared = shared or {}
        super().__init__(observation, action, 0, {COST: int(costs is not None)}, shared)
        rows, columns = len(arrays[0]), {}
        for (name, empty), given in zip_longest(self.columns.items(), arrays):
            given = costs if name == f"extras/{COST}" else given
            shape = (rows, *empty.shape[1:])
            if given is not None and (given.shape, given.dtype) != (shape, empty.dtype):
                raise ValueError(
                    f"{name} is {given.dtype} {given.shape}, not {empty.dtype} {shape}"
                )
            columns[name] = np.zeros(shape, empty.dtype) if given is None else given
        self._adopt(columns)
        for column, position in zip(self.shared.values(), sorted(shared), strict=True):
            column.adopt(shared[position])


class Recording:
    """`rows` is the most that it must hold: one for each step, and one more for each episode."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], rows: int) -> None:
        observation, action = Spec(observation_space, "observation"), Spec(action_space, "action")
        self.ring = GivenRing(
            observation, action, allocate(observation, rows) + allocate(action, rows)
        )
        self._observations, self._actions = Reader(observation), Reader(action)

    def start(self, obs: Any) -> None:
        """Begin an episode."""
        reading = self._observations.read(obs)
        if reading.leading:
            raise ContractError(f"observation: expected one, got {reading.leading} of them.")
        self._make_sure_of(1)
        self.ring.begin(reading.arrays)

    def add(self, action: Any, reward: Any, terminated: Any, truncated: Any, next_obs: Any) -> None:
        """The episode's next step, or with a leading axis its next several."""
        ring, chosen = self.ring, self._actions.read(action)
        leading = chosen.leading
        died = flatten_flag(read_flag(terminated, "terminated"), leading, "terminated")
        cut = flatten_flag(read_flag(truncated, "truncated"), leading, "truncated")
        if (early := (died | cut)[:-1]).any():
            raise ContractError(f"step {early.argmax()} ends the episode, and more steps follow.")
        frames = self._observations.read(next_obs, died.reshape(leading))
        if frames.leading != leading:
            raise ContractError(f"{leading} actions are followed by {frames.leading} observations.")
        steps = Steps(chosen.arrays, read_reward(reward, leading), died, cut, frames.arrays)
        self._make_sure_of(len(died))
        ring.advance(ring.head - 1 + np.arange(len(died)), steps)
        if frames.lost is not None:
            for column in ring.observations:
                column[ring.head - 1] = column[ring.head - 2]

    def _make_sure_of(self, rows: int) -> None:
        if self.ring.head + rows > self.ring.capacity:
            raise ContractError("there are more steps than were declared.")
