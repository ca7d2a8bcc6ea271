import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import NormalizeObservation, TimeLimit, TransformObservation
from support.counting_envs import MODES, Counter, vector
from support.pure_envs import LINE, walk, walk_step

import trimtab as tt
from trimtab.envs.two_step import TwoStep
from trimtab.runs import evaluation


class Paid(Counter):
    """Pays the action, and some noise."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.float32(action + self.np_random.random() / 100), *rest


@pytest.fixture(scope="module")
def policy():
    env = Counter()
    return tt.Agent(tt.PPO(hidden=[4]), env.observation_space, env.action_space, seed=0).policy()


def test_returns_and_lengths(policy):
    result = tt.evaluate(policy, "Counter-v0", 4)
    assert result.returns.tolist() == result.lengths.tolist() == [3] * 4
    assert (result.mean, result.std) == (3, 0)
    assert str(result) == "return 3.00 ± 0.0 over 4 episodes"


@pytest.mark.parametrize("mode", MODES)
def test_short_episodes_count_no_more_often_than_long_ones(policy, mode):
    result = tt.evaluate(policy, vector(mode, [1, 9, 4]), 7)
    assert result.returns.tolist() == result.lengths.tolist() == [1, 9, 4, 1, 9, 4, 1]


@pytest.mark.parametrize("mode", MODES)
def test_max_steps_cuts_off_each_stream_by_itself(policy, mode):
    result = tt.evaluate(policy, vector(mode, [2, 5, 99]), 4, max_steps=5)
    assert result.returns.tolist() == [2, 5, 5, 2]
    assert result.cut_off.tolist() == [False, False, True, False]


def test_an_environment_without_a_time_limit_is_cut_off_with_a_warning(policy, monkeypatch):
    monkeypatch.setattr(evaluation, "_STEPS_WITHOUT_A_LIMIT", 20)
    with pytest.warns(tt.TrimtabWarning, match="2 of 2 episodes were cut off at 20 steps"):
        assert tt.evaluate(policy, Counter(length=-1), 2).mean == 20
    assert tt.evaluate(policy, Counter(length=-1), 1, max_steps=30).mean == 30
    assert tt.evaluate(policy, TimeLimit(Counter(length=-1), 30), 1).mean == 30
    limited = gym.vector.SyncVectorEnv([lambda: TimeLimit(Counter(length=-1), 30)])
    assert tt.evaluate(policy, limited, 1).mean == 30


def test_the_seed_fixes_the_environment_and_the_samples(policy):
    def returns(**options):
        return tt.evaluate(policy, Paid(length=8), 6, **options).returns.tolist()

    assert returns(sample=True) == returns(sample=True) != returns(sample=True, seed=1)
    assert returns(seed=None) != returns(seed=None)
    assert len(set(returns())) == 6
    assert np.ptp(returns()) < 0.1 < np.ptp(returns(sample=True))


def test_frame_history_starts_afresh_in_each_episode_and_the_policys_own_is_kept():
    class Recording(Counter):
        def step(self, action):
            self.actions.append(action.item())
            return super().step(action)

    env = Recording()
    env.actions, env.action_space = [], Box(-9, 9, (1,))
    agent = tt.Agent(
        tt.PPO(hidden=[4]), env.observation_space, env.action_space, frame_stack=2, seed=0
    )
    policy = agent.policy()
    policy.act([5.0])
    tt.evaluate(policy, env, 2)
    assert env.actions[:3] == env.actions[3:]
    assert policy.act([0.0]) == agent.predict([[5.0], [0.0]], history=True) != env.actions[0]


def test_critic_only_leaves_may_be_absent():
    box = Box(0, np.inf, (1,))
    space = Dict(seen=box, secret=box)
    agent = tt.Agent(tt.PPO(hidden=[4]), space, Counter().action_space, critic_only=["secret"])
    env = TransformObservation(Counter(), lambda count: {"seen": count}, Dict(seen=box))
    assert tt.evaluate(agent, env, 1).mean == 3


def spoiled(env, position, value):
    """`env`, whose steps have `value` in one place."""
    step = env.step

    def spoiled_step(action):
        result = list(step(action))
        result[position] = value
        return tuple(result)

    env.step = spoiled_step
    return env


@pytest.mark.parametrize("call", [tt.train, tt.evaluate])
@pytest.mark.parametrize("width", [None, 2])
@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, [np.nan], "observation: got nan.*not finite"),
        (0, [11.0], "beyond the observation_limit"),
        (1, np.nan, "reward: got nan"),
        (1, 6.0, "beyond the reward_limit"),
        (1, [1.0, 2.0], "reward: expected"),
        (1, None, "reward: expected numbers"),
        (2, 0.5, "terminated: expected true or false"),
        (3, [True] * 3, "truncated: expected shape"),
    ],
)
def test_it_refuses_what_training_does(call, width, position, value, message):
    env = Counter(length=1)
    limits = {"observation_limit": 10, "reward_limit": 5}
    agent = tt.Agent(tt.PPO(hidden=[4]), env.observation_space, env.action_space, **limits)
    if width:
        env, value = vector(MODES[0], [1] * width), np.array([value] * width)
    with pytest.raises(tt.ContractError, match=message):
        call(agent, spoiled(env, position, value), 2)


def test_it_checks_a_jax_environment():
    def step(*given):
        state, obs, _, *flags = walk_step(*given)
        return state, obs, np.nan, *flags

    with pytest.raises(tt.ContractError, match="reward: got nan"):
        tt.evaluate(tt.Agent(tt.PPO(hidden=[4]), LINE, Discrete(2)), walk(step=step, num_envs=2))


@pytest.mark.parametrize("call", [tt.train, tt.evaluate])
@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, 9, "observation: got 9"),
        (1, np.nan, "reward: got nan"),
        (1, 6.0, "reward.*limit"),
        (1, [1, 2], "reward: expected shape"),
        (2, "no", "terminated: expected"),
    ],
)
def test_it_checks_a_teams_game(call, position, value, message):
    team = tt.Team.for_env(tt.QLearning(), TwoStep(), critic="independent", reward_limit=5)
    with pytest.raises(tt.ContractError, match=f"agent 'agent_0': {message}"):
        call(team, spoiled(TwoStep(), position, {"agent_0": value, "agent_1": 0}), 1)


@pytest.mark.parametrize("where", ["single", "members", "vector"])
def test_a_normalising_wrappers_statistics_stay(where):
    env = wrapper = NormalizeObservation(Counter())
    if where == "members":
        env = gym.vector.SyncVectorEnv([lambda: wrapper])
    elif where == "vector":
        env = wrapper = gym.wrappers.vector.NormalizeObservation(vector(MODES[0], [3]))
    with pytest.warns(tt.TrimtabWarning, match="no statistics yet"):
        tt.evaluate(tt.Agent(tt.PPO(hidden=[4]), Box(-9, 9, (1,)), Discrete(3)), env, 1)
    before = repr(vars(wrapper.obs_rms))
    tt.evaluate(tt.Agent(tt.PPO(hidden=[4]), Box(-9, 9, (1,)), Discrete(3)), env, 2)
    assert repr(vars(wrapper.obs_rms)) == before
    assert wrapper.update_running_mean


def test_a_value_outside_its_box_is_mentioned_once_and_a_rounding_error_never(recwarn):
    warnings.simplefilter("always")
    agent = tt.Agent(tt.PPO(hidden=[4]), Box(0, 2000, (1,)), Discrete(3))
    for value, count in ((-4e-6, 0), (2000.0002, 0), (-0.1, 1), (-0.1, 1)):
        for call in (tt.evaluate, tt.train):
            call(agent, spoiled(Counter(), 0, np.float32([value])), 2)
        assert len(recwarn.list) == count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 0}, "episodes: expected a whole number of 1 or more"),
        ({"max_steps": 0}, "max_steps: expected a whole number of 1 or more"),
        ({"sample": "no"}, "sample: expected True or False"),
        ({"env": "Pendulum-v1"}, "does not fit"),
        ({"agent_or_policy": "agent.tt"}, "expected an Agent or a Policy"),
    ],
)
def test_mistakes(policy, arguments, message):
    with pytest.raises(tt.ConfigError, match=message):
        tt.evaluate(**{"agent_or_policy": policy, "env": Counter()} | arguments)
