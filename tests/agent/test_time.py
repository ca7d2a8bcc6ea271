"""Streams, call order, continuity, endings and what lands in which row."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from support.nests import assert_same, episodes, refusal
from support.spy import NUMBER, play, spy_agent, stored

import trimtab as tt


def test_row_t_holds_observation_t_and_what_followed():
    agent = spy_agent()
    first = agent.act(10)
    agent.observe(11, 0.5)
    second = agent.act(11)
    agent.observe(12, 0.1, terminated=True)
    agent.act(20)
    expected = {
        "observations": np.float32([10, 11, 12]),
        "actions": np.int64([first, second]),
        "rewards": np.float64([0.5, 0.1]),
        "terminations": np.array([False, True]),
        "truncations": np.array([False, False]),
    }
    assert_same(episodes(agent.store), [expected])
    assert repr(agent) == "Agent(Spy, 2 steps)"


@pytest.mark.parametrize("nested", [False, True])
def test_a_reused_buffer_is_copied(nested):
    space = Box(0, 9, (1,))
    agent = spy_agent(Dict(count=space) if nested else space, space)
    counter, reward, done, actions = np.zeros(1, np.float32), np.zeros(()), np.array(False), []
    obs = {"count": counter} if nested else counter
    for _ in range(2):
        action = agent.act(obs)
        actions.append(action.tolist())
        action[:] = -1
        counter += 1
        reward += 1
        agent.observe(obs, reward, done)
    counter[:], reward[...], done[...] = 9, 9, True
    for _ in range(2):  # What the store returns is a copy, too.
        (episode,) = agent.store.episodes()
        frames = episode.observations["count"] if nested else episode.observations
        assert frames.tolist() == [[0], [1], [2]]
        assert (episode.actions.tolist(), episode.rewards.tolist()) == (actions, [1, 2])
        assert not episode.terminations.any()
        frames[:] = 9


def test_replayed_stacks_equal_those_acted_on():
    agent = spy_agent(frame_stack=3)
    actions = play(agent, [1, 2, 3], terminated=True) + play(agent, [11, 12, 13])
    acted_on = [stack[0].tolist() for stack in agent.spy.seen]
    assert acted_on == [[1, 1, 1], [1, 1, 2], [11, 11, 11], [11, 11, 12]]
    window = agent.store.sample(64, stack=3, seed=0)
    replayed = dict(zip(window.action[:, 0], window.obs[:, 0].tolist(), strict=True))
    assert replayed == dict(zip(actions, acted_on, strict=True))


def test_memory_restarts_with_each_episode_and_is_stored_as_it_was_used():
    agent = spy_agent(memory=True)
    play(agent, [1, 2, 0], truncated=True)
    play(agent, [10, 20, 0])
    assert agent.spy.memories == [[1], [3], [10], [30]]
    ring = agent._core.ring
    before, obs = ring.gather([ring.extras["memory"], *ring.observations], ring.completed())
    assert (before[:, 0] + obs).tolist() == [1, 3, 10, 30]


def test_streams_end_apart_from_each_other():
    agent = spy_agent(frame_stack=2)
    agent.act([[1, 2], [3, 4]])
    agent.observe([[5, 6], [7, 8]], np.zeros((2, 2)), [[0, 1], [0, 0]], [[0, 0], [1, 0]])
    agent.act([[5, 20], [30, 8]])
    assert agent.spy.seen[-1].tolist() == [[1, 5], [20, 20], [30, 30], [4, 8]]
    agent.observe(np.zeros((2, 2)), np.zeros((2, 2)))
    assert stored(agent) == [[1, 5, 0], [2, 6], [3, 7], [4, 8, 0], [20, 0], [30, 0]]


def test_named_streams_come_and_go_in_any_order():
    agent = spy_agent(frame_stack=2)
    a, b = agent.act([1, 10], ids=[500, -3])
    agent.observe(11, 0, ids=-3)
    c, d = agent.act([100, 11], ids=[7, -3])
    agent.observe([12, 2, 101], [0, 0, 0], [False, True, False], ids=[-3, 500, 7])
    agent.act([1000, 5, 101], ids=[8, 500, 7])
    assert agent.spy.seen[-1].tolist() == [[1000, 1000], [5, 5], [100, 101]]
    assert stored(agent) == [[10, 11, 12], [1, 2], [100, 101]]
    assert stored(agent, "actions") == [[b, d], [a], [c]]


def test_streams_that_leave_keep_their_own_lengths():
    agent = spy_agent()
    play(agent, [[0, 0], [1, 1]], ids=[0, 1])
    agent.act([1, 1], ids=[0, 1])
    agent.observe([2, 2], [0, 0], [True, False], ids=[0, 1])
    play(agent, [[2], [3], [4]], ids=[1], terminated=True)
    assert [len(episode) for episode in agent.store.episodes()] == [2, 4]


def test_an_ended_stream_costs_nothing():
    agent = spy_agent()
    for first in range(0, 200, 2):
        play(agent, [[0, 0], [1, 1]], ids=[first, first + 1], terminated=True)
    assert len(agent._core.acting.streams.phase) == 2


def test_a_stream_that_idles_for_a_whole_lap_carries_on():
    agent = spy_agent(frame_stack=3, buffer_size=12)
    play(agent, [1, 2, 3], ids=0)
    action = agent.act(3, ids=0)
    play(agent, list(range(100, 130)), ids=1)
    agent.observe(4, 0.0, ids=0)
    window = agent.store.sample(200, stack=3, seed=0)
    assert window.obs[window.obs[:, 0, -1] == 3][0].tolist() == [[1, 2, 3], [2, 3, 4]]
    assert stored(agent, "actions")[-1] == [action]


@pytest.mark.parametrize("idle", range(9))
def test_a_new_step_is_kept_whole_however_near_the_tail_its_stream_was(idle):
    algorithm = tt.DQN(hidden=4, buffer_size=9)
    agent = tt.Agent(algorithm, NUMBER, Discrete(2), frame_stack=2, auto_update=False)
    for stream, frames in [(0, [1]), (2, range(100, 109)), (1, [11]), (2, range(109, 109 + idle))]:
        for frame in frames:
            agent.add(frame, 0, 0.0, frame + 1, ids=stream)
    agent.add([2, 12], [0, 0], [0, 0], [3, 13], ids=[0, 1])
    windows = agent.store.sample(200, stack=2, seed=0).obs.tolist()
    assert [[1, 2], [2, 3]] in windows
    assert [[11, 12], [12, 13]] in windows


@pytest.mark.parametrize("idle", range(1, 9))
def test_an_episode_that_waits_to_be_learned_from_is_never_cut(idle):
    agent = spy_agent(frame_stack=2, buffer_size=6, auto_update=False)
    play(agent, [1, 2], ids=0)
    play(agent, list(range(100, 101 + idle)), ids=1)
    play(agent, [2, 3], ids=0)
    assert stored(agent) == [[1, 2, 3], list(range(100, 101 + idle))]


def test_abandon_drops_the_pending_action_and_truncates():
    agent = spy_agent()
    agent.abandon()
    play(agent, [[1, 10], [2, 20]])
    agent.act([2, 20])
    agent.abandon()
    assert "no action that waits" in refusal(tt.ContractError, agent.observe, [3, 30], [0, 0])
    play(agent, [7, 8], terminated=True)
    agent.abandon()
    assert stored(agent) == [[1, 2], [10, 20], [7, 8]]
    assert stored(agent, "truncations") == [[True], [True], [False]]
    assert agent.steps == 3


@pytest.mark.parametrize(("ids", "abandoned"), [(None, 1), ([8, 9], [9, 12345])])
def test_abandon_may_name_streams(ids, abandoned):
    agent = spy_agent()
    play(agent, [[1, 10], [2, 20]], ids=ids)
    agent.abandon(abandoned)
    play(agent, [[2, 70], [3, 80]], ids=ids)
    assert stored(agent) == [[1, 2, 3], [10, 20], [70, 80]]
    assert stored(agent, "truncations") == [[False, False], [True], [False]]


@pytest.mark.parametrize("final", [None, [np.nan, 0], [0, -np.inf], [1e300, 0]])
def test_a_blow_up_is_stored_with_its_penalty_if_terminated(final):
    agent = spy_agent(Box(-np.inf, np.inf, (2,)), normalize_observations=True)
    agent.act([1, 2])
    for ending in ({}, {"truncated": True}):
        refusal(tt.ContractError, agent.observe, final, -100, **ending)
    agent.observe(final, -100, terminated=True)
    assert (stored(agent), stored(agent, "rewards")) == ([[[1, 2], [1, 2]]], [[-100]])
    assert agent.spy.normalizers.leaves[0].mean.tolist() == [1, 2]


def test_one_stream_may_blow_up_among_others():
    agent = spy_agent(Dict(field=NUMBER, mode=Discrete(9)))
    agent.act({"field": [1, 2, 3], "mode": [1, 2, 3]})
    agent.observe({"field": [4, np.nan, 6], "mode": [4, 5, 6]}, [0, -100, 0], [False, True, True])
    agent.act({"field": [4, 0, 0], "mode": [4, 0, 0]})
    agent.observe(None, [-1, -1, -1], True)
    for leaf in ("field", "mode"):
        frames = [episode.observations[leaf].tolist() for episode in agent.store.episodes()]
        assert frames == [[1, 4, 4], [2, 2], [3, 6], [0, 0], [0, 0]]


def test_rewards_are_scaled_by_each_episodes_own_discounted_return():
    agent = spy_agent(normalize_rewards=True)
    play(agent, [0, 0, 0], truncated=True)
    play(agent, [0, 0])
    assert agent.spy.normalizers.reward_unit == pytest.approx(((1 + 1.99**2 + 1) / 3) ** 0.5)
    assert stored(agent, "rewards") == [[1, 1], [1]]


def test_the_action_that_the_actuator_took_is_stored():
    agent = spy_agent()
    agent.act([0, 0])
    agent.observe([1, 1], [0, 0], action=[7, 8])
    assert stored(agent, "actions") == [[7], [8]]


def test_an_on_policy_agent_takes_no_actions_but_its_own():
    agent = tt.Agent(tt.Sarsa(), Discrete(2), Discrete(2))
    agent.act(0)
    calls = {
        "observe(action=...)": lambda: agent.observe(1, 0.0, action=0),
        "add": lambda: agent.add(0, 0, 0.0, 1),
        "add_store": lambda: agent.add_store(spy_agent().store),
    }
    for name, call in calls.items():
        assert refusal(tt.ContractError, call).startswith(f"{name}: Sarsa is on-policy")
    agent.observe(1, 0.0)
    assert agent.steps == 1


def test_a_mask_may_be_empty_only_on_a_final_observation():
    agent = spy_agent(Dict(legal=MultiBinary(5)), MultiDiscrete([2, 3]), mask="legal")
    live, stuck = {"legal": [0, 1, 1, 0, 0]}, {"legal": [1, 1, 0, 0, 0]}
    for ending in ("terminated", "truncated"):
        assert "no action is legal" in refusal(tt.ContractError, agent.act, stuck)
        agent.act(live)
        assert "no action is legal" in refusal(tt.ContractError, agent.observe, stuck, 0.0)
        agent.observe(stuck, 0.0, **{ending: True})
    assert agent.steps == 2


def test_add_starts_an_episode_at_each_break():
    agent = spy_agent()
    agent.add(1, 5, 0.0, 2)
    agent.add(2, 6, 0.0, 3)
    agent.add(10, 7, 0.0, 11, terminated=True)
    agent.add(11, 8, 0.0, 12)
    agent.add([12, 20], [1, 2], [0, 0], [13, 21])
    agent.add([13, 99], [3, 4], [0, -100], [14, None], [False, True])
    agent.add([14], [9], [0], [15], ids=[0])
    assert stored(agent) == [
        *([1, 2, 3], [10, 11], [11, 12]),
        *([12, 13, 14], [20, 21], [99, 99], [14, 15]),
    ]
    assert stored(agent, "actions") == [[5, 6], [7], [8], [1, 3], [2], [4], [9]]
    assert [flags[-1] for flags in stored(agent, "truncations")] == [1, 0, 1, 1, 1, 0, 0]
    assert agent.steps == 9


def test_added_steps_leave_the_acting_streams_alone():
    agent, other = spy_agent(), spy_agent()
    play(other, [50, 51, 52], terminated=True)
    play(agent, [1, 2])
    agent.act(2)
    agent.add(2, 0, 0.0, 9)
    agent.add_store(other.store)
    agent.observe(3, 0.0)
    assert stored(agent) == [[1, 2, 3], [2, 9], [50, 51, 52]]
    assert_same(episodes(agent.store)[-1:], episodes(other.store))
    assert agent.steps == 3


def test_without_auto_update_nothing_is_learned_or_lost_until_update():
    algorithm = tt.QLearning(learning_rate=1, gamma=0, buffer_size=4)
    agent = tt.Agent(algorithm, Discrete(10), Discrete(1), auto_update=False)
    play(agent, list(range(10)))
    assert (agent.steps, agent.updates, agent.metrics, agent.table.any()) == (9, 0, {}, False)
    metrics = agent.update()
    assert metrics["td_error"] == 1
    assert (agent.update(), agent.metrics) == ({}, metrics)
    agent.table[:] = 5
    assert agent.table[:, 0].tolist() == [1] * 9 + [0]
