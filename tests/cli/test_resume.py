"""Resuming, several seeds, the best policy and TensorBoard, within one process."""

import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import job_envs
from support.commands import contents, learning, line_of
from support.stored import FILES

import trimtab as tt
from trimtab.agent import core
from trimtab.jobs import due
from trimtab.jobs.experiment import Experiment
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
        assert status in (1, 130), errors
        return output + errors

    return interrupted


def column(folder, name, table="metrics.csv"):
    return [row[name] for row in read_metrics(Path(folder, table))]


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
    assert "could not be restored: Walk.state_dict() holds a lock" in said
    assert column("run", "steps") == EVERY_ROW
    assert column("run", "episodes")[2] >= episodes


def test_an_environment_that_may_keep_state_in_a_module_starts_new_episodes(trimtab, interrupted):
    line = "train Summing-v0 --algo sarsa --steps 150 --set run.eval_episodes=0 --out run --resume"
    interrupted(line, "SIGINT 50")
    assert "Summing has no state_dict()" in line_of("resumed", trimtab(line)[1])
    assert np.nansum(column("run", "return_mean")) == 5050
    assert np.nansum(column("run", "length_mean")) == 100


def test_a_folder_of_the_first_release_resumes(trimtab):
    """It was stopped at step 90. unbroken.csv is that release's log of the whole run."""
    shutil.copytree(FILES / "run-sarsa", "run")
    status, output, errors = trimtab("train run --resume")
    assert (status, errors) == (0, "")
    assert column("run", "steps") == EVERY_ROW
    assert column("run", "steps", "evaluations.csv") == [60, 120, 180, 200]
    # Under other versions it has new episodes.
    rows = len(EVERY_ROW) if "as it was" in line_of("resumed     ", output) else 4
    assert learning("run")[:rows] == learning("run", "unbroken.csv")[:rows]


def test_only_its_owner_can_read_the_environments_state(interrupted):
    interrupted(f"{WALK} --out run", "SIGINT 50")
    Path("usual").touch()
    assert Path("run/.resume-50.tt").stat().st_mode & 0o077 == 0
    assert Path("run/agent.tt").stat().st_mode == Path("usual").stat().st_mode


@pytest.mark.parametrize("folder", ["-x", "my run", "it's $HOME"])
def test_the_printed_command_works_as_printed(trimtab, interrupted, folder):
    said = interrupted(f"{WALK} {shlex.quote(f'--out={folder}')}", "SIGINT 50")
    assert trimtab(line_of("to go on", said).partition("trimtab")[2])[0] == 0
    assert column(folder, "steps") == EVERY_ROW


@pytest.mark.parametrize("accident", ["exit", "interrupt"])
def test_a_step_that_ends_the_process_loses_only_itself(interrupted, accident):
    interrupted(f"{WALK} --out run", f"{accident} 51")
    assert tt.Agent.load("run/agent.tt").steps == 50


@pytest.mark.parametrize(
    ("step", "save", "saved"), [(4, 0.1, [1, 2, 3, 4, 5, 6]), (4, 2.1, [1, 2, 5, 6]), (0.1, 0, [6])]
)
def test_slow_steps_are_each_saved_if_that_is_cheap(trimtab, monkeypatch, step, save, saved):
    saves, taken = [], job_envs.steps_taken
    taken.clear()
    monkeypatch.setattr(due, "perf_counter", lambda: step * taken.total() + save * len(saves))
    monkeypatch.setattr(tt.Agent, "save", lambda agent, _: saves.append(agent.steps))
    assert trimtab(f"{WALK} --steps 6 --out run")[0] == 0
    assert saves == saved


def test_an_evaluation_that_a_kill_cut_short_loses_no_step_and_is_made_up(trimtab, monkeypatch):
    line, evaluate = f"{WALK} --eval-every 50 --resume --out", Experiment._evaluate

    def copy_first(*arguments):
        if not Path("killed").exists():
            shutil.copytree("run", "killed")
        return evaluate(*arguments)

    monkeypatch.setattr(Experiment, "_evaluate", copy_first)
    trimtab(f"{line} run")
    assert "at step 50" in line_of("resumed", trimtab(f"{line} killed")[1])
    for table in ("metrics.csv", "evaluations.csv"):
        assert learning("killed", table) == learning("run", table)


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


