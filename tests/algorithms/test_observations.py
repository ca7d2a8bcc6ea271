"""Every algorithm on one observation that holds every rank, dtype and kind of nest."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from support.nests import sample
from support.networks import play_bandit, weights

import trimtab as tt

EVERYTHING = Dict(
    rank0=Box(-9, 9, (), np.float64),
    rank1=Box(0, 1, (2,), bool),
    deep=Dict(
        rank2=Box(0, 255, (2, 1), np.uint8),
        pair=Tuple((Box(-9, 9, (1, 2, 1), np.int64), tt.spaces.Complex((1, 1, 2, 1)))),
    ),
    rank5=Box(-9, 9, (1, 2, 1, 1, 2), np.float32),
    kinds=Tuple((Discrete(3, start=-1), MultiDiscrete([[2], [3]]), MultiBinary((1, 2)))),
)
LEVER = Box(-1, 1, (2,))
REPLAY = {"hidden": (), "batch_size": 8, "learning_starts": 0, "train_every": 14}
REPLAY |= {"buffer_size": 100}
ROLLOUTS = {"hidden": (), "rollout_size": 14}
SETUPS = {
    "dqn": (tt.DQN(**REPLAY, epsilon=0.5), Discrete(3)),
    "pdqn": (tt.PDQN(**REPLAY, epsilon=0.5), tt.spaces.Parameterized([None, LEVER])),
    "sac": (tt.SAC(**REPLAY, critics=1), LEVER),
    "ddpg": (tt.DDPG(**REPLAY), LEVER),
    "td3": (tt.TD3(**REPLAY, critics=1), LEVER),
    "ppo": (tt.PPO(**ROLLOUTS, batch_size=16), LEVER),
    "a2c": (tt.A2C(**ROLLOUTS), LEVER),
    "reinforce": (tt.Reinforce(**ROLLOUTS), LEVER),
}


def shapes(tree):
    return [np.shape(leaf) for leaf in jax.tree.leaves(tree)]


@pytest.fixture(scope="module", params=SETUPS)
def agent(request):
    algorithm, actions = SETUPS[request.param]
    EVERYTHING.seed(0)
    return tt.Agent(algorithm, EVERYTHING, actions, seed=0)


def test_it_acts_and_learns_with_any_leading_axes(agent):
    before = weights(agent)
    for leading, ids in [
        ((), None),
        ((1,), None),
        ((2, 2), None),
        ((2, 1, 2), None),
        ((4,), "ids"),
    ]:
        named = {"ids": [7, 3, 11, 0]} if ids else {}
        action = agent.act(sample(EVERYTHING, leading), **named)
        assert shapes(action) == shapes(sample(agent.action_space, leading))
        agent.observe(sample(EVERYTHING, leading), np.ones(leading), **named)
        agent.abandon()
    assert agent.steps == 14
    assert agent.updates > 0
    assert np.isfinite(weights(agent)).all()
    assert not np.array_equal(weights(agent), before)


def test_every_leaf_reaches_the_network_and_positions_stay_apart(agent):
    # Row 0 is one observation, and each row after it differs from it in one leaf.
    leaves, tree = jax.tree.flatten(sample(EVERYTHING, (1,)))
    rows = [np.repeat(leaf, 12, axis=0) for leaf in leaves]
    for position, leaf in enumerate(rows, start=1):
        leaf[position] = leaf[position].conj() if leaf.dtype.kind == "c" else leaf[position] == 0
    obs = tree.unflatten(rows)
    value = agent.value(obs)
    assert (value[1:] != value[0]).tolist() == [True] * 9 + [False] * 2

    folded = jax.tree.map(lambda x: x.reshape(3, 4, *x.shape[1:]), obs)
    assert_array_equal(agent.value(folded), value.reshape(3, 4))
    assert shapes(agent.predict(folded)) == shapes(sample(agent.action_space, (3, 4)))


def test_one_large_state_or_a_batch_of_one_or_none():
    state = np.zeros(32768, np.float32)
    agent = tt.Agent(tt.SAC(hidden=2, buffer_size=9), Box(-1, 1, state.shape), Box(-1, 1, (6,)))
    batches = [state, state[None], state[None][:0]]
    assert [agent.predict(obs).shape for obs in batches] == [(6,), (1, 6), (0, 6)]


def test_a_batch_larger_than_a_chunk_equals_its_parts():
    agent = tt.Agent(tt.PPO(hidden=()), Box(0, 1, ()), Discrete(2), seed=0)
    obs = np.linspace(0, 1, 2**15 - 5, dtype=np.float32)
    value = agent.value(obs)
    assert value[-1] != 0
    assert_allclose(value, obs * value[-1], atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (tt.PPO(hidden=4, rollout_size=8), {"normalize_observations": True}),
        (tt.PPO(hidden=4, rollout_size=8, shared_encoder=True), {"encoder": "mlp"}),
        (tt.SAC(hidden=(), critics=1, learning_starts=0), {"frame_stack": 2}),
        (tt.DDPG(hidden=(), learning_starts=0), {}),
    ],
    ids=["ppo", "shared", "sac", "ddpg"],
)
def test_critic_only_leaves_change_values_and_never_actions(algorithm, options):
    space = Dict(seen=Box(-1, 1, (2,)), secret=Dict(a=Box(-1, 1, (2,)), b=Discrete(3)))
    space.seed(0)
    agent = tt.Agent(algorithm, space, LEVER, seed=0, critic_only="secret", **options)
    play_bandit(agent, 2, lambda: sample(space, (8,)), lambda obs, _: obs["secret"]["a"][:, 0])
    assert agent.updates > 0
    obs = sample(space, (8, 1))
    other = obs | {"secret": sample(space, (8, 1))["secret"]}
    assert (agent.value(obs, history=True) != agent.value(other, history=True)).all()
    action = agent.predict(obs, history=True)
    assert_array_equal(agent.predict(other, history=True), action)
    assert_array_equal(agent.predict({"seen": obs["seen"]}, history=True), action)
    assert_array_equal(agent.policy().act({"seen": obs["seen"][:, 0]}), action)
    assert len(np.unique(action)) == action.size
