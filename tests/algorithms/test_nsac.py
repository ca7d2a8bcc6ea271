"""What is NSAC's own. The probes, and the tests of resuming and of units, cover it too."""

from collections import deque

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete
from numpy.testing import assert_allclose
from support.networks import play_bandit

import trimtab as tt
from trimtab.nets.network import networks_in

LEVER, STREAMS, DELAY = Box(-1, 1, (1,)), 8, 6
TINY = {"hidden": 16, "critic_hidden": 16, "batch_size": 64, "learning_rate": 0.01}


def nets_of(agent):
    engine = agent._core.model.engine
    return engine.programs.unpack(engine.held.weights)


@pytest.fixture(scope="module")
def piped():
    """The best action is the observation, but is paid for only when nothing shows it any more."""
    algorithm = tt.NSAC(**TINY, gamma=0.9, recall=0, longest_delay=8, learning_starts=400)
    agent, rng = tt.Agent(algorithm, LEVER, LEVER, seed=0), np.random.default_rng(0)
    pipe, obs = deque(np.zeros((DELAY, STREAMS))), np.zeros((STREAMS, 1))
    for _ in range(250):
        pipe.append(-np.square(agent.act(obs) - 0.7 * obs)[:, 0])
        obs = rng.uniform(-1, 1, obs.shape)
        agent.observe(obs, pipe.popleft())
    return agent


def test_an_action_gets_credit_for_what_it_does_later_and_unseen(piped):
    assert_allclose(piped.predict([[-0.7], [0.7]]), [[-0.49], [0.49]], atol=0.2)
    assert piped.value([0.7], [0.49]) > piped.value([0.7], [-0.49])


def test_the_true_delay_is_trusted_most(piped):
    shares = np.asarray(nets_of(piped)["delays"].shares)
    assert shares[DELAY - 1] > 0.9 > np.delete(shares, DELAY - 1).mean()


def test_each_hidden_unit_keeps_weights_of_length_1(piped):
    nets = nets_of(piped)
    for network in (nets["actor"].network, *nets["critics"]):
        for layer in networks_in(network)[0].hidden.layers:
            assert_allclose(np.linalg.norm(layer.weight, axis=0), 1, atol=1e-4)


def test_it_learns_among_more_choices_than_it_lists_and_keeps_to_a_mask():
    algorithm = tt.NSAC(**TINY, recall=0, longest_delay=0, learning_starts=64, choice_entropy=0.3)
    space = Dict(legal=MultiBinary(8))
    agent = tt.Agent(algorithm, space, MultiDiscrete([4, 4]), mask="legal", seed=0)
    obs = {"legal": np.tile([1, 1, 1, 0, 1, 1, 1, 1], (STREAMS, 1))}

    def reward(_, action):
        assert (action[:, 0] != 3).all()
        return action[:, 0] - np.abs(action[:, 1] - 1.0)

    play_bandit(agent, 60, lambda: obs, reward)
    assert agent.predict(obs)[0].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("entries", "settings", "early", "late"),
    [(2, {}, 1, 1), (3, {}, 1, 3), (3, {"n_step": 5}, 5, 5)],
)
def test_many_actuators_get_longer_targets_in_time(entries, settings, early, late):
    algorithm = tt.Agent(tt.NSAC(**settings), LEVER, Box(-1, 1, (entries,))).algorithm
    assert [algorithm.rewards_summed(steps) for steps in (9_999, 10_000)] == [early, late]


def test_longer_targets_and_later_errors_count_each_reward_once():
    algorithm = tt.NSAC(n_step=2, gamma=0.5, longest_delay=5, learning_starts=99)
    agent = tt.Agent(algorithm, LEVER, LEVER)
    for _ in range(9):
        agent.add([0], [0], 1.0, [0])
    source, first = agent._core.trainer.source, np.array([0])
    source.take_errors(np.arange(9), np.ones(9), np.ones(9))
    assert source._later(first).error.tolist() == [[0, 0.5**2, 0, 0.5**4, 0]]


def test_an_error_that_is_not_known_leaves_the_steps_priority_and_last_error():
    agent = tt.Agent(tt.NSAC(prioritized=True, priority_alpha=1, learning_starts=99), LEVER, LEVER)
    for _ in range(2):
        agent.add([0], [0], 1.0, [0])
    source, rows = agent._core.trainer.source, np.arange(2)
    source.refresh()
    source.take_errors(rows, np.ones(2), np.array([-2.0, 3.0]))
    source.take_errors(rows, np.ones(2), np.array([np.nan, 4.0]))
    extras = agent._core.ring.extras
    assert_allclose([extras["error"][:2, 0], extras["priority"][:2, 0]], [[-2, 4], [2, 4]], 1e-5)
