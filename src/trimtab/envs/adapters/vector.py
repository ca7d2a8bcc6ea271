"""The adapter for Gymnasium's vector environments, in each autoreset mode."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from trimtab.envs.adapters.base import Adapter, Outcome, take_over
from trimtab.envs.adapters.batches import InNumPy, batched_info, copied, put_rows, rows_of
from trimtab.envs.adapters.finals import SameStep
from trimtab.envs.statistics import open_return, recorded_return
from trimtab.errors import ConfigError, ContractError, warn
from trimtab.spaces.arguments import flatten_flag, read_cost, read_flag, read_reward
from trimtab.spaces.spec import Array


class VectorAdapter(Adapter):
    """One stream for each sub-environment.

    Under next-step autoreset, a sub-environment spends the call after an episode's end on its
    reset. That is no transition, so its stream is not live for that call. A plain `SyncVectorEnv`
    is reset at once instead: whole calls are an agent's fastest. A wrapper may not allow that.
    """

    env: VectorEnv[Any, Any, Any]

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env = env
        self.width = env.num_envs
        self.finished = []
        self._mode = _autoreset_mode(env)
        self.ragged = self._mode is AutoresetMode.NEXT_STEP and type(env) is not SyncVectorEnv
        self._all = np.arange(self.width)
        self._resetting = self._all[:0]
        self._plain = SameStep(env) if self._mode is AutoresetMode.SAME_STEP else InNumPy(env)
        if isinstance(self._plain, SameStep) and self._plain.may_lose_finals:
            self.unseen = self._all[:0]

    def reset(self, seed: int | None, *, named: bool = False) -> None:
        take_over(self.env, self)
        self.observation, _ = self._plain.reset(seed=seed)
        self.live = self.width
        self.ids = self._all if named or self.ragged or self.unseen is not None else None
        self._returns = np.zeros(self.width)
        self._calls = 0
        self._started = np.zeros(self.width, np.int64)

    def step(self, action: Any, count: int) -> Outcome:
        if self.live == self.width:
            self._action = action
        elif self.live:  # The others ignore their action, but it must lie in the space.
            self._action = copied(self._action)
            put_rows(self._action, self.ids, action)
        observation, reward, terminated, truncated, info = self._plain.step(self._action)
        if not np.shape(reward) == np.shape(terminated) == np.shape(truncated) == (self.width,):
            reward = read_reward(reward, (self.width,))
            terminated = flatten_flag(
                read_flag(terminated, "terminated"), reward.shape, "terminated"
            )
            truncated = flatten_flag(read_flag(truncated, "truncated"), reward.shape, "truncated")
        ended = np.logical_or(terminated, truncated)
        if count < self.live and self.ids is not None:
            ended[self.ids[count] :] = False
        (self._ended,) = ended.nonzero()
        self._next, self._reward, self._step_info = observation, reward, info
        if self.unseen is not None:
            self.unseen = self._all[:0]
        if self._ended.size:
            self._info = batched_info(self.env, info)
            observation = self._true_successor(observation, terminated)
        if count == self.width or self.ids is None:
            return observation, reward, terminated, truncated, self.ids
        ids = self.ids[:count]
        observation, reward, terminated, truncated = rows_of(
            (observation, reward, terminated, truncated), ids
        )
        return observation, reward, terminated, truncated, ids

    def advance(self) -> None:
        self._calls += 1
        self._returns += self._reward
        if self.live < self.width:
            self._restart(self._resetting)
            self.live, self.ids = self.width, self._all
        self.observation = self._next
        ended = self._ended
        if not ended.size:
            return
        returns, lengths = self._returns[ended], self._calls - self._started[ended]
        for stream, own, length in zip(
            ended.tolist(), returns.tolist(), lengths.tolist(), strict=True
        ):
            self.finished.append((stream, recorded_return(self._info, own, length, stream), length))
        del self._info
        self._restart(ended)
        if self._mode is AutoresetMode.SAME_STEP:
            return
        mask = np.zeros(self.width, bool)
        mask[ended] = True
        if not self.ragged:
            self.observation, _ = self._plain.reset(options={"reset_mask": mask})
        else:
            self._resetting, self.ids = ended, self._all[~mask]
            self.live = len(self.ids)
            self.observation = rows_of(self._next, self.ids)

    def costs(self) -> Array | None:
        info = batched_info(self.env, self._step_info)
        costs, given = np.zeros(self.width), np.zeros(self.width, bool)
        # Where a copy restarts within the step, the step's own info is the final one.
        for part, streams in ((info, self._all), (info.get("final_info"), self._ended)):
            if isinstance(part, Mapping) and "cost" in part:
                has = np.isin(self._all, streams) & part.get("_cost", True)
                costs[has] = read_cost(part["cost"], (self.width,), 'info["cost"]')[has]
                given |= has
        return costs if given[self._all if self.ids is None else self.ids].all() else None

    def return_so_far(self, stream: int) -> float:
        return open_return(self.env, float(self._returns[stream]), stream)

    def release(self) -> None:
        self._plain.release()

    def _restart(self, streams: Array) -> None:
        self._returns[streams] = 0
        self._started[streams] = self._calls

    def _true_successor(self, observation: Any, terminated: Any) -> Any:
        finals = self._info.get("final_obs")
        if (finals is not None) != (self._mode is AutoresetMode.SAME_STEP):
            raise ContractError(
                f"the vector environment's autoreset mode is {self._mode.value}, but an episode "
                f'ended {"without" if finals is None else "with"} info["final_obs"], which goes '
                'with SameStep alone. Correct its metadata["autoreset_mode"].'
            )
        if not isinstance(self._plain, SameStep):
            return observation
        successor, self.unseen = self._plain.successor(observation, finals, self._ended, terminated)
        return successor


def _autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    # Gymnasium up to 1.3 writes the mode into metadata that every environment of a class shares.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if mode is None:
        warn(
            'the vector environment has no metadata["autoreset_mode"], so it is taken to be '
            "NextStep, Gymnasium's default."
        )
        return AutoresetMode.NEXT_STEP
    try:
        return AutoresetMode(mode)
    except ValueError:
        known = ", ".join(known.value for known in AutoresetMode)
        raise ConfigError(f"the autoreset mode must be one of {known}; got {mode!r}.") from None
