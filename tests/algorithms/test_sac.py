import equinox as eqx
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import UNSCALED, play_bandit, table

import trimtab as tt

LEVER, STATES, STREAMS = Box(-1, 1, (1,)), Discrete(2), 32
QUICK = {"gradient_steps": 16, "batch_size": 128, "learning_starts": 4 * STREAMS}


def both_states():
    return np.arange(STREAMS) % 2


class Bowls(eqx.Module):
    """A critic with nothing to learn: Q is -50 a² in state 0, and -200 a² in state 1."""

    def __call__(self, state, action):
        return -(state @ np.float32([50, 200])) * action[0] ** 2


def spreads(**settings):
    """The trained agent, and the standard deviation of its actions in each state."""
    rate = tt.schedules.Linear(start=0.03, steps=80 * STREAMS)
    # A short memory of gradients, or the first large ones would slow all the steps after them.
    descent = {"learning_rate": rate, "optimizer": tt.Optimizer(beta1=0.5, beta2=0.9)}
    algorithm = tt.SAC(**QUICK, **descent, **settings, critic=Bowls, hidden=())
    agent = tt.Agent(algorithm, STATES, LEVER, seed=0)
    play_bandit(agent, 80, both_states, lambda *_: np.zeros(STREAMS))
    return agent, agent.predict(np.tile([0, 1], (2048, 1)), sample=True, seed=0).std(axis=0)[:, 0]


def test_at_a_fixed_temperature_the_policy_is_proportional_to_exp_q():
    agent, sigma = spreads(temperature=1.0)
    assert_allclose(sigma, [0.1, 0.05], rtol=0.1)
    assert agent.metrics["temperature"] == 1


def test_a_constant_sigma_is_learned_for_all_states_at_once():
    _, sigma = spreads(temperature=1.0, state_dependent_sigma=False)
    assert_allclose(sigma, [1 / np.sqrt(2 * 125)] * 2, rtol=0.1)


@pytest.mark.parametrize(("asked", "entropy"), [(None, -1), (-2, -2)])
def test_a_learned_temperature_meets_the_target_entropy(asked, entropy):
    agent, sigma = spreads(target_entropy=asked)
    assert np.log(sigma * np.sqrt(2 * np.pi * np.e)).mean() == pytest.approx(entropy, abs=0.1)
    # At the optimum, σ² = temperature / (2 · 50) in state 0.
    assert agent.metrics["temperature"] == pytest.approx(100 * sigma[0] ** 2, rel=0.2)


def test_the_target_takes_the_lower_critic_and_adds_entropy():
    critics = iter([table([[0], [7]]), table([[0], [3]])])
    algorithm = tt.SAC(
        actor=table([[0, 0]] * 2),
        critic=lambda: next(critics)(),
        initial_temperature=0.5,
        initial_sigma=0.01,
        gamma=0.9,
        batch_size=4096,
    )
    agent = tt.Agent(algorithm, STATES, LEVER, seed=0)
    agent.add(0, [0], 1.0, 1)
    metrics, entropy = agent.update(force=True), np.log(0.01 * np.sqrt(2 * np.pi * np.e))
    assert metrics["entropy"] == pytest.approx(entropy, abs=0.05)
    target = 1 + 0.9 * (3 + 0.5 * entropy)
    assert np.sqrt(2 * metrics["critic_loss"]) == pytest.approx(target, abs=0.05)


@pytest.mark.usefixtures("optimizing_compiler")
def test_float64_actions_with_bounds_of_their_own_and_droq_critics():
    low, high = np.array([-1, 0, 10, -1e3, 1e-3, 5]), np.array([1, 10, 11, -9e2, 2e-3, 5])
    best, span = low + (high - low) * [0.2, 0.8, 0.4, 0.6, 0.3, 0], np.maximum(high - low, 1e-9)
    droq = {"layer_norm": True, "dropout": 0.01, "policy_delay": 2}
    algorithm = tt.SAC(**QUICK, **droq, hidden=32, learning_rate=0.01, temperature=0.01)
    agent = tt.Agent(algorithm, STATES, Box(low, high, dtype=np.float64), seed=0)

    def reward(_, action):
        assert action.dtype == np.float64
        assert ((low <= action) & (action <= high)).all()
        return -np.square((action - best) / span).sum(axis=1)

    play_bandit(agent, 60, both_states, reward)
    assert np.abs((agent.predict(0) - best) / span).max() < 0.1
    assert_array_equal(agent.value(0), agent.value(0), "dropout is for training only")


@pytest.mark.usefixtures("optimizing_compiler")
def test_a_mixture_keeps_both_right_answers():
    agent = tt.Agent(
        tt.SAC(components=2, hidden=32, gradient_steps=16), Discrete(1), LEVER, seed=0, **UNSCALED
    )

    def two_peaks(_, action):
        return -np.abs(np.abs(action[:, 0]) - 0.5)

    play_bandit(agent, 600, lambda: np.zeros(8, int), two_peaks)
    draws = agent.predict(np.zeros(1024, int), sample=True)
    shares = [np.mean(np.abs(draws - peak) < 0.15) for peak in (-0.5, 0.5)]
    assert sum(shares) >= 0.9
    assert min(shares) >= 0.25
    assert abs(agent.predict(0)[0]) == pytest.approx(0.5, abs=0.1)
