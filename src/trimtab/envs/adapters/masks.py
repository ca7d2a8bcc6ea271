"""Move an environment's action mask into its observation, where an agent looks for it."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from operator import getitem
from typing import Any, SupportsFloat, overload

import numpy as np
from gymnasium import Env, Space, Wrapper
from gymnasium.spaces import Dict, MultiBinary
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from trimtab.envs.adapters.base import AnyEnv, spaces_of
from trimtab.envs.adapters.batched import as_vector
from trimtab.envs.adapters.batches import batched_info, final_of, on_host, rows_of
from trimtab.envs.contract import check_env, checked_reset, checked_step, layers
from trimtab.errors import ConfigError, ContractError
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.actuator import nearest_zero
from trimtab.spaces.spec import Array, Spec
from trimtab.spaces.structure import Structure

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
    a legal action. It is one array, or a tuple or dict of them as the action space's `sample`
    takes. An agent reads it with `mask="action_mask"`.
    """
    check_env(env, "a Gymnasium environment or a vector environment")
    env = as_vector(env)
    return _MaskedVectorEnv(env) if isinstance(env, VectorEnv) else _MaskedEnv(env)


def is_masked(env: AnyEnv) -> bool:
    return isinstance(env, _MaskedEnv | _MaskedVectorEnv)


def offers_mask(env: Env[Any, Any]) -> bool:
    """Whether `with_action_mask` would find a mask. This may reset the environment."""
    if not mask_size(env.action_space):
        return False
    return env.has_wrapper_attr(MASK_METHOD) or MASK_KEY in checked_reset(env, seed=0)[1]


def observed_mask(env: AnyEnv) -> str | None:
    """The key of the mask in its observation, if there is one."""
    space = spaces_of(as_vector(env))[0]
    return MASK_KEY if isinstance(space, Dict) and MASK_KEY in space.spaces else None


def showing_mask(env: Env[Any, Any]) -> Env[Any, Any]:
    """With its mask in its observation, if it has one. This may reset the environment."""
    return with_action_mask(env) if not observed_mask(env) and offers_mask(env) else env


def some_action(space: Space[Any], mask: Any = None) -> Any:
    """An action to probe with: each choice's first legal value, and the reals nearest to zero."""
    spec, reader = Spec(space, "action"), MaskReader(space)
    firsts = (part.argmax() for part in np.split(reader.read(mask), reader.ends))
    arrays = [
        leaf.low + np.fromiter(firsts, int, leaf.size).reshape(leaf.shape)
        if leaf.discrete
        else nearest_zero(leaf)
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
    """A mask has a flag for each value of each discrete action."""
    return sum(ActionCode(Spec(action_space, "action")).counts)


def masked_space(observation_space: Space[Any], action_space: Space[Any]) -> Dict:
    if not (size := mask_size(action_space)):
        raise ConfigError(f"an action mask needs discrete choices, got {action_space}.")
    return Dict({OBSERVATION_KEY: observation_space, MASK_KEY: MultiBinary(size)})


class MaskReader:
    """Reads one array, or a nest of them as the space's `sample` takes. None allows everything."""

    def __init__(self, action_space: Space[Any]) -> None:
        spec = Spec(action_space, "action")
        self._counts = ActionCode(spec).counts
        self.size, self.ends = sum(self._counts), np.cumsum(self._counts, dtype=int)
        self._all = [np.ones(x.counts.sum() if x.discrete else 0, np.int8) for x in spec.leaves]
        paths = frozenset(leaf.path for leaf in spec.leaves)
        self._structure = Structure(action_space, f"the environment's {MASK_KEY}", paths)

    def read(self, mask: Any) -> Array:
        """One stream's mask as a row of flags."""
        if mask is None or isinstance(mask, Mapping) or (type(mask) is tuple and _has_parts(mask)):
            leaves = zip(self._structure.split(mask), self._all, strict=True)
            mask = [everything if given is None else given for given, everything in leaves]
        parts = list(_parts(mask))
        sizes = [len(part) for part in parts if len(part)]
        if len(sizes) > 1 and not (
            sum(sizes) == self.size and np.isin(np.cumsum(sizes), self.ends).all()
        ):
            raise ContractError(
                f"the environment's action mask: expected parts of the sizes {list(self._counts)}, "
                f"one for each discrete action, got {sizes}."
            )
        return _checked(parts[0] if len(parts) == 1 else np.concatenate(parts), (self.size,))


def _has_parts(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))


def _parts(mask: Any) -> Iterator[Array]:
    if _has_parts(mask):
        for member in mask:
            yield from _parts(() if member is None else member)
    else:
        yield np.ravel(on_host(mask))


