"""Resuming, several seeds, the best policy and TensorBoard, within one process."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import job_envs
from support.commands import learning, line_of

import trimtab as tt
from trimtab.jobs.metrics_log import read_metrics

pytestmark = pytest.mark.usefixtures("no_curve")

WALK = (
    "train Walk-v0 --algo sarsa --steps 200 --set run.report_every=20 --set run.eval_episodes=2 "
    "--set run.eval_env_options.training=false"
)
EVERY_ROW = list(range(20, 201, 20))


@pytest.fixture
def interrupted(trimtab, monkeypatch):
    def interrupted(line, accident):
        job_envs.steps_taken.clear()
        with monkeypatch.context() as patch:
            patch.setenv("ACCIDENT", accident)
            status, output, errors = trimtab(line)
        assert status in (1, 130)
        return output + errors

    return interrupted


def column(folder, name, table="metrics.csv"):
    return [row[name] for row in read_metrics(Path(folder, table))]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("again", ["--resume run", "--resume --out run", "run/agent.tt --resume"])
def test_the_folder_is_enough_to_resume(trimtab, interrupted, again):
    line = f"{WALK} --set run.num_envs=3 --out"
    interrupted(f"{line} run", "SIGINT 50")
    assert column("run", "steps") == [21, 42, 51]
    assert "Add --resume" in trimtab("train run")[2]
    assert trimtab(f"train {again}")[0] == trimtab(f"{line} unbroken")[0] == 0
    assert learning("run") == learning("unbroken")
    assert np.all(np.diff(column("run", "seconds")) >= 0)


def test_a_network_goes_on_bit_for_bit(trimtab, monkeypatch):
    line = "train CartPole-v1 --algo dqn --no-preset --steps 120 --set run.eval_episodes=0 "
    line += "--set algorithm.hidden=[4] --set algorithm.learning_starts=20 "
    line += "--set algorithm.batch_size=8 --set run.num_envs=2 --set seed=null --resume --out run"
    with monkeypatch.context() as patch:
        calls = iter(range(10**6))
        patch.setattr("trimtab.cli.launch.StopRequest.__call__", lambda _: next(calls) > 30)
        trimtab(line)
    assert 20 < tt.Agent.load("run/agent.tt").steps < 120
    assert "as it was" in trimtab(line)[1]
    trimtab("train run/config.yaml --out unbroken")
    assert learning("run") == learning("unbroken")
    assert column("run", "updates")[-1] > 0


def test_it_says_when_the_environment_starts_anew(trimtab, interrupted):
    line = f"{WALK} --set run.env_options.opaque=true --out run --resume"
    interrupted(line, "SIGINT 57")
    episodes = column("run", "episodes")[-1]
    said = line_of("resumed", trimtab(line)[1])
    assert "could not be restored: Walk.handle holds a lock" in said
    assert column("run", "steps") == EVERY_ROW
    assert column("run", "episodes")[2] >= episodes


@pytest.mark.parametrize("loss", ["failure", "damaged bookmark"])
def test_a_run_resumes_without_its_bookmark(trimtab, interrupted, loss):
    line = f"{WALK} --out run --resume"
    if loss == "failure":
        assert "saved as of step 50" in interrupted(line, "raise 51")
    else:
        interrupted(line, "SIGINT 50")
        Path("run/.resume-50.tt").write_text("torn")
    assert "with new episodes" in line_of("resumed", trimtab(line)[1])
    assert column("run", "steps") == sorted([50, *EVERY_ROW])
    assert np.all(np.diff(column("run", "episodes")) >= 0)


def test_a_finished_run_is_left_as_it_is_or_made_longer(trimtab):
    line = f"{WALK} --out run --resume"
    first, before = trimtab(line)[1], contents("run")
    status, output, _ = trimtab(line)
    assert (status, contents("run")) == (0, before)
    assert "200 steps already" in output
    assert line_of("evaluation", output) == line_of("evaluation", first)
    assert "run.steps from 200 to 240" in trimtab(f"{line} --steps 240")[1]
    assert column("run", "steps") == [*EVERY_ROW, 220, 240]
    assert "240 steps already" in trimtab("train run --resume")[1]


def test_a_run_resumes_without_the_file_of_its_first_weights(trimtab):
    trimtab(f"{WALK} --out old")
    line = f"{WALK} --weights old/agent.tt --out"
    for folder in ("run", "kept"):
        trimtab(f"{line} {folder}")
    trimtab("train kept --resume --steps 240")
    shutil.rmtree("old")
    assert trimtab(f"{line} run --resume --steps 220")[0] == 0
    assert trimtab("train run --resume --steps 240")[0] == 0
    assert column("run", "steps")[-1] == 240
    assert Path("run/config.yaml").read_text() == Path("kept/config.yaml").read_text()
    before = contents("run")
    for afresh in ("run --overwrite --set run.resume=true", "new --resume"):
        status, _, errors = trimtab(f"{line} {afresh}")
        assert (status, "old/agent.tt" in errors) == (1, True)
    assert contents("run") == before


def test_a_config_that_resumes_can_still_overwrite_a_damaged_checkpoint(trimtab):
    line = f"{WALK} --out run --set run.resume=true"
    trimtab(line)
    Path("run/agent.tt").write_text("torn")
    assert "not a Trimtab checkpoint" in trimtab(line)[2]
    assert trimtab(f"{line} --overwrite")[0] == 0
    assert tt.Agent.load("run/agent.tt").steps == 200


def test_a_presets_schedule_stretches_with_a_longer_run(trimtab):
    line = "train trimtab/GridWorld-v0 --algo q_learning --set run.eval_episodes=0 --resume --out"
    for folder, steps in [("run", 50), ("run", 100), ("run", 100), ("long", 100)]:
        assert trimtab(f"{line} {folder} --steps {steps}")[0] == 0
    assert Path("run/config.yaml").read_text() == Path("long/config.yaml").read_text()


@pytest.mark.parametrize("with_checkpoint", [True, False])
def test_another_runs_folder_is_refused(trimtab, interrupted, with_checkpoint):
    interrupted(line := f"{WALK} --out run --resume", "SIGINT 50")
    if not with_checkpoint:
        Path("run/agent.tt").unlink()
    before = contents("run")
    for other, message in [
        (f"{line} --seed 1", "seed from 0 to 1"),
        (f"{line} --algo q_learning", "algorithm.name from sarsa to q_learning"),
        (f"{line} --set algorithm.gamma=0.5", "use `trimtab train run --resume --set"),
        (f"{line} --set run.env_options.bonus=1", "run.env_options"),
        ("train run --resume --seed 1", "seed from 0 to 1"),
        (f"{WALK} --out run", "Continue that run with --resume"),
    ]:
        status, _, errors = trimtab(other)
        assert (status, message in errors) == (1, True), errors
    assert contents("run") == before
    assert trimtab(line)[0] == 0
    assert column("run", "steps") == EVERY_ROW


def test_a_hosts_log_is_not_taken_for_a_run(trimtab):
    Path("logs").mkdir()
    Path("logs/metrics.csv").write_text("steps\n5\n")
    assert "already holds metrics.csv" in trimtab(f"{WALK} --out logs --resume")[2]


def test_settings_can_be_changed_on_purpose(trimtab, interrupted):
    interrupted(f"{WALK} --out run --set run.env_options.opaque=false", "SIGINT 50")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("opaque: false", "bonus: 9"))
    output = trimtab("train run --resume --set algorithm.gamma=0.5")[1]
    assert "its settings have changed" in line_of("resumed", output)
    saved = tt.Agent.load("run/agent.tt").config
    assert (saved["algorithm"]["gamma"], saved["run"]["env_options"]) == (0.5, {"bonus": 9})
    assert column("run", "return_mean")[-1] > 9


def test_the_best_policy_is_kept_across_a_resume_and_training_is_unmoved(trimtab, interrupted):
    interrupted(f"{WALK} --out run --eval-every 30", "SIGINT 100")
    means = column("run", "return_mean", "evaluations.csv")
    best = tt.Policy.load("run/best.tt").metadata
    assert best == {"steps": 30 * (1 + np.argmax(means)), "return_mean": pytest.approx(max(means))}
    output = trimtab("train run --resume --set run.eval_env_options.bonus=-5")[1]
    assert "(best)" not in output
    assert column("run", "steps", "evaluations.csv") == [30, 60, 90, 120, 150, 180, 200]
    assert tt.Policy.load("run/best.tt").metadata == best
    assert trimtab("eval run --best")[1] == trimtab("eval run/best.tt")[1]
    trimtab(f"{WALK} --out unwatched")
    assert learning("run") == learning("unwatched")
    assert "--eval-every" in trimtab("eval unwatched --best")[2]


def test_a_team_keeps_its_best_too(trimtab):
    line = "train trimtab/TwoStep-v0 --algo q_learning --set team.critic=independent"
    trimtab(f"{line} --steps 40 --eval-every 20 --set run.eval_episodes=1 --out run")
    best = tt.Team.load("run/best.tt").metadata["return_mean"]
    assert best == max(column("run", "return_mean", "evaluations.csv"))
    assert f"return {best:#.3g}" in trimtab("eval run --best")[1]


def test_several_seeds_resume_where_they_were_and_are_replaced_only_when_asked(
    trimtab, interrupted
):
    line = f"{WALK} --seeds 3 --seed 4 --out runs"
    assert "trimtab train runs --resume" in interrupted(line, "SIGINT 250")
    assert "already holds config.yaml, seed-" in trimtab(line)[2]
    assert "holds several seeds" in trimtab(f"{WALK} --seed 4 --out runs --resume")[2]
    status, output, _ = trimtab("train runs --resume")
    assert status == 0
    assert "200 steps already" in output
    assert "at step 50, with the environment as it was" in output
    assert "over 3 seeds" in line_of("all seeds", output)
    assert Path("runs/curve.png").exists()
    assert trimtab(f"{line} --resume")[1].count("already") == 3
    trimtab(f"{WALK} --seed 5 --out alone")
    assert learning("runs/seed-5") == learning("alone") != learning("runs/seed-6")
    assert "such as runs/seed-4" in trimtab("eval runs")[2]
    assert "holds one run" in trimtab(f"{WALK} --seed 5 --seeds 2 --out alone --resume")[2]
    assert trimtab(f"{WALK} --seeds 2 --seed 3 --steps 20 --out runs --overwrite")[0] == 0
    assert sorted(path.name for path in Path("runs").glob("seed*")) == ["seed-3", "seed-4"]
    assert column("runs/seed-4", "steps") == [20]


def test_tensorboard_reads_what_the_tables_hold_after_a_resume(trimtab, interrupted):
    pytest.importorskip("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    line = f"{WALK} --tensorboard --eval-every 30 --resume --out run"
    interrupted(line, "SIGINT 50")
    shutil.copytree("run", "early", ignore=shutil.ignore_patterns("*.csv", "tensorboard"))
    interrupted(line, "SIGINT 75")
    shutil.copytree("early", "run", dirs_exist_ok=True)  # As if the second job had been killed.
    assert trimtab(line)[0] == 0
    events = EventAccumulator("run/tensorboard").Reload()
    for tag, name, table in [
        ("episodes/return_mean", "return_mean", "metrics.csv"),
        ("progress/episodes", "episodes", "metrics.csv"),
        ("evaluation/return_mean", "return_mean", "evaluations.csv"),
    ]:
        assert [event.step for event in events.Scalars(tag)] == column("run", "steps", table)
        values = [event.value for event in events.Scalars(tag)]
        assert values == pytest.approx(column("run", name, table))
    assert column("run", "steps") == EVERY_ROW
    trimtab(f"{WALK} --overwrite --out run")
    assert not Path("run/tensorboard").exists()


def test_tensorboard_is_asked_for_before_training(trimtab, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert "pip install tensorboard" in trimtab(f"{WALK} --tensorboard")[2]
    assert not Path("runs").exists()
