"""PPO on each kind of action, and its options. A2C and REINFORCE share all but the loss."""

import math

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import UNSCALED, affine, play_bandit, table, weights

import trimtab as tt
from trimtab.spaces.spec import Spec

STATES, STREAMS = Discrete(2), 128
LEVER = Box(-1, 1, (1,))
HYBRID = tt.spaces.Parameterized([None, LEVER, Box(0, 10, (2,))])
NEST = Dict(
    gear=Discrete(3, start=-1),
    inner=Tuple((MultiBinary(2), Box(-np.inf, np.inf, (), np.float64))),
    move=HYBRID,
    notch=Box(0, 4, (1,), np.int32),
)


def both_states():
    return np.arange(STREAMS) % 2


def flat(action):
    """A batch of any action as a table of numbers."""
    if isinstance(action, dict | tuple):
        return np.hstack([*map(flat, action.values() if isinstance(action, dict) else action)])
    return action.reshape(len(action), -1).astype(float)


# A space; the best action in each state, flattened, with NaN for a parameter that it does not use;
# and the unit in which each entry's miss is counted.
TASKS = {
    "multi-discrete": (
        MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 0]]),
        [[1, -1, 7, 0], [0, 1, 5, 1]],
        1,
    ),
    "multi-binary": (MultiBinary((1, 3)), [[1, 0, 1], [0, 0, 1]], 1),
    "box": (
        Box(np.array([0, -30]), np.array([1, -10]), dtype=np.float64),
        [[0.25, -15], [0.75, -22]],
        [0.5, 10],
    ),
    "parameterised": (HYBRID, [[1, -0.5, np.nan, np.nan], [2, np.nan, 3, 8]], [0.5, 1, 5, 5]),
    "nest": (
        NEST,
        [[-1, 1, 0, 1.5, 0, np.nan, np.nan, np.nan, 3], [1, 0, 1, -1, 1, 0.5, np.nan, np.nan, 1]],
        [1, 1, 1, 1, 0.5, 1, 5, 5, 1],
    ),
}


@pytest.mark.parametrize(("space", "best", "unit"), TASKS.values(), ids=TASKS)
def test_it_finds_the_best_action_of_each_state(space, best, unit):
    def misses(state, action):
        return np.nan_to_num(np.abs(flat(action) - np.array(best)[state]) / unit)

    rate = tt.schedules.Linear(start=0.03, steps=150 * STREAMS)
    algorithm = tt.PPO(hidden=(), learning_rate=rate, rollout_size=STREAMS, batch_size=STREAMS)
    agent = tt.Agent(algorithm, STATES, space, seed=0)
    play_bandit(agent, 150, both_states, lambda *step: -misses(*step).sum(axis=1))
    assert misses([0, 1], agent.predict([0, 1])).max() < 0.15
    for episode in agent.store.episodes()[:5]:
        assert episode.rewards[0] == -misses(episode.observations[0], episode.actions).sum()
    action, spec = agent.act(both_states()), Spec(space, "action")
    for leaf in spec.leaves:
        values = action
        for key in leaf.path:
            values = values[key]
        assert (values.dtype, values.shape) == (leaf.dtype, (STREAMS, *leaf.shape))
        assert ((leaf.low <= values) & (values <= leaf.high)).all()


def gaussian(space=LEVER, *, mean=0.0, **settings):
    """A policy that starts as N(mean, 1), with a value of 0, and learns after each call."""
    networks = {"actor": table([[mean]] * 2), "critic": table([[0]] * 2)}
    sizes = {"rollout_size": STREAMS, "batch_size": STREAMS, "epochs": 1}
    return tt.Agent(tt.PPO(**networks | sizes | settings), STATES, space, seed=0, **UNSCALED)


def push_up(agent, calls=1):
    play_bandit(agent, calls, both_states, lambda _, action: action[:, 0].astype(float))
    return agent.metrics


def test_a_clipped_action_is_learned_as_it_was_drawn():
    agent = gaussian(mean=1.5, clip=1e-5)
    action = agent.act(both_states())
    agent.observe(None, action[:, 0], terminated=True)
    ring = agent._core.ring
    raw, log_prob = ring.extras["notes"][ring.completed() % ring.capacity].T
    assert raw.max() > 3
    assert_array_equal(action[:, 0], np.clip(raw, -1, 1))
    assert_allclose(log_prob, -np.square(raw - 1.5) / 2 - 0.918939, atol=1e-5)
    assert agent.metrics["clip_fraction"] == 0, "the first ratio is 1"


