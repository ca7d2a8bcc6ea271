from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from support.counting_envs import MODES, Counter, MaskedCounter, NestedCounter, vector

from trimtab import ConfigError, ContractError, TrimtabWarning
from trimtab.envs.adapters import (
    adapt,
    make_env,
    offers_mask,
    open_env,
    spaces_of,
    with_action_mask,
)

# Forking a process that has started JAX can deadlock.
WORKERS = partial(AsyncVectorEnv, context="spawn")
MASKED = Dict(observation=Box(0, np.inf, (1,)), action_mask=MultiBinary(3))


def row(batch, position):
    if isinstance(batch, dict):
        return {key: row(member, position) for key, member in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row(member, position) for member in batch)
    return np.asarray(batch)[position].tolist()


def drive(env, calls, choose=None, masked=False):
    """Each stream's (observation, successor, reward, terminated, truncated), and the episodes."""
    observation_space, action_space = spaces_of(env)
    options = {"mask": "action_mask"} if masked else {}
    with adapt(env, MASKED if masked else observation_space, action_space, **options) as adapter:
        adapter.reset(0)
        single = isinstance(env, gym.Env)
        streams = [[] for _ in range(adapter.width)]
        for _ in range(calls):
            seen, live = deepcopy(adapter.observation), adapter.live
            if masked:
                action = seen["action_mask"].argmax(-1)
            else:
                action = choose(live) if choose else 0 if single else np.zeros(live, int)
            *outcome, ids = adapter.step(action, live)
            for position, stream in enumerate(range(live) if ids is None else ids):
                streams[stream].append(row((seen, *outcome), () if single else position))
            adapter.advance()
        return streams, adapter.finished


def counted(length, steps, ending="truncated"):
    last = [t % length == length - 1 for t in range(steps)]
    flags = [(end, False) if ending == "terminated" else (False, end) for end in last]
    return [([t % length], [t % length + 1], 1, *flags[t]) for t in range(steps)]


def test_a_single_environment_that_reuses_its_buffer():
    streams, finished = drive(Counter(), 7)
    assert streams == [counted(3, 7)]
    assert finished == [(0, 3, 3), (0, 3, 3)]


def test_next_step_autoreset_gives_4_transitions_in_6_calls():
    streams, _ = drive(vector(AutoresetMode.NEXT_STEP, [2, 2]), 6)
    assert streams == [counted(2, 4)] * 2


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
@pytest.mark.parametrize("mode", MODES)
def test_every_mode_gives_the_true_transitions_and_returns(mode, ending):
    lengths = [1, 2, 3]
    env = vector(mode, lengths, ending=ending)
    members = list(env.envs)
    streams, finished = drive(env, 12)
    counts = [6, 8, 9] if mode is AutoresetMode.NEXT_STEP else [12, 12, 12]
    for stream, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        assert streams[stream] == counted(length, count, ending)
        assert [e[1:] for e in finished if e[0] == stream] == [(length, length)] * (count // length)
    assert env.envs == members


@pytest.mark.parametrize("mode", MODES)
def test_nested_observations_and_actions(mode):
    def choose(live):
        return {"push": np.full((live, 2), 1.5, np.float32), "gear": np.full(live, 6)}

    streams, _ = drive(vector(mode, [2, 3], NestedCounter), 8, choose)
    successors = [step[1] for step in streams[1][:4]]
    assert successors == [{"count": [t], "pair": (t, 7)} for t in (1, 2, 3, 1)]


def test_the_mode_attribute_outranks_shared_metadata():
    env = vector(AutoresetMode.SAME_STEP, [2])
    env.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    assert drive(env, 4)[0] == [counted(2, 4)]


def test_an_undeclared_mode_is_next_step_and_a_false_one_is_caught():
    env = gym.make_vec("CartPole-v1", 2)
    env.metadata = {}
    with pytest.warns(TrimtabWarning, match="taken to be NextStep"):
        streams, finished = drive(env, 30)
    assert all(total == length > 5 for _, total, length in finished)
    assert sum(map(len, streams)) >= 60 - len(finished) > 50
    env.metadata = {"autoreset_mode": "SameStep"}
    with pytest.raises(ContractError, match='without info\\["final_obs"\\]'):
        drive(env, 30)


@pytest.mark.parametrize("source", ["info", "list", "method"])
@pytest.mark.parametrize("mode", [None, *MODES])
def test_masks_follow_their_observations_final_ones_included(mode, source):
    if mode is None:
        env = MaskedCounter(source, length=2)
    else:
        env = vector(mode, [2, 4], MaskedCounter, source=source)
    streams, _ = drive(env, 9, masked=True)
    for stream in streams:
        assert any(truncated for *_, truncated in stream)
        for seen in (observation for step in stream for observation in step[:2]):
            assert seen["action_mask"] == np.eye(3)[int(seen["observation"][0]) % 3].tolist()


def test_a_final_mask_that_workers_have_lost_is_refused():
    env = vector(AutoresetMode.SAME_STEP, [2], MaskedCounter, WORKERS, source="method")
    with pytest.raises(ContractError, match="wrap each sub-environment"):
        drive(env, 2, masked=True)
    env.close()


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP])
def test_a_missing_mask_is_refused(mode):
    with pytest.raises(ContractError, match="gave no action mask"):
        drive(Counter() if mode is None else vector(mode, [2]), 1, masked=True)


