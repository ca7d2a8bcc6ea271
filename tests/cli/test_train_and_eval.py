import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import finished, learning, line_of
from support.counting_envs import Counter

import trimtab as tt
from trimtab.cli import screen
from trimtab.jobs.folder import FILES
from trimtab.jobs.metrics_log import read_metrics

TINY = "--algo dqn --set algorithm.hidden=[4] --set run.eval_episodes=3"
IDLE = f"{TINY} --set algorithm.learning_starts=900"
LEARNING = f"{TINY} --set algorithm.learning_starts=20 --set algorithm.batch_size=8"


def test_a_run_leaves_files_that_reproduce_it(trimtab):
    options = f"{LEARNING} --no-preset --steps 2e2 --set seed=null --set run.num_envs=2"
    status, output, errors = trimtab(f"train CartPole-v1 {options}")
    assert (status, errors) == (0, "")
    assert "\x1b" not in output
    assert "step 200  return" in line_of("100%", output)
    folder = Path("runs/CartPole-v1-dqn-1")
    assert sorted(file.name for file in folder.iterdir()) == sorted([*FILES, "final.csv"])
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert tt.Agent.load(folder / "agent.tt").steps == 200
    assert float(learning(folder)[-1]["updates"]) > 0

    _, again, _ = trimtab(f"train {folder}/config.yaml")
    assert learning("runs/CartPole-v1-dqn-2") == learning(folder)
    assert f"such as {folder}." in trimtab("eval runs")[2]
    assert line_of("evaluation", again) == line_of("evaluation", output)
    assert line_of("evaluation", trimtab(f"eval {folder}")[1]) == line_of("evaluation", output)
    sampled = trimtab(f"eval {folder}/agent.tt --episodes 2 --seed 5 --sample --max-steps 3")[1]
    assert "return 3.00 ± 0.0 over 2 episodes, 2 cut off" in sampled


def test_an_earlier_run_is_overwritten_only_when_asked(trimtab):
    Path("[red]x").mkdir()
    Path("[red]x/notes.txt").write_text("mine")
    line = f"train Counter-v0 {IDLE} --out [red]x --steps"
    assert "[red]x" in line_of("saved", trimtab(f"{line} 5")[1])
    status, _, errors = trimtab(f"{line} 7")
    assert status == 1
    assert "[red]x already holds" in errors
    assert trimtab(f"{line} 7 --overwrite --set action.discrete=7")[0] == 1
    assert "steps: 5" in Path("[red]x/config.yaml").read_text()
    assert tt.Agent.load("[red]x/agent.tt").steps == 5
    assert trimtab(f"{line} 7 --overwrite")[0] == 0
    assert [row["steps"] for row in read_metrics(Path("[red]x/metrics.csv"))] == [*range(1, 8)]
    assert Path("[red]x/notes.txt").read_text() == "mine"


def test_the_preset_and_the_mask_are_named_and_a_terminal_gets_a_bar(trimtab, monkeypatch):
    quick = "--steps 8 --set run.eval_episodes=0 --set algorithm.hidden=[4]"
    assert "ppo (preset CartPole-v1/ppo)" in trimtab(f"train CartPole-v1 --algo ppo {quick}")[1]
    assert (
        "nsac (picked by Auto)"
        in trimtab(f"train CartPole-v1 {quick} --set algorithm.learning_starts=99")[1]
    )
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    status, output, _ = trimtab(f"train MaskedCounter-v0 {IDLE} --steps 30 --set run.num_envs=2")
    assert status == 0
    assert "action mask" in output
    assert "━" in output
    assert "30/30" in output
    assert trimtab("eval runs/MaskedCounter-v0-dqn-1")[0] == 0


def test_ctrl_c_stops_between_steps_and_saves(trimtab):
    line = f"train Counter-v0 {IDLE} --steps 800 --set run.env_options.signal_at=13 --out run"
    status, output, _ = trimtab(line)
    assert status == 130
    assert "the work so far is in run" in output
    assert tt.Agent.load("run/agent.tt").steps == 13
    assert read_metrics(Path("run/metrics.csv"))[-1]["steps"] == 13
    assert Path("run/curve.png").exists()


