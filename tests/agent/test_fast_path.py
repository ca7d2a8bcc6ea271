"""The short ways must be indistinguishable from the general path, whatever the caller does."""

import warnings
from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from support.networks import UNSCALED
from support.spy import spy_agent

import trimtab as tt
from trimtab.agent.fast_path import FastPath
from trimtab.algorithms.table_steps import MANY, ONE
from trimtab.engines.tables.trainer import TableTrainer
from trimtab.engines.xla.chooser import QuickChooser
from trimtab.streams.recorder import Recorder

VECTOR = Box(-1, 1, (3,))
MASKED = Dict(cell=Discrete(3, start=-1), legal=MultiBinary(3))
NESTED = Dict(
    wide=Box(-1, 1, (6, 6), np.float64),
    image=Box(0, 255, (6, 6), np.uint8),
    rest=Tuple([Box(-1, 1, ()), Box(-5, 5, (2,), np.int16), tt.spaces.Complex((2,))]),
)
TABLES = [tt.QLearning, tt.Sarsa, tt.ExpectedSarsa, tt.UCB, tt.Thompson, tt.GradientBandit]
DECAY = tt.schedules.Linear(start=1, end=0.1, steps=20)


def table(kind, observation, **options):
    def build(size):
        algorithm = kind(buffer_size=size, **({"epsilon": DECAY} if kind is tt.Sarsa else {}))
        return tt.Agent(algorithm, observation, Discrete(3, start=2), seed=0, **options)

    return build


def spy(*spaces, **options):
    return lambda size: spy_agent(*spaces, buffer_size=size, **options)


AGENTS = {kind.name: table(kind, MASKED, mask="legal") for kind in TABLES} | {
    "textbook": table(tt.ExpectedSarsa, Discrete(3, start=-1), reward_limit=2),
    "textbook sarsa": table(tt.Sarsa, Discrete(3, start=1)),
    "epsilon_greedy": table(tt.EpsilonGreedy, Discrete(2)),
    "sarsa, late": table(tt.Sarsa, Tuple([Discrete(2), MultiDiscrete([2, 3])]), auto_update=False),
    "sarsa, stacked": table(tt.Sarsa, Discrete(3), frame_stack=2),
    "vector": spy(VECTOR, VECTOR),
    "limited": spy(VECTOR, observation_limit=0.98, reward_limit=2),
    "scaled": spy(VECTOR, normalize_observations=True, normalize_rewards=True),
    "memory": spy(VECTOR, Box(-9, 9, ()), memory=True),
    "stacked": spy(VECTOR, memory=True, frame_stack=3),
    "nested": spy(NESTED, Dict(gear=Discrete(2), turn=VECTOR)),
}


def draw(spec, leading, rng):
    return spec.nest([_draw_leaf(leaf, leading, rng) for leaf in spec.leaves])


def _draw_leaf(leaf, leading, rng):
    shape = leading + leaf.shape
    if leaf.dtype.kind in "fc":
        return rng.uniform(-1, 1, shape).astype(leaf.dtype)
    values = np.asarray(rng.integers(leaf.low, leaf.high, shape, endpoint=True), leaf.dtype)
    if leaf.kind == "binary":
        values[..., rng.integers(3)] = 1
    return values if shape else values.item()


def _first_replaced(number):
    def replace(value):
        array = np.array(value, np.result_type(np.asarray(value), np.array(number)))
        array.flat[0] = number
        with np.errstate(all="ignore"):
            own = array.astype(np.asarray(value).dtype) if array.dtype.kind != "c" else array
        return (own if np.array_equal(own, array, equal_nan=True) else array)[()]

    return replace


SPOILERS = [
    *map(_first_replaced, [np.nan, np.inf, 1e39, 1 + 1e-9, 2, -2, 0.5, -0.0, 300, 2**62]),
    *[lambda x, to=to: np.asarray(x).real.astype(to)[()] for to in ("f8", "f4", "i8", "u1", "?")],
    lambda x: np.asarray(x).tolist(),
    lambda x: np.asarray(x),
    lambda x: np.asarray(x).T.copy().T,
    lambda x: np.asarray(x)[None],
    lambda x: np.ma.masked_array(x, True),
    lambda x: x * 0,
    lambda x: None,
    lambda x: "text",
]


def spoil(value, rng):
    """Something odd in one place. It may be valid, worth a warning, or refused."""
    if isinstance(value, dict):
        key = rng.choice(list(value))
        others = {name: item for name, item in value.items() if name != key}
        odd = [others, others | {"other": value[key]}, value | {"other": 0}]
        return (
            odd[rng.integers(3)] if rng.random() < 0.15 else value | {key: spoil(value[key], rng)}
        )
    if isinstance(value, tuple):
        odd = [value[1:], list(value), (*value, 0)]
        items, place = list(value), rng.integers(len(value))
        items[place] = spoil(items[place], rng)
        return odd[rng.integers(3)] if rng.random() < 0.15 else tuple(items)
    return SPOILERS[rng.integers(len(SPOILERS))](value)


