"""What an on-policy algorithm is given to learn from."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose
from support.networks import UNSCALED, spy_on_rollouts

import trimtab as tt


@pytest.mark.parametrize("size", [513, 1500])
def test_a_rollout_valued_in_pieces_has_each_steps_own_value(size):
    algorithm = tt.A2C(hidden=(), rollout_size=size)
    agent = tt.Agent(algorithm, Box(-9, 9, (1,)), Discrete(2), seed=0, **UNSCALED)
    seen = []
    spy_on_rollouts(agent, seen.append)
    agent.act(np.linspace(-9, 9, size)[:, None])
    agent.observe(None, np.zeros(size), terminated=True)
    [rollout] = seen
    at_0, at_1 = agent.value([[0], [1]])
    assert at_0 != at_1
    assert_allclose(rollout.value, at_0 + (at_1 - at_0) * rollout.obs[0][:, 0, 0], atol=1e-5)
