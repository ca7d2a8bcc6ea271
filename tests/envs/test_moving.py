import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

import trimtab.envs  # noqa: F401
from trimtab.spaces import Parameterized

BRAKE = (2, (0, 0, ()))
SPEED, DISTANCE, INSIDE, TIME = 2, 7, 8, 9


def accelerate(amount):
    return 0, ([amount], [0.5], [])


def turn(amount):
    return 1, ([0.5], [amount], [])


def make():
    return gym.make("trimtab/Moving-v0")


def play(env, seed, policy):
    observations, rewards, terminated = [env.reset(seed=seed)[0]], [], False
    while not terminated:
        observation, reward, terminated, truncated, _ = env.step(policy(observations[-1]))
        assert not truncated
        observations.append(observation)
        rewards.append(reward)
    observations, space = np.array(observations), env.observation_space
    assert ((space.low <= observations) & (observations <= space.high)).all()
    return observations, rewards


def pilot(observation):
    """Face the target, speed up while there is room to stop, then brake."""
    x, y, speed, cos, sin, target_x, target_y, distance, *_ = observation.tolist()
    error = math.remainder(math.atan2(target_y - y, target_x - x) - math.atan2(sin, cos), math.tau)
    if speed == 0 and abs(error) > 1e-4:
        return turn(error / (math.pi / 2))
    return accelerate(1) if distance > 0.09 + 0.025 * speed**2 else BRAKE


def test_spaces():
    assert make().action_space == Parameterized([Box(0, 1, (1,)), Box(-1, 1, (1,)), None])


def test_starts():
    env = make()
    env.reset(seed=0)
    starts = np.array([env.reset()[0] for _ in range(4000)])
    assert starts[:, DISTANCE].mean() == pytest.approx(0.991, abs=0.025)
    extent = np.array([1, 1, 0, 1, 1, 0.9, 0.9])
    assert starts[:, :7].max(axis=0) == pytest.approx(extent, abs=0.005)
    assert starts[:, :7].min(axis=0) == pytest.approx(-extent, abs=0.005)
    assert starts[:, 3:5].mean(axis=0) == pytest.approx([0, 0], abs=0.04)


def test_each_action_by_hand():
    env = make()
    x, y, _, cos, sin, target_x, target_y, distance, *_ = env.reset(seed=1)[0].tolist()
    heading = math.atan2(sin, cos)
    script = [
        (BRAKE, 0, 0),
        (accelerate(0.4), 0.2, 0),
        (accelerate(5), 0.7, 0),
        (accelerate(-1), 0.7, 0),
        (turn(0.5), 0.7, math.pi / 4),
        (turn(-3), 0.7, -math.pi / 2),
        (BRAKE, 0.6, 0),
    ]
    for time, (action, speed, turned) in enumerate(script, 1):
        heading += turned
        cos, sin = math.cos(heading), math.sin(heading)
        x, y = x + 0.005 * speed * cos, y + 0.005 * speed * sin
        before, distance = distance, math.dist((x, y), (target_x, target_y))
        observation, reward, terminated, *_ = env.step(action)
        expected = [x, y, speed, cos, sin, target_x, target_y, distance, 0, time / 200]
        assert observation == pytest.approx(expected, abs=1e-6)
        assert (reward, terminated) == (pytest.approx(before - distance - 0.001, abs=1e-6), False)


def test_standing_still_returns_minus_1_2_and_terminates_on_step_201():
    _, rewards = play(make(), 0, lambda _: BRAKE)
    assert (len(rewards), sum(rewards)) == (201, pytest.approx(-1.2))


def test_leaving_the_field_costs_1():
    env = make()
    for seed in range(30):
        observations, rewards = play(env, seed, lambda _: accelerate(1))
        reach = np.abs(observations[:, :2]).max(axis=1)
        assert reach[:-1].max() <= 1 < reach[-1]
        assert rewards[-1] == -1


def test_a_success_returns_1_plus_the_progress_less_the_steps():
    env = make()
    for seed in range(30):
        observations, rewards = play(env, seed, pilot)
        first, last = observations[0], observations[-1]
        assert (last[SPEED], last[INSIDE]) == (0, 1)
        assert np.array_equal(observations[:, INSIDE], observations[:, DISTANCE] <= 0.1)
        progress = first[DISTANCE] - last[DISTANCE]
        assert sum(rewards) == pytest.approx(1 + progress - 0.001 * len(rewards), abs=1e-6)


def test_bounds_hold_at_high_speed_in_tight_circles():
    env, top_speed = make(), 0

    def spiral(observation):
        return turn(1) if round(observation[TIME] * 200) % 2 else accelerate(1)

    for seed in range(20):
        top_speed = max(top_speed, play(env, seed, spiral)[0][:, SPEED].max())
    assert top_speed == 50.5
