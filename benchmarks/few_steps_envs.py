"""The few-steps suite's own environments, and a wrapper that changes any one's units."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, flatten, flatten_space


class Storage(gymnasium.Env[Any, Any]):
    """Trade a battery's energy over one day, in hourly steps. It starts empty.

    Buying always costs now and pays later, and trading at random loses money. So a long sum of
    rewards from an untrained policy says that it is best to do nothing, which earns 0.
    """

    CAPACITY, POWER, EFFICIENCY, WEAR = 2e6, 5e5, 0.9, 5e-6  # Wh, W, each way, € for each Wh.

    def __init__(self) -> None:
        names = ("energy", "hour", "price")
        self.observation_space = Dict({name: Box(0.0, np.inf, (1,)) for name in names})
        self.action_space = Box(-self.POWER, self.POWER, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._energy, self._hour, self._level = 0.0, 0, self.np_random.uniform(0.8, 1.2)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        wanted = float(np.clip(action[0], -self.POWER, self.POWER))
        stored = min(max(wanted, -self._energy), self.CAPACITY - self._energy)
        bought = stored / self.EFFICIENCY if stored > 0 else stored * self.EFFICIENCY
        reward = -self._price * bought - self.WEAR * abs(stored)
        self._energy, self._hour = self._energy + stored, self._hour + 1
        return self._observe(), reward, self._hour == 24, False, {}

    def _observe(self) -> dict[str, Any]:
        evening = math.cos(math.tau * (self._hour - 17) / 24)
        self._price = 1e-4 * self._level * (1 + 0.4 * evening + 0.05 * self.np_random.normal())
        readings = {"energy": self._energy, "hour": self._hour, "price": self._price}
        return {name: np.array([x], np.float32) for name, x in readings.items()}


class Kuramoto(gymnasium.Env[Any, Any]):
    """Calm the Kuramoto-Sivashinsky equation's chaos, with 12 actuators and 24 probes.

    u_t + u u_x + u_xx + u_xxxx = f, on a ring of length 22. The forcing has no mean. The reward
    is minus the mean of u², less a tenth of the mean squared action.
    """

    LENGTH, POINTS, ACTUATORS, TIME_STEP, SUBSTEPS = 22.0, 48, 12, 0.1, 5

    def __init__(self) -> None:
        self.observation_space = Box(-np.inf, np.inf, (self.POINTS // 2,))
        self.action_space = Box(-0.5, 0.5, (self.ACTUATORS,))
        k = math.tau / self.LENGTH * np.arange(self.POINTS // 2 + 1)
        self._slope = -0.5j * k * (np.arange(len(k)) <= self.POINTS // 3)
        self._half_step = np.exp((k**2 - k**4) * self.TIME_STEP / 2)
        places = self.LENGTH * np.arange(self.ACTUATORS)[:, None] / self.ACTUATORS
        gaussian = self.POINTS * 0.6 * math.sqrt(math.tau) / self.LENGTH * np.exp(-0.18 * k**2)
        self._shapes = gaussian * np.exp(-1j * k * places) * (k > 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._modes = np.fft.rfft(self.np_random.standard_normal(self.POINTS))
        self._modes[0] = 0
        return self._observe(self._advance(0.0, 300)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.clip(action, -0.5, 0.5)
        u = self._advance(action @ self._shapes, self.SUBSTEPS)
        return self._observe(u), -float(np.mean(u**2) + 0.1 * np.mean(action**2)), False, False, {}

    def _advance(self, forcing: Any, steps: int) -> Any:
        """The midpoint rule, with the linear terms solved exactly."""

        def rate(modes: Any) -> Any:
            return self._slope * np.fft.rfft(np.fft.irfft(modes) ** 2) + forcing

        half, tick = self._half_step, self.TIME_STEP
        for _ in range(steps):
            middle = half * (self._modes + tick / 2 * rate(self._modes))
            self._modes = half * (half * self._modes + tick * rate(middle))
        return np.fft.irfft(self._modes)

    def _observe(self, u: Any) -> Any:
        return u[::2].astype(np.float32)


class OtherUnits(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The same task in units that `seed` draws, from 1e-4 to 1e5 times its own.

    Each observation entry is scaled and shifted, the reward is scaled, and the range of a
    continuous action is moved. Divide returns by `reward_scale` to compare them.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], seed: int) -> None:
        super().__init__(env)
        draw = np.random.default_rng(seed)
        (size,) = flatten_space(env.observation_space).shape
        self._scale, self._shift = 10 ** draw.uniform(-4, 5, size), draw.uniform(-300, 300, size)
        self.reward_scale, self._stretch = 10 ** draw.uniform(-4, 5, 2)
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)
        if isinstance(own := env.action_space, Box):
            self._move = 20.0 * (own.high - own.low)
            low, high = ((x + self._move) * self._stretch for x in (own.low, own.high))
            self.action_space = Box(low, high, dtype=np.float64)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**options)
        return self._observe(obs), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(own := self.env.action_space, Box):
            action = np.clip(action / self._stretch - self._move, own.low, own.high)
        obs, reward, *rest = self.env.step(action)
        return self._observe(obs), self.reward_scale * float(reward), *rest

    def _observe(self, obs: Any) -> Any:
        return (flatten(self.env.observation_space, obs) + self._shift) * self._scale


gymnasium.register("suite/Storage-v0", Storage)
gymnasium.register("suite/Kuramoto-v0", Kuramoto, max_episode_steps=100)
