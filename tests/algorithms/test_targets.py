"""Exact targets, from the calls to the loss.

Each critic is a table whose target copy never moves, so a state's entry converges on its target.
"""

from functools import cache

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from support.networks import UNSCALED, table

import trimtab as tt

TEN, THREE, HUNDRED, MIXED = range(4)
VALUES = [[10, 10, 10], [3, 3, 3], [100, 100, 100], [1, 100, 3]]
ALL, FIRST = [1, 1, 1], [1, 0, 0]

# Rewards, the final state and its mask, terminated, truncated, and the first step's target.
EPISODES = {
    "time limit": ([1], TEN, ALL, False, True, 10),
    "termination": ([1], TEN, ALL, True, False, 1),
    "both endings": ([1], TEN, ALL, True, True, 1),
    "n-step, truncated": ([1, 2], TEN, ALL, False, True, 10.9),
    "n-step, terminated": ([1, 2], TEN, ALL, True, False, 2.8),
    "mask": ([0], MIXED, [1, 0, 1], False, True, 2.7),
    "empty mask": ([1], TEN, [0, 0, 0], False, True, 1),
    "final observation": ([1], THREE, ALL, False, True, 3.7),
}
STATES = Discrete(len(VALUES) + 2 * len(EPISODES))
ROWS = np.zeros((STATES.n, 3))
ROWS[: len(VALUES)] = VALUES

FIT = {"gamma": 0.9, "optimizer": "sgd", "max_grad_norm": None, "hidden": ()}
REPLAY = FIT | {"n_step": 3, "gradient_steps": 200, "tau": 1e-12, "learning_rate": 2.0}
Q, V = table(ROWS), table(ROWS[:, :1])
LEVER = Box(-1, 1, (1,))
SETUPS = {
    "dqn": (tt.DQN(**REPLAY, critic=Q, huber_delta=None), Discrete(3)),
    "pdqn": (tt.PDQN(**REPLAY, critic=Q), tt.spaces.Parameterized([None, LEVER, LEVER])),
    "sac": (tt.SAC(**REPLAY, critic=V, temperature=0), LEVER),
    "td3": (tt.TD3(**REPLAY, critic=V), LEVER),
    "ppo": (tt.PPO(**FIT, critic=V, gae_lambda=1, epochs=50, learning_rate=4.0), Discrete(3)),
}


@cache
def fit(name):
    algorithm, actions = SETUPS[name]
    masked = actions is not LEVER

    def seen(state, mask=FIRST):
        return {"state": state, "legal": mask} if masked else state

    space = Dict(state=STATES, legal=MultiBinary(3)) if masked else STATES
    mask = "legal" if masked else None
    agent = tt.Agent(algorithm, space, actions, mask=mask, seed=0, auto_update=False, **UNSCALED)
    starts = dict(zip(EPISODES, range(len(VALUES), STATES.n, 2), strict=True))
    for case, (rewards, final, legal, terminated, truncated, _) in EPISODES.items():
        for time, reward in enumerate(rewards[:-1], start=1):
            agent.act(seen(starts[case]))
            agent.observe(seen(starts[case] + time), reward)
        agent.act(seen(starts[case] + len(rewards) - 1))
        agent.observe(seen(final, legal), rewards[-1], terminated, truncated)
    # The reset after the last episode, whose value must not be taken for the final observation's.
    agent.act(seen(HUNDRED))
    agent.observe(seen(HUNDRED), 10, truncated=True)
    agent.update(force=True)
    return {case: agent.value(seen(state)) for case, state in starts.items()}


def applies(name, case):
    return {"mask": ("dqn", "pdqn"), "empty mask": ("dqn", "pdqn", "ppo")}.get(case, (name,))


@pytest.mark.parametrize(
    ("name", "case"), [(n, c) for n in SETUPS for c in EPISODES if n in applies(n, c)]
)
def test_target(name, case):
    assert fit(name)[case] == pytest.approx(EPISODES[case][-1], abs=1e-3)
