"""Move an environment's action mask into its observation, where an agent looks for it."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, SupportsFloat, overload

import numpy as np
from gymnasium import Env, Space, Wrapper
from gymnasium.spaces import Dict, MultiBinary
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from trimtab.envs.adapters.base import AnyEnv
from trimtab.errors import ConfigError, ContractError
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.spec import Array, Spec

MASK_KEY = "action_mask"
MASK_METHOD = "action_masks"
OBSERVATION_KEY = "observation"

_NO_MASK = (
    f'the environment gave no action mask: there is no info["{MASK_KEY}"], '
    f"and no {MASK_METHOD}() method."
)


@overload
def with_action_mask(env: VectorEnv[Any, Any, Any]) -> VectorEnv[Any, Any, Any]: ...
@overload
def with_action_mask(env: Env[Any, Any]) -> Env[Any, Any]: ...
def with_action_mask(env: AnyEnv) -> AnyEnv:
    """Wrap `env` so that it observes `{"observation": ..., "action_mask": ...}`.

    The mask comes from `info["action_mask"]`, or else from an `action_masks()` method, with 1 for
    a legal action. An agent reads it with `mask="action_mask"`.
    """
    return _MaskedVectorEnv(env) if isinstance(env, VectorEnv) else _MaskedEnv(env)


def is_masked(env: AnyEnv) -> bool:
    return isinstance(env, _MaskedEnv | _MaskedVectorEnv)


def offers_mask(env: Env[Any, Any]) -> bool:
    """Whether `with_action_mask` would find a mask. This may reset the environment."""
    if not mask_size(env.action_space):
        return False
    return env.has_wrapper_attr(MASK_METHOD) or MASK_KEY in env.reset(seed=0)[1]


def some_action(space: Space[Any], mask: Any = None) -> Any:
    """An action to probe with: each choice's first legal value, and the reals nearest to zero."""
    spec = Spec(space, "action")
    counts = ActionCode(spec).counts
    legal = np.ones(sum(counts)) if mask is None else _checked(flat_mask(mask), (sum(counts),))
    firsts = (part.argmax() for part in np.split(legal, np.cumsum(counts, dtype=int)))
    arrays = [
        leaf.low + np.fromiter(firsts, int, leaf.size).reshape(leaf.shape)
        if leaf.discrete
        else np.clip(0, leaf.low, leaf.high)
        for leaf in spec.leaves
    ]
    typed = zip(arrays, spec.leaves, strict=True)
    return spec.present([np.array([array], leaf.dtype) for array, leaf in typed], ())


def needs_mask(offered: Space[Any], wanted: Space[Any], mask: str | None) -> bool:
    """Whether an agent wants the observation of `with_action_mask`, and the offered one is not."""
    return mask == MASK_KEY and _is_masked_space(wanted) and not _is_masked_space(offered)


def _is_masked_space(space: Space[Any]) -> bool:
    return isinstance(space, Dict) and space.keys() == {OBSERVATION_KEY, MASK_KEY}


def mask_size(action_space: Space[Any]) -> int:
    """One flag for each value of each discrete action."""
    return sum(ActionCode(Spec(action_space, "action")).counts)


def masked_space(observation_space: Space[Any], action_space: Space[Any]) -> tuple[Dict, int]:
    if not (size := mask_size(action_space)):
        raise ConfigError(f"an action mask needs discrete choices, got {action_space}.")
    return Dict({OBSERVATION_KEY: observation_space, MASK_KEY: MultiBinary(size)}), size


def flat_mask(mask: Any) -> Array:
    """One stream's mask as a row. Gymnasium's `sample` takes a nest, with an array per choice."""
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask, key=str)]
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return np.concatenate([flat_mask(part) for part in mask])
    return np.ravel(mask)


def _checked(mask: Any, shape: tuple[int, ...]) -> Array:
    given = np.asarray(mask)
    if given.shape != shape:
        raise ContractError(
            f"the environment's action mask: expected shape {shape}, got {given.shape}."
        )
    legal = given == 1
    if given.dtype != bool and not (legal | (given == 0)).all():
        raise ContractError(
            f"the environment's action mask: expected 1 for legal and 0 for illegal, got {given}."
        )
    result: Array = legal.view(np.int8)
    return result


