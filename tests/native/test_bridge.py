"""The calls as the C library makes them, but from Python. These need no compiler."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support.host_arrays import describe, group
from support.host_calls import SOMEWHERE, at, call, create, load, logged, refusal, step

import trimtab as tt
from trimtab.native import bridge

CONFIG = """
algorithm: q_learning
observation: {discrete: 2}
action: {discrete: 2}
run: {out: logs, report_every: 4}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("agent.yaml").write_text(CONFIG)


def test_the_header_and_the_bridge_have_the_same_calls():
    header = (Path(bridge.__file__).parent / "c/trimtab.h").read_text()
    declared = set(re.findall(r"TRIMTAB_API int trimtab_(\w+)\(", header))
    served = {re.sub("_with_(cost|solver)$", "", name) for name in declared}
    assert served == bridge._CALLS.keys() - {"saves", "flush", "stop", "raise"}


def test_calls_like_the_last_follow_their_own_data_and_unlike_ones_are_checked_afresh():
    agent = create(b"algorithm: {epsilon: 0, learning_rate: 1}")
    call("agent_add", agent, at([0, 1]), at([1, 0]), at([5.0, 5.0]), 0, at(True), 0, 0, 0)
    policy = call("agent_policy", agent, SOMEWHERE)

    def act(states, choices, **fault):
        arrays = at(states), describe(choices, **fault).address
        return bridge.serve("policy_act", policy, *arrays, 0, 0, 0)[0], choices.tolist()

    assert act([0, 1], np.full(2, 9)) == (0, [1, 0])
    assert act([1, 0], np.full(2, 9)) == (0, [0, 1])
    assert act([1, 0], np.full(2, 9), data=None) == (1, [9, 9])
    assert act([1], np.full(2, 9)) == (1, [9, 9])
    assert act([1, 0], np.full((3, 2), 9)) == (1, [[9, 9]] * 3)
    assert act([1, 7], np.full(2, 9)) == (1, [9, 9])


def test_each_stream_adds_up_its_own_episodes():
    agent = create()
    step(agent, [1.0, 10.0])
    step(agent, [2.0, 20.0], [True, False])
    step(agent, [4.0, 40.0], [True, True])
    call("agent_destroy", agent)
    columns = "steps", "episodes", "return_min", "return_max", "length_mean"
    assert logged("metrics.csv", *columns) == [(4, 1, 3, 3, 2), (6, 3, 4, 70, 2)]


def test_an_abandoned_episode_is_not_logged():
    agent = create()
    step(agent, [1.0, 10.0], ids=[8, 9])
    call("agent_abandon", agent, at([8]))
    step(agent, [20.0, 2.0], True, ids=[9, 8])
    assert logged("metrics.csv", "return_min", "return_max") == [(2, 30)]


def test_a_step_whose_update_diverges_is_stored_and_so_is_logged(monkeypatch):
    def diverge(*_, **__):
        raise tt.DivergedError("10 updates in a row were not finite.")

    agent = create(b"{algorithm: {name: dqn, hidden: []}}")
    with monkeypatch.context() as patch:
        patch.setattr("trimtab.agent.calls.update", diverge)
        with pytest.raises(AssertionError, match="not finite"):
            step(agent, [1.0], True)
    step(agent, [2.0], True)
    call("agent_destroy", agent)
    assert logged("metrics.csv", "steps", "episodes", "return_mean") == [(2, 2, 1.5)]


@pytest.mark.parametrize("ids", [None, [5]])
def test_a_resumed_run_keeps_the_old_log_and_skips_the_episode_it_saw_only_part_of(ids):
    agent = create()
    step(agent, [1.0], ids=ids)
    call("agent_save", agent, b"agent.tt", None, 0)
    call("agent_destroy", agent)
    agent = load(b"agent.tt")
    for reward, ended in [(2.0, True), (4.0, False), (8.0, True)]:
        step(agent, [reward], ended, ids)
    assert logged("metrics.csv", "steps") == [(1,)]
    assert logged("metrics-2.csv", "steps", "episodes", "return_mean") == [(4, 1, 12)]


def test_an_agent_that_never_steps_leaves_no_log():
    call("agent_destroy", create())
    assert not list(Path("logs").iterdir())


def test_a_log_that_cannot_be_opened_is_refused_but_one_that_is_lost_stops_nothing():
    assert refusal(b"run.out: agent.yaml/logs").startswith("run.out: cannot write")
    agent = create()
    shutil.rmtree("logs")
    Path("logs").touch()
    with pytest.warns(tt.TrimtabWarning, match="Training goes on"):
        step(agent, [1.0] * 4)
    assert call("agent_get_json", agent, b"steps", SOMEWHERE) == "4"


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (b"step", "Did you mean 'steps'?"),
        (b"config/algorithm/gama", "Did you mean 'gamma'?"),
        (b"metrics/loss", "nothing there"),
        (b"config/algorithm", "Use get_json"),
        (b"config/algorithm/gamma", "int64 cannot hold"),
    ],
)
def test_get_says_what_is_wrong_with_a_key(key, message):
    status, _, text = bridge.serve("agent_get", create(), key, at(0))
    assert (status, message in text) == (1, True)


@pytest.mark.parametrize(
    "error", [SystemExit(3), MemoryError("full"), KeyboardInterrupt("\0\udcff")]
)
def test_no_exception_gets_through(monkeypatch, error):
    def fail(*_):
        raise error

    agent = create()
    monkeypatch.setattr(tt.Agent, "abandon", fail)
    status, _, message = bridge.serve("agent_abandon", agent, 0)
    assert (status, message.startswith(type(error).__name__)) == (6, True)
    assert b"\0" not in message.encode()


def test_metadata_that_nests_without_end_is_refused():
    status, _, message = bridge.serve("agent_save", create(), b"agent.tt", b"[" * 100_000, 0)
    assert (status, message.startswith("metadata: expected JSON")) == (1, True)


def test_a_communicator_without_mpi4py_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert "pip install mpi4py" in refusal(comm=0)


@pytest.mark.parametrize("name", ["q_learning", "dqn"])
def test_a_gpu_that_is_not_there_is_refused(name):
    overrides = f"{{algorithm: {name}, device: 'gpu:99'}}".encode()
    assert refusal(overrides).startswith("device: ")
    assert not Path("logs").exists()


def test_an_ignored_leaf_or_branch_may_be_passed_or_left_out():
    leaves = "{cell: {discrete: 2}, note: {shape: []}, log: {dict: {time: {shape: []}}}}"
    agent = create(f"{{observation: {{dict: {leaves}}}, ignore: [note, log]}}".encode())

    def predict(*names):
        obs = group(*(describe(np.array(1), name=name) for name in (b"cell", *names)))
        return bridge.serve("agent_predict", agent, obs.address, at(0), 0, 0)

    assert predict() == predict(b"note", b"log/time") == (0, 0, None)
    assert "has no leaf 'notes'" in predict(b"notes")[2]


def test_hindsight_needs_a_tolerance_from_the_start():
    goals = "{dict: {achieved_goal: {shape: [1]}, desired_goal: {shape: [1]}}}"
    overrides = f"{{algorithm: {{name: auto, hindsight: 0.5}}, observation: {goals}}}"
    assert "Set `goal_tolerance`" in refusal(overrides.encode())
