import gymnasium as gym
import numpy as np
import pytest

import trimtab.envs  # noqa: F401
from trimtab import ConfigError


def make(**options):
    return gym.make("trimtab/Bandit-v0", **options).unwrapped


def test_means_follow_from_the_options_and_survive_any_reset():
    env = make()
    means = env.means
    env.reset(seed=7)
    env.reset()
    assert env.means == means == make().means
    assert make(means_seed=1).means != means
    assert (len(means), env.best_arm) == (10, np.argmax(means))


def test_means_are_standard_normal():
    means = make(arms=10_000).means
    assert (np.mean(means), np.std(means)) == pytest.approx((0, 1), abs=0.04)


@pytest.mark.parametrize(("options", "noise"), [({}, 1.0), ({"noise": 0.1}, 0.1)])
def test_a_pull_pays_the_mean_plus_noise_and_ends_the_episode(options, noise):
    env = make(means=np.array([1, 4, -2]), **options)
    assert (env.action_space.n, env.best_arm) == (3, 1)
    env.reset(seed=0)
    observations, rewards, terminated, *_ = zip(*(env.step(2) for _ in range(5000)), strict=True)
    assert (set(observations), set(terminated)) == ({0}, {True})
    assert (np.mean(rewards), np.std(rewards)) == pytest.approx((-2, noise), abs=0.06 * noise)


def test_equal_seeds_do_not_tie_the_noise_to_the_means():
    env = make(arms=1000, means_seed=3)
    env.reset(seed=3)
    noise = [env.step(arm)[1] - mean for arm, mean in enumerate(env.means)]
    assert abs(np.corrcoef(noise, env.means)[0, 1]) < 0.13


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arms": 0}, "^arms"),
        ({"noise": -1}, "^noise"),
        ({"means": []}, "^means"),
        ({"means": [0, np.nan]}, "^means.1: expected a finite"),
        ({"means": [0, 1], "arms": 3}, "expected 3 means, got 2"),
        ({"means": [0, 1], "means_seed": 3}, "not both"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigError, match=message):
        make(**options)
