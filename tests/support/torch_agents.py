"""Agents around PyTorch modules, and ways to see what those compute."""

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

import trimtab as tt

STATE, FORCE = Box(-2, 2, (3,)), Box(-1, 1, (2,))
QUICK = {"learning_starts": 8, "batch_size": 8, "train_every": 4, "hidden": (4,)}


def mlp(inputs, outputs, *between):
    return nn.Sequential(nn.Linear(inputs, 4), *between, nn.Tanh(), nn.Linear(4, outputs))


def q_agent(module, space=STATE, actions=2, settings=(), **options):
    """Its `action_values` are the module's outputs."""
    dqn = tt.DQN(critic=module, **QUICK | dict(settings))
    return tt.Agent(dqn, space, Discrete(actions), **{"seed": 0} | options)


def states(count=5, shape=(3,), seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, (count, *shape)).astype(np.float32)


def outputs(module, *inputs):
    with torch.no_grad():
        return module(*map(torch.tensor, inputs)).numpy()


def play(agent, calls=6, shape=(3,)):
    """Four streams, which are paid their first observed value."""
    for call in range(calls):
        agent.act(obs := states(4, shape, call))
        agent.observe(states(4, shape, call + 1), obs.reshape(4, -1)[:, 0])
    assert agent.updates
    return agent


def assert_close(ours, theirs, tolerance=1e-5):
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
