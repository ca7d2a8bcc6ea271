"""Small random tasks that meet with the accident named in $ACCIDENT, such as "SIGKILL 130".

The number counts this process's training steps. It is kept out of the environments' own state,
so that an interrupted run and an unbroken one can have the same config.
"""

import os
import resource
import signal
import sys
import threading
from collections import Counter

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from trimtab.envs.two_step import TwoStep

steps_taken = Counter()


def _count_step():
    steps_taken[accident := os.environ.get("ACCIDENT", "none 0")] += 1
    what, when = accident.split()
    if steps_taken[accident] != int(when):
        return
    if what == "raise":
        raise RuntimeError("the solver blew up")
    if what == "exit":
        sys.exit()
    if what == "interrupt":
        raise KeyboardInterrupt
    if what == "wait":
        print("waiting", file=sys.stderr, flush=True)
        sys.stdin.readline()
    elif what.isdecimal():  # The disk fills up: no file may grow beyond this.
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(what), resource.RLIM_INFINITY))
    else:
        os.kill(os.getpid(), getattr(signal, what))


class Walk(gym.Env):
    """A slippery walk to either end of a line, with noisy rewards."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, opaque=False, bonus=0.0, training=True, render_mode=None):
        self.observation_space, self.action_space = Discrete(9), Discrete(2)
        self.handle = threading.Lock() if opaque else None
        self.bonus, self.training, self.render_mode = bonus, training, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = int(self.np_random.integers(3, 6)), 0
        return self.place, {}

    def step(self, action):
        if self.training:
            _count_step()
        self.place += (2 * int(action) - 1) * (1 if self.np_random.random() < 0.7 else -1)
        self.time += 1
        reward = float(self.place == 8) + self.np_random.normal(self.bonus, 0.1)
        return self.place, reward, self.place in (0, 8), False, {}

    def state_dict(self):
        return {name: vars(self)[name] for name in ("place", "time", "_np_random", "handle")}

    def load_state_dict(self, state):
        vars(self).update(state)

    def render(self):
        frame = np.full((15, 9 * 5, 3), 8 * self.time, np.uint8)
        frame[:, 5 * self.place : 5 * self.place + 5] = 255
        return frame


class Game(TwoStep):
    def reset(self, seed=None, options=None):
        if seed is not None:  # The steps that look for an action mask have seed 0.
            self.training = seed != 0
        return super().reset(seed, options)

    def step(self, actions):
        if self.training:
            _count_step()
        return super().step(actions)

    def state_dict(self):
        return {"agents": self.agents, "_stage": self._stage}

    def load_state_dict(self, state):
        vars(self).update(state)


solver = {"time": 0}


class Summing(gym.Env):
    """Pays 1, 2, ... 100. Its time is in a module, where no snapshot can see it."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        solver["time"] = 0
        return 0, {}

    def step(self, action):
        _count_step()
        solver["time"] += 1
        return 0, solver["time"], solver["time"] == 100, False, {}


if "Walk-v0" not in gym.registry:
    gym.register("Walk-v0", Walk, max_episode_steps=12, disable_env_checker=True)
    gym.register("Summing-v0", Summing, disable_env_checker=True)
