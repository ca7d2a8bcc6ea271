"""A `gymnasium.Env` that steps many copies at once, as GPU simulators do."""

from typing import Any

import numpy as np
from gymnasium import Env, Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, VectorEnv

from trimtab.envs.adapters.batches import InNumPy
from trimtab.envs.jax_env import JaxEnv
from trimtab.errors import warn
from trimtab.spaces.spec import Spec

_SINGLE = ("single_observation_space", "single_action_space")


def as_vector(env: Any) -> Any:
    """A vector environment for one that has `num_envs` and batched spaces. Any other as it is."""
    if not isinstance(env, Env) or isinstance(env.unwrapped, JaxEnv):
        return env
    if not env.has_wrapper_attr("num_envs"):
        return env
    width, spaces = env.get_wrapper_attr("num_envs"), (env.observation_space, env.action_space)
    if all(map(env.has_wrapper_attr, _SINGLE)):
        return Batched(env, width, *map(env.get_wrapper_attr, _SINGLE))
    firsts = {leaf.shape[:1] for space in spaces for leaf in Spec(space, "environment").leaves}
    is_batched = firsts == {(width,)} and width > 1
    return Batched(env, width, *map(_first_row, spaces)) if is_batched else env


def _first_row(space: Any) -> Space[Any]:
    match space:
        case Dict():
            return Dict([(key, _first_row(member)) for key, member in space.items()])
        case Tuple():
            return Tuple(map(_first_row, space.spaces))
        case MultiDiscrete() if space.nvec.ndim == 1:
            return Discrete(space.nvec[0], start=space.start[0])
        case MultiDiscrete():
            return MultiDiscrete(space.nvec[0], start=space.start[0])
        case MultiBinary():
            return MultiBinary(space.shape[1:])
        case Box():
            return Box(space.low[0], space.high[0], space.shape[1:], np.dtype(space.dtype).type)
    return type(space)(space.shape[1:], space.dtype)  # type: ignore[no-any-return]


class Batched(VectorEnv):  # type: ignore[type-arg,unused-ignore]
    """Unless it declares another mode, a copy restarts within the step that ends its episode."""

    def __init__(
        self, env: Env[Any, Any], width: int, observed: Space[Any], acted: Space[Any]
    ) -> None:
        self.env, self.num_envs, self._calls = env, int(width), InNumPy(env)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.single_observation_space, self.single_action_space = observed, acted
        self._declared = getattr(env.unwrapped, "autoreset_mode", None)
        self._declared = self._declared or env.metadata.get("autoreset_mode")
        self.autoreset_mode = self._declared or AutoresetMode.SAME_STEP
        self._warned = False

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        return self._calls.reset(seed=seed, **{"options": options} if options else {})

    def step(self, actions: Any) -> Any:
        observation, reward, terminated, truncated, info = self._calls.step(actions)
        ended = np.logical_or(terminated, truncated)
        if ended.any() and AutoresetMode(self.autoreset_mode) is AutoresetMode.SAME_STEP:
            info = dict(info or {})
            if (finals := info.get("final_obs", info.get("final_observation"))) is None:
                finals = [None] * self.num_envs
                if ended.all() and not self._declared:  # This is right in every mode.
                    observation, first = self.reset()
                    info = {**first, "final_info": info}
                elif not (self._declared or self._warned):
                    self._warned = True
                    warn(
                        'episodes of the environment end without info["final_obs"], and its copies '
                        "are taken to restart within that step. Say when they do in "
                        'metadata["autoreset_mode"].'
                    )
            info["final_obs"] = finals
        return observation, reward, terminated, truncated, info

    def close_extras(self, **options: Any) -> None:
        self.env.close()

    def __del__(self) -> None:
        """Some releases of Gymnasium close a vector environment here, and `env` is the caller's."""
