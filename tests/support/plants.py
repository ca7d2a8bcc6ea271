"""Small plants in physical units, and logs of them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

import trimtab as tt

JACKET = Box(280, 310, (2,))
SENSORS = Dict(heat=Box(-np.inf, np.inf, (2,)), controller=JACKET)
SMALL = {"hidden": (8,), "batch_size": 8, "learning_starts": 8}


def nsac(**settings):
    return tt.NSAC(**SMALL | {"critic_hidden": (8,), "longest_delay": 0} | settings)


def sensed(time, *leading):
    """The same for the same time. The controller wanders over its whole range."""
    rng = np.random.default_rng(time)
    return {
        "heat": rng.normal(320, 3, (*leading, 2)).astype(np.float32),
        "controller": rng.uniform(280, 310, (*leading, 2)).astype(np.float32),
    }


def drive(agent, times, *leading, length=10):
    """Episodes of `length` steps. Returns the actions. A warmer jacket pays, and costs."""
    actions = []
    for time in times:
        actions.append(action := agent.act(sensed(time, *leading)))
        warmth = action.mean(axis=-1) - 280
        agent.observe(
            sensed(time + 1, *leading), warmth, False, (time + 1) % length == 0, cost=warmth
        )
    return np.array(actions)


def one_step_log(observations, actions, rewards=None, **spaces):
    """Each row is an episode."""
    ends = np.ones(len(actions[0] if isinstance(actions, tuple) else actions), bool)
    rewards = np.zeros(len(ends)) if rewards is None else rewards
    log = observations, actions, rewards, ends, ~ends
    return tt.Store.from_arrays(*log, convention="action_follows", **spaces)


class Cart(gymnasium.Env):
    """Speed pays, and its square costs `unit`. Flat out, an episode costs about 16 of those."""

    observation_space, action_space = Box(0, 1, (1,)), Box(0, 1, (1,))

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed, self.time = 0.0, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.speed, self.time = (self.speed + float(action[0])) / 2, self.time + 1
        info = {"cost": self.unit * self.speed**2}
        return np.array([self.speed], np.float32), self.speed, False, self.time == 18, info
