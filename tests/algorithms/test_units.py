"""By default, every neural algorithm learns the same in any units."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from numpy.testing import assert_allclose

import trimtab as tt
from trimtab.learning.normalizers import Returns
from trimtab.ranks import Ranks

STREAMS, CALLS = 32, 60
SEEN = Box(-np.inf, np.inf, (2,), np.float64)
RATE = tt.schedules.Linear(start=0.01, steps=STREAMS * CALLS)
ROLLOUTS = {"hidden": 8, "learning_rate": RATE.replace(start=0.03), "rollout_size": STREAMS}
REPLAY = {"hidden": 32, "learning_rate": RATE, "learning_starts": 16 * STREAMS, "batch_size": 32}
REPLAY |= {"train_every": STREAMS, "gradient_steps": 8}
ALGORITHMS = [
    *(kind(**REPLAY) for kind in (tt.DQN, tt.PDQN, tt.SAC)),
    # Its actor must not run to a bound before the critic knows better.
    tt.TD3(**REPLAY | {"learning_rate": RATE.replace(start=0.003)}, critic_learning_rate=RATE),
    tt.NSAC(**REPLAY, critic_hidden=16, recall=0, longest_delay=0),
    tt.PPO(**ROLLOUTS, batch_size=STREAMS, epochs=4),
    tt.A2C(**ROLLOUTS),
]


def learned(algorithm, scale, shift, price, low, high):
    """For both states: whether it pushes the right way, and its value in units of `price`."""
    lever = Box(low, high, (1,), np.float64)
    spaces = {"dqn": Discrete(2), "pdqn": tt.spaces.Parameterized([lever])}
    agent = tt.Agent(algorithm, SEEN, spaces.get(algorithm.name, lever), seed=0)
    rng = np.random.default_rng(0)

    def seen(sign):
        return np.stack([sign, rng.uniform(-1, 1, len(sign))], axis=1) * scale + shift

    def push(action):
        if algorithm.name == "dqn":
            return 2.0 * action - 1
        real = action[1][0] if algorithm.name == "pdqn" else action
        return 2 * (real[:, 0] - low) / (high - low) - 1

    for _ in range(CALLS):
        sign = rng.choice([-1.0, 1.0], STREAMS)
        agent.observe(None, price * (2 + sign + sign * push(agent.act(seen(sign)))), True)
    obs = seen(sign := np.array([-1.0, 1.0]))
    return sign * push(agent.predict(obs)), agent.value(obs) / price


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)
def test_the_policy_and_the_values_are_right_in_any_units(algorithm):
    one = learned(algorithm, [1e-4, 1e5], [0.3, -1e7], 1e5, 280, 310)
    other = learned(algorithm, [1e5, 1e-4], 101325, 1e-4, 0, 1e-3)
    assert_allclose(one, other, atol=0.1)
    assert_allclose(one, [[1, 1], [2, 4]], atol=0.45)


def test_images_keep_their_fixed_scaling_unless_normalising_is_asked_for():
    space = Dict(
        camera=Box(0, 255, (3, 3), np.uint8),
        grey=Box(0, 1, (8, 8)),
        fractions=Box(0, 1, (2, 8)),
        field=Box(-9, 9, (8, 8)),
    )

    def normalised(**options):
        agent = tt.Agent(tt.DQN(hidden=()), space, Discrete(2), **options)
        return {name.rpartition("/")[2] for name in agent._core.model.normalizers.named()}

    assert normalised() == {"fractions", "field", "return"}
    assert normalised(normalize_observations=True) == {*space, "return"}


@pytest.mark.parametrize(
    "algorithm",
    [
        tt.SAC(temperature=0.2),
        tt.SAC(initial_temperature=0.2),
        tt.PPO(value_clip=0.2),
        tt.DQN(atoms=5, value_range=(0, 9)),
    ],
)
def test_a_setting_in_units_of_reward_keeps_its_meaning(algorithm):
    action = Discrete(2) if algorithm.name == "dqn" else Box(-1, 1, (1,))
    assert tt.Agent(algorithm, SEEN, action).config["normalize_rewards"] is False


def unit_of(rewards, calls):
    returns = Returns()
    for batch in np.split(rewards, calls):
        returns.count(returns.ordinary(batch))
    returns.settle(Ranks(None))
    return returns.unit


def test_rare_large_penalties_leave_the_ordinary_rewards_a_usable_size():
    rewards = np.full(50_000, -1.0)
    rewards[499::500] = -10_000
    assert np.sqrt(np.mean(rewards**2)) > 400
    assert unit_of(rewards, 500) < 40


def test_the_unit_does_not_depend_on_how_steps_are_grouped():
    rewards = np.random.default_rng(0).uniform(0, 1, 600) ** 8
    assert unit_of(rewards, 600) == pytest.approx(unit_of(rewards, 2))
