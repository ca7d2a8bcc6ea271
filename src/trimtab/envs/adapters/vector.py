"""The adapter for Gymnasium's vector environments, in each autoreset mode."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, SupportsFloat

import numpy as np
from gymnasium import Env, Wrapper
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from trimtab.envs.adapters.base import Adapter, Outcome, take_over
from trimtab.envs.adapters.batches import copied, put_rows, rows_of
from trimtab.envs.adapters.masks import MASK_KEY, MASK_METHOD, is_masked
from trimtab.errors import ConfigError, ContractError, warn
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
        self._keepers: list[tuple[SyncVectorEnv, int, Env[Any, Any]]] = []
        inner, same_step = env.unwrapped, self._mode is AutoresetMode.SAME_STEP
        self._may_lose_final = same_step and isinstance(inner, AsyncVectorEnv)
        if same_step and isinstance(inner, SyncVectorEnv):
            for position, member in enumerate(inner.envs):
                self._keepers.append((inner, position, member))
                inner.envs[position] = _KeepFinalStep(member, masked=is_masked(env))

    def reset(self, seed: int | None, *, named: bool = False) -> None:
        take_over(self.env, self)
        self.observation, _ = self.env.reset(seed=seed)
        self.live = self.width
        self.ids = self._all if named or self.ragged else None
        self._returns = np.zeros(self.width)
        self._calls = 0
        self._started = np.zeros(self.width, np.int64)

    def step(self, action: Any, count: int) -> Outcome:
        if self.live == self.width:
            self._action = action
        elif self.live:  # The others ignore their action, but it must lie in the space.
            self._action = copied(self._action)
            put_rows(self._action, self.ids, action)
        observation, reward, terminated, truncated, info = self.env.step(self._action)
        ended = np.logical_or(terminated, truncated)
        if count < self.live and self.ids is not None:
            ended[self.ids[count] :] = False
        (self._ended,) = ended.nonzero()
        self._next, self._reward = observation, reward
        if self._ended.size:
            observation = self._true_successor(observation, terminated, info)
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
        self.finished += zip(ended.tolist(), returns.tolist(), lengths.tolist(), strict=True)
        self._restart(ended)
        if self._mode is AutoresetMode.SAME_STEP:
            return
        mask = np.zeros(self.width, bool)
        mask[ended] = True
        if not self.ragged:
            self.observation, _ = self.env.reset(options={"reset_mask": mask})
        else:
            self._resetting, self.ids = ended, self._all[~mask]
            self.live = len(self.ids)
            self.observation = rows_of(self._next, self.ids)

    def return_so_far(self, stream: int) -> float:
        return float(self._returns[stream])

    def release(self) -> None:
        while self._keepers:
            inner, position, member = self._keepers.pop()
            inner.envs[position] = member

    def _restart(self, streams: Array) -> None:
        self._returns[streams] = 0
        self._started[streams] = self._calls

    def _true_successor(self, observation: Any, terminated: Any, info: Mapping[str, Any]) -> Any:
        finals = info.get("final_obs")
        if (finals is not None) != (self._mode is AutoresetMode.SAME_STEP):
            raise ContractError(
                f"the vector environment's autoreset mode is {self._mode.value}, but an episode "
                f'ended {"without" if finals is None else "with"} info["final_obs"], which goes '
                'with SameStep alone. Correct its metadata["autoreset_mode"].'
            )
        if finals is None:
            return observation
        successor = copied(observation)
        for stream in self._ended:
            final = finals[stream] if isinstance(finals, list) else rows_of(finals, stream)
            if self._may_lose_final and not terminated[stream]:
                self._check_survived(final, rows_of(observation, stream))
            put_rows(successor, stream, final)
        return successor

    def _check_survived(self, final: Any, first: Any) -> None:
        if any(map(np.array_equal, _real_leaves(final), _real_leaves(first))):
            self._may_lose_final = False
            warn(
                "an episode's final observation equals the next episode's first. If the "
                "environment reuses one array, same-step autoreset has overwritten it: return a "
                "copy from step(), or use another autoreset mode."
            )


class _KeepFinalStep(Wrapper[Any, Any, Any, Any]):
    """Saves an episode's last step from the reset that same-step autoreset runs straight after."""

    def __init__(self, env: Env[Any, Any], *, masked: bool) -> None:
        super().__init__(env)
        self._ask_for_mask = masked and env.has_wrapper_attr(MASK_METHOD)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = deepcopy(observation)
            if self._ask_for_mask and not terminated and MASK_KEY not in info:
                info = {**info, MASK_KEY: self.env.get_wrapper_attr(MASK_METHOD)()}
        return observation, reward, terminated, truncated, info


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


def _real_leaves(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = tuple(value[key] for key in sorted(value, key=str))
    if isinstance(value, tuple):
        return [leaf for member in value for leaf in _real_leaves(member)]
    return [value] if np.asarray(value).dtype.kind in "fc" else []