def test_several_seeds_resume_without_the_file_of_their_first_weights(trimtab):
    trimtab(f"{WALK} --steps 20 --out old")
    trimtab(f"{WALK} --steps 20 --weights old --seeds 2 --out runs")
    shutil.rmtree("old")
    assert trimtab("train runs --resume --steps 40")[0] == 0
    assert column("runs/seed-1", "steps") == [20, 40]


def test_a_resume_builds_its_agent_once(trimtab, monkeypatch):
    trimtab(f"{WALK} --steps 20 --out run")
    built, build = [], core.build_model
    monkeypatch.setattr(core, "build_model", lambda *given: built.append(1) or build(*given))
    assert trimtab(f"{WALK} --steps 40 --out run --resume")[0] == 0
    assert built == [1]


def test_a_size_that_the_first_call_decided_changes_only_on_purpose(trimtab):
    line = "train CartPole-v1 --algo dqn --no-preset --set algorithm.hidden=[4] --steps 2 "
    trimtab(line := f"{line} --set run.eval_episodes=0 --resume --out run")
    size, change = tt.Agent.load("run").algorithm.batch_size, "--set algorithm.batch_size=7"
    said = f"algorithm.batch_size from {size} to 7"
    assert f"would change {said}" in trimtab(f"{line} {change}")[2]
    output = trimtab(f"train run --resume --steps 4 {change}")[1]
    assert (said in output, output.count("changed")) == (True, 2)
    assert tt.Agent.load("run").algorithm.batch_size == 7


def test_a_team_that_is_not_told_who_shares_a_policy_resumes_as_it_was_saved(trimtab):
    line = "train trimtab/TwoStep-v0 --algo q_learning --set team.critic=independent "
    line += "--set run.eval_episodes=0 --resume --out run"
    trimtab(f"{line} --steps 4 --set team.policies=roles")
    assert "team.policies from roles to each" in trimtab(f"{line} --set team.policies=each")[2]
    assert trimtab(f"{line} --steps 8")[0] == 0
    team = tt.Team.load("run")
    assert (team.steps, team.config["team"]["policies"]) == (8, "roles")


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
@pytest.mark.filterwarnings("default::trimtab.TrimtabWarning")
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
    if not with_checkpoint:
        assert Path("run/metrics.csv.1").read_bytes() == before[Path("run/metrics.csv")]


@pytest.mark.parametrize(
    "config", ["theirs: 1", "{", "", "algorithm: sarsa\nrun: {env: Walk-v0, steps: 200}  # mine"]
)
@pytest.mark.parametrize("others", [[], ["metrics.csv", "best.tt"]])
def test_someone_elses_files_are_never_touched(trimtab, config, others):
    for name in ("config.yaml", *others):
        Path(name).write_text(config)
    before = contents(".")
    for line in (
        f"{WALK} --out .",
        f"{WALK} --out . --resume",
        f"{WALK} --seeds 2 --out . --resume",
    ):
        status, _, errors = trimtab(line)
        assert (status, "already holds config.yaml" in errors) == (1, True)
        assert "--resume" not in errors
        assert "--overwrite" not in errors
    assert trimtab("train . --resume")[0] == trimtab("train config.yaml --out . --resume")[0] == 1
    assert contents(".") == before


def test_a_best_policy_outlives_its_runs_checkpoint(trimtab):
    trimtab(line := f"{WALK} --eval-every 100 --out run --resume")
    Path("run/agent.tt").unlink()
    before = contents("run")
    assert "Its agent.tt is gone" in trimtab(line)[2]
    assert contents("run") == before


@pytest.mark.filterwarnings("default::trimtab.TrimtabWarning")
def test_what_a_user_adds_to_a_run_is_kept(trimtab, interrupted):
    interrupted(f"{WALK} --out run", "SIGINT 50")
    shutil.copy("run/.resume-50.tt", "run/.resume-50.tt.bak")
    config = Path("run/config.yaml")
    config.write_text(edited := f"# My notes\n{config.read_text()}")
    assert trimtab("train run --resume")[0] == 0
    assert config.read_text() == edited
    assert "kept as config.yaml.1" in trimtab("train run --resume --steps 220")[2]
    assert Path("run/config.yaml.1").read_text() == edited
    assert Path("run/.resume-50.tt.bak").exists()


def test_a_hosts_log_is_not_taken_for_a_run(trimtab):
    Path("logs").mkdir()
    Path("logs/metrics.csv").write_text("steps\n5\n")
    assert "already holds metrics.csv" in trimtab(f"{WALK} --out logs --resume")[2]


@pytest.mark.filterwarnings("default::trimtab.TrimtabWarning")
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
