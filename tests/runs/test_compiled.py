"""Compiled blocks against step calls on the same environment, and against the environment."""

from unittest.mock import patch

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.pure_envs import ByStepCalls, maze, walk, walk_reset, walk_step

import trimtab as tt
from trimtab.agent.agent import core_of
from trimtab.runs.block_collector import Collector
from trimtab.runs.loop import open_loop

EPSILON = tt.schedules.Linear(start=1.0, end=0.0, steps=90)
DQN = {"hidden": [4], "batch_size": 4, "learning_starts": 20, "train_every": 24, "epsilon": EPSILON}
ROUNDING = 1e-12  # A block sums the normalisers' float64 statistics in another order.


@pytest.fixture(scope="module")
def env():
    return walk(num_envs=3)


def agent_for(env, kind=tt.Agent, **settings):
    spaces = env.observation_space, env.action_space
    return kind(tt.DQN(**DQN | settings), *spaces, seed=0, frame_stack=3)


@pytest.fixture
def blocks():
    """The length of each block that is collected."""
    lengths, collect = [], Collector.collect

    def noted(self, steps, last):
        lengths.append(steps)
        collect(self, steps, last)

    with patch.object(Collector, "collect", noted):
        yield lengths


def snapshot(agent):
    """All that a checkpoint holds, by path."""
    core = core_of(agent)
    state = {"all": core.state(), "own": core.local_state(with_store=True)}
    return {
        jax.tree_util.keystr(path): np.array(value)
        for path, value in jax.tree.leaves_with_path(state)
    }


def assert_same(ours, theirs, tolerance=0.0, but=()):
    assert ours.keys() == theirs.keys()
    for path, value in ours.items():
        if any(word in path for word in but):
            continue
        if value.dtype.kind == "f":
            np.testing.assert_allclose(value, theirs[path], tolerance, tolerance, err_msg=path)
        else:
            np.testing.assert_array_equal(value, theirs[path], err_msg=path)


def told(reports):
    return [(r.steps, r.updates, r.returns.tolist(), r.lengths.tolist()) for r in reports]


@pytest.mark.parametrize(("buffer_size", "every"), [(1000, 40), (1000, 1), (60, 100)])
def test_blocks_leave_the_agent_just_as_step_calls_do(env, blocks, buffer_size, every):
    """The store, links and all; the weights; the random stream; and each report on the way."""
    ours, theirs = (
        agent_for(env, kind, buffer_size=buffer_size) for kind in (tt.Agent, ByStepCalls)
    )
    runs = [tt.run(agent, env, 150, every=every) for agent in (ours, theirs)]
    for reports in zip(*runs, strict=True):
        assert told(reports[:1]) == told(reports[1:])
        assert_same(snapshot(ours), snapshot(theirs), ROUNDING)
    assert sum(blocks) == theirs.calls == 50
    assert ours.updates == 6


def test_a_block_ends_where_learning_is_due_and_one_program_serves_every_length(env, blocks):
    agent = agent_for(env, train_every=25, learning_starts=40)
    with open_loop(agent, env, 110, lambda: False) as loop:
        loop.reset(0)
        compiled_before = loop._collector._run._program._cache_size()
        loop.collect(110)
        assert loop._collector._run._program._cache_size() - compiled_before <= 1
    # One step settles the sizes. The rest end at the first steps that reach 50, 75, 100 and 110.
    assert blocks == [1, 16, 8, 9, 3]
    assert (agent.steps, agent.updates) == (110, 3)


@pytest.mark.parametrize(("warm_up", "in_blocks"), [(20, 0), (30, 10)])
def test_an_update_for_each_step_takes_step_calls_after_any_long_warm_up(
    env, blocks, warm_up, in_blocks
):
    settings = {"train_every": 3, "learning_starts": warm_up}
    ours, theirs = agent_for(env, **settings), agent_for(env, ByStepCalls, **settings)
    with patch("trimtab.runs.block_collector._LONG_WARM_UP", 10):
        assert told(tt.train(ours, env, 45, every=45)) == told(tt.train(theirs, env, 45, every=45))
    assert sum(blocks) == in_blocks
    assert_same(snapshot(ours), snapshot(theirs), ROUNDING)