def plain(value):
    """Comparable by ==, down to types, dtypes and bits."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    return type(value), value


def result(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            answer = plain(call(*arguments, **options))
        except tt.TrimtabError as error:
            answer = error
    failed = isinstance(answer, Exception)
    return failed, repr(answer) if failed else answer, [str(item.message) for item in caught]


def learned(core):
    counts = core.progress.steps, core.progress.updates
    return counts, core.metrics, core.model.state(), core.model.normalizers.state()


class Twins:
    """Two equal agents, of which one takes no short way."""

    def __init__(self, build):
        self.quick, self.general = build(), build()
        self.general._queries._fast_path._open = False
        if isinstance(self.general._core.trainer, TableTrainer):
            self.general._core.trainer._by_single_rows = False

    def call(self, name, *arguments, **options):
        """Whether the call went through."""
        self.general._fast_path = None
        expected = result(getattr(self.general, name), *arguments, **options)
        assert result(getattr(self.quick, name), *arguments, **options) == expected
        quick, general = self.quick._core, self.general._core
        assert plain(quick.local_state(True)) == plain(general.local_state(True))
        assert plain(learned(quick)) == plain(learned(general))
        return not expected[0]

    def play(self, leading, steps, oddity, rng):
        spec = self.quick._core.problem.observation

        def given(*values):
            return [spoil(value, rng) if rng.random() < oddity else value for value in values]

        obs = draw(spec, leading, rng)
        for _ in range(steps):
            self.call("predict", *given(obs), sample=rng.random() < 0.5)
            if rng.random() < oddity:
                self.call("act", draw(spec, leading, rng))
            if not self.call("act", *given(obs)) and not self.call("act", obs):
                self.call("abandon")
                self.call("act", obs := draw(spec, leading, rng))
            obs, reward = draw(spec, leading, rng), rng.normal(size=leading or None)
            # One flag for all, or one each.
            flags = [
                rng.random(leading if leading and rng.random() < 0.5 else None) < 0.1
                for _ in range(2)
            ]
            if not self.call("observe", *given(obs, reward, *flags)):
                self.call("observe", obs, reward, *flags)
            if np.all(flags[0] | flags[1]):
                obs = draw(spec, leading, rng)
            if rng.random() < oddity:
                self._interrupt(leading, obs, reward, rng)
        assert plain(self.quick._core.state()) == plain(self.general._core.state())

    def _interrupt(self, leading, obs, reward, rng):
        action = draw(self.quick._core.problem.action, leading, rng)
        calls = [
            ("abandon",),
            ("abandon", 0),
            ("update",),
            ("observe", obs, reward),
            ("add", obs, action, reward, obs),
        ]
        self.call(*calls[rng.integers(len(calls))])


@pytest.mark.parametrize("name", AGENTS)
@settings(max_examples=8)
@given(
    leading=st.sampled_from([(), (), (), (1,), (2,), (3,), (2, 1)]),
    size=st.sampled_from([13, 14, 24, 100]),
    oddity=st.sampled_from([0.2, 0.05, 0]),
    seed=st.integers(0, 2**32),
)
def test_the_fast_path_and_the_general_path_agree(name, leading, size, oddity, seed):
    twins = Twins(lambda: AGENTS[name](size))
    twins.play(leading, 25, oddity, np.random.default_rng(seed))


@pytest.mark.parametrize("name", ["textbook", "q_learning", "stacked"])
@pytest.mark.parametrize("whole_store", [False, True])
def test_they_agree_however_far_other_data_pushes_a_streams_rows(name, whole_store):
    twins, rng = Twins(lambda: AGENTS[name](8)), np.random.default_rng(0)
    obs = draw(twins.quick._core.problem.observation, (), rng)
    other = AGENTS[name](8)
    step = obs, other.act(obs), 1.0, obs
    other.observe(obs, 1.0, True)
    for count in range(9):
        assert twins.call("act", obs)
        for _ in range(count):
            assert twins.call("add_store", other.store) if whole_store else twins.call("add", *step)
        assert twins.call("observe", obs, 0.5)
        assert twins.call("act", obs)
        assert twins.call("observe", obs, 0.5)


@pytest.mark.parametrize("every", [1, 2, 3])
@pytest.mark.parametrize("kind", [tt.QLearning, tt.Sarsa])
def test_they_agree_when_the_caller_updates(kind, every):
    twins = Twins(lambda: table(kind, Discrete(3), auto_update=False)(100))
    for step in range(12):
        twins.call("act", step % 3)
        twins.call("observe", (step + 1) % 3, 1.0, truncated=step % 5 == 4)
        if step % every == every - 1:
            twins.call("update")
    assert twins.quick.updates >= 11


def test_sarsa_agrees_as_its_store_goes_round():
    twins = Twins(lambda: AGENTS["textbook sarsa"](5))
    twins.play((), 40, 0, np.random.default_rng(0))
    assert twins.quick._core.ring.oldest


@pytest.mark.parametrize(
    ("memory", "observation", "action", "leading"),
    [
        (None, VECTOR, Box(np.float32([-0.5, -np.inf]), np.float32([0.3, 1])), ()),
        ("gru", Tuple([VECTOR, Discrete(3)]), MultiDiscrete([3, 2], start=[5, -5]), (2,)),
    ],
)
def test_they_agree_on_a_network(memory, observation, action, leading):
    algorithm = tt.PPO(hidden=(4,), memory=memory)
    twins = Twins(lambda: tt.Agent(algorithm, observation, action, seed=0))
    twins.play(leading, 30, 0.05, np.random.default_rng(0))
    assert isinstance(twins.quick._fast_path._choose, QuickChooser)
    assert twins.quick._core.ring.extras["notes"].any()


def test_they_agree_on_a_network_that_overflows():
    algorithm, space = tt.SAC(hidden=(16,), learning_starts=0), Box(-np.inf, np.inf, (40,))
    twins = Twins(lambda: tt.Agent(algorithm, space, VECTOR, seed=0, auto_update=False, **UNSCALED))
    calm, huge = np.zeros(40, np.float32), np.full(40, 3.4e38, np.float32)
    twins.call("act", calm)
    twins.call("observe", huge, 0.0)
    assert not twins.call("act", huge)


@pytest.mark.parametrize("name", ["sarsa", "textbook", "textbook sarsa", "memory", "nested"])
@pytest.mark.parametrize("leading", [(), (4,)])
def test_ordinary_calls_take_the_fast_path(name, leading):
    agent, rng, calls = AGENTS[name](200), np.random.default_rng(0), Counter()

    def counted(owner, method):
        original = getattr(owner, method)
        return patch.object(owner, method, lambda *args: calls.update([method]) or original(*args))

    with counted(Recorder, "acted"), counted(Recorder, "record"), counted(TableTrainer, "_read"):
        obs = draw(agent._core.problem.observation, leading, rng)
        for step in range(30):
            agent.act(obs)
            obs = draw(agent._core.problem.observation, leading, rng)
            agent.observe(obs, rng.random(leading or None), truncated=step % 10 == 9)
    # The very first call opens the fast path.
    assert (calls["acted"], calls["record"]) == (1, 0)
    assert leading or not calls["_read"]


def test_the_fast_path_opens_again_after_a_warning_about_bounds():
    agent, far = spy_agent(VECTOR), np.full(3, 5, np.float32)
    with pytest.warns(tt.TrimtabWarning, match="outside its bounds"):
        agent.act(far)
    assert isinstance(agent._fast_path, FastPath)
    assert agent._fast_path.observe(far, 0.0, False, False)
    agent, near = spy_agent(VECTOR), np.zeros(3, np.float32)
    agent.act(near)
    with pytest.warns(tt.TrimtabWarning, match="outside its bounds"):
        agent.observe(far, 0.0)
    agent.act(far)
    assert agent._fast_path.observe(far, 0.0, False, False)


def test_the_caller_may_reuse_what_it_gives_and_gets():
    agent, buffer = tt.Agent(tt.QLearning(), MultiDiscrete([9]), MultiDiscrete([1])), np.array([0])
    for step in range(1, 4):
        agent.act(buffer)[...] = 7
        buffer[...] = step
        agent.observe(buffer, 0.0)
    (episode,) = agent.store.episodes()
    assert episode.observations.ravel().tolist() == [0, 1, 2, 3]
    assert episode.actions.ravel().tolist() == [0, 0, 0]


@pytest.mark.parametrize("name", ["q_learning", "thompson", "vector", "nested"])
def test_a_policy_agrees_with_its_general_path(name):
    agent, rng = AGENTS[name](100), np.random.default_rng(0)
    quick, general = agent.policy(), AGENTS[name](100).policy()  # Each warns once.
    general._fast_path._open = False
    for seed in range(150):
        obs = draw(agent._core.problem.observation, (), rng)
        obs, options = spoil(obs, rng) if seed % 2 else obs, {"sample": True, "seed": seed}
        assert result(quick.act, obs, **options) == result(general.act, obs, **options)


@given(st.integers(0, 2**32), st.booleans())
def test_one_step_and_many_choose_alike(seed, masked):
    rng = np.random.default_rng(seed)
    scores, legal = (
        rng.choice([0.0, 1.0, np.inf], 4),
        rng.permutation([1, 0, *rng.integers(2, size=2)]),
    )
    first, second = np.random.default_rng(seed), np.random.default_rng(seed)
    one = ONE.choose(scores, legal.tolist() if masked else None, first)
    assert [one] == MANY.choose(scores[None], legal[None] > 0 if masked else None, second).tolist()
    assert first.random() == second.random()
