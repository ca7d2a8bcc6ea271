"""`Agent.imitate`, on logs whose best fit is known."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support.networks import weights
from support.own_algorithms import TwinQ
from support.plants import JACKET, SENSORS, SMALL, drive, nsac, one_step_log, sensed

import trimtab as tt
from trimtab.learning.guidance import fading
from trimtab.spaces import Parameterized

STATE, PUSH = Box(-1, 1, (1,)), Box(-1, 1, (1,))
MOSTLY_UP = one_step_log(np.zeros((64, 1)), np.tile([[0.5], [0.5], [0.5], [-0.5]], (16, 1)))
WIDE = SMALL | {"batch_size": 64}
SIGNS = np.tile([[-1.0], [1.0]], (32, 1))


def agent_of(algorithm, action_space=PUSH, **options):
    return tt.Agent(algorithm, STATE, action_space, seed=0, **options)


@pytest.mark.parametrize(
    "algorithm",
    [nsac(batch_size=64), tt.SAC(**WIDE), tt.TD3(**WIDE), tt.PPO(hidden=(8,), squash=True)],
    ids=lambda algorithm: algorithm.name,
)
def test_a_real_action_goes_to_the_mean_and_is_explored_near_it(algorithm):
    agent = agent_of(algorithm)
    metrics = agent.imitate(MOSTLY_UP, 2000)
    assert agent.predict([0.0]) == pytest.approx(0.25, abs=0.02)
    assert metrics["imitation_loss"] == pytest.approx(0.1875, abs=0.02)
    assert (agent.updates, agent.steps, len(agent.store)) == (2000, 0, 0)
    explored = agent.act(np.zeros((500, 1)))
    assert explored.mean() == pytest.approx(0.25, abs=0.03)
    assert 0.02 < explored.std() < 0.15


@pytest.mark.parametrize(
    "algorithm", [nsac(batch_size=64), tt.A2C(hidden=(8,))], ids=["nsac", "a2c"]
)
def test_choices_get_their_logged_chances(algorithm):
    agent = agent_of(algorithm, Discrete(2))
    metrics = agent.imitate(one_step_log(np.zeros((64, 1)), np.tile([0, 0, 0, 1], 16)), 1000)
    assert metrics["imitation_loss"] == pytest.approx(0.5623, abs=0.03)
    assert agent.predict(np.zeros((4000, 1)), sample=True).mean() == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize(
    "algorithm",
    [
        tt.DQN(**SMALL),
        tt.DQN(hidden=(8,), memory="gru", memory_size=4, sequence_length=2),
    ],
    ids=["dqn", "memory"],
)
def test_values_put_the_logged_choice_first_though_it_earned_less_than_nothing(algorithm):
    agent = agent_of(algorithm, Discrete(3))
    agent.imitate(one_step_log(SIGNS, np.tile([2, 1], 32), -np.ones(64)), 1500)
    assert agent.policy().act(SIGNS[:2]).tolist() == [2, 1]


@pytest.mark.parametrize(
    "algorithm",
    [nsac(), tt.PDQN(**SMALL), tt.PPO(hidden=(8,))],
    ids=lambda algorithm: algorithm.name,
)
def test_a_hybrid_action_is_copied_in_the_parameters_that_it_used(algorithm):
    """At -1 the log makes the first choice, and at 1 mostly the second. Unused parameters are 0."""
    space, chosen = Parameterized([PUSH, PUSH]), (SIGNS > 0) & (np.arange(64)[:, None] < 48)
    actions = chosen[:, 0].astype(int), (0.5 * ~chosen, -0.5 * chosen)
    agent = agent_of(algorithm, space)
    agent.imitate(one_step_log(SIGNS, actions, action_space=space), 1000)
    choice, (first, second) = agent.predict(SIGNS[:2])
    assert choice.tolist() == [0, 1]
    assert (first[0, 0], second[1, 0]) == pytest.approx((0.5, -0.5), abs=0.05)


@pytest.mark.parametrize("algorithm", [tt.SAC(**WIDE), tt.PPO(hidden=(8,))], ids=["sac", "ppo"])
def test_the_critic_learns_the_logged_rewards(algorithm):
    agent = agent_of(algorithm)
    agent.imitate(one_step_log(SIGNS, SIGNS / 2, 1000 * SIGNS[:, 0]), 2000)
    np.testing.assert_allclose(agent.value(SIGNS[:2]), [-1000, 1000], rtol=0.05)


def test_a_log_in_physical_units_is_copied_under_a_baseline_and_a_limit():
    obs = sensed(0, 256) | {"controller": np.full((256, 2), 281.0)}
    agent = tt.Agent(nsac(), SENSORS, JACKET, seed=0, baseline="controller", max_change=5.0)
    agent.imitate(one_step_log(obs, obs["controller"] + [2.0, -0.5]), 1000)
    np.testing.assert_allclose(agent.policy().act(obs).mean(axis=0), [283, 280.5], atol=0.1)


def test_the_actor_stands_still_at_first_and_is_then_let_go():
    agent = agent_of(tt.SAC(**WIDE))
    agent.imitate(one_step_log(np.zeros((64, 1)), np.full((64, 1), 0.25)), 2000)
    obs, seen = np.zeros((1, 1)), []
    for _ in range(4):
        for _ in range(150):
            agent.observe(None, -agent.act(obs)[:, 0], terminated=True)
        seen.append(agent.predict([0.0]).item())
    assert seen[0] == pytest.approx(0.25, abs=0.05)
    assert seen[-1] < -0.3
    assert fading(0).imitation > 100 * fading(100_000).imitation


@pytest.mark.parametrize("name", ["nsac", "ppo"])
def test_what_follows_imitation_is_in_the_checkpoint(name, tmp_path):
    algorithm = nsac() if name == "nsac" else tt.PPO(hidden=(8,), rollout_size=16)
    agent = tt.Agent(algorithm, SENSORS, JACKET, seed=0)
    agent.imitate(one_step_log(obs := sensed(0, 32), obs["controller"]), 20)
    agent.save(tmp_path / "fitted.tt")
    drive(agent, range(15))
    agent.save(tmp_path / "agent.tt")
    resumed = tt.Agent.load(tmp_path / "agent.tt")
    np.testing.assert_array_equal(drive(resumed, range(15, 40)), drive(agent, range(15, 40)))
    np.testing.assert_array_equal(weights(resumed), weights(agent))
    for file, since in [("fitted.tt", 0), ("agent.tt", None)]:
        started = tt.Agent(algorithm, SENSORS, JACKET, weights=tmp_path / file)
        assert started._core.progress.guided_from == since


def test_an_interrupted_imitation_changes_nothing(monkeypatch):
    agent, twin = (tt.Agent(tt.TD3(**SMALL), SENSORS, JACKET, seed=0) for _ in range(2))

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(type(agent._core.trainer), "_metrics", interrupt)
    with pytest.raises(KeyboardInterrupt):
        agent.imitate(one_step_log(obs := sensed(0, 32), obs["controller"]), 20)
    monkeypatch.undo()
    np.testing.assert_array_equal(drive(agent, range(20)), drive(twin, range(20)))


def test_what_cannot_be_imitated_is_refused():
    agent = agent_of(tt.SAC(**SMALL))
    for store, updates, message in [
        ("log.csv", None, "imitate: expected a tt.Store"),
        (agent.store, None, "imitate: the store holds no transitions"),
        (one_step_log(np.zeros((4, 2)), np.zeros((4, 1))), None, "imitate: the store has other"),
        (MOSTLY_UP, 0, "updates"),
    ]:
        with pytest.raises(tt.ContractError, match=message):
            agent.imitate(store, updates)
    with pytest.raises(tt.ContractError, match=r"TwinQ.*action_values"):
        agent_of(TwinQ(**SMALL), Discrete(3)).imitate(one_step_log(SIGNS, np.tile([2, 1], 32)))
    with pytest.raises(tt.ContractError, match="has a table"):
        tt.Agent(tt.QLearning(), Discrete(2), Discrete(2)).imitate(MOSTLY_UP)
