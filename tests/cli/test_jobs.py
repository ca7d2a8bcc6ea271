"""Real processes that are signalled, killed, run twice at once, or run out of disk."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import job_envs
from support.commands import contents, finished, learning, line_of, started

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
    assert {file.name for file in Path("run").iterdir()} == {
        *FILES,
        "best.tt",
        "evaluations.csv",
        "final.csv",
    }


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


@pytest.mark.parametrize("seeds", [1, 2])
def test_overwriting_on_a_full_disk_leaves_the_earlier_run_whole(trimtab, seeds):
    trimtab(line := f"{WALK} --steps 40 --seeds {seeds} --out run --overwrite")
    before = contents("run")
    status, _, errors = finished(line, ACCIDENT="1500 1")
    assert (status, "File too large" in errors) == (1, True)
    assert contents("run") == before


@pytest.mark.parametrize(
    ("line", "name"),
    [
        *((WALK, f"SIG{name}") for name in ("HUP", "QUIT", "USR1", "USR2", "XCPU", "ALRM")),
        (GAME, "SIGUSR1"),
        (f"{WALK} --seeds 2", "SIGUSR1"),
    ],
)
def test_every_signal_that_would_end_it_saves(trimtab, monkeypatch, line, name):
    job_envs.steps_taken.clear()
    monkeypatch.setenv("ACCIDENT", f"{name} 34")
    usual = signal.signal(number := getattr(signal, name), signal.SIG_DFL)
    status, output, _ = trimtab(f"{line} --out run")
    signal.signal(number, usual)
    assert (status, "at step 34" in line_of("stopped", output)) == (128 + number, True)
    output = trimtab("train run --resume --allow-code")[1]
    assert "at step 34, with the environment as it was" in output


@pytest.mark.parametrize("opened", [os.pipe, os.openpty])
def test_it_saves_when_its_output_has_nowhere_to_go(trimtab, monkeypatch, opened):
    far, near = opened()
    take_step = job_envs.Walk.step

    def step(env, action):
        if job_envs.steps_taken.total() == 30:
            os.close(far)
        return take_step(env, action)

    job_envs.steps_taken.clear()
    with monkeypatch.context() as patch, os.fdopen(near, "w") as output:
        patch.setattr(job_envs.Walk, "step", step)
        patch.setattr(launch, "output_lost", False)
        patch.setattr(sys, "stdout", output)
        patch.setenv("TERM", "dumb")  # A bar is drawn by the clock, and lines by the steps.
        assert trimtab(f"{WALK} --out run")[0] == 141
    output = trimtab("train run --resume --allow-code")[1]
    assert "at step 41, with the environment as it was" in output


def test_a_signal_that_is_ignored_stays_so_and_a_forked_worker_can_be_ended():
    code = """if True:
        import os, signal
        from trimtab.cli.launch import StopRequest
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        with (stop := StopRequest()).listening():
            signal.raise_signal(signal.SIGHUP)
            if not os.fork():
                signal.raise_signal(signal.SIGTERM)
                os._exit(0)
            print(stop(), os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False -15\n"


@pytest.mark.mpi
def test_ranks_resume_exactly_and_one_process_can_take_over(trimtab):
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
        later = time.monotonic() + 9
        monkeypatch.setattr(launch, "time", SimpleNamespace(monotonic=lambda: later))
        signal.raise_signal(signal.SIGTERM)  # A scheduler's next signal must not cut a save short.
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
