"""Six probes with known values, as states of one environment that each algorithm learns once."""

from typing import NamedTuple

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import trimtab as tt

pytestmark = pytest.mark.usefixtures("usual_compiler")

CONSTANT, GAIN, LOSS, BEFORE, AFTER, ENDLESS, CHOOSE, GO_LEFT, GO_RIGHT = STATES = range(9)
REWARD = np.array([1, 0.5, -1, 0, 1, 0.5, 0, 0, 0])
BEST_SIDE = np.array([0, 0, 0, 0, 0, 0, 1, -1, 1])
GAMMA, STREAMS, TOLERANCE = 0.5, 72, 0.1
LEVER = Box(-1, 1, (1,))


def choice_reward(action, side):
    return side * (2 * action - 1)


def lever_reward(action, side):
    return side**2 * (1 - 2 * np.square(action[:, 0] - side / 2))


def hybrid_reward(action, side):
    choice, levers = action
    lever = np.where(choice[:, None], levers[1], levers[0])
    return (choice_reward(choice, side) + lever_reward(lever, side)) / 2


CHOICE = (Discrete(2), choice_reward)
CONTINUOUS = (LEVER, lever_reward)
HYBRID = (tt.spaces.Parameterized([LEVER, LEVER]), hybrid_reward)


def common(calls):
    rate = tt.schedules.Linear(start=0.01, steps=calls * STREAMS)
    return {"gamma": GAMMA, "hidden": 32, "learning_rate": rate}


REPLAY = common(60) | {"gradient_steps": 16, "batch_size": 64, "tau": 0.05}
# A lever whose best position depends on the state takes a second layer in the critic.
DEEPER = REPLAY | {"hidden": (32, 32)}
ROLLOUTS = common(300) | {"rollout_size": 2 * STREAMS}
NARROW = {"critic_hidden": (32, 32), "spread": 0.1, "choice_entropy": 0.1, "train_every": STREAMS}
SETUPS = {
    "dqn": (tt.DQN(**REPLAY), CHOICE, 60),
    "sac": (tt.SAC(**DEEPER, temperature=0.01), CONTINUOUS, 60),
    "ddpg": (tt.DDPG(**DEEPER), CONTINUOUS, 60),
    "td3": (tt.TD3(**DEEPER), CONTINUOUS, 60),
    "pdqn": (tt.PDQN(**DEEPER), HYBRID, 60),
    "mpdqn": (tt.PDQN(**DEEPER, multi_pass=True), HYBRID, 60),
    "nsac": (tt.NSAC(**DEEPER | NARROW), HYBRID, 60),
    "ppo": (tt.PPO(**ROLLOUTS, batch_size=STREAMS), CHOICE, 300),
    "a2c": (tt.A2C(**ROLLOUTS), CHOICE, 300),
    "reinforce": (tt.Reinforce(**ROLLOUTS), CHOICE, 300),
}


class Learned(NamedTuple):
    value: np.ndarray
    greedy_reward: np.ndarray


def learn(name, seed):
    algorithm, (space, action_reward), calls = SETUPS[name]
    agent = tt.Agent(algorithm, Discrete(len(STATES)), space, seed=seed)
    rng, state = np.random.default_rng(seed), np.resize(STATES, STREAMS)
    for _ in range(calls):
        reward = REWARD[state] + action_reward(agent.act(state), BEST_SIDE[state])
        going, truncated = state == BEFORE, state == ENDLESS
        # A terminated episode ends on a valuable state, so that bootstrapping from it would show.
        agent.observe(np.where(truncated, ENDLESS, AFTER), reward, ~going & ~truncated, truncated)
        state = np.where(going, AFTER, rng.integers(len(STATES), size=STREAMS))
    return Learned(agent.value(list(STATES)), action_reward(agent.predict(list(STATES)), BEST_SIDE))


@pytest.fixture(scope="module", params=SETUPS)
def learned(request):
    return learn(request.param, seed=0)


def test_a_constant_reward(learned):
    assert learned.value[CONSTANT] == pytest.approx(1, abs=TOLERANCE)


def test_a_reward_that_depends_on_the_observation(learned):
    assert learned.value[[GAIN, LOSS]] == pytest.approx([0.5, -1], abs=TOLERANCE)


def test_the_discount(learned):
    assert learned.value[[BEFORE, AFTER]] == pytest.approx([GAMMA, 1], abs=TOLERANCE)


def test_bootstrapping_through_a_time_limit(learned):
    assert learned.value[ENDLESS] == pytest.approx(0.5 / (1 - GAMMA), abs=TOLERANCE)


def test_the_best_action(learned):
    assert learned.greedy_reward[CHOOSE] == pytest.approx(1, abs=TOLERANCE)
    assert learned.value[CHOOSE] == pytest.approx(1, abs=TOLERANCE)


def test_the_best_action_in_each_state(learned):
    assert learned.greedy_reward[[GO_LEFT, GO_RIGHT]] == pytest.approx([1, 1], abs=TOLERANCE)
