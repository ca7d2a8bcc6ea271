"""Normalised observations and rewards, as the networks meet them."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import UNSCALED, affine, play_bandit

import trimtab as tt

PRESSURE = Dict(pressure=Box(0, np.inf, (1,), np.float64))
NUMBER, STREAMS = Box(-np.inf, np.inf, (1,)), 64
ALGORITHMS = [
    tt.DQN(hidden=(), learning_rate=0.05, learning_starts=0, batch_size=64),
    tt.PPO(hidden=(), learning_rate=0.05, rollout_size=STREAMS),
]


def learn_the_sign(algorithm, **options):
    agent, rng = tt.Agent(algorithm, PRESSURE, Discrete(2), **options), np.random.default_rng(0)
    play_bandit(
        agent,
        40,
        lambda: {"pressure": 101325 + rng.choice([-0.001, 0.001], (STREAMS, 1))},
        lambda obs, action: 1.0 * (action == (obs["pressure"][:, 0] > 101325)),
    )
    return agent.predict({"pressure": [[101324.999], [101325.001]]}).tolist()


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=["dqn", "ppo"])
def test_a_tiny_signal_on_a_large_offset_is_learned(algorithm):
    assert learn_the_sign(algorithm, seed=0) == [0, 1]


def test_without_normalisation_it_is_lost_and_one_warning_says_so():
    with pytest.warns(tt.TrimtabWarning, match=r'\["pressure"\] varies by 0.002') as warnings:
        first, second = learn_the_sign(ALGORITHMS[0], seed=0, normalize_observations=False)
    assert len(warnings) == 1
    assert first == second


def mirror(**options):
    """Its value is what its network sees, in the units of reward."""
    algorithm = tt.PPO(critic=affine([[1]]), hidden=(), learning_rate=0, rollout_size=4, clip=1e-5)
    return tt.Agent(algorithm, NUMBER, NUMBER, seed=0, normalize_rewards=False, **options)


def test_the_network_sees_standard_scores_which_evaluation_and_saving_keep(tmp_path):
    agent = mirror(normalize_observations=True)
    play_bandit(agent, 2, lambda: [[8], [12]], lambda *_: [0.0, 0.0])
    for _ in range(2):
        assert_allclose(agent.value([[12], [1e6]]), [1, 10])
    agent.save(tmp_path / "agent.tt")
    loaded = tt.Agent.load(tmp_path / "agent.tt", overrides={"algorithm.critic": affine([[0]])})
    assert_allclose(loaded.value([[12], [10]]), [1, 0])


def test_statistics_stay_fixed_within_a_rollout_and_in_a_policy():
    agent = mirror(normalize_observations=True)
    play_bandit(agent, 2, lambda: [[8], [12]], lambda *_: [0.0, 0.0])
    policy, probe = agent.policy(), [[12], [8]]
    action = policy.act(probe)
    play_bandit(agent, 1, lambda: [[20], [30]], lambda *_: [0.0, 1.0])
    assert_allclose(agent.value(probe), [1, -1])
    play_bandit(agent, 1, lambda: [[20], [30]], lambda *_: [0.0, 1.0])
    assert agent.metrics["clip_fraction"] == 0, "it learned from the inputs that it acted on"
    assert agent.value(probe)[0] < 0
    assert_array_equal(policy.act(probe), action)


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=["dqn", "ppo"])
def test_normalised_rewards_make_learning_the_same_at_any_scale(algorithm):
    def values(scale):
        options = {"normalize_observations": True, "normalize_rewards": True}
        agent = tt.Agent(algorithm, PRESSURE, Discrete(2), seed=0, **options)
        obs = {"pressure": np.resize([1.0, 2.0], (STREAMS, 1))}
        play_bandit(agent, 100, lambda: obs, lambda *_: scale * obs["pressure"][:, 0])
        return agent.value({"pressure": [[1.0], [2.0]]}) / scale

    assert_allclose([values(1e-6), values(1e6)], [[1, 2]] * 2, atol=0.05)


def test_an_observation_that_overflows_the_network_is_refused_and_changes_nothing():
    algorithm = tt.PPO(actor=affine([[1e10]]), hidden=())
    agent, twin = (tt.Agent(algorithm, NUMBER, NUMBER, seed=0, **UNSCALED) for _ in range(2))
    with pytest.raises(tt.ContractError, match="non-finite.*normalize_observations"):
        agent.act([1e30])
    assert agent.act([0]) == twin.act([0])


@pytest.mark.parametrize("call", ["act", "predict"])
@pytest.mark.parametrize(
    ("algorithm", "actions"),
    [
        (tt.DQN(critic=affine([[1, 1e10]]), hidden=(), epsilon=0), Discrete(2)),
        (tt.PPO(actor=affine([[1, 1e10]]), hidden=()), Discrete(2)),
        (tt.PDQN(critic=affine([[1e10], [0]]), hidden=()), tt.spaces.Parameterized([Box(-1, 1)])),
    ],
    ids=["dqn", "ppo", "pdqn"],
)
def test_no_discrete_choice_is_made_from_scores_that_overflowed(algorithm, actions, call):
    agent = tt.Agent(algorithm, NUMBER, actions, seed=0, **UNSCALED)
    with pytest.raises(tt.ContractError, match="non-finite"):
        getattr(agent, call)([1e30])
    getattr(agent, call)([1e20])
