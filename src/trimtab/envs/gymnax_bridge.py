"""gymnax's environments as the pure functions of a `JaxEnv`.

Its own `step` starts the next episode at once. `step_env` is the step without the reset.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from trimtab.errors import ConfigError, suggest
from trimtab.learning.simulator import narrowed

_LIMIT = "max_steps_in_episode"


def make_gymnax(name: str, options: Mapping[str, Any]) -> tuple[Any, Any]:
    """As `gymnax.make`. An option is a field of the parameters, or else the constructor's."""
    import gymnax

    if name not in gymnax.registered_envs:
        raise ConfigError(f"gymnax has no {name!r}. {suggest(name, gymnax.registered_envs)}")
    given = {_LIMIT if key == "max_episode_steps" else key: v for key, v in options.items()}
    env, params = gymnax.make(name)
    fields = {field.name for field in dataclasses.fields(params)}
    if own := {key: value for key, value in given.items() if key not in fields}:
        env, params = gymnax.make(name, **own)
    return env, dataclasses.replace(params, **{key: given[key] for key in fields & given.keys()})


def gymnax_functions(env: Any, params: Any) -> tuple[Any, Any, Space[Any], Space[Any]]:
    """Reset, step, and the two spaces."""
    if isinstance(env, tuple) and len(env) == 2 and params is None:
        env, params = env
    if isinstance(env, type) or not hasattr(env, "step_env"):
        cure = " Call it to make one." * isinstance(env, type)
        raise ConfigError(f"expected a gymnax environment, got {env!r}.{cure}")
    if not hasattr(env, "is_truncated"):
        raise ConfigError(
            f"{type(env).__name__} has one flag for terminations and time limits, as gymnax had "
            "before 1.0. Upgrade: pip install 'gymnax>=1'."
        )
    params = env.default_params if params is None else params
    if not hasattr(params, _LIMIT):
        raise ConfigError(f"expected the environment's EnvParams, got {params!r}.", ("params",))
    # A wrapper hands `step_env` on to what it wraps, so calling that would leave the wrapper out.
    wrapped = not hasattr(type(env), "step_env")

    def reset(key: Any) -> tuple[Any, Any]:
        obs, state = (env.reset if wrapped else env.reset_env)(key, params)
        return state, obs

    def through_wrapper(key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        _, state, reward, *flags, info = env.step(key, state, action, params)
        return state, info["final_observation"], reward, *flags

    def direct(key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        obs, after, reward, terminated, _ = env.step_env(key, state, action, params)
        return after, obs, reward, terminated, env.is_truncated(after, params)

    def step(key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        state, obs, *numbers = (through_wrapper if wrapped else direct)(key, state, action)
        return state, obs, *map(jnp.squeeze, map(jnp.asarray, numbers))

    observed, acted = _space(env.observation_space(params)), _space(env.action_space(params))
    return reset, step, observed, acted


def _space(space: Any) -> Space[Any]:
    if isinstance(space, Space):
        return space
    if isinstance(members := getattr(space, "spaces", None), Mapping):
        return spaces.Dict({key: _space(member) for key, member in members.items()})
    if members is not None:
        return spaces.Tuple([_space(member) for member in members])
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise ConfigError(f"{space!r} is not a gymnax space that Trimtab takes.")
    shape, dtype = tuple(map(int, np.atleast_1d(space.shape))), narrowed(space.dtype)
    low, high = (np.broadcast_to(bound, shape).astype(dtype) for bound in (space.low, space.high))
    return spaces.Box(low, high, shape, dtype.type)
