"""The adapter for one Gymnasium environment."""

from typing import Any

import numpy as np
from gymnasium import Env

from trimtab.envs.adapters.base import Adapter, Outcome, take_over


class SingleAdapter(Adapter):
    """One stream, with no leading axis."""

    env: Env[Any, Any]

    def __init__(self, env: Env[Any, Any]) -> None:
        self.env = env
        self.width = self.live = 1
        self.ragged = False
        self.ids = None
        self.finished = []

    def reset(self, seed: int | None, *, named: bool = False) -> None:
        take_over(self.env, self)
        self._start_episode(seed)

    def step(self, action: Any, count: int) -> Outcome:
        self._last = observation, reward, terminated, truncated, _ = self.env.step(action)
        return observation, reward, terminated, truncated, None

    def advance(self) -> None:
        self.observation, reward, terminated, truncated, _ = self._last
        # Summing a float32 reward as it comes would make the return float32 too.
        self._return += reward if isinstance(reward, float) else np.asarray(reward, float).item()
        self._length += 1
        if terminated or truncated:
            self.finished.append((0, self._return, self._length))
            self._start_episode(None)

    def return_so_far(self, stream: int) -> float:
        return self._return

    def release(self) -> None:
        pass

    def _start_episode(self, seed: int | None) -> None:
        self.observation, _ = self.env.reset(seed=seed)
        self._return = 0.0
        self._length = 0
