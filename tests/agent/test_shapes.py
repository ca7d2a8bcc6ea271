"""Any shape goes in as it is, and comes out of the store unchanged."""

import math

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from support.nests import assert_same, each, refusal, sample
from support.spy import play, spy_agent, stored

import trimtab as tt

SIZES = (2, 1, 3, 2, 1)
# Some repeat a leaf's own sizes, where guessing at axes would go wrong.
LEADING = [(), (1,), (2,), (2, 1), (3, 1, 2)]
NESTS = {
    "bare": lambda leaf: leaf,
    "dict": lambda leaf: Dict([("z", leaf), ("a", Discrete(3, start=-1))]),
    "tuple": lambda leaf: Tuple([MultiDiscrete([[2, 3]]), leaf]),
    "deep": lambda leaf: Dict(a=Tuple([Dict(b=leaf), Tuple([leaf, MultiBinary(2)])]), c=leaf),
}


def leaf_space(shape, dtype):
    if dtype.startswith("complex"):
        return tt.spaces.Complex(shape, dtype)
    bounds = {"bool": (0, 1), "uint8": (0, 255), "int64": (-(2**60), 2**60)}.get(dtype, (-3, 5))
    return Box(*bounds, shape, np.dtype(dtype).type)


def layout(tree):
    return each(lambda x: (x.shape, x.dtype), tree)


@pytest.mark.parametrize("nest", NESTS)
@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int64", "float32", "float64", "complex64", "complex128"]
)
@pytest.mark.parametrize("rank", range(6))
def test_every_rank_dtype_nest_and_leading_shape(rank, dtype, nest):
    space = NESTS[nest](leaf_space(SIZES[:rank], dtype))
    space.seed(0)
    agent, pool = spy_agent(space, space, frame_stack=2, buffer_size=64), sample(space, (8,))
    for leading in LEADING:
        size = math.prod(leading)

        def frame(t, leading=leading, size=size):
            """Stream s sees sample s + t."""
            return each(lambda x: x[t : t + size].reshape(leading + x.shape[1:]), pool)

        actions = []
        for t in range(2):
            actions.append(agent.act(frame(t)))
            assert layout(actions[-1]) == layout(frame(t))
            agent.observe(frame(t + 1), np.arange(size).reshape(leading), truncated=t == 1)
        stacks = np.arange(size)[:, None] + [0, 1]
        assert_same(agent.spy.seen[-1], each(lambda x, stacks=stacks: x[stacks], pool))
        for s, episode in enumerate(agent.store.episodes()[-size:]):
            at = np.unravel_index(s, leading)
            chosen = each(lambda *xs, at=at: np.stack([x[at] for x in xs]), *actions)
            assert_same(episode.observations, each(lambda x, s=s: x[s : s + 3], pool))
            assert_same(episode.actions, chosen)
            assert episode.rewards.tolist() == [s, s]
        agent.abandon()
    assert each(lambda x: x[0, ...], episode.actions) in space
    window = agent.store.sample(4, length=3, stack=2)
    assert layout(window.obs) == each(lambda x: ((4, 4, 2, *x.shape[1:]), x.dtype), pool)
    assert layout(window.action) == each(lambda x: ((4, 3, *x.shape[1:]), x.dtype), pool)


def test_one_sample_or_a_batch_of_one_is_the_same_stream():
    agent = spy_agent(Box(0, 9, (32768,)), Box(-1, 1, (6,)), buffer_size=8)
    state = np.zeros(32768, np.float32)
    assert agent.act(state).shape == (6,)
    agent.observe(state[None] + 1, [0.0])
    assert agent.act(state[None] + 1).shape == (1, 6)
    agent.observe(state + 2, 0.0)
    assert [len(episode) for episode in agent.store.episodes()] == [2]


def test_structure_cannot_change_in_mid_run():
    space = Dict(own_obs=Box(0, 1, (2,)), opponent_obs=Box(0, 1, (2,)), opponent_action=Discrete(2))
    agent, frames = spy_agent(space), [space.sample() for _ in range(11)]
    play(agent, frames)
    message = refusal(tt.ContractError, agent.act, np.zeros(5))
    assert "['opponent_action', 'opponent_obs', 'own_obs'], got an array of shape (5,)" in message
    assert len(agent.spy.seen) == 10


def test_a_discrete_offset_reaches_the_environment():
    agent = tt.Agent(tt.QLearning(epsilon=1), Discrete(1, start=5), Discrete(3, start=-1), seed=0)
    actions = play(agent, [5] * 40)
    assert set(actions) == {-1, 0, 1}
    assert {type(action) for action in actions} == {np.int64}
    assert stored(agent, "actions") == [actions]


def test_a_parameterized_action_comes_back_whole():
    space = tt.spaces.Parameterized([None, Box(0, 1, (1,)), Box(-2, 2, (2,))])
    agent = spy_agent(action=space)
    choice, parameters = agent.predict(np.zeros((4, 3)))
    assert [x.shape for x in (choice, *parameters)] == [(4, 3), (4, 3, 0), (4, 3, 1), (4, 3, 2)]
    assert agent.act(0.0) in space
    agent.observe(0.0, 0.0, action=(1, (None, [0.5], [0, 0])))
    assert agent.store.episodes()[0].actions[1][1].tolist() == [[0.5]]


@pytest.mark.parametrize("leading", [(0,), (3, 0)])
def test_zero_streams_is_a_valid_call_that_fixes_nothing(leading):
    agent = spy_agent(Box(0, 1, (2,)), Box(0, 1, (4,)))
    nothing, none = np.zeros((*leading, 2)), np.zeros(leading)
    for _ in range(2):
        assert agent.act(nothing).shape == agent.predict(nothing).shape == (*leading, 4)
        agent.observe(nothing, none)
        agent.add(nothing, np.zeros((*leading, 4)), none, nothing)
        assert agent.act([], ids=[]).shape == agent.policy().act([], ids=[]).shape == (0, 4)
        agent.observe([], [], [], [], ids=[])
        agent.act(np.zeros((5, 2)))
        agent.observe(np.zeros((5, 2)), np.zeros(5))
    assert agent.steps == len(agent.store) == 10


def test_a_cast_that_erases_a_signal_earns_one_warning():
    pressure = list(101325 + 0.001 * np.sin(np.arange(40.0)))
    space = Dict(pressure=Box(0, np.inf, (), np.float64))
    frames = [{"pressure": value} for value in pressure]
    with pytest.warns(tt.TrimtabWarning, match=r'\["pressure"\] varies.*normalize_obs') as caught:
        play(agent := spy_agent(space), frames)
    assert len(caught) == 1
    assert agent.store.episodes()[0].observations["pressure"].tolist() == pressure
    play(spy_agent(space, normalize_observations=True), frames)
