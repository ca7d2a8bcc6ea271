"""Final observations under same-step autoreset, which has replaced them when `step` returns."""

from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Any, SupportsFloat

import numpy as np
from gymnasium import Env, Wrapper
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from trimtab.envs.adapters.batches import (
    InNumPy,
    copied,
    final_of,
    leaves_of,
    on_host,
    put_rows,
    rows_of,
)
from trimtab.envs.adapters.masks import MASK_KEY, MASK_METHOD, OBSERVATION_KEY, is_masked
from trimtab.errors import ContractError, warn
from trimtab.spaces.spec import Array


class SameStep(InNumPy):
    """Keeps final observations from the reset, and sees that wrappers treat them as the others."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        inner, self._masked = env.unwrapped, is_masked(env)
        self._may_lose_final = isinstance(inner, AsyncVectorEnv)
        self._watching = isinstance(self.env.env if self._masked else env, VectorWrapper)
        self._changed = False
        self._raw_finals: Any = None
        self._members = list(inner.envs) if isinstance(inner, SyncVectorEnv) else []
        for position, member in enumerate(self._members):
            self.env.unwrapped.envs[position] = _KeepFinalStep(member, masked=self._masked)

    def release(self) -> None:
        for position, member in enumerate(self._members):
            self.env.unwrapped.envs[position] = member

    def step(self, action: Any) -> Any:
        if not self._watching:
            return super().step(action)
        inner, raw = self.env.unwrapped, []
        step, is_own = inner.step, "step" in vars(inner)

        def watched(actions: Any) -> Any:
            observation, *_, info = result = step(actions)
            raw.append(copied(on_host(observation)))
            # A wrapper may replace a final observation, or change it in place.
            finals = info.get("final_obs")
            is_list = isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object)
            kept = copy(finals) if is_list else finals
            self._raw_finals = kept, deepcopy(finals)
            return result

        inner.step = watched
        try:
            result = super().step(action)
        finally:
            inner.step = step
            if not is_own:
                del inner.step
        self._changed = self._changed or (bool(raw) and not _close(self._bare(result[0]), raw[-1]))
        return result

    def successor(self, observation: Any, finals: Any, ended: Array, terminated: Array) -> Any:
        """`observation`, with the final ones in the streams that have `ended`."""
        successor = copied(observation)
        for stream in ended:
            final = final_of(finals, stream)
            if self._watching and self._changed:
                self._check_wrapped(self._bare(final), stream)
            if self._may_lose_final and not terminated[stream]:
                self._check_survived(final, rows_of(observation, stream))
            put_rows(successor, stream, final)
        return successor

    def _bare(self, observation: Any) -> Any:
        return observation[OBSERVATION_KEY] if self._masked else observation

    def _check_wrapped(self, final: Any, stream: int) -> None:
        if final is None or self._raw_finals[0] is None:
            return
        raw, before = (final_of(finals, stream) for finals in self._raw_finals)
        pairs = zip(leaves_of(final), leaves_of(raw), strict=False)
        # Equal values alone prove nothing: a wrapper that clips leaves most of them as they are.
        if _close(final, before) and all(a is b or np.shares_memory(a, b) for a, b in pairs):
            raise ContractError(
                "a wrapper of the vector environment changes its observations, but not "
                'info["final_obs"], so each episode would end on an observation of another kind. '
                "Change both, wrap each sub-environment instead, or use next-step autoreset."
            )
        self._watching = False

    def _check_survived(self, final: Any, first: Any) -> None:
        pairs = zip(leaves_of(final), leaves_of(first), strict=False)
        if any(np.asarray(a).dtype.kind in "fc" and np.array_equal(a, b) for a, b in pairs):
            self._may_lose_final = False
            warn(
                "an episode's final observation equals the next episode's first. If the "
                "environment reuses one array, same-step autoreset has overwritten it: return a "
                "copy from step(), or use another autoreset mode."
            )


def _close(one: Any, other: Any) -> bool:
    """Equal, but for a change of precision."""
    if isinstance(one, Mapping) != isinstance(other, Mapping):
        return False
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and np.array_equal(one, other):
        return True
    ours, theirs = leaves_of(one), leaves_of(other)
    return len(ours) == len(theirs) and all(
        np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-6, atol=0, equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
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
