"""Ranks agree on the count of steps, where some steps are no transitions."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from support.scenarios import scenario

import trimtab as tt

pytestmark = pytest.mark.mpi


class Counters(gym.Env):
    """Two that restart at their time limits, and give no final observation."""

    num_envs = 2
    observation_space, action_space = Box(0, 9, (2, 1)), MultiDiscrete([2, 2])

    def __init__(self, lengths):
        self.lengths = lengths

    def reset(self, *, seed=None, options=None):
        self.count = np.zeros((2, 1), np.float32)
        return self.count, {}

    def step(self, action):
        self.count = (self.count + 1) % np.float32(self.lengths)[:, None]
        return self.count, np.ones(2), np.zeros(2, bool), self.count[:, 0] == 0, {}


@scenario(2)
def counted(comm, folder):
    settings = tt.DQN(hidden=[4], learning_starts=900, buffer_size=1000)
    agent = tt.Agent(settings, Box(0, 9, (1,)), Discrete(2), seed=0, comm=comm)
    counts = []
    for steps in range(1, 10):
        with warnings.catch_warnings(action="ignore", category=tt.TrimtabWarning):
            tt.train(agent, Counters([2 + comm.rank, 3 - comm.rank]), steps)
        counts.append((agent.steps, comm.allreduce(len(agent.store))))
    return counts, {int(x) for e in agent.store.episodes() for x in np.diff(e.observations[:, 0])}


def test_exactly_the_steps_asked_for_are_stored_and_all_are_true(counted):
    totals = np.cumsum(range(1, 10)).tolist()
    for counts, changes in counted:
        assert counts == list(zip(totals, totals, strict=True))
        assert changes == {1}
