"""Whatever goes wrong on one rank, no other is left waiting."""

import json
import warnings
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from support.networks import weights
from support.scenarios import mpiexec, scenario
from support.toy_solver import CHOICE, FIELD, build, caught, drive, shared_state, step

import trimtab as tt

pytestmark = pytest.mark.mpi

CONFIG = {
    "algorithm": {"name": "dqn", "hidden": [4]},
    "observation": {"shape": [3]},
    "action": {"discrete": 3},
}
# What rank 1 changes, and what every rank is then told.
BAD_SETTINGS = {
    "invalid": ({"frame_stack": 0}, "frame_stack"),
    "other algorithm settings": ({"algorithm.gamma": 0.5}, "algorithm: every rank needs the same"),
    "other space": ({"action": {"discrete": 4}}, "action: every rank needs the same"),
    "no such device": ({"device": "cpu:99"}, "there is no device"),
    "unfit space": ({"action": {"shape": [1]}}, "needs discrete actions"),
}


@scenario(2)
def bad_configs(comm, folder):
    errors = {
        name: caught(
            tt.Agent.from_config, CONFIG, overrides=changes if comm.rank else {}, comm=comm
        )
        for name, (changes, _) in BAD_SETTINGS.items()
    }
    if comm.rank == 0:
        (folder / "0.json").write_text(json.dumps(CONFIG))
    errors["no file"] = caught(tt.Agent.from_config, folder / f"{comm.rank}.json", comm=comm)
    errors["auto_update"] = caught(tt.Agent, tt.DQN(), FIELD, CHOICE, auto_update=True, comm=comm)
    return errors


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        *((name, words) for name, (_, words) in BAD_SETTINGS.items()),
        ("no file", "1.json: no such config file"),
        ("auto_update", "the caller must call it"),
    ],
)
def test_a_bad_config_on_one_rank_fails_on_all(bad_configs, fault, words):
    for errors in bad_configs:
        assert errors[fault][0] == "ConfigError"
        assert words in errors[fault][1]


@scenario(2)
def mishaps(comm, folder):
    """One agent lives through them all."""
    rank, agent, seen = comm.rank, build("dqn", comm), {}
    other = build("dqn", comm)
    drive(agent, rank, range(5), 2)
    seen["bad input"] = caught(agent.act, np.zeros((2, 7))) if rank else None
    seen["lone save"] = caught(agent.update) if rank else caught(agent.save, folder / "lone.tt")
    seen["other agent"] = caught((other if rank else agent).update)
    seen["lone force"] = caught(agent.update, force=rank == 0)
    before = weights(agent)
    fault = mock.patch.object(agent._core.ring, "stacks", side_effect=MemoryError("no room"))
    with fault if rank else nullcontext():
        seen["fault in update"] = caught(agent.update, force=True)
    seen["unchanged"] = np.array_equal(weights(agent), before)
    # Ranks may differ in how often they act.
    for time in range(5, 8 + 2 * rank):
        step(agent, rank, time, 2)
    seen["metrics"] = agent.update()
    return seen | {"state": shared_state(agent), "steps": agent.steps}


def test_bad_input_is_refused_on_its_own_rank_alone(mishaps):
    assert mishaps[0]["bad input"] is None
    assert mishaps[1]["bad input"][0] == "ContractError"


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        ("lone save", "rank 0 is in save while rank 1 is in update"),
        ("lone force", "rank 0 is in update(force=True) while rank 1 is in update"),
        ("other agent", "the ranks are in update for different agents"),
    ],
)
def test_ranks_that_make_different_calls_are_told(mishaps, mishap, words):
    for seen in mishaps:
        assert seen[mishap][0] == "ContractError"
        assert words in seen[mishap][1]


def test_a_fault_in_the_middle_of_an_update_reaches_every_rank(mishaps):
    assert mishaps[0]["fault in update"] == ("TrimtabError", "on rank 1: MemoryError: no room")
    assert mishaps[1]["fault in update"] == ("MemoryError", "no room")
    assert all(seen["unchanged"] for seen in mishaps)


def test_training_goes_on_after_them_all(mishaps):
    assert [seen["steps"] for seen in mishaps] == [2 * (8 + 10)] * 2
    assert mishaps[0]["metrics"]
    np.testing.assert_equal(mishaps[0]["state"], mishaps[1]["state"])


@scenario(2)
def diverged(comm, folder):
    """Only rank 1 has steps, and their loss overflows."""
    agent = build("prioritized", comm, huber_delta=None, gradient_steps=10, learning_starts=999)
    before = weights(agent)
    if comm.rank:
        agent.add(np.ones(3), 0, 1e30, np.ones(3), terminated=True)
    error = caught(agent.update, force=True)
    return error, np.array_equal(weights(agent), before), caught(agent.save, folder / "agent.tt")


def test_divergence_is_raised_on_every_rank_with_the_weights_intact(diverged):
    for error, intact, saving in diverged:
        assert (error[0], intact, saving) == ("DivergedError", True, None)


@scenario(2)
def refused_sizes(comm, folder):
    """Rank 1 turns out to have most of the streams, and no memory for its share of the store."""
    agent = build("dqn", comm, learning_starts=999, buffer_size=50_000)
    step(agent, comm.rank, 0, 1 + 2 * comm.rank)
    with mock.patch.object(agent._core.ranks, "memory", 10**6 if comm.rank else 10**12):
        error = caught(agent.update)
    agent.update()
    return error, agent.steps


def test_an_update_that_cannot_size_the_store_counts_no_step_twice(refused_sizes):
    for error, steps in refused_sizes:
        assert error[0] == "ConfigError"
        assert "1 MiB of memory" in error[1]
        assert steps == 4


@scenario(2)
def reminders(comm, folder):
    forgetful, dutiful = (build("q_learning", comm) for _ in range(2))
    dutiful.update()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for _ in range(1100 if comm.rank else 10):
            for agent in (forgetful, dutiful):
                agent.add(0, 0, 0.0, 0)
    return [str(w.message) for w in warned if w.category is tt.TrimtabWarning]


def test_a_rank_that_never_updates_is_warned_once(reminders):
    assert reminders[0] == []
    [message] = reminders[1]
    assert "rank 1 has observed 1,000 times and never called update()" in message


SCRIPT = """
from gymnasium.spaces import Discrete
from mpi4py import MPI
import trimtab as tt

agent = tt.Agent(tt.QLearning(), Discrete(2), Discrete(2), comm=MPI.COMM_WORLD)
if MPI.COMM_WORLD.rank == 1:
    agent.act(7)
agent.update()
"""


def test_an_uncaught_error_on_one_rank_ends_the_job():
    done = mpiexec(2, "-c", SCRIPT)
    assert done.returncode == 1, done.stdout
    assert "ContractError" in done.stdout
