"""A deployed policy knows the range of what it was trained on."""

import copy

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.networks import UNSCALED
from support.plants import JACKET, SENSORS, drive, one_step_log, sensed

import trimtab as tt

LINE = Box(-np.inf, np.inf, (1,))


def trained(**options):
    settings = tt.PPO(hidden=(8,), rollout_size=16, batch_size=16, epochs=1)
    agent = tt.Agent(settings, SENSORS, JACKET, seed=0, **options)
    drive(agent, range(40), 3)
    return agent


def dead(*leading):
    obs = sensed(0, *leading)
    obs["heat"].flat[1] = 0.0
    return obs


def test_a_dead_sensor_is_flagged_and_warned_of_once(tmp_path):
    agent = trained()
    agent.save(tmp_path / "agent.tt"), agent.policy().save(tmp_path / "policy.tt")
    loaded = [tt.Policy.load(tmp_path / name) for name in ("agent.tt", "policy.tt")]
    started = tt.Agent(agent.algorithm, SENSORS, JACKET, weights=tmp_path / "policy.tt")
    for policy in (agent.policy(), copy.deepcopy(agent.policy()), started.policy(), *loaded):
        assert policy.unfamiliar(dead(3)).tolist() == [True, False, False]
        assert not policy.unfamiliar(sensed(0))
        with pytest.warns(
            tt.TrimtabWarning, match=r"heat.*\[1\] is 0.0, and in training it was from 31"
        ):
            action = policy.act(dead())
        np.testing.assert_array_equal(policy.act(dead()), action)
        np.testing.assert_allclose(agent.predict(dead()), action, rtol=1e-6)


def test_with_a_baseline_the_controller_takes_over():
    agent, obs = trained(baseline="controller"), dead(3)
    with pytest.warns(tt.TrimtabWarning, match="baseline's action"):
        frozen = agent.policy().act(obs)
    for action in (frozen, agent.predict(obs)):
        assert (action == obs["controller"]).all(axis=1).tolist() == [True, False, False]


@pytest.mark.parametrize("options", [{}, UNSCALED], ids=["scaled", "unscaled"])
def test_the_range_outlives_the_store_and_leaves_out_a_blow_up(options, tmp_path):
    settings = tt.DQN(buffer_size=16, learning_starts=999)
    agent = tt.Agent(settings, LINE, Discrete(2), seed=0, **options)
    for value in [10.0, 14.0] + [12.0] * 50:
        agent.act(np.float32([value])), agent.observe(np.float32([1e6]), 0.0, terminated=True)
    agent.save(tmp_path / "agent.tt", store=False)
    for policy in (agent.policy(), tt.Agent.load(tmp_path / "agent.tt").policy()):
        flags = policy.unfamiliar([[7.9], [8.1], [15.9], [16.1]])
        assert flags.tolist() == [True, False, False, True]


def test_a_log_counts_as_training():
    log = one_step_log([[10.0], [14.0]], [0, 1])
    for share in (None, 0.5):
        agent = tt.Agent(tt.DQN(), LINE, Discrete(2))
        assert not agent.policy().unfamiliar([1e9])
        agent.add_store(log, share)
        assert agent.policy().unfamiliar([[12.0], [20.0]]).tolist() == [False, True]


def test_images_and_what_only_a_critic_sees_are_not_tested():
    space = Dict(image=Box(0, 255, (2, 2), np.uint8), secret=LINE, level=LINE)
    agent = tt.Agent(tt.PPO(), space, Discrete(2), critic_only="secret")
    obs = {"image": np.zeros((2, 2), np.uint8), "secret": [0.0], "level": [3.0]}
    agent.act(obs), agent.observe(obs, 0.0)
    assert not agent.policy().unfamiliar(obs | {"image": obs["image"] + 200, "secret": [9.0]})
    assert agent.policy().unfamiliar(obs | {"level": [3.1]})
