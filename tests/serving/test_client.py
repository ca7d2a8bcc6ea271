"""A client's calls are an agent's, across restarts of the server too."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from support.plants import JACKET, SENSORS, SMALL, sensed
from support.serving import TABLE, eventually, served, steps_in

import trimtab as tt
from trimtab.jobs.metrics_log import read_metrics
from trimtab.serving import link, wire
from trimtab.serving.listener import Listener
from trimtab.spaces.description import describe_space

SAC = {"name": "sac", **SMALL}


def config_of(algorithm, observation, action, **options):
    spaces = {"observation": describe_space(observation), "action": describe_space(action)}
    return {"algorithm": algorithm, "seed": 0} | spaces | options


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.mark.parametrize("name", ["q_learning", "sarsa"])
@pytest.mark.parametrize("ids", [None, 7], ids=["fast", "general"])
def test_one_client_teaches_a_table_what_its_own_agent_would_learn(folder, name, ids):
    config = TABLE | {"algorithm": {"name": name, "epsilon": 0.5}, "seed": 3}

    def play(agent):
        state, actions = 0, []
        for t in range(1, 61):
            actions.append(action := agent.act(state, ids=ids))
            state = (state + action) % 5
            agent.observe(state, float(state), t % 20 == 0, t % 7 == 0, ids=ids)
        return actions

    own = tt.Agent.from_config(config)
    with served(folder, config) as agent, tt.connect(folder) as client:
        theirs = play(client)
        assert client.steps == 60
    assert theirs == play(own)
    assert {type(action) for action in theirs} == {np.int64}
    np.testing.assert_array_equal(agent.table, own.table)
    assert steps_in(agent.store) == steps_in(own.store)


def test_a_refusal_reads_as_an_agents_does_and_changes_nothing(folder):
    config = config_of({"name": "ppo", "hidden": [8]}, Box(-9, 9, (2, 3)), Box(-1, 1, (2,)))
    zero, one = np.zeros((2, 3), np.float32), np.ones((2, 3), np.float32)

    def messages(agent):
        def refused(call, *arguments, **options):
            with pytest.raises(tt.ContractError) as error:
                call(*arguments, **options)
            return str(error.value)

        found = [refused(agent.observe, zero, 1.0), refused(agent.act, zero.T)]
        found.append(refused(agent.ramp, 0.5))
        agent.act(zero)
        found += [refused(agent.act, zero), refused(agent.observe, one, np.nan)]
        found += [refused(agent.observe, one * np.inf, 1.0), refused(agent.observe, one, [1.0, 2])]
        found += [refused(agent.observe, one, 1.0, action=[0, 0]), refused(agent.ramp, 2)]
        agent.observe(one, 1.0)
        found += [refused(agent.act, zero), refused(agent.act, one, ids=3)]
        found += [refused(agent.predict, zero.T), refused(agent.predict, zero, previous=[0, 0])]
        found.append(refused(agent.predict, zero, history=True))
        agent.act(one)
        agent.observe(None, 2.0, True)
        return found

    with served(folder, config) as agent, tt.connect(folder) as client:
        assert messages(client) == messages(tt.Agent.from_config(config))
        with pytest.raises(tt.ContractError, match="Connect in each process"):
            pickle.dumps(client)
    [episode] = agent.store.episodes()
    np.testing.assert_array_equal(episode.observations, [zero, one, one])
    assert episode.rewards.tolist() == [1, 2]
    with pytest.raises(tt.ContractError, match="closed"):
        client.act(zero)


def test_clients_have_streams_of_their_own_under_the_same_ids(folder):
    with served(folder, TABLE) as agent, tt.connect(folder) as one, tt.connect(folder) as other:
        one.act([10, 20, 30], ids=[1, 2, 3])
        other.act([110, 120], ids=[1, 2])
        one.observe([31, 11], [0, 0], [True, False], ids=[3, 1])
        other.observe([111, 121], [0, 0], ids=[1, 2])
        one.act([40, 11], ids=[4, 1])
        other.abandon(1)
        one.observe([12, 21, 41], [0, 0, 0], False, True, ids=[1, 2, 4])
        other.act([130, 121], ids=[1, 2])
        other.observe([131, 122], [0, 0], True, ids=[1, 2])
    cut = [[10, 11, 12], [20, 21], [40, 41], [110, 111]]
    ended = [[30, 31], [120, 121, 122], [130, 131]]
    expected = [(x, "truncated") for x in cut] + [(x, "terminated") for x in ended]
    assert sorted(steps_in(agent.store)) == sorted(expected)


def field(time, *leading):
    own = np.arange(np.prod(leading, dtype=int), dtype=np.float32).reshape(*leading, 1)
    return {"own": own + time, "whole": np.full(3, time, np.float32)}


def masked(time, *leading):
    legal = np.eye(3, dtype=np.int8)[time % 3]
    return {"time": time % 50, "legal": legal}


FIELD = Dict(own=Box(0, 99, (1,)), whole=Box(0, 99, (3,)))
MASKED = Dict(time=Discrete(50), legal=MultiBinary(3))
LIMITS = {"baseline": "controller", "max_change": 0.5, "cost_limit": 1.0, "frame_stack": 2}
RECURRENT = {"name": "dqn", **SMALL, "memory": "gru", "memory_size": 4, "learning_starts": 100}
CASES = {
    "one stream": (config_of(SAC, SENSORS, JACKET, frame_stack=2), sensed, ()),
    "limits": (config_of(SAC | {"learning_starts": 100}, SENSORS, JACKET, **LIMITS), sensed, (2,)),
    "shared": (
        config_of(SAC | {"learning_starts": 100}, FIELD, JACKET, shared="whole", frame_stack=2),
        field,
        (2,),
    ),
    "memory": (config_of(RECURRENT, MASKED, Discrete(3), mask="legal"), masked, ()),
}


@pytest.mark.parametrize("case", CASES)
def test_episodes_go_on_through_restarts_and_the_store_has_just_their_steps(folder, case):
    config, seen, leading = CASES[case]
    actions, halves, client = [], [], None

    def act():
        actions.append(client.act(seen(len(actions), *leading)))

    def observe():
        halves.append(client.ramp(0.5))
        time = len(actions)
        reward = time + 100.0 * np.arange(np.prod(leading)).reshape(leading)
        client.observe(
            seen(time, *leading), reward, time == 12, **{"cost": reward} if case == "limits" else {}
        )

    # One restart comes between act and observe, and one between observe and act.
    for calls in ([act, observe] * 4 + [act], [observe] + [act, observe] * 3, [act, observe] * 4):
        with served(folder, config) as agent:
            client = client or tt.connect(folder)
            for call in calls:
                call()
    client.close()

    store, streams = tt.Agent.load(folder).store, int(np.prod(leading))
    assert len(store) == 12 * streams
    by_stream, rows = np.reshape(actions, (12, streams, -1)), set()
    for episode in store.episodes():
        for step, reward in enumerate(episode.rewards.astype(int)):
            stream, time = divmod(reward - 1, 100)
            np.testing.assert_array_equal(episode.actions[step], by_stream[time, stream])
            rows.add((time, stream))
            for key, values in episode.observations.items():
                for later in (0, 1):
                    given = seen(time + later, *leading)[key]
                    given = given[stream] if leading and key != "whole" else given
                    np.testing.assert_array_equal(values[step + later], given)
    assert len(rows) == 12 * streams
    assert sum(episode.terminations[-1] for episode in store.episodes()) == streams
    assert read_metrics(folder / "metrics.csv")[-1]["return_min"] == 78

    if case == "memory":
        assert actions == halves == [time % 3 for time in range(12)]
        frames = [seen(time) for time in range(13)]
        ring, core = agent._core.ring, agent._core
        stacks = core.checker.observation(frames).arrays
        carry = np.zeros((1, core.model.carry_size), np.float32)
        for time in range(12):
            _, carry = core.model.ask("value", [x[time][None, None] for x in stacks], carry)
        np.testing.assert_allclose(ring.extras["memory"][ring.head - 1], carry[0], atol=1e-6)
    else:
        before = np.concatenate([np.full_like(actions[:1], 280), actions[:-1]])
        np.testing.assert_allclose(halves, (before + actions) / 2, rtol=1e-6)
        assert case != "limits" or np.abs(actions - before).max() <= 0.5


def test_predict_is_the_servers_own(folder):
    config, seen, _ = CASES["shared"]
    frames = {"own": np.arange(6, dtype=np.float32).reshape(2, 3, 1), "whole": np.eye(3)}
    with served(folder, config) as agent, tt.connect(folder) as client:
        for options in ({}, {"sample": True, "seed": 2**70}):
            ours = client.predict(frames, history=True, **options)
            np.testing.assert_array_equal(ours, agent.predict(frames, history=True, **options))
        with pytest.raises(tt.ContractError, match="a stack of 2 frames"):
            client.predict(seen(0, 2))
        assert (client.observation_space, client.action_space) == (FIELD, JACKET)
        assert client.steps == 0


def test_what_the_actuator_did_is_stored_and_ramped_from(folder):
    config = config_of(SAC, SENSORS, JACKET, frame_stack=2)
    with served(folder, config) as agent, tt.connect(folder) as client:
        client.act(sensed(0))
        client.observe(sensed(1), 0.0, action=[290, 300])
        client.act(sensed(1))
        assert client.ramp(0).tolist() == [290, 300]
    assert agent.store.episodes()[0].actions.tolist() == [[290, 300]]


@pytest.mark.parametrize("ids", [None, 7], ids=["fast", "general"])
@pytest.mark.parametrize("arrives", [True, False])
def test_an_interrupted_observe_that_is_made_again_is_stored_once(
    folder, monkeypatch, arrives, ids
):
    exchange = link._Socket.exchange

    def interrupted(*arguments):
        monkeypatch.undo()
        if arrives:
            exchange(*arguments)
        raise KeyboardInterrupt

    with served(folder, TABLE) as agent, tt.connect(folder) as client:
        actions = [client.act(1, ids=ids)]
        monkeypatch.setattr(link._Socket, "exchange", interrupted)
        with pytest.raises(KeyboardInterrupt):
            client.observe(2, 5.0, ids=ids)
        client.observe(2, 5.0, ids=ids)
        actions.append(client.act(2, ids=ids))
        client.observe(3, 6.0, True, ids=ids)
    episodes = agent.store.episodes()
    assert [x for episode in episodes for x in episode.rewards] == [5, 6]
    assert [x for episode in episodes for x in episode.actions] == actions
    assert read_metrics(folder / "metrics.csv")[-1]["return_mean"] == 11


def test_a_step_that_was_saved_and_never_answered_is_not_stored_again(folder, monkeypatch):
    with served(folder, TABLE) as agent:
        client = tt.connect(folder, timeout=1)
        client.act(1)
        monkeypatch.setattr(Listener, "send", lambda *_: True)
        waiting = ThreadPoolExecutor().submit(client.observe, 2, 5.0)
        eventually(lambda: agent.steps)
    monkeypatch.undo()
    with pytest.raises(tt.ConnectError, match="again with --resume"):
        waiting.result()
    with served(folder, TABLE) as agent:
        client.observe(2, 5.0)
        client.act(2)
        client.observe(3, 6.0, True)
    assert steps_in(agent.store) == [([1, 2], "truncated"), ([2, 3], "terminated")]


def test_clients_are_told_when_the_run_is_done_and_its_checkpoint_is_final(folder):
    with served(folder, TABLE, steps=5):
        quick, slow, late, idle = (tt.connect(folder) for _ in range(4))
        for client in (slow, late):
            client.act(100)
        for time in range(5):
            assert not quick.done
            quick.act(time)
            quick.observe(time + 1, 1.0)
        assert quick.done
        assert steps_in(tt.Agent.load(folder).store) == [([0, 1, 2, 3, 4, 5], "truncated")]
        with pytest.raises(tt.FinishedError, match="done, with 5 steps"):
            quick.act(5)
        assert quick.predict(0) in range(3)
        slow.observe(101, 1.0)
        idle.act(0)  # It could not have known.
        assert slow.done
        assert idle.done
    late.observe(101, 1.0)  # The server has gone, and the folder says why.
    assert (late.done, late.steps, tt.Agent.load(folder).steps) == (True, 5, 5)
    newcomer = tt.connect(folder, timeout=0)
    assert newcomer.done
    with pytest.raises(tt.FinishedError):
        newcomer.act(0)


def test_a_call_beyond_the_size_limit_is_refused_before_it_is_sent(folder, monkeypatch):
    with served(folder, TABLE), tt.connect(folder) as client:
        monkeypatch.setattr(wire, "MOST_BYTES", 2**10)
        with pytest.raises(tt.ContractError, match="the limit is"):
            client.act(np.zeros(500, int))
        assert client.act([0, 1]).shape == (2,)


def test_a_server_with_other_spaces_is_not_joined(folder, tmp_path):
    with served(folder, TABLE):
        client = tt.connect(folder)
        client.act(1)
    folder.rename(tmp_path / "old")
    other = TABLE | {"action": {"discrete": 4}}
    with served(folder, other), pytest.raises(tt.ConnectError, match="other spaces"):
        client.observe(2, 0.0)


def test_hindsight_without_a_tolerance_is_refused_before_any_client_comes(folder):
    config = {"algorithm": {"name": "dqn", "hindsight": 0.8}}
    with (
        pytest.raises(tt.ConfigError, match="a server .* Set `goal_tolerance`"),
        served(folder, config, env="trimtab/BitFlipping-v0"),
    ):
        pass
