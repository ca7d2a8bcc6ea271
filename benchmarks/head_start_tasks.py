"""The controllers, logs and constrained tasks of head_start.py."""

from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np
from few_steps_rules import GAINS, PLANTS
from few_steps_tasks import Controller, Task
from gymnasium.spaces import Box

import trimtab as tt

DETUNED = 0.4
"""The share of its tuned gains that a detuned controller has."""
LOGGED_EPISODES = 60


class PI:
    """A plant's PI controller, with a share of its gains. Noise is in half the action's range."""

    def __init__(self, task: Task, gain: float = 1.0, noise: float = 0.0, seed: Any = 0) -> None:
        proportional, integral, *rest = GAINS[task.name]
        self._name, self._gains = task.name, (gain * proportional, gain * integral, *rest)
        self._space: Any = task.make().action_space
        self._noise = noise * (self._space.high - self._space.low) / 2
        self._rng = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        self._control = PLANTS[self._name][0](self._gains)

    def __call__(self, obs: Any) -> Any:
        action = self._control(obs) + self._noise * self._rng.standard_normal()
        return np.clip(action, self._space.low, self._space.high).astype(np.float32)


class Balancer:
    """Keeps CartPole's pole up, but pushes at random in a share of its steps."""

    def __init__(self, share: float, rng: np.random.Generator) -> None:
        self._share, self._rng = share, rng

    def reset(self) -> None:
        pass

    def __call__(self, obs: Any) -> int:
        if self._rng.random() < self._share:
            return int(self._rng.integers(2))
        return int(obs[2] + 0.5 * obs[3] > 0)


def record(task: Task, controllers: Iterable[PI | Balancer], seed: int) -> tt.Store:
    """An episode of each."""
    env, rows, finals = task.make(), [], []
    env.reset(seed=seed)
    for controller in controllers:
        (obs, _), over = env.reset(), controller.reset()
        while not over:
            after, reward, terminated, truncated, _ = env.step(action := controller(obs))
            rows.append((obs, action, reward, terminated, truncated))
            obs, over = after, terminated or truncated
        finals.append(obs)
    return tt.Store.from_arrays(
        *map(list, zip(*rows, strict=True)),
        convention="action_follows",
        final_observations=finals,
        observation_space=env.observation_space,
        action_space=env.action_space,
    )


def mixed_log(task: Task, seed: int) -> tt.Store:
    """Of controllers from tuned to sluggish, and from steady to noisy."""
    rng = np.random.default_rng(seed)
    if task.name == "CartPole":
        shares = rng.choice([0.3, 0.6, 0.9], LOGGED_EPISODES)
        return record(task, (Balancer(share, rng) for share in shares), seed)
    kinds = (
        rng.choice([0.1, 0.3, 1.0], LOGGED_EPISODES),
        rng.choice([0.05, 0.15, 0.3], LOGGED_EPISODES),
    )
    return record(task, (PI(task, *kind, rng) for kind in zip(*kinds, strict=True)), seed)


def discounted_return(controller: Controller, task: Task, gamma: float = 0.99) -> float:
    """With no time limit, as `tt.estimate` has it."""
    env, total, episodes = task.make().unwrapped, 0.0, 50
    for seed in range(episodes):
        obs, _ = env.reset(seed=2_000_000 + seed)
        for step in range(500):
            obs, reward, terminated, _, _ = env.step(controller(obs))
            total += gamma**step * float(reward)
            if terminated:
                break
    return total / episodes


class Pump(gymnasium.Env[Any, Any]):
    """Flow lags the throttle, and sells at a price that changes. Flat out is best if wear is free.

    Wear is 10,000 times the square of the flow, the throttle itself, or a flag for flow above 0.6.
    """

    observation_space, action_space = Box(0.0, 2.0, (2,)), Box(0.0, 1.0, (1,))
    KINDS = ("square", "linear", "threshold")
    LIMIT = 150_000.0

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._flow, self._price, self._steps = 0.0, self.np_random.uniform(0.5, 1.5), 0
        return np.float32([self._flow, self._price]), {}

    def step(self, action: Any) -> Any:
        throttle, self._steps = float(action[0]), self._steps + 1
        self._flow += 0.3 * (throttle - self._flow)
        reward = self._flow * self._price
        if self._steps % 10 == 0:
            self._price = self.np_random.uniform(0.5, 1.5)
        wear = {"square": self._flow**2, "linear": throttle, "threshold": self._flow > 0.6}
        info = {"cost": 1e4 * wear[self._kind]}
        return np.float32([self._flow, self._price]), reward, False, self._steps == 50, info
