"""DQN's options, and the replay that it shares with the other off-policy algorithms."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import UNSCALED, table, target_weights, weights

import trimtab as tt

ZEROS = np.zeros((4, 2))


def tabular(rows=ZEROS, actions=None, **settings):
    defaults = {"optimizer": "sgd", "learning_rate": 1.0, "gamma": 0.5, "learning_starts": 10**6}
    algorithm = tt.DQN(critic=table(rows), **defaults | settings)
    return tt.Agent(algorithm, Discrete(4), actions or Discrete(2), seed=0, **UNSCALED)


def update(agent, rounds):
    for _ in range(rounds):
        agent.update(force=True)


def test_the_target_network_follows_by_tau():
    agent = tabular(tau=0.25)
    agent.add(0, 0, 1.0, None, terminated=True)
    update(agent, 2)
    assert (weights(agent)[0], target_weights(agent, "q")[0]) == (1, 1 - 0.75**2)


def test_hard_copies_come_once_in_so_many_updates():
    agent = tabular(target_every=3, learning_rate=0.1)
    agent.add(0, 0, 1.0, None, terminated=True)
    copied = weights(agent)
    for count in range(1, 8):
        update(agent, 1)
        copied = copied if count % 3 else weights(agent)
        assert_array_equal(target_weights(agent, "q"), copied)
    assert 0 < copied[0] < weights(agent)[0]


@pytest.mark.parametrize(("double", "next_value"), [(True, 2), (False, 4)])
def test_double_q_lets_the_online_network_choose(double, next_value):
    # In state 1 the target network prefers action 0 for good, and the online one learns otherwise.
    agent = tabular([[0, 0], [4, 2], [0, 0], [0, 0]], double=double, target_every=1000)
    agent.add(0, 0, 0.0, 1)
    agent.add(1, 1, 6.0, None, terminated=True)
    update(agent, 50)
    assert_allclose(agent.action_values([0, 1]), [[0.5 * next_value, 0], [4, 6]], atol=1e-4)


def test_a_dueling_head_adds_centred_advantages_to_a_value():
    agent = tabular(np.tile([10, 1, 5], (4, 1)), dueling=True)
    assert agent.action_values(0).tolist() == [8, 12]


def test_the_huber_loss_bounds_the_step():
    agent = tabular()
    agent.add(0, 1, 100.0, None, terminated=True)
    assert agent.update(force=True)["loss"] == 99.5
    assert weights(agent)[:2].tolist() == [0, 1]


@pytest.mark.parametrize(("n", "target"), [(1, 1), (2, 2), (3, 3), (9, 3)])
def test_n_step_returns_reach_n_rewards_ahead(n, target):
    agent = tabular(n_step=n, target_every=1000)
    for state, reward in enumerate([1.0, 2.0, 4.0]):
        agent.add(state, 0, reward, state + 1, terminated=state == 2)
    update(agent, 50)
    assert weights(agent)[0] == pytest.approx(target, abs=1e-4)


@pytest.mark.parametrize(
    ("alpha", "beta", "share"), [(1, 0, 9 / 10), (0.5, 0, 3 / 4), (1, 0.5, 3 / 4), (1, 1, 1 / 2)]
)
def test_priorities_tilt_the_batch_and_importance_weights_tilt_it_back(alpha, beta, share):
    # Two steps with errors of 1 and 9 for good. Q is 1 for the second, so its mean is that share.
    priorities = {"prioritized": True, "priority_alpha": alpha, "priority_beta": beta}
    rows = [[0, 1]] * 4
    agent = tabular(rows, **priorities, learning_rate=0, batch_size=8192)
    agent.add([0, 1], [0, 1], [1.0, 10.0], None, terminated=True)
    assert agent.update(force=True)["q"] == pytest.approx(0.5, abs=0.04)
    assert agent.update(force=True)["q"] == pytest.approx(share, abs=0.04)


def test_updates_count_transitions_and_remainders_carry_over():
    agent, counts = tabular(learning_starts=7, train_every=4, batch_size=64), []
    for _ in range(8):
        agent.add([0, 1, 2], [0, 0, 0], [0.0] * 3, None, terminated=True)
        counts.append(agent.updates)
    assert counts == [0, 0, 1, 2, 2, 3, 4, 5]


def test_epsilon_follows_its_schedule_and_a_discrete_offset_is_kept():
    epsilon = tt.schedules.Linear(start=1, end=0, steps=6000)
    agent = tabular([[0, 0, 1]] * 4, Discrete(3, start=-1), epsilon=epsilon)
    for shares in ([1 / 3] * 3, [1 / 6, 1 / 6, 2 / 3], [0, 0, 1]):
        action = agent.act(np.zeros(3000, int))
        agent.observe(None, np.zeros(3000), terminated=True)
        assert_allclose([np.mean(action == value) for value in (-1, 0, 1)], shares, atol=0.04)
    assert agent.value(0, 1) == 1


def test_ties_break_at_random_only_in_act():
    agent = tabular(epsilon=0)
    assert agent.act(np.zeros(256, int)).mean() == pytest.approx(0.5, abs=0.15)
    assert agent.predict(0) == agent.policy().act(0) == 0
