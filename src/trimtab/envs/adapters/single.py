"""The adapter for one Gymnasium environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Env

from trimtab.envs.adapters.base import Adapter, Outcome, take_over
from trimtab.envs.adapters.batches import InNumPy
from trimtab.envs.statistics import open_return, recorded_return
from trimtab.errors import ContractError
from trimtab.spaces.arguments import as_array, read_cost
from trimtab.spaces.spec import Array

_NUMBER = float, int, np.generic


class SingleAdapter(Adapter):
    """One stream, with no leading axis."""

    env: Env[Any, Any]

    def __init__(self, env: Env[Any, Any]) -> None:
        self.env, self._calls = env, InNumPy(env)
        self.width = self.live = 1
        self.ragged = False
        self.ids = None
        self.finished = []

    def reset(self, seed: int | None, *, named: bool = False) -> None:
        take_over(self.env, self)
        self._start_episode(seed)

    def step(self, action: Any, count: int) -> Outcome:
        self._last = observation, reward, terminated, truncated, _ = self._calls.step(action)
        if not isinstance(reward, _NUMBER) and as_array(reward, "reward").size != 1:
            raise ContractError(
                f"reward: expected one number, got shape {np.shape(reward)}. Combine several "
                "objectives into one. An environment of many copies needs `num_envs`, and spaces "
                "with a first axis of that length."
            )
        return observation, reward, terminated, truncated, None

    def advance(self) -> None:
        self.observation, reward, terminated, truncated, info = self._last
        # Summing a float32 reward as it comes would make the return float32 too.
        self._return += reward if isinstance(reward, float) else np.asarray(reward, float).item()
        self._length += 1
        if terminated or truncated:
            total = recorded_return(info, self._return, self._length)
            self.finished.append((0, total, self._length))
            self._start_episode(None)

    @property
    def info(self) -> Any:
        """Of the last step."""
        return self._last[4]

    def costs(self) -> Array | None:
        if not isinstance(info := self.info, Mapping) or "cost" not in info:
            return None
        return read_cost(np.squeeze(info["cost"]), (), 'info["cost"]')

    def return_so_far(self, stream: int) -> float:
        return open_return(self.env, self._return, stream)

    def _start_episode(self, seed: int | None) -> None:
        self.observation, _ = self._calls.reset(seed=seed)
        self._return = 0.0
        self._length = 0
