"""`predict`, `value` and `Policy`: answers that leave training alone."""

import copy

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.nests import assert_same, episodes, refusal
from support.plants import one_step_log
from support.spy import NUMBER, POISON, play, spy_agent

import trimtab as tt
from trimtab.agent.agent import SolverAgent

TABLE = [[0, 5, 5], [7, -1, 2]]


def taught_agent(**options):
    agent = tt.Agent(tt.QLearning(learning_rate=1, epsilon=1), Discrete(2), Discrete(3), **options)
    states, actions = np.indices((2, 3))
    agent.add(states, actions, TABLE, None, terminated=True)
    return agent


@pytest.mark.parametrize("leading", [(), (0,), (1,), (3,), (2, 3), (2, 1, 2)])
def test_answers_have_exactly_the_leading_axes(leading):
    agent, obs = taught_agent(), np.arange(np.prod(leading, dtype=int)).reshape(leading) % 2
    assert_same(agent.predict(obs), np.take([1, 0], obs))
    assert_same(agent.policy().act(obs), np.take([1, 0], obs))
    assert_same(agent.value(obs), np.take([5.0, 7.0], obs))
    assert_same(agent.value(obs, obs + 1), np.take([5.0, 2.0], obs))
    assert_same(agent.action_values(obs), np.float64(TABLE)[obs])


def test_an_action_to_value_is_never_broadcast():
    assert refusal(tt.ContractError, taught_agent().value, [0, 1], 0) == (
        "action: expected the leading axes (2,), as the observation has, got ()."
    )


def test_samples_are_fresh_unless_seeded():
    agent, obs = taught_agent(seed=0), np.zeros(50, int)
    for ask in (agent.predict, agent.policy().act):
        draws = [ask(obs, sample=True, seed=seed).tolist() for seed in (None, None, 1, 2, 1)]
        assert draws[2] == draws[4]
        assert len({tuple(draw) for draw in draws}) == 4


def test_questions_leave_training_alone():
    def run(ask):
        agent = taught_agent(seed=0)
        for t in range(20):
            agent.act(t % 2)
            if ask:
                agent.predict([0, 1], sample=True), agent.value(0), agent.store.sample(2)
                agent.policy().act(0, sample=True)
            agent.observe((t + 1) % 2, t)
        return episodes(agent.store), agent.table

    assert_same(run(ask=True), run(ask=False))


def test_history_is_the_last_leading_axis_and_is_consumed():
    agent = spy_agent(frame_stack=3)
    assert "has a stack of 3 frames" in refusal(tt.ContractError, agent.predict, 1)
    assert "needs a leading axis for time" in refusal(
        tt.ContractError, agent.value, 1, history=True
    )
    assert agent.predict([1, 2], history=True).shape == ()
    assert agent.predict(np.arange(10).reshape(2, 1, 5), history=True).shape == (2, 1)
    assert [seen.tolist() for seen in agent.spy.seen] == [[[1, 1, 2]], [[2, 3, 4], [7, 8, 9]]]
    assert spy_agent().value([[1, 2], [3, 4]], history=True).tolist() == [2, 4]


def test_memory_runs_over_the_whole_history():
    agent, history = spy_agent(memory=True), [[1, 2, 4], [10, 20, 40]]
    play(agent, [100, 200])
    assert agent.predict(history, history=True).tolist() == [7, 70]
    assert agent.value(history, history=True).tolist() == [7, 70]
    agent.act(200)
    assert agent.spy.memories[-1] == [300]


def test_critic_only_leaves_may_be_left_out_only_for_the_actor():
    agent = tt.Agent(
        tt.A2C(hidden=4), Dict(seen=NUMBER, secret=NUMBER), Box(-9, 9, ()), critic_only="secret"
    )
    action = agent.predict({"seen": 1})
    assert action == agent.predict({"seen": 1, "secret": 50}) == agent.policy().act({"seen": 1})
    assert action != agent.predict({"seen": 2})
    for call in (agent.act, agent.value):
        assert "lacks the keys ['secret']" in refusal(tt.ContractError, call, {"seen": 1})


