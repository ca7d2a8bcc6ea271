"""Optimisers, clipping, accumulation and steps that are not finite."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import UNSCALED, affine, target_weights, weights

import trimtab as tt

NUMBER, LEVER = Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,))


def regression(reward=1.0, **settings):
    """Q = w·o + b from w = 1 and b = 2, with one step to learn from: o = 2, and then the end."""
    defaults = {"learning_rate": 0.1, "huber_delta": None, "max_grad_norm": None}
    algorithm = tt.DQN(critic=affine([[1]], 2), learning_starts=10**6, **defaults | settings)
    agent = tt.Agent(algorithm, NUMBER, Discrete(1), seed=0, **UNSCALED)
    agent.add([2], 0, reward, None, terminated=True)
    return agent


def stepped(agent, steps):
    for _ in range(steps):
        agent.update(force=True)
    return weights(agent)[::-1]


def gradient(w):
    return (2 * w[0] + w[1] - 1) * np.array([2, 1])


def sgd(momentum=0.0, nesterov=False, weight_decay=0.0):
    w, velocity = np.array([1.0, 2.0]), 0
    for _ in range(5):
        slope = gradient(w) + weight_decay * w
        velocity = momentum * velocity + slope
        w = w - 0.1 * (slope + momentum * velocity if nesterov else velocity)
    return w


def adam(beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, weight_decay=0.0, decoupled=0.0):
    w, mean, square, size = np.array([1.0, 2.0]), 0, 0, 0
    for t in range(1, 6):
        slope = gradient(w) + weight_decay * w
        mean, square = beta1 * mean + (1 - beta1) * slope, beta2 * square + (1 - beta2) * slope**2
        size = np.maximum(size * amsgrad, square / (1 - beta2**t))
        w = w - 0.1 * (mean / (1 - beta1**t) / (np.sqrt(size) + eps) + decoupled * w)
    return w


ADAM = {"beta1": 0.5, "beta2": 0.8, "eps": 0.1, "amsgrad": True, "weight_decay": 1.0}
SGD = {"momentum": 0.5, "nesterov": True, "weight_decay": 0.2}


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        ("adam", adam()),
        ("AdamW", adam(decoupled=0.01)),
        (tt.Optimizer(**ADAM), adam(**ADAM)),
        ("sgd", sgd()),
        ({"type": "sgd", **SGD}, sgd(**SGD)),
    ],
)
def test_five_steps_equal_the_published_rule(optimizer, expected):
    assert_allclose(stepped(regression(optimizer=optimizer), 5), expected, atol=2e-5)


def test_the_rate_follows_its_schedule_in_transitions():
    agent = regression(optimizer="sgd", learning_rate=tt.schedules.Linear(start=0.2, steps=4))
    assert_allclose(stepped(agent, 1), np.array([1, 2]) - 0.15 * gradient([1, 2]), 1e-5)
    assert agent.metrics["learning_rate"] == pytest.approx(0.15)


@pytest.mark.parametrize(("reward", "size"), [(-100, 2), (3.5, 0.5 * np.sqrt(5))])
def test_only_a_long_gradient_is_clipped(reward, size):
    step = [1, 2] - stepped(regression(reward, optimizer="sgd", max_grad_norm=2), 1)
    assert_allclose(step, 0.1 * size * np.array([2, 1]) / np.sqrt(5), 1e-4)


def test_steps_in_one_call_equal_steps_in_several():
    agent = regression(optimizer="sgd", gradient_steps=5)
    assert_allclose(stepped(agent, 1), sgd(), atol=2e-5)
    assert agent.updates == 5


def test_accumulated_minibatches_equal_the_joined_batch():
    def trained(batch_size, accumulate):
        optimizer = tt.Optimizer(type="sgd", accumulate=accumulate)
        algorithm = tt.PPO(batch_size=batch_size, optimizer=optimizer, hidden=(), learning_rate=0.1)
        agent, rng = tt.Agent(algorithm, NUMBER, Discrete(2), seed=0), np.random.default_rng(0)
        start = weights(agent)
        # Three minibatches of 6, 5 and 5 steps, so that a mean of means would be wrong.
        agent.observe(None, 5 * agent.act(rng.normal(size=(16, 1))), terminated=True)
        agent.update(force=True)
        assert agent.updates == algorithm.epochs
        return weights(agent) - start

    joined = trained(16, 1)
    assert np.abs(joined).max() > 0.05
    assert_allclose(trained(6, 3), joined, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "actions", "critic"),
    [
        (tt.A2C, Discrete(2), "critic"),
        (tt.DDPG, LEVER, "critics"),
        (tt.PDQN, tt.spaces.Parameterized([LEVER]), "critic"),
    ],
)
def test_actor_and_critic_have_their_own_rates(kind, actions, critic):
    algorithm = kind(hidden=(), learning_rate=0.01, critic_learning_rate=0.3)
    agent = tt.Agent(algorithm, NUMBER, actions, seed=0)
    before = [weights(agent, part) for part in ("actor", critic)]
    agent.act([1])
    agent.observe(None, 5.0, terminated=True)
    agent.update(force=True)
    # Adam's first step is as long as the rate.
    moved = np.abs(weights(agent, "actor") - before[0]), np.abs(weights(agent, critic) - before[1])
    assert [step.max() for step in moved] == pytest.approx([0.01, 0.3], rel=1e-3)


def test_a_run_of_non_finite_steps_is_an_error_with_the_weights_intact():
    agent = regression(reward=1e30)
    for skipped in range(1, 10):
        assert agent.update(force=True)["skipped_updates"] == skipped
    with pytest.raises(tt.DivergedError, match="last 10 losses or gradients were not finite"):
        agent.update(force=True)
    assert agent.updates == 0
    assert_array_equal([weights(agent), target_weights(agent, "q")], [[2, 1], [2, 1]])
    assert agent.value([2]) == 4


def test_scattered_non_finite_steps_leave_no_trace():
    clean, soiled = (regression(batch_size=1, target_every=3) for _ in range(2))
    soiled.add([2], 0, 1e30, None, terminated=True)
    while soiled.updates < 20:
        soiled.update(force=True)
    stepped(clean, 20)
    assert soiled.metrics["skipped_updates"] >= 10
    assert np.isfinite(soiled.metrics["loss"])
    assert_array_equal(weights(soiled), weights(clean))
    assert_array_equal(target_weights(soiled, "q"), target_weights(clean, "q"))


def test_a_delayed_actor_that_diverges_is_not_hidden_by_its_critics():
    # The critics' error is exactly 0, while the actor's gradient overflows.
    algorithm = tt.TD3(actor=affine([[0]]), critic=affine([[0], [1e30]]), target_noise=0)
    agent = tt.Agent(algorithm, NUMBER, LEVER, seed=0)
    agent.add([1], [0], 0.0, None, terminated=True)
    with pytest.raises(tt.DivergedError):
        stepped(agent, 11)
    assert agent.updates == 1