def test_squashing_bends_draws_into_the_bounds():
    agent = gaussian(Box(0, 10, (1,)), mean=math.atanh(0.5), squash=True, clip=1e-5)
    assert agent.predict(0) == pytest.approx([7.5])
    raw = np.arctanh(agent.act(both_states()) / 5 - 1)
    assert [raw.mean(), raw.std()] == pytest.approx([math.atanh(0.5), 1], abs=0.3)
    agent.observe(None, raw[:, 0], terminated=True)
    assert agent.metrics["clip_fraction"] == 0


def test_a_wide_first_sigma_is_kept_and_can_be_learned():
    agent = gaussian(Box(-np.inf, np.inf, (1,)), initial_sigma=100, learning_rate=0.1)
    play_bandit(agent, 1, both_states, lambda _, action: -np.abs(action[:, 0]))
    assert agent.metrics["entropy"] == pytest.approx(math.log(100) + 1.41894)
    assert weights(agent, "actor")[0] == pytest.approx(math.log(100) - 0.1)


def test_the_clip_bounds_how_far_many_epochs_move_the_policy():
    shifts = []
    for clip in (0.05, 100):
        agent = gaussian(clip=clip, epochs=100, learning_rate=0.01)
        push_up(agent)
        shifts.append(weights(agent, "actor")[1:].mean())
    assert 0 < shifts[0] < 0.2 < 0.5 < shifts[1]


def test_a_target_kl_ends_the_epochs_early():
    agent = gaussian(clip=100, epochs=100, learning_rate=0.01, target_kl=0.01)
    push_up(agent)
    # A shift of 0.01 in each epoch reaches that divergence, shift² / 2, after about 14.
    assert 8 < agent.updates < 20


@pytest.mark.parametrize(("value_clip", "low", "high"), [(None, 0.99, 1), (0.2, 0.2, 0.25)])
def test_value_clipping(value_clip, low, high):
    agent = gaussian(value_clip=value_clip, epochs=100, optimizer="sgd", learning_rate=0.1)
    play_bandit(agent, 1, both_states, lambda *_: np.ones(STREAMS))
    assert low <= weights(agent, "critic").mean() <= high


@pytest.mark.parametrize(("normalize", "loss"), [(True, 0), (False, -3.5)])
def test_advantages_are_normalised_unless_that_is_turned_off(normalize, loss):
    agent = gaussian(normalize_advantages=normalize)
    play_bandit(agent, 1, both_states, lambda state, _: state + 3.0)
    assert agent.metrics["policy_loss"] == pytest.approx(loss, abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "rises"),
    [({}, False), ({"entropy_coef": 0.01}, True), ({"gaussian_entropy_coef": 0.01}, True)],
)
def test_a_gaussian_gets_an_entropy_bonus_only_when_asked(settings, rises):
    agent = gaussian(**settings)
    play_bandit(agent, 1, both_states, lambda *_: np.zeros(STREAMS))
    assert (weights(agent, "actor")[0] > 0) == rises


def test_an_entropy_weight_that_is_changed_on_loading_takes_effect(tmp_path):
    algorithm = tt.PPO(hidden=(), rollout_size=STREAMS, batch_size=STREAMS, gamma=0)
    tt.Agent(algorithm, STATES, LEVER, seed=0).save(tmp_path / "agent.tt")
    agent = tt.Agent.load(tmp_path / "agent.tt", overrides={"algorithm.entropy_coef": 1e3})
    play_bandit(agent, 1, both_states, lambda _, action: -np.abs(action[:, 0]))
    assert weights(agent, "actor")[0] > 0, "the reward alone would lower σ"


@pytest.mark.parametrize(("kind", "first"), [(tt.A2C, 1 + 0.95 * 0.5), (tt.Reinforce, 1.5)])
def test_a2c_weighs_later_errors_by_lambda_and_reinforce_takes_the_return(kind, first):
    # With values of 0 and a rate of 1 / (value_coef · 2 · share of the batch), one step fits them.
    critic = {"critic": affine([[0], [0]]), "optimizer": "sgd", "max_grad_norm": None}
    algorithm = kind(**critic, hidden=(), gamma=0.5, learning_rate=2.0, rollout_size=2)
    agent = tt.Agent(algorithm, STATES, Discrete(2), seed=0, **UNSCALED)
    for state in (0, 1):
        agent.act(state)
        agent.observe(1, 1.0, terminated=state == 1)
    assert weights(agent, "critic")[1:] == pytest.approx([first, 1])