def test_a_policy_is_frozen():
    agent = taught_agent()
    policy = agent.policy()
    agent.add(0, 0, 99, None, terminated=True)
    assert (agent.predict(0), policy.act(0)) == (0, 1)
    assert (policy.observation_space, policy.action_space) == (Discrete(2), Discrete(3))


def test_the_policy_of_an_agent_that_imitated_stays_as_near_the_log(tmp_path):
    settings, obs = (tt.DQN(hidden=()), NUMBER, Discrete(2)), np.zeros(200, np.float32)
    agent, spaces = tt.Agent(*settings, seed=0), {"action_space": Discrete(2)}
    agent.imitate(one_step_log(obs, obs.astype(int), **spaces), 1)
    draws, policy = agent.predict(obs, sample=True, seed=0), agent.policy()
    assert 0 < np.mean(draws != agent.predict(obs)) < 0.1
    agent.save(tmp_path / "agent.tt"), policy.save(tmp_path / "policy.tt")
    loaded = [tt.Policy.load(tmp_path / name) for name in ("agent.tt", "policy.tt")]
    for each in (policy, copy.copy(policy), copy.deepcopy(policy), *loaded):
        assert_same(each.act(obs, sample=True, seed=0), draws)
    assert tt.Agent(*settings, weights=tmp_path / "policy.tt")._core.progress.guided_from == 0


def test_with_a_solver_comm_every_call_has_a_form_that_needs_no_core():
    calls = {name for name, x in vars(tt.Agent).items() if not isinstance(x, classmethod)}
    assert {name for name in calls if not name.startswith("_")} <= vars(SolverAgent).keys()


def test_a_policy_without_history_takes_any_streams_on_every_call():
    policy = taught_agent().policy()
    assert (policy.act([1], ids=[4]), policy.act([[0], [1]]).tolist()) == ([0], [[1], [0]])
    policy.reset([3])
    assert "ids: 2 are named" in refusal(tt.ContractError, policy.act, [0], ids=[1, 2])


def test_a_policy_keeps_its_own_frames():
    agent = spy_agent(frame_stack=3)
    play(agent, [50, 60])
    policy = agent.policy()
    for obs in ([1, 10], [2, 20], [3, 30]):
        policy.act(obs)
    policy.reset(1)
    policy.act([4, 77])
    assert agent.spy.seen[-1].tolist() == [[2, 3, 4], [77, 77, 77]]
    assert "call reset() first" in refusal(tt.ContractError, policy.act, 5)
    policy.reset()
    policy.act(5)
    agent.act(60)
    assert [seen.tolist() for seen in agent.spy.seen[-2:]] == [[[5, 5, 5]], [[50, 50, 60]]]


def test_a_policy_keeps_memory_by_id_and_a_refusal_leaves_it():
    policy = spy_agent(memory=True, frame_stack=2).policy()
    assert policy.act([1, 10], ids=[5, 6]).tolist() == [1, 10]
    for obs in ([POISON, 7], [np.nan, 7]):
        refusal(tt.ContractError, policy.act, obs, ids=[5, 8])
    assert policy.act([20, 100, 2], ids=[6, 8, 5]).tolist() == [30, 100, 3]
    assert policy._model.seen[-1].tolist() == [[10, 20], [100, 100], [1, 2]]
    assert copy.copy(policy).act(4, ids=5) == 4
    policy.reset([6])
    assert policy.act([4, 4], ids=[5, 6]).tolist() == [7, 4]


def test_a_network_answers_about_no_observations():
    agent, nothing = tt.Agent(tt.DQN(hidden=()), Box(0, 1, (2,)), Discrete(3)), np.zeros((0, 2))
    assert agent.predict(nothing).shape == agent.value(nothing).shape == (0,)
    assert agent.value(nothing, np.zeros(0, int)).shape == (0,)
    assert agent.action_values(nothing).shape == (0, 3)