def test_an_environments_own_failure_is_told_plainly_and_the_work_is_kept(trimtab):
    line = f"train Counter-v0 {IDLE} --steps 800 --out run --set run.env_options.fail_at="
    assert trimtab(f"{line}1")[0] == 1
    assert not Path("run").exists()
    status, _, errors = trimtab(f"{line}5")
    assert status == 1
    assert errors.startswith("error: RuntimeError: the [bold]solver[/bold] blew up\nRaised at ")
    assert "counting_envs.py" in errors
    assert tt.Agent.load("run/agent.tt").steps == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("train absent:Thing-v0", "not installed"),
        ("train absent.yaml", "no such config file"),
        ("train Counter-v0 --algo pop", "Did you mean 'ppo'"),
        ("train Counter-v0 --algo sac", "Discrete"),
        ("train Counter-v0 --steps 0", "run.steps"),
        ("train Counter-v0 --seed -1", "seed"),
        ("train Counter-v0 --set gamma", "--set takes KEY=VALUE"),
        ("train Counter-v0 --set gamma=0.9", "Did you mean 'algorithm.gamma'"),
        ("train Counter-v0 --set gama=0.9", "Did you mean 'algorithm.gamma'"),
        ("train Counter-v0 --set lr=0.1", "Did you mean 'algorithm.learning_rate'"),
        ("train Counter-v0 --set frame_stak=2", "Did you mean 'frame_stack'"),
        ("train Counter-v0 --set num_envs=2", "Did you mean 'run.num_envs'"),
        ("train Counter-v0 --set algorithm.gama=0.9", "Did you mean 'gamma'"),
        ("train Counter-v0 --set algorithm.gamma=0,9", "decimal point"),
        ("train Counter-v0 --set algorithm.hidden=[4", "--set algorithm.hidden=[4: not valid"),
        ("train Counter-v0 --set algorithm=3", "algorithm"),
        ("train Counter-v0 --set run.env_options.size=3", "'size'"),
        (f"train Counter-v0 {IDLE} --set action.discrete=7", "does not fit"),
        (f"train Counter-v0 {IDLE} --set mask=action_mask", "gave no action mask"),
        (f"train Counter-v0 {IDLE} --out file", "cannot write to the folder file: it is a file"),
        (f"train Counter-v0 {IDLE} --out file/run", "cannot write to the folder file/run"),
        ("train", "say what to train on"),
        (f"train Counter-v0 {IDLE} --resume", "Add --out DIR"),
        ("train --resume --out absent", "holds no run to resume"),
        ("train Counter-v0 --resume --overwrite", "Choose one"),
        ("train Counter-v0 --seeds 0", "run.seeds"),
        (f"train Counter-v0 {IDLE} --seeds 2 --set seed=null", "cannot be null"),
        (f"train Counter-v0 {IDLE} --seeds 2 --set action.discrete=7", "does not fit"),
        ("train Counter-v0 --eval-every often", "run.eval_every"),
        ("plot absent", "no such folder"),
        ("plot .", "holds no run"),
        ("plot file", "no column `steps`"),
        ("plot . --out picture.doc", ".png"),
        ("inspect file", "not a Trimtab checkpoint"),
        ("eval file --best", "is a file"),
        ("eval file --video film.avi", ".gif"),
        ("eval absent.tt", "absent.tt"),
        ("eval file", "file"),
        *(
            (f"{name} ~no-such-user/x", "the name of no user")
            for name in ("eval", "inspect", "plot")
        ),
        *((f"{name} {'x' * 300}", "File name too long") for name in ("eval", "inspect", "train")),
        ("eval .", "no agent.tt in it"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(trimtab, line, message):
    Path("file").write_text("not a checkpoint")
    status, _, errors = trimtab(line)
    assert status == 1
    assert errors.startswith("error: ")
    assert errors.count("\n") == 1
    assert message in errors
    assert [path.name for path in Path().rglob("*") if path.name != "runs"] == ["file"]


def test_eval_needs_to_be_told_an_environment_that_is_unknown_or_runs_code(trimtab):
    env, module_id = Counter(), "support.counting_envs:Counter-v0"
    tt.Agent(tt.DQN(hidden=[4]), env.observation_space, env.action_space).policy().save("bare.tt")
    assert "Give one with --env" in trimtab("eval bare.tt")[2]
    assert "is for a team" in trimtab("eval bare.tt --env trimtab/TwoStep-v0")[2]
    assert "over 100 episodes" in trimtab("eval bare.tt --env Counter-v0")[1]
    trimtab(f"train {module_id} {IDLE} --steps 3 --set run.env_options.length=7 --out run")
    assert "add --allow-code" in trimtab("eval run")[2]
    assert "return 7.00" in trimtab("eval run --allow-code")[1]
    assert "return 7.00" in trimtab(f"eval run --env {module_id}")[1]


def test_a_pettingzoo_id_trains_a_team(trimtab, no_curve):
    if not hasattr(pytest.importorskip("pettingzoo"), "parallel_registry"):
        pytest.skip("this PettingZoo has no registry")
    options = "--algo q_learning --set team.critic=independent --set run.eval_episodes=1"
    assert trimtab(f"train classic/rps-v2 {options} --steps 5 --out run")[0] == 0
    assert "player_1: return" in trimtab("eval run")[1]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "trimtab", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    for part in ("Usage: trimtab train", "ENV|CONFIG", "--steps", "The run's folder"):
        assert part in screen.plain(done.stdout)
    assert "<bool>" not in done.stdout
    assert not imported & {"jax", "matplotlib", "mpi4py", "rich.markdown"}


def two_ranks(options):
    return finished(f"train support.counting_envs:Counter-v0 --out run {options}", ranks=2)


@pytest.mark.mpi
def test_two_ranks_train_one_agent(trimtab):
    status, output, errors = two_ranks(f"{LEARNING} --steps 61 --set run.num_envs=4")
    assert status == 0, errors
    assert "\x1b" not in output
    assert output.count("× 2 on each of 2 ranks") == output.count("evaluation") == 1
    last = read_metrics(Path("run/metrics.csv"))[-1]
    assert (last["steps"], last["episodes"]) == (61, 20)
    assert last["updates"] > 0


@pytest.mark.mpi
def test_a_failure_on_one_rank_ends_both(trimtab):
    failing = "--set run.env_options.fail_at=5 --set run.env_options.on_rank=1"
    status, _, errors = two_ranks(f"{IDLE} --steps 61 {failing}")
    assert status == 1
    assert errors.count("error: on rank 1: RuntimeError") == 1
    assert "MPI_ABORT" not in errors
    assert Path("run/agent.tt").exists()