def _checked(given: Array, shape: tuple[int, ...]) -> Array:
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
        self.observation_space = masked_space(env.observation_space, env.action_space)
        self._reader = MaskReader(env.action_space)
        has_method = env.has_wrapper_attr(MASK_METHOD)
        self._ask = env.get_wrapper_attr(MASK_METHOD) if has_method else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = checked_reset(self.env, seed=seed, options=options)
        return self._joined(observation, info, terminated=False), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = checked_step(self.env, action)
        return self._joined(observation, info, terminated), reward, terminated, truncated, info

    def _joined(self, observation: Any, info: Mapping[str, Any], terminated: bool) -> Any:
        # After a termination nothing is chosen, and a finished game may have no answer.
        if (mask := (info or {}).get(MASK_KEY)) is None and not np.all(on_host(terminated)):
            if self._ask is None:
                raise ContractError(_NO_MASK)
            mask = self._ask()
        return {OBSERVATION_KEY: observation, MASK_KEY: self._reader.read(mask)}


class _MaskedVectorEnv(VectorWrapper):  # type: ignore[type-arg,unused-ignore]
    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        space = masked_space(env.single_observation_space, env.single_action_space)
        self.single_observation_space = space
        self.observation_space = batch_space(space, env.num_envs)
        self._reader = MaskReader(env.single_action_space)
        self._masks = np.ones((env.num_envs, self._reader.size), np.int8)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # Read first: Gymnasium removes the key from the options.
        restarted = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        observation, info = checked_reset(self.env, seed=seed, options=options)
        fresh = self._current(batched_info(self, info), needed=restarted)
        self._masks = np.where(restarted[:, None], fresh, self._masks)
        return {OBSERVATION_KEY: observation, MASK_KEY: self._masks}, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, reward, terminated, truncated, info = checked_step(self.env, actions)
        batched, over = batched_info(self, info), np.asarray(on_host(terminated), bool)
        needed = ~over
        if "final_obs" in batched:
            finals = self._finals(batched, over, np.asarray(on_host(truncated), bool))
            info, needed = {**batched, "final_obs": finals}, np.ones(self.num_envs, bool)
        self._masks = self._current(batched, needed)
        joined = {OBSERVATION_KEY: observation, MASK_KEY: self._masks}
        return joined, reward, terminated, truncated, info

    def _finals(self, info: Mapping[str, Any], terminated: Array, truncated: Array) -> Array:
        masks, given = self._in(info.get("final_info", {}))
        finals = np.full(self.num_envs, None, object)
        for stream in np.flatnonzero(terminated | truncated):
            final = final_of(info["final_obs"], stream)
            if not (final is None or terminated[stream] or given[stream]):
                raise ContractError(
                    "a truncated episode's last action mask is gone: same-step autoreset has "
                    f'already reset the environment. Put it in info["{MASK_KEY}"], or wrap each '
                    "sub-environment with tt.with_action_mask."
                )
            finals[stream] = {OBSERVATION_KEY: final, MASK_KEY: masks[stream]}
        return finals

    def _current(self, info: Mapping[str, Any], needed: Array) -> Array:
        masks, given = self._in(info)
        if not (missing := needed & ~given).any():
            return masks
        masks[missing] = self._rows(self._ask(), missing)
        return masks

    def _in(self, info: Mapping[str, Any]) -> tuple[Array, Array]:
        """The masks in a batched info, all ones where there is none, and which rows it gave."""
        masks = np.ones_like(self._masks)
        if MASK_KEY not in info:
            return masks, np.zeros(self.num_envs, bool)
        given = np.asarray(on_host(info.get(f"_{MASK_KEY}", np.ones(self.num_envs))), bool)
        masks[given] = self._rows(info[MASK_KEY], given)
        return masks, given

    def _rows(self, masks: Any, wanted: Array) -> Array:
        """`masks` is one array, a nest of arrays with a row for each stream, or a list of masks."""
        masks = _without_flags(on_host(masks))
        if isinstance(masks, np.ndarray) and masks.dtype != object:
            return _checked(masks.reshape(len(masks), -1), self._masks.shape)[wanted]
        row = rows_of if isinstance(masks, dict | tuple) else getitem
        rows = [self._reader.read(row(masks, i)) for i in np.flatnonzero(wanted)]
        return np.array(rows, np.int8).reshape(-1, self._masks.shape[1])

    @cached_property
    def _ask(self) -> Callable[[], Any]:
        for layer in layers(self.env):
            if hasattr(layer, MASK_METHOD):
                return partial(getattr(layer, MASK_METHOD))
            if hasattr(layer, "call"):
                # Asking a worker process for a method that it lacks would shut it down.
                if not all(layer.call("has_wrapper_attr", MASK_METHOD)):
                    break
                return partial(_ask_each, layer)
        raise ContractError(_NO_MASK)


def _ask_each(env: Any) -> list[Any]:
    return list(env.call(MASK_METHOD))


def _without_flags(masks: Any) -> Any:
    """Beside each key of a batched dict, Gymnasium puts one that tells which streams gave it."""
    if not isinstance(masks, dict):
        return masks
    flags = {f"_{key}" for key in masks}
    return {key: _without_flags(item) for key, item in masks.items() if key not in flags}
