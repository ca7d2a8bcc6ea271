"""A stand-in for gymnax, which has too many dependencies to install for these tests.

It has the interface of gymnax 1.1, around one small task: a counter that rises by
the action, and terminates at `goal`.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp


@dataclass(frozen=True)
class Params:
    max_steps_in_episode: int = 3
    goal: int = 3


class State(NamedTuple):
    count: int
    time: int


class Count:
    """`step_env` knows nothing of the limit, and `step` tells the final observation."""

    default_params = Params()

    def __init__(self, start=0):
        self._start = start

    def reset(self, key, params):
        return self.reset_env(key, params)

    def step(self, key, state, action, params):
        obs, state, reward, terminated, _ = self.step_env(key, state, action, params)
        truncated = self.is_truncated(state, params)
        shown = self._restarted(key, params, terminated | truncated, obs, state)
        return *shown, reward, terminated, truncated, {"final_observation": obs}

    def _restarted(self, key, params, done, *going):
        first = self.reset_env(key, params)
        return jax.tree.map(lambda new, old: jnp.where(done, new, old), first, going)

    def reset_env(self, key, params):
        return jnp.array([self._start, 0.0]), State(self._start, 0)

    def step_env(self, key, state, action, params):
        state = State(state.count + action, state.time + 1)
        # Some of gymnax's tasks observe the share of the limit, and reward with shape (1,).
        obs = jnp.array([state.count, state.time / params.max_steps_in_episode])
        return obs, state, jnp.ones(1), state.count >= params.goal, {}

    def is_truncated(self, state, params):
        return state.time >= params.max_steps_in_episode

    def observation_space(self, params):
        return SimpleNamespace(low=0, high=jnp.array([9, 1]), shape=(2,), dtype=jnp.float32)

    def action_space(self, params):
        return SimpleNamespace(n=2, shape=(), dtype=jnp.int_)


class Doubled:
    """A wrapper that doubles rewards. As in gymnax, what it lacks is the wrapped one's."""

    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        return getattr(self._env, name)

    def step(self, key, state, action, params):
        obs, state, reward, *rest = self._env.step(key, state, action, params)
        return obs, state, 2 * reward, *rest


registered_envs = ["Count-v0"]


def make(env_id, **options):
    env = Count(**options)
    return env, env.default_params
