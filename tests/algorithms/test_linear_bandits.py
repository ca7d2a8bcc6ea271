import subprocess
import sys

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import trimtab as tt

KINDS = pytest.mark.parametrize("kind", [tt.LinUCB, tt.LinearThompson])


def contexts(size):
    return Box(-np.inf, np.inf, (size,), np.float64)


def textbook(algorithm):
    """Arm 0 has θ = (0.4, -0.2) and a variance of 0.6 at (0, 1). Arm 1 has 0 and 1."""
    agent = tt.Agent(algorithm, contexts(2), Discrete(2), seed=0)
    for x, reward in (([1, 0], 1), ([1, 1], 0)):
        agent.add(x, 0, reward, x, truncated=True)
    return agent


def test_the_estimate_and_the_bonus_match_values_worked_by_hand():
    agent = textbook(tt.LinUCB(standardize=False))
    np.testing.assert_allclose(agent.action_values(np.eye(2)), [[0.4, 0], [-0.2, 0]])
    # At (1, 0) the variance is 0.4, so arm 1 leads once c (1 - √0.4) is above 0.4.
    pulls = [textbook(tt.LinUCB(standardize=False, c=c)).act([1, 0]) for c in (1.08, 1.09)]
    assert pulls == [0, 1]


def test_thompson_pulls_an_arm_as_often_as_its_draw_is_the_best():
    pulls = textbook(tt.LinearThompson(standardize=False, c=0.5)).act(np.tile([0, 1], (20_000, 1)))
    assert pulls.mean() == pytest.approx(0.624, abs=0.01)  # Φ(0.2 / (0.5 √1.6))


def regrets(algorithm, seed, calls, streams, scale=1.0, offset=0.0):
    rng = np.random.default_rng(seed)
    weights, agent = (
        rng.normal(size=(6, 5)),
        tt.Agent(algorithm, contexts(5), Discrete(5), seed=seed),
    )
    units, found = scale ** np.linspace(-1, 1, 5), []
    for x in rng.normal(size=(calls, streams, 5)):
        means, seen = x @ weights[:5] + weights[5], (x + offset) * units
        pulled = means[np.arange(streams), agent.act(seen)]
        agent.observe(seen, scale * (pulled + rng.normal(size=streams) + offset), True)
        found.append((means.max(axis=1) - pulled).sum())
    return np.cumsum(found)


@KINDS
def test_regret_grows_no_faster_than_the_square_root_of_the_steps(kind):
    total = sum(regrets(kind(), seed, 800, 5) for seed in range(2))
    assert total[-1] < total[49] * 16**0.5


@KINDS
def test_units_and_offsets_change_no_pull(kind):
    np.testing.assert_array_equal(regrets(kind(), 0, 60, 2), regrets(kind(), 0, 60, 2, 1e6, 1e5))


@KINDS
def test_any_observation_a_mask_and_a_checkpoint(kind, tmp_path):
    space = Dict(day=Discrete(3, start=1), wave=tt.spaces.Complex((1,)), legal=MultiBinary(3))

    def play(agent, times):
        for time in times:
            day, wave = 1 + time % 3, np.exp([2j * time])
            arm = agent.act(obs := {"day": day, "wave": wave, "legal": [1, time % 2, 1]})
            assert arm != 1 or time % 2
            agent.observe(obs, [day == 2, 2 * wave[0].imag, 0.2][arm] * 1.0, True)
        return agent

    agent = play(tt.Agent(kind(), space, Discrete(3), mask="legal", seed=0), range(100))
    agent.save(tmp_path / "a.tt")
    obs = {"day": [1, 2, 1], "wave": [[-1j], [-1j], [1j]], "legal": np.ones((3, 3), int)}
    ours, loaded = (play(x, range(100, 300)) for x in (agent, tt.Agent.load(tmp_path / "a.tt")))
    np.testing.assert_array_equal(ours.action_values(obs), loaded.action_values(obs))
    assert ours.policy().act(obs).tolist() == [2, 0, 1]
    np.testing.assert_allclose(ours.value(obs), [0.2, 1, 2], atol=0.15)


def test_it_loads_no_jax_and_refuses_what_would_not_fit():
    program = (
        "import sys, gymnasium as gym, trimtab as tt\n"
        "agent = tt.Agent(tt.LinUCB(), gym.spaces.Box(0, 1), gym.spaces.Discrete(2))\n"
        "agent.act([0.5]), agent.observe([0.5], 1)\n"
        "assert agent.updates and 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    with pytest.raises(tt.ConfigError, match="limits are 2,000 features"):
        tt.Agent(tt.LinUCB(), contexts(2001), Discrete(2))
