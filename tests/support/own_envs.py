"""Environments that commands name as FILE.py:CLASS, each with one fault or none."""

import os
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Tank(gymnasium.Env):
    """It pays for keeping the level near 0. An option turns each fault on."""

    def __init__(self, *, seeded=True, quiet=True, valve=1.0, end="truncated", clock=False):
        self.observation_space, self.action_space = Box(-99, 99, (2,), float), Box(-1, 1, (1,))
        self.seeded, self.quiet, self.valve, self.end, self.clock = seeded, quiet, valve, end, clock
        self.own = np.random.default_rng(id(self))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = (self.np_random if self.seeded else self.own).normal(), 0
        return self.seen(), {}

    def seen(self):
        return np.array([self.level, self.time * self.clock], float)

    def step(self, action):
        noise = (self.np_random if self.quiet else self.own).normal(0, 0.1)
        self.level, self.time = 0.5 * self.level + self.valve * action[0] + noise, self.time + 1
        ends = (self.time == 10 and self.end == end for end in ("terminated", "truncated"))
        return self.seen(), -float(self.level**2), *ends, {}


class Lever(gymnasium.Env):
    """Only arm `best` pays. It has no time limit. A `fuse` ends the process once."""

    observation_space, action_space = Discrete(1), Discrete(3)

    def __init__(self, best=2, prize=1.0, fuse=None, breaks=False):
        self.best, self.prize, self.fuse, self.breaks = best, prize, fuse, breaks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        if self.breaks:
            raise RuntimeError("the lever is stuck")
        if self.fuse and Path(self.fuse).exists():
            Path(self.fuse).unlink()
            os._exit(7)
        return 0, self.prize * (action == self.best), False, False, {}


def lever(max_episode_steps):
    return gymnasium.wrappers.TimeLimit(Lever(), 2 * max_episode_steps)
