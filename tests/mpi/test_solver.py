"""`solver_comm`: pairs of ranks, each of which is one simulation."""

import copy
import warnings
from contextlib import nullcontext

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete
from support.scenarios import scenario
from support.serving import TABLE, served, steps_in
from support.toy_solver import caught

import trimtab as tt

pytestmark = pytest.mark.mpi

RANDOM = tt.QLearning(epsilon=1.0)


def play(agent, leads, first=0):
    actions = []
    for time in range(first, first + 6):
        actions.append(agent.act(time if leads else None))
        actions.append(agent.ramp(0.5))
        agent.observe(time + 1 if leads else None, float(time) if leads else None, time % 3 == 2)
        if isinstance(agent, tt.Agent) and agent.comm is not None:
            agent.update()
    return actions


@scenario(2)
def embedded(comm, folder):
    class Counting(tt.Agent):
        calls = 0

        def act(self, obs, **options):
            self.calls += 1
            return super().act(obs, **options)

    agent = Counting(RANDOM, Discrete(20), Discrete(3), seed=0, solver_comm=comm)
    found = {"mixed": caught(agent.abandon if comm.rank else lambda: agent.act(0))}
    found["bad"] = caught(lambda: agent.act(0 if comm.rank else 99))
    before = agent.calls
    found["actions"] = play(agent, not comm.rank)
    agent.metadata = {"rank": comm.rank}
    agent.save(folder / "agent.tt")
    loaded = tt.Agent.load(folder / "agent.tt", solver_comm=comm)
    found["resumed"] = play(loaded, not comm.rank, 6), play(agent, not comm.rank, 6)
    found["facts"] = agent.steps, agent.updates, agent.calls - before, agent.config, loaded.metadata
    found["answers"] = agent.value(3), agent.policy().act(3), agent.predict(3)
    found["table"], found["copy"] = caught(lambda: agent.table), caught(lambda: copy.copy(agent))
    env = gymnasium.make("FrozenLake-v1")
    lake = tt.Agent(RANDOM, env.observation_space, env.action_space, solver_comm=comm)
    found["trained"] = tt.train(lake, env, 50)[-1].episodes, tt.evaluate(lake, env, 2, seed=0).mean
    return found


def test_a_solvers_ranks_get_what_one_process_would(embedded):
    first, second = embedded
    alone = tt.Agent(RANDOM, Discrete(20), Discrete(3), seed=0)
    for key in ("actions", "resumed", "facts", "answers", "trained"):
        assert first[key] == second[key]
    assert first["actions"] == play(alone, True)
    assert first["resumed"] == (play(alone, True, 6),) * 2
    assert first["facts"] == (12, 12, 12, alone.config, {"rank": 0})
    assert first["answers"][0] == alone.value(3)
    assert first["trained"][0] > 0


def test_a_refusal_reaches_every_rank(embedded):
    for found in embedded:
        assert "rank 0 is in act while rank 1 is in abandon" in found["mixed"][1]
        assert found["bad"][0] == "ContractError"
        assert "got 99" in found["bad"][1]
        assert found["copy"][0] == "CheckpointError"
    assert [found["table"] for found in embedded] == [
        None,
        ("ContractError", "table: only rank 0 of the solver_comm has this."),
    ]


@scenario(2)
def subdomains(comm, folder):
    told = []
    for theirs in ([0, 0], [1, 2], [3, 4]):
        agent = tt.Agent(RANDOM, MultiDiscrete([5, 5]), Discrete(2), solver_comm=comm)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            agent.act(np.array(theirs if comm.rank else [1, 2]))
        told.append(len(warned))
    return told


def test_ranks_that_each_pass_their_own_part_are_warned(subdomains):
    assert subdomains == [[0, 0, 0], [0, 0, 1]]


@scenario(4, cases=("all", "first ranks"))
def two_simulations(comm, folder, case):
    pair, leads = comm.Split(comm.rank // 2), comm.rank % 2 == 0
    learners = comm if case == "all" else comm.Split(comm.rank % 2)
    learners = learners if case == "all" or leads else None
    agent = tt.Agent(RANDOM, Discrete(20), Discrete(3), comm=learners, solver_comm=pair)
    actions = []
    for time in range(10):
        actions.append(agent.act(time))
        agent.observe(time + 1, float(actions[-1]))
        agent.update()
    agent.save(folder / "agent.tt")
    return actions, agent.steps, agent.action_values(np.arange(10)).tolist(), folder


def test_simulations_act_apart_and_learn_together(two_simulations):
    actions, steps, values, folders = zip(*two_simulations, strict=True)
    assert actions[0] == actions[1] != actions[2] == actions[3]
    assert steps == (20,) * 4
    assert values == values[:1] * 4
    assert len(tt.Agent.load(folders[0] / "agent.tt").store) == 20


@scenario(2)
def connected(comm, folder):
    lonely = caught(lambda: tt.connect(folder / "run", timeout=0, solver_comm=comm))
    with (
        nullcontext() if comm.rank else served(folder / "run", TABLE, steps=6),
        tt.connect(folder / "run", solver_comm=comm) as client,
    ):
        actions = play(client, not comm.rank)
        facts = client.done, client.steps, client.action_space, client.predict(1)
        return lonely[0], actions, facts, caught(lambda: client.act(0))[0], folder


def test_a_solver_is_one_client(connected):
    assert connected[0] == connected[1]
    lonely, _, facts, last, folder = connected[0]
    assert (lonely, last) == ("ConnectError", "FinishedError")
    assert facts[:3] == (True, 6, Discrete(3))
    episodes = steps_in(tt.Agent.load(folder / "run").store)
    assert episodes == [([0, 1, 2, 3], "terminated"), ([3, 4, 5, 6], "terminated")]