@pytest.mark.parametrize(
    ("mask", "message"),
    [([1, 0], r"expected shape \(3,\), got \(2,\)"), ([0, -np.inf, 0], "1 for legal")],
)
def test_a_malformed_mask_is_refused(mask, message):
    env = Counter()
    env.info = lambda: {"action_mask": mask}
    with pytest.raises(ContractError, match=message):
        with_action_mask(env).reset()


def test_the_wrapper_declares_what_it_observes():
    env = with_action_mask(MaskedCounter())
    assert env.observation_space == MASKED
    assert env.reset()[0] in MASKED
    batch = with_action_mask(vector(AutoresetMode.NEXT_STEP, [2, 2], MaskedCounter))
    assert batch.single_observation_space == MASKED
    assert batch.reset()[0] in batch.observation_space
    wide = Counter()
    wide.action_space = MultiDiscrete([2, 3])
    assert with_action_mask(wide).observation_space["action_mask"] == MultiBinary(5)
    with pytest.raises(ConfigError, match="needs discrete choices"):
        with_action_mask(gym.make("Pendulum-v1"))


def test_offers_mask():
    found = [offers_mask(env) for env in (MaskedCounter(), MaskedCounter("method"), Counter())]
    assert found == [True, True, False]


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        (Box(-1, 1, (4,)), Box(-2, 2, (1,)), r"observation: expected Box.*\(4,\).*got Box.*\(3,\)"),
        (Box(-1, 1, (3,)), Discrete(2), r"action: expected Discrete\(2\), got Box"),
        (Box(-1, 1, (3,)), Box(-3, 2, (1,)), "reaches outside"),
        (Box(-1, 1, (3,)), Box(-2, np.inf, (1,)), "reaches outside"),
    ],
)
def test_spaces_that_do_not_fit_are_refused(observation, action, message):
    env = gym.make("Pendulum-v1")
    with pytest.raises(ConfigError, match=message), adapt(env, observation, action):
        pass


def test_batched_spaces_get_their_cure():
    env = vector(AutoresetMode.NEXT_STEP, [2, 2])
    with (
        pytest.raises(ConfigError, match="single_observation_space"),
        adapt(env, env.observation_space, env.action_space),
    ):
        pass


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("CartPole-v9", {}, "Did you mean 'CartPole-v1'"),
        ("Pendulum-v0", {}, "Did you mean 'Pendulum-v1'"),
        ("what is this?", {}, "there is no environment 'what is this\\?'"),
        ("no_such_module:Thing-v0", {}, "not installed: No module named 'no_such_module'"),
        ("Pendulum-v1", {"gravity": 3}, "unexpected keyword argument 'gravity'$"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is out of date")
def test_an_environment_that_cannot_be_made(env_id, options, message):
    with pytest.raises(ConfigError, match=message):
        make_env(env_id, options)


def test_what_is_no_environment_is_refused():
    with pytest.raises(ConfigError, match="Call it to make one"), open_env(Counter):
        pass