class _MaskedEnv(Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space, self._size = masked_space(env.observation_space, env.action_space)
        has_method = env.has_wrapper_attr(MASK_METHOD)
        self._ask = env.get_wrapper_attr(MASK_METHOD) if has_method else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._joined(observation, info, terminated=False), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._joined(observation, info, terminated), reward, terminated, truncated, info

    def _joined(self, observation: Any, info: Mapping[str, Any], terminated: bool) -> Any:
        if (mask := info.get(MASK_KEY)) is None:
            if terminated:  # Nothing is chosen here, and a finished game may have no answer.
                mask = np.ones(self._size, bool)
            elif self._ask is None:
                raise ContractError(_NO_MASK)
            else:
                mask = self._ask()
        return {OBSERVATION_KEY: observation, MASK_KEY: _checked(mask, (self._size,))}


class _MaskedVectorEnv(VectorWrapper):  # type: ignore[type-arg,unused-ignore]
    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        space, size = masked_space(env.single_observation_space, env.single_action_space)
        self.single_observation_space = space
        self.observation_space = batch_space(space, env.num_envs)
        self._masks = np.ones((env.num_envs, size), np.int8)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # Read first: Gymnasium removes the key from the options.
        restarted = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        observation, info = self.env.reset(seed=seed, options=options)
        fresh = self._current(info, needed=restarted)
        self._masks = np.where(restarted[:, None], fresh, self._masks)
        return {OBSERVATION_KEY: observation, MASK_KEY: self._masks}, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        needed = np.logical_not(terminated)
        if "final_obs" in info:
            info = {**info, "final_obs": self._finals(info, terminated, truncated)}
            needed = np.ones(self.num_envs, bool)
        self._masks = self._current(info, needed)
        joined = {OBSERVATION_KEY: observation, MASK_KEY: self._masks}
        return joined, reward, terminated, truncated, info

    def _finals(self, info: Mapping[str, Any], terminated: Array, truncated: Array) -> Array:
        masks, given = self._in(info.get("final_info", {}))
        if (truncated & ~terminated & ~given).any():
            raise ContractError(
                "a truncated episode's last action mask is gone: same-step autoreset has already "
                f'reset the environment. Put it in info["{MASK_KEY}"], or wrap each '
                "sub-environment with tt.with_action_mask."
            )
        finals = np.full(self.num_envs, None, object)
        for stream in np.flatnonzero(terminated | truncated):
            finals[stream] = {OBSERVATION_KEY: info["final_obs"][stream], MASK_KEY: masks[stream]}
        return finals

    def _current(self, info: Mapping[str, Any], needed: Array) -> Array:
        masks, given = self._in(info)
        if not (missing := needed & ~given).any():
            return masks
        masks[missing] = _checked(self._ask(), self._masks.shape)[missing]
        return masks

    def _in(self, info: Mapping[str, Any]) -> tuple[Array, Array]:
        """The masks in a batched info, all ones where there is none, and which rows it gave."""
        masks = np.ones_like(self._masks)
        if MASK_KEY not in info:
            return masks, np.zeros(self.num_envs, bool)
        given = info.get(f"_{MASK_KEY}", np.ones(self.num_envs, bool))
        rows = np.asarray(info[MASK_KEY])[given]
        # Masks that came as lists are batched as an array of objects.
        rows = rows.tolist() if rows.dtype == object else rows
        masks[given] = _checked(rows, (int(given.sum()), masks.shape[1]))
        return masks, given

    @cached_property
    def _ask(self) -> Callable[[], Any]:
        layer: Any = self.env
        while not hasattr(layer, MASK_METHOD) and isinstance(layer, VectorWrapper):
            layer = layer.env
        if hasattr(layer, MASK_METHOD):
            return partial(getattr(layer, MASK_METHOD))
        # Asking a worker process for a method that it lacks would shut it down.
        if hasattr(layer, "call") and all(layer.call("has_wrapper_attr", MASK_METHOD)):
            return partial(layer.call, MASK_METHOD)
        raise ContractError(_NO_MASK)
