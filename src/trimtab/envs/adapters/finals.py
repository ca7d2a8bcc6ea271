"""Final observations under same-step autoreset, which has replaced them when `step` returns."""

from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Any, SupportsFloat

import numpy as np
from gymnasium import Env, Wrapper
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from trimtab.envs.adapters.batched import Batched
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
from trimtab.errors import ContractError
from trimtab.spaces.spec import Array


class SameStep(InNumPy):
    """Keeps final observations from the reset, and sees that wrappers treat them as the others."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        inner, self._masked = env.unwrapped, is_masked(env)
        self.may_lose_finals = isinstance(inner, AsyncVectorEnv | Batched)
        self._reused = _ReusedArrays() if isinstance(inner, AsyncVectorEnv) else None
        self._watching = isinstance(self.env.env if self._masked else env, VectorWrapper)
        self._changed = False
        self._raw_finals: Any = None
        self._members = list(inner.envs) if isinstance(inner, SyncVectorEnv) else []
        for position, member in enumerate(self._members):
            self.env.unwrapped.envs[position] = _KeepFinalStep(member, masked=self._masked)

    def release(self) -> None:
        for position, member in enumerate(self._members):
            self.env.unwrapped.envs[position] = member

    def reset(self, **arguments: Any) -> Any:
        result = super().reset(**arguments)
        if self._reused:
            self._reused.start(result[0])
        return result

    def step(self, action: Any) -> Any:
        result = self._watched_step(action) if self._watching else super().step(action)
        if self._reused:
            self._reused.see(result[0])
        return result

    def _watched_step(self, action: Any) -> Any:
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

    def successor(
        self, observation: Any, finals: Any, ended: Array, terminated: Array
    ) -> tuple[Any, Array | None]:
        """`observation` with the final ones of the `ended` streams, and `Adapter.unseen`."""
        successor, unseen = copied(observation), []
        for stream in ended:
            final = final_of(finals, stream)
            if self._watching and self._changed:
                self._check_wrapped(self._bare(final), stream)
            lost = self._bare(final) is None
            if self._reused and not lost:
                lost = self._reused.overwrote(final, rows_of(observation, stream))
            if lost and self.may_lose_finals and not terminated[stream]:
                unseen.append(stream)
            else:
                put_rows(successor, stream, final)
        return successor, np.array(unseen, np.int64) if self.may_lose_finals else None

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


class _ReusedArrays:
    """Finds final observations that a reset in another process wrote its own over.

    Such a leaf equals the next episode's first every time. So does a constant, which loses nothing.
    """

    def start(self, observation: Any) -> None:
        self._first = leaves_of(copied(observation))
        self._varies, self._survives = np.zeros((2, len(self._first)), bool)

    def see(self, observation: Any) -> None:
        if not self._varies.all():
            self._varies |= _differ(leaves_of(observation), self._first)

    def overwrote(self, final: Any, first: Any) -> bool:
        leaves = leaves_of(final)
        self._survives |= _differ(leaves, leaves_of(first))
        self._survives |= [np.isscalar(leaf) for leaf in leaves]
        return bool((self._varies & ~self._survives).any())


def _differ(ours: list[Any], theirs: list[Any]) -> list[bool]:
    """By leaf. A batch has the space's dtypes, which the environment's own arrays may not."""
    pairs = zip(ours, theirs, strict=True)
    return [a is None or not np.array_equal(np.asarray(a, b.dtype), b) for a, b in pairs]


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
