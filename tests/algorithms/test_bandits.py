import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from support.tables import ACTIONS, masked_agent, steps_of, wander

import trimtab as tt
from trimtab.jobs.plan import plan_run
from trimtab.jobs.presets import preset_names

CROWDS = [(2, 1), (1, 100), (300, 300)]


def pulled(algorithm, rewards):
    """An agent with one bandit, whose arms have paid these rewards."""
    agent = tt.Agent(algorithm, Discrete(1), Discrete(len(rewards)), seed=0)
    for arm, paid in enumerate(rewards):
        for reward in paid:
            agent.add(0, arm, reward, 0, True)
    return agent


def shares(actions, arms):
    return np.bincount(actions, minlength=arms) / len(actions)


@pytest.mark.parametrize(("states", "streams"), CROWDS)
@pytest.mark.parametrize("kind", [tt.EpsilonGreedy, tt.UCB])
@pytest.mark.parametrize("rate", [None, 0.3, 1])
def test_estimates_equal_a_sequential_loop(kind, rate, states, streams):
    agent = masked_agent(kind(learning_rate=rate, initial_value=5), states)
    log, _ = wander(agent, states, streams, 20 if streams == 1 else 4, np.random.default_rng(0))
    values, counts = np.full((states, ACTIONS), 5.0), np.zeros((states, ACTIONS))
    for state, _, arm, reward, *_ in steps_of(log):
        counts[state, arm] += 1
        values[state, arm] += (rate or 1 / counts[state, arm]) * (reward - values[state, arm])
    np.testing.assert_allclose(agent.table, values, atol=1e-12)


@pytest.mark.parametrize(("states", "streams"), CROWDS)
@pytest.mark.parametrize("baseline", [True, False])
def test_preferences_equal_a_sequential_loop(baseline, states, streams):
    agent = masked_agent(tt.GradientBandit(learning_rate=0.2, baseline=baseline), states)
    log, _ = wander(agent, states, streams, 20 if streams == 1 else 4, np.random.default_rng(0))
    preferences, paid = np.zeros((states, ACTIONS)), [[] for _ in range(states)]
    for state, legal, arm, reward, *_ in steps_of(log):
        weights = np.exp(preferences[state]) * legal
        advantage = reward - (np.mean(paid[state] or [reward]) if baseline else 0)
        preferences[state] += 0.2 * advantage * (np.eye(ACTIONS)[arm] - weights / weights.sum())
        paid[state].append(reward)
    np.testing.assert_allclose(agent.table, preferences, atol=1e-12)
    last = {"cell": state, "legal": legal}
    assert agent.value(last) == pytest.approx(np.mean(paid[state]))


def test_the_gradient_bandit_pulls_by_the_softmax_of_the_legal_arms():
    agent = masked_agent(tt.GradientBandit(), 1)
    agent._core.model.tables["preferences"][0] = np.log([1, 50, 3]) + 1000
    obs = {"cell": np.zeros(4000, int), "legal": np.tile([1, 0, 1], (4000, 1))}
    np.testing.assert_allclose(shares(agent.act(obs), 3), [0.25, 0, 0.75], atol=0.03)
    agent.observe(obs, np.arange(4000.0), True)
    assert np.isfinite(agent.table).all()


def test_the_error_is_the_reward_less_the_estimate():
    agent = pulled(tt.EpsilonGreedy(), [[1.0, 3.0, -4.0]])
    assert agent.metrics == {"td_error": -6, "epsilon": 0.1}
    assert agent.value(0) == 0


def test_ucb_tries_every_arm_first():
    agent = tt.Agent(tt.UCB(c=0), Discrete(50), Discrete(4), seed=0)
    bandits, pulls = np.arange(50), []
    for _ in range(4):
        pulls.append(agent.act(bandits))
        agent.observe(bandits, np.full(50, 1e6), True)
    assert (np.arange(4) == np.sort(pulls, axis=0).T).all()
    assert set(pulls[0]) == {0, 1, 2, 3}


@pytest.mark.parametrize(("c", "arm"), [(1.57, 0), (1.58, 1)])
def test_ucb_weighs_its_bonus_by_c(c, arm):
    # 1 + c √(ln 6 / 4) meets -0.053 + c √(ln 6) at c = 1.573.
    agent = pulled(tt.UCB(c=c), [[1.0] * 4, [-0.053]])
    assert (agent.act(0), agent.predict(0)) == (arm, 0)


def test_thompson_draws_from_the_posterior():
    agent = pulled(tt.Thompson(prior_mean=1, prior_sigma=2, noise_sigma=4), [[3.0, 5.0] * 6, []])
    # Precision 1/4 + 12/16 = 1, so arm 0 is N(3.25, 1) and arm 1 is N(1, 4): Φ(2.25 / √5) = 0.843.
    assert agent.table.tolist() == [[3.25, 1]]
    assert shares(agent.act(np.zeros(20_000, int)), 2)[0] == pytest.approx(0.843, abs=0.01)


@pytest.mark.parametrize("kind", [tt.EpsilonGreedy, tt.UCB, tt.Thompson, tt.GradientBandit])
def test_each_observation_is_a_bandit_that_finds_its_best_arm(kind):
    rng, bandits = np.random.default_rng(0), np.arange(100)
    agent = tt.Agent(kind(), Discrete(100), Discrete(3), seed=0)
    for _ in range(150):
        best = agent.act(bandits) == bandits % 3
        agent.observe(bandits, 2 * best + rng.normal(size=100), True)
    assert np.mean(agent.predict(bandits) == bandits % 3) > 0.95
    assert best.mean() > 0.8


@pytest.mark.parametrize(
    "env", ["trimtab/Bandit-v0", "trimtab/GridWorld-v0", "trimtab/CliffWalk-v0", "CliffWalking-v1"]
)
def test_every_preset_builds_its_algorithm(env):
    if env not in gym.registry:
        pytest.skip("this Gymnasium has an older CliffWalking")
    assert len(preset_names(env)) >= 3
    for name in preset_names(env):
        assert tt.Agent.from_config(plan_run(env, {"algorithm": name}).data).algorithm.name == name