@pytest.mark.parametrize("steps", [1, 2, 4, 32])
def test_the_last_step_is_cut_to_the_steps_asked_for(env, steps):
    def stored(count):
        agent = agent_for(env, learning_starts=99)
        (report,) = tt.train(agent, env, count, every=99)
        ring = core_of(agent).ring
        columns = [*ring.observations, *ring.actions, ring.reward, ring.terminated]
        assert agent.steps == report.steps == len(ring.completed()) == count
        assert report.lengths.sum() <= count
        return [column[:steps].tolist() for column in ring.gather(columns, ring.completed())]

    assert stored(steps) == stored(33)


def test_stored_rows_replay_in_the_environment(env):
    agent = agent_for(env)
    reports = tt.train(agent, env, 150, every=150)
    episodes = list(agent.store.episodes())
    endings = set()
    for episode in episodes:
        position, age = episode.observations.T
        assert position[0] in (0, 10, 20)
        assert age.tolist() == list(range(len(age)))
        assert np.diff(position).tolist() == (episode.actions + 1).tolist()
        assert episode.rewards.tolist() == (position[1:] / 4).tolist()
        assert episode.terminations.tolist() == (position[1:] % 10 == 7).tolist()
        assert not episode.truncations[:-1].any()
        if episode.terminations[-1] or age[-1] == 5:
            assert episode.truncations[-1] == (age[-1] == 5)
            endings.add((episode.terminations[-1], episode.truncations[-1]))
    assert endings == {(True, False), (False, True), (True, True)}
    over = [e for e in episodes if e.terminations[-1] or len(e.rewards) == 5]
    assert sorted(reports[0].returns) == sorted(episode.rewards.sum() for episode in over)
    assert len({episode.observations[0, 0] for episode in episodes}) == 3


def test_a_checkpoint_between_blocks_carries_on_bit_for_bit(env, tmp_path):
    unbroken = agent_for(env)
    with open_loop(unbroken, env, 90, lambda: False) as loop:
        loop.reset(5)
        loop.collect(39)
        unbroken.save(tmp_path / "agent.tt")
        saved = loop.adapter.state_dict()
        loop.collect(90)
    resumed = tt.Agent.load(tmp_path / "agent.tt")
    with open_loop(resumed, env, 90, lambda: False, done=39) as loop:
        loop.reset()
        loop.adapter.load_state_dict(saved)
        loop.collect(90)
    assert_same(snapshot(resumed), snapshot(unbroken))


def test_evaluating_or_abandoning_between_reports_works_as_with_step_calls(env):
    agents = agent_for(env), agent_for(env, ByStepCalls), agent_for(env)
    for agent in agents:
        for report in tt.run(agent, env, 60, every=21):
            if agent is agents[0]:
                assert len(tt.evaluate(agent, env, 4).returns) == 4
            if report.steps == 21:
                agent.abandon([1])
    assert_same(snapshot(agents[0]), snapshot(agents[2]))
    assert_same(snapshot(agents[1]), snapshot(agents[2]), ROUNDING)


def test_ppo_with_memory_masks_normalisers_and_hybrid_actions(blocks):
    env = maze(num_envs=2)
    settings = tt.PPO(
        hidden=[4], memory="gru", memory_size=2, sequence_length=4, rollout_size=40, epochs=1
    )
    options = {"mask": "legal", "normalize_observations": True, "normalize_rewards": True}
    ours, theirs = (
        kind(settings, env.observation_space, env.action_space, seed=0, frame_stack=2, **options)
        for kind in (tt.Agent, ByStepCalls)
    )
    for reports in zip(*(tt.run(x, env, 118, every=40) for x in (ours, theirs)), strict=True):
        assert told(reports[:1]) == told(reports[1:])
        # The one minibatch meets the weights that acted, so this is 0 just if every recorded
        # log-probability is the policy's own, from the same inputs and memory. The first rollout
        # was chosen before there were statistics.
        assert ours.metrics["kl"] < (1e-10 if ours.updates > 1 else 1e-3)
        assert_same(snapshot(ours), snapshot(theirs), 1e-3, but=["capacity"])
    assert blocks == [1, 19, 20, 19]
    for episode in ours.store.episodes():
        choice, parameters = episode.actions
        assert episode.rewards.tolist() == choice.tolist()  # No choice was illegal.
        assert parameters[1].dtype == np.float64
        assert np.abs(parameters[1]).max() <= 0.1


