"""Real processes that are signalled, killed, run twice at once, or run out of disk."""

import signal
from pathlib import Path

import numpy as np
import pytest
from support import job_envs  # noqa: F401
from support.commands import finished, learning, line_of, started
from support.native import need_mpi

import trimtab as tt
from trimtab.cli import launch
from trimtab.jobs.folder import FILES

pytestmark = pytest.mark.usefixtures("no_curve")

OPTIONS = "--algo q_learning --steps 400 --set run.report_every=20 --set run.eval_episodes=2"
WALK = f"train support.job_envs:Walk-v0 {OPTIONS} --set run.eval_env_options.training=false"
GAME = f"train support.job_game_v0 {OPTIONS} --set team.critic=independent --set run.num_envs=2"


def assert_same_run(first, second):
    assert learning(first) == learning(second)
    tables = [tt.Agent.load(f"{folder}/agent.tt").table for folder in (first, second)]
    np.testing.assert_array_equal(*tables)


def test_one_command_line_carries_a_run_through_sigkill_sigterm_and_sigint(trimtab):
    line = f"{WALK} --checkpoint-every 70 --eval-every 50 --resume --out"
    assert trimtab(f"{line} unbroken")[0] == 0

    assert finished(f"{line} run", ACCIDENT="SIGKILL 135")[0] == -signal.SIGKILL
    assert tt.Agent.load("run/agent.tt").steps == 70
    assert learning("run")[-1]["steps"] == "120.0"
    with Path("run/metrics.csv").open("a") as table:
        table.write("14")  # Half of the next row, which looks like an early one.

    with started(f"{line} run", ACCIDENT="wait 95") as process:
        assert process.stderr.readline() == "waiting\n"
        for rival in (f"{line} run", f"{WALK} --overwrite --out run"):
            status, _, errors = trimtab(rival)
            assert status == 1
            assert f"run is in use by process {process.pid}" in errors
        process.terminate()
        output, errors = process.communicate("\n")
    assert (process.returncode, errors) == (143, "")
    assert "at step 70, with the environment as it was" in line_of("resumed", output)
    assert "trimtab train run --resume" in output
    assert tt.Agent.load("run/agent.tt").steps == 165

    assert finished(f"{line} run", ACCIDENT="SIGINT 35")[0] == 130
    assert "at step 200" in line_of("resumed", trimtab(f"{line} run")[1])
    assert_same_run("run", "unbroken")
    assert learning("run", "evaluations.csv") == learning("unbroken", "evaluations.csv")
    assert tt.Policy.load("run/best.tt").metadata == tt.Policy.load("unbroken/best.tt").metadata
    assert {file.name for file in Path("run").iterdir()} == {*FILES, "best.tt", "evaluations.csv"}


def test_a_killed_team_resumes_from_a_checkpoint_that_the_clock_asked_for(trimtab):
    assert trimtab(f"{GAME} --out unbroken")[0] == 0
    line = f"{GAME} --out run --set run.checkpoint_seconds=1e-9 --resume"
    assert finished(line, ACCIDENT="SIGKILL 27")[0] == -signal.SIGKILL
    status, output, _ = trimtab(f"{GAME} --out run --resume")
    assert status == 0
    assert "at step 26, with the environment as it was" in output
    assert learning("run") == learning("unbroken")


@pytest.mark.parametrize(("room", "victim"), [(3000, ".resume-140.tt"), (450, "metrics.csv")])
def test_a_full_disk_is_told_and_loses_nothing(trimtab, room, victim):
    line = f"{WALK} --checkpoint-every 70 --resume --out"
    status, _, errors = finished(f"{line} run", ACCIDENT=f"{room} 75")
    assert status == 1
    assert errors.startswith(f"error: cannot write run/{victim}: File too large.")
    assert "saved as of step 70" in errors
    assert Path("run/metrics.csv").read_text().endswith("\n")
    assert not list(Path("run").glob("*.tmp"))
    assert trimtab(f"{line} run")[0] == trimtab(f"{line} unbroken")[0] == 0
    assert_same_run("run", "unbroken")


@pytest.mark.mpi
def test_ranks_resume_exactly_and_one_process_can_take_over(trimtab):
    need_mpi()
    line = f"{WALK} --checkpoint-every 70 --resume --out"
    assert finished(f"{line} unbroken", ranks=2)[0] == 0
    assert finished(f"{line} run", ranks=2, ACCIDENT="SIGKILL 65")[0] != 0
    assert finished(f"{line} run", ranks=2, ACCIDENT="SIGTERM 95")[0] == 143
    assert learning("run") == learning("unbroken")[:13]
    status, output, _ = trimtab(f"{line} run")
    assert status == 0
    assert "the number of ranks has changed" in line_of("resumed", output)
    assert [row["steps"] for row in learning("run")] == [f"{n}.0" for n in range(20, 401, 20)]


@pytest.fixture
def foreground():
    """A background job starts with Ctrl-C ignored."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


def test_an_echo_of_a_signal_is_held_and_a_later_one_is_not(monkeypatch, foreground):
    stop = launch.StopRequest()
    with stop.listening():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert stop()
        monkeypatch.setattr(launch, "_ECHO_SECONDS", -1)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
