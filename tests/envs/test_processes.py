"""The flow and the two plants, against figures from outside and their own physics."""

import gymnasium as gym
import numpy as np
import pytest

import trimtab  # noqa: F401


def held(name, value, steps, **options):
    """The environment, and each step's outcome under one constant action."""
    env = gym.make(f"trimtab/{name}-v0", **options).unwrapped
    env.reset(seed=0)
    outcomes = []
    while len(outcomes) < steps and not (outcomes and outcomes[-1][2]):
        outcomes.append(env.step(np.float32([value])))
    return env, outcomes


def test_burgers_gives_beacons_figures():
    env, outcomes = held("Burgers", 0.5, 10, noise=0)
    assert outcomes[-1][1] == pytest.approx(-0.010392, abs=1e-6)
    assert env.velocity[250] == pytest.approx(0.456155, abs=1e-6)


@pytest.mark.parametrize("dead_time", [0, 3])
@pytest.mark.parametrize(
    ("name", "reading", "settings"),
    [("Reactor", "temperature", (285, 290)), ("Building", "room", (0, 9000))],
)
def test_more_heat_shows_only_after_the_dead_time(name, reading, settings, dead_time):
    less, more = (held(name, value, 5, dead_time=dead_time)[1] for value in settings)
    rises = [b[0][reading][0] - a[0][reading][0] for a, b in zip(less, more, strict=True)]
    assert np.sign(rises).tolist() == [0] * dead_time + [1] * (5 - dead_time)


def test_a_warm_jacket_shuts_the_reactor_down_and_a_cool_one_does_not():
    assert held("Reactor", 310, 120)[1][-1][1:3] == (-100, True)
    assert len(held("Reactor", 290, 120)[1]) == 120
