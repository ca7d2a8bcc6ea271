"""Periodic checkpoints for a host: first in real processes, and then call by call."""

import errno
import math
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.host_calls import SOMEWHERE, call, create, load, logged, refusal, step
from support.native import run
from support.scenarios import MPI_SETTINGS

import trimtab as tt
from trimtab.files.lock import Lock
from trimtab.jobs import due
from trimtab.native import bridge

CONFIG = """
algorithm: q_learning
observation: {discrete: 6}
action: {discrete: 2}
run: {out: logs, report_every: 20, checkpoint_every: 30, resume: true}
"""
ANEW = b"run.resume: false"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(due, "SLOW_SECONDS", math.inf)
    Path("agent.yaml").write_text(CONFIG)


def steps(agent, count):
    for _ in range(count):
        step(agent, [1.0], True)
    return agent


def killed(agent):
    bridge._hosted.pop(agent).journal.close()


@pytest.fixture
def full_disk(monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    @contextmanager
    def full_disk():
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fail)
            with pytest.warns(tt.TrimtabWarning, match="No space left.*goes on") as caught:
                yield caught

    return full_disk


def saved(name="agent.tt"):
    return tt.Agent.load(f"logs/{name}").steps


@pytest.mark.native
@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.mpi)])
def test_a_killed_host_is_simply_started_again(library, tmp_path, ranks):
    job = [library.compile("job.c", tmp_path, mpi=ranks > 1)]
    job = ["mpiexec", "-n", ranks, *job] if ranks > 1 else job
    variables = os.environ | MPI_SETTINGS
    killed = 128 + signal.SIGKILL if ranks > 1 else -signal.SIGKILL
    run(*job, 84 // ranks, cwd=tmp_path, env=variables, status=killed)
    assert (saved(), logged("metrics.csv", "steps")[-1]) == (60, (80,))
    assert run(*job, cwd=tmp_path, env=variables).stdout.split() == ["60"] * ranks
    rows = [(n, n // 5, 5) for n in (20, 30, 40, 60, 80, 90, 100)]
    assert logged("metrics.csv", "steps", "episodes", "return_mean") == rows
    assert (saved(), sorted(os.listdir("logs"))) == (100, ["agent.tt", "metrics.csv"])  # noqa: PTH208


@pytest.mark.native
@pytest.mark.parametrize(
    ("ranks", "ending", "by_signal"),
    [
        (1, "return", 0),
        (1, "handle", 0),
        (1, signal.SIGUSR1.value, signal.SIGUSR1),
        pytest.param(2, "return", 0, marks=pytest.mark.mpi),
        pytest.param(2, signal.SIGTERM.value, signal.SIGTERM, marks=pytest.mark.mpi),
        pytest.param(2, "slow", signal.SIGKILL, marks=pytest.mark.mpi),
    ],
)
def test_a_host_that_ends_loses_only_the_step_in_progress(
    library, tmp_path, ranks, ending, by_signal
):
    if (ranks, ending) == (1, "return"):  # JAX has exit handlers of its own.
        network = "{name: dqn, hidden: [], learning_starts: 4, batch_size: 2}"
        Path("agent.yaml").write_text(CONFIG.replace("q_learning", network))
    job = [library.compile("ending.c", tmp_path, mpi=ranks > 1), ending]
    job = ["mpiexec", "-n", ranks, *job] if ranks > 1 else job
    status = 128 + by_signal if ranks > 1 and by_signal else -by_signal
    run(*job, cwd=tmp_path, env=os.environ | MPI_SETTINGS, status=status)
    assert saved() == 7 * ranks
    assert logged("metrics.csv", "episodes")[-1] == (7 * ranks,)


def test_a_new_agent_leaves_an_earlier_ones_files_alone_and_resume_takes_the_latest():
    call("agent_destroy", steps(create(ANEW), 7))
    call("agent_destroy", steps(create(ANEW), 3))
    call("agent_destroy", steps(create(), 1))
    assert (saved(), saved("agent-2.tt")) == (7, 4)
    assert logged("metrics-2.csv", "steps", "episodes")[-2:] == [(3, 3), (4, 4)]
    assert "gamma from" in refusal(b"algorithm.gamma: 0.1")
    assert "seed from" in refusal(b"seed: 5")


def test_resuming_does_not_need_the_first_weights_again():
    tt.Agent.from_config("agent.yaml").save("first.tt")
    call("agent_destroy", steps(create(b"weights: first.tt"), 2))
    Path("first.tt").unlink()
    call("agent_destroy", steps(create(b"weights: first.tt"), 1))
    assert saved() == 3


def test_the_first_checkpoint_comes_at_once_and_the_clock_can_ask_for_more():
    killed(steps(create(), 5))
    assert saved() == 1
    steps(create(b"{run.checkpoint_seconds: 1e-9}"), 2)
    assert saved() == 3


def test_a_host_can_roll_back_to_its_checkpoint():
    old = steps(create(ANEW), 45)
    new = load(b"logs/agent.tt")
    with pytest.warns(tt.TrimtabWarning, match="a newer agent has taken over"):
        steps(old, 20)
    call("agent_destroy", old)
    assert saved() == 30
    call("agent_destroy", steps(new, 11))
    assert logged("metrics.csv", "steps") == [(1,), (20,), (30,), (40,), (41,)]


def test_a_live_runs_files_are_never_shared():
    call("agent_destroy", steps(create(ANEW), 2))
    lock = Lock.take(Path("logs/.lock"))
    assert "logs is in use by process" in refusal()
    call("agent_destroy", steps(load(b"logs/agent.tt"), 1))
    lock.release()
    assert (saved(), saved("agent-2.tt")) == (2, 3)


def test_a_full_disk_is_a_warning_and_the_old_checkpoint_stays(full_disk):
    agent = steps(create(), 29)
    with full_disk() as caught:
        steps(agent, 1)
    assert "no checkpoint at step 30" in str(caught[-1].message)
    assert saved() == 1
    steps(agent, 30)
    assert saved() == 60


def test_destroy_on_a_full_disk_fails_and_keeps_the_agent(full_disk):
    agent = steps(create(), 29)
    with full_disk():
        steps(agent, 1)
        status, _, message = bridge.serve("agent_destroy", agent)
    assert (status, "No space left" in message, saved()) == (3, True, 1)
    call("agent_destroy", agent)
    assert saved() == 30


def test_creating_again_resumes_from_the_latest_step():
    steps(create(), 5)
    assert call("agent_get_json", create(), b"steps", SOMEWHERE) == "5"


def test_the_last_checkpoint_has_what_came_after_the_last_step():
    source = steps(create(b"run: null"), 4)
    agent = steps(create(), 1)
    call("agent_add_store", agent, source)
    call("agent_destroy", agent)
    assert len(tt.Agent.load("logs/agent.tt").store) == 5


def test_a_table_of_the_users_own_beside_a_checkpoint_is_left_alone():
    tt.Agent.from_config("agent.yaml").save("logs/agent.tt")
    Path("logs/metrics.csv").write_text("steps,drag\n10,0.3\n")
    call("agent_destroy", steps(create(), 2))
    assert Path("logs/metrics.csv").read_text() == "steps,drag\n10,0.3\n"
    assert saved("agent-2.tt") == 2


def test_a_key_that_needs_a_folder_says_so():
    assert "run.resume: this needs a folder" in refusal(b"run.out: null")


def test_a_host_writes_tensorboard_events():
    pytest.importorskip("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    killed(steps(create(b"run.tensorboard: true"), 45))
    call("agent_destroy", steps(create(b"run.tensorboard: true"), 12))
    events = EventAccumulator("logs/tensorboard").Reload().Scalars("progress/episodes")
    assert [(event.step, event.value) for event in events] == [(n, n) for n in (1, 20, 30, 40, 42)]
