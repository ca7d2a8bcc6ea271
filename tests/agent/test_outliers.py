"""One wild value does not set a normaliser's scale, and a range that truly changes does."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose

import trimtab as tt
from trimtab.learning.normalizers import Returns, Running
from trimtab.ranks import Ranks

ALONE = Ranks()


def noise(count=1000):
    return np.random.default_rng(0).normal(size=(count, 2))


def fed(values, width=1, every=1):
    running = Running(values.shape[1:])
    for call, start in enumerate(range(0, len(values), width), 1):
        running.add(values[start : start + width])
        if call % every == 0:
            running.settle(ALONE)
    running.settle(ALONE)
    return running


@pytest.mark.parametrize(("width", "every"), [(1, 1), (1, 400), (8, 10), (1000, 1)])
@pytest.mark.parametrize("where", [0, 1, 5, 500])
@pytest.mark.parametrize(("centre", "size"), [(0, 1), (1e5, 1), (0, 1e-6)])
def test_one_huge_value_changes_nothing_whenever_it_comes(width, every, where, centre, size):
    values = centre + size * noise()
    values[where, 0] = 1e12
    running = fed(values, width, every)
    assert_allclose((running.mean - centre) / size, 0, atol=0.1)
    assert_allclose(running.scale * size, 1, atol=0.05)


@pytest.mark.parametrize(
    "spoilt", [10.0 ** np.arange(2, 14), [0.0], [2e6]], ids=["blow-up", "dead sensor", "glitch"]
)
def test_nor_does_a_solvers_last_dozen_steps_or_a_sensors_fault(spoilt):
    values = 1e5 + noise()
    values[300 : 300 + len(spoilt), 0] = spoilt
    assert_allclose(fed(values).scale, 1, atol=0.05)


def test_nor_do_blow_ups_that_are_rare_or_that_come_before_an_entry_moves():
    values = noise(40_000)
    values[:2000, 1], values[500::1000, 0], values[100, 1] = 0, 1e12, 1e12
    assert_allclose(fed(values, 50).scale, [1, 0.95**-0.5], atol=0.02)


def test_ordinary_values_count_exactly():
    values = noise() * [1, 30] + [3, -200]
    running = fed(values)
    assert_allclose(running.mean, values.mean(axis=0))
    assert_allclose(1 / running.scale, values.std(axis=0))


@pytest.mark.parametrize("quiet", [0.0, 1e-16, 1e-3])
@pytest.mark.parametrize("share", [1, 20])
def test_a_range_that_truly_grows_is_followed(quiet, share):
    values = quiet * noise(6000)
    values[1000::share] = 1e5 * noise(6000)[1000::share]
    assert_allclose(1 / fed(values, 2).scale, values.std(axis=0), rtol=0.15)


def test_a_rare_reward_that_keeps_coming_gets_its_whole_size():
    returns, rewards = Returns(), np.full(1000, -1e-4)
    rewards[-1] = 100
    for _ in range(60):
        returns.count(returns.ordinary(rewards[:500]))
        returns.count(returns.ordinary(rewards[500:]))
        returns.settle(ALONE)
    assert returns.scaled(rewards)[-1] * returns.unit == pytest.approx(100)


@pytest.mark.parametrize("spoilt", ["observation", "reward", "first reward"])
def test_ppo_learns_on_after_an_outlier(spoilt):
    algorithm = tt.PPO(hidden=(), rollout_size=256, learning_rate=0.05, gamma=0.5, epochs=2)
    options = {"normalize_observations": True, "normalize_rewards": True, "seed": 0}
    agent = tt.Agent(algorithm, Box(-np.inf, np.inf, (1,)), Discrete(2), **options)
    frames = np.random.default_rng(0).normal(size=(201, 32, 1))
    frames[40, 0] = 1e12 if spoilt == "observation" else 1
    for time in range(200):
        reward = 1.0 * (agent.act(frames[time]) == (frames[time, :, 0] > 0))
        if time == {"reward": 40, "first reward": 0}.get(spoilt):
            reward[0] = 1e12
        agent.observe(frames[time + 1], reward)
    assert (agent.predict(frames[-20:]) == (frames[-20:, :, 0] > 0)).mean() > 0.95
    assert agent.value([1.0]) == pytest.approx(2, abs=0.5)