def test_warm_up_and_correlated_noise_on_a_built_in_environment(blocks):
    env = gym.make_vec("trimtab/Pendulum-v0", 2, max_episode_steps=7)
    settings = tt.TD3(hidden=[4], noise="ou", learning_starts=22, train_every=500)
    spaces = env.single_observation_space, env.single_action_space
    ours, theirs = tt.Agent(settings, *spaces, seed=0), ByStepCalls(settings, *spaces, seed=0)
    tt.train(ours, env, 60, every=60)
    tt.train(theirs, tt.JaxEnv.make("trimtab/Pendulum-v0", num_envs=2, max_episode_steps=7), 60)
    assert blocks == [1, 29]
    assert_same(snapshot(ours), snapshot(theirs), 1e-4)
    real = gym.make("Pendulum-v1").unwrapped
    for episode in ours.store.episodes():
        cos, sin, spin = episode.observations[0]
        real.state = np.array([np.arctan2(sin, cos), spin])
        replayed, rewards, *_ = zip(*map(real.step, episode.actions), strict=True)
        np.testing.assert_allclose(episode.observations[1:], replayed, atol=1e-4)
        np.testing.assert_allclose(episode.rewards, rewards, atol=1e-4)
        assert episode.truncations[-1]
        assert not episode.terminations.any()


def test_a_loop_small_enough_to_become_one_kernel_compiles(blocks):
    """XLA merges such a loop, and cannot if a barrier is left in it."""
    point = gym.spaces.Box(-1, 1, ())
    env = tt.JaxEnv(lambda key: ((), 0), lambda key, _, x: ((), x, x, False, False), point, point)
    agent = tt.Agent(tt.PPO(hidden=[]), point, point, seed=0)
    tt.train(agent, env, 20, every=20)
    (episode,) = agent.store.episodes()
    assert episode.observations[1:].tolist() == episode.actions.tolist()
    assert (len(set(episode.actions.tolist())) > 5, blocks) == (True, [1, 19])


def test_a_table_takes_step_calls(blocks):
    def step(key, state, action):
        return state + action, state + action, action, state + action == 2, False

    env = tt.JaxEnv(lambda key: (0, 0), step, gym.spaces.Discrete(3), gym.spaces.Discrete(2))
    env.num_envs = 4
    agent = tt.Agent(tt.QLearning(), env.observation_space, env.action_space, seed=0)
    assert set(tt.train(agent, env, 202, every=202)[0].returns) == {2}
    assert (agent.steps, blocks) == (202, [])


@pytest.fixture(scope="module")
def faulty():
    """The third step goes wrong in the way that the state's last entry says."""

    def reset(key):
        state, obs = walk_reset(key)
        return (state, 0), obs

    def step(key, state, action):
        state, fault = state
        state, obs, reward, _, _ = walk_step(key, state, action)
        now = jnp.where(state[1] == 3, fault, 0)
        obs = jnp.where((now == 1) | (now == 4), jnp.nan, obs)
        ending = jnp.where(now == 3, 0.5, now == 4)
        return (state, fault), obs, jnp.where(now == 2, jnp.inf, reward), ending, False

    return walk(reset, step, num_envs=3)


def start_with_fault(loop, fault):
    loop.reset(0)
    saved = loop.adapter.state_dict()
    saved["world"][1][2] = fault
    loop.adapter.load_state_dict(saved)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, r"observation: got nan at \[2, 0\], which is not finite.* with terminated=True"),
        (2, r"reward: got inf at \[2\]"),
        (3, "terminated: expected true or false"),
    ],
)
def test_a_bad_value_is_named_and_its_block_changes_nothing(faulty, fault, message):
    agent = agent_for(faulty)
    with open_loop(agent, faulty, 90, lambda: False) as loop:
        start_with_fault(loop, fault)
        loop.collect(3)
        before, world = snapshot(agent), loop.adapter.state_dict()["world"]
        with pytest.raises(tt.ContractError, match=f"after 6 steps: {message}"):
            loop.collect(90)
        assert_same(snapshot(agent), before)
        assert all(map(np.array_equal, loop.adapter.state_dict()["world"], world))


def test_a_blow_up_that_terminates_is_stored_with_the_observation_before_it(faulty):
    agent = agent_for(faulty)
    with open_loop(agent, faulty, 18, lambda: False) as loop:
        start_with_fault(loop, 4)
        loop.collect(18)
    (blown,) = (episode for episode in agent.store.episodes() if episode.terminations.any())
    assert blown.observations[:, 1].tolist() == [0, 1, 2, 2]


def test_copies_cannot_share_a_leaf():
    env = maze(num_envs=2)
    agent = tt.Agent(tt.PPO(hidden=[4]), env.observation_space, env.action_space, shared="image")
    with pytest.raises(tt.ConfigError, match="shared: each copy"):
        tt.train(agent, env, 4)
