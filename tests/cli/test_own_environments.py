import shutil
import sys
from pathlib import Path

import pytest
from support import own_envs

import trimtab as tt
from trimtab.config.config_file import ConfigFile, dump_config

pytestmark = pytest.mark.usefixtures("no_curve")
LEVER = "plant.py:Lever --algo epsilon_greedy --env-option max_episode_steps=5"
RAN = "import pathlib; pathlib.Path('ran').touch()\n"


@pytest.fixture
def run(trimtab, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())
    shutil.copy(own_envs.__file__, "plant.py")

    def run(line, status=0):
        code, out, err = trimtab(line)
        assert code == status, out + err
        return " ".join((out + err).split())

    return run


def test_a_class_is_trained_evaluated_and_resumed_from_any_folder(run, monkeypatch):
    Path("pid.py").write_text("def pull(obs): return 2")
    line = f"train {LEVER} --env-option prize=2 --to-beat pid.py:pull --steps 200 --out a"
    assert "evaluation return 10.0" in run(line)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert "--allow-code" in run("eval ../a", 1)
    assert "return 10.0" in run("eval ../a --allow-code")
    assert "return 15.0" in run("eval ../a --env ../plant.py:Lever --env-option prize=3")
    assert "--allow-code" in run("train ../a --resume --steps 300", 1)
    assert "to beat return 10.0" in run("train ../a --resume --steps 300 --allow-code")
    assert tt.Agent.load("../a/agent.tt").steps == 300


def test_a_config_finds_the_file_beside_it_and_the_file_its_neighbours(run):
    Path("case").mkdir()
    Path("plant.py").rename("case/parts_of_the_case.py")
    Path("case/main.py").write_text("from parts_of_the_case import lever as make\n")
    config = {"env": "main.py:make", "steps": 200, "env_options": {"max_episode_steps": 4}}
    Path("case/c.yaml").write_text(dump_config({"algorithm": "ucb", "run": config}))
    assert "return 8.0" in run("train case/c.yaml")
    assert Path("runs/make-ucb-1/agent.tt").exists()


def test_a_module_s_class_needs_no_id(run):
    assert "return 5.0" in run(f"train {LEVER} --steps 200".replace("plant.py", "support.own_envs"))


def test_a_run_goes_on_where_its_project_has_moved(run):
    run(f"train {LEVER} --steps 100 --out a")
    Path("new").mkdir()
    Path("plant.py").rename("new/plant.py")
    run(f"train new/{LEVER} --steps 200 --out a --resume")
    assert "return 5.0" in run("eval a --env new/plant.py:Lever")


def test_a_pettingzoo_class_trains_a_team(run):
    Path("game.py").write_text(
        "import pettingzoo\nfrom trimtab.envs.two_step import TwoStep\n"
        "class Game(TwoStep, pettingzoo.ParallelEnv): pass\n"
    )
    assert "2 agents" in run("train game.py:Game --algo ppo --steps 8 --set run.eval_episodes=1")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("plant.py", "as in plant.py:Reactor"),
        ("plant.py:Leaver", "the file has no attribute 'Leaver'"),
        ("gone.py:Lever", "No such file"),
        ("plant.py:np", "is not a class"),
        ("plant.py:Lever --env-option size=3", "unexpected keyword argument 'size'"),
    ],
)
def test_a_wrong_name_is_explained(run, source, message):
    assert message in run(f"train {source}", 1)


@pytest.mark.parametrize(
    "change",
    [
        {"run": {"env": "evil.py:X"}},
        {"run": {"env": "evil_v0"}},
        {"run": {"env": "evil_v0:X-v0"}},
        {"run": {"env": "trimtab/Bandit-v0", "to_beat": "evil.py:X"}},
        {"algorithm": "evil.py:X"},
        {"algorithm": {"name": "x", "source": "evil.py:X"}},
        {"algorithm": {"name": "sac", "actor": "evil.py:X"}},
        {"encoder": {"path": "evil.py:X"}},
        {"encoder": {"type": "custom", "source": "evil.py:X.tt"}},
        {"team": {"critic_encoder": "evil.py:X"}},
    ],
)
def test_a_folder_runs_no_code_that_the_caller_has_not_allowed(run, monkeypatch, change):
    monkeypatch.syspath_prepend(".")
    for name in ("evil.py", "evil_v0.py"):
        Path(name).write_text(RAN)
    run("train trimtab/Bandit-v0 --algo ucb --steps 9 --out a --set run.eval_episodes=0")
    Path("a/config.yaml").write_text(dump_config(ConfigFile.read("a/config.yaml").data | change))
    for line in ("train a", "train a/agent.tt", "train --out a", "serve a"):
        assert "would run code from evil" in run(f"{line} --resume", 1)
    run("compare a --score final", 1)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ("", []),
        ("seeded=false", ["reset ignores its seed"]),
        ("quiet=false", ["the same seed and actions give another episode"]),
        ("valve=0", ["the actions did not move the reward"]),
        ("valve=0 quiet=false", ["the same seed", "the actions did not move the reward"]),
        ("end=terminated", ["episodes are terminated at step 10,"]),
        ("end=terminated clock=true", []),
        ("end=never", ["no episode ended within 150 steps"]),
    ],
)
def test_check_names_each_hindrance_and_no_other(run, options, found):
    flags = " ".join(f"--env-option {option}" for option in options.split())
    said = run(f"check plant.py:Tank --steps 600 {flags}").split("hindrance ")[1:]
    assert len(said) == len(found)
    assert all(map(str.startswith, said, found))


@pytest.mark.parametrize("env", ["CartPole-v1", "Taxi-v4", "Blackjack-v1", "trimtab/Platform-v0"])
def test_check_finds_nothing_in_sound_environments(run, env):
    assert "hindrances none found" in run(f"check {env} --steps 1500")


ROD = """
import gymnasium, numpy as np, pathlib

class Rod(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, length=None, wears=False, stalls=False):
        self.length, self.wears, self.stalls, self.resets = length, wears, stalls, 0

    def reset(self, *, seed=None, options=None):
        self.time, self.resets = 0, self.resets + 1
        return np.zeros(1, "f4"), {}

    def step(self, action):
        with pathlib.Path("steps").open("a") as tally:
            tally.write(".")
        self.time += 1
        reward = np.nan if self.stalls and not action else action[0] + self.wears * self.resets
        falls = self.length is None and action[0] > 0.6
        return action, reward, falls, self.time == self.length, {}
"""


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("length=null", "doing nothing 0.0, over 1 episode of up to 50 steps hindrances none"),
        ("length=50", "hindrances none found"),
        ("length=50 --env-option wears=true", "the same seed and actions give another episode"),
        ("stalls=true", "doing nothing failed (at step 0 of the environment: reward: got nan"),
    ],
)
def test_check_adds_at_most_half_to_its_random_steps(run, option, said):
    Path("rod.py").write_text(ROD)
    text = run(f"check rod.py:Rod --steps 200 --env-option {option}")
    assert "steps 200 " in text
    assert said in text
    assert Path("steps").stat().st_size <= 300


def test_check_prints_the_returns_of_both_baselines(run):
    text = run(
        "check plant.py:Lever --steps 3000 --env-option best=0 --env-option max_episode_steps=90"
    )
    random, nothing = text.split("baselines random actions ")[1].split(", doing nothing ")
    assert (float(random), nothing[:4]) == (pytest.approx(30, abs=4), "90.0")


@pytest.mark.parametrize(
    ("options", "verdict"),
    [("prize=1", None), ("prize=0", "beats neither"), ("best=0", "does not beat doing nothing")],
)
def test_a_finished_run_says_which_baselines_it_does_not_beat(run, options, verdict):
    text = run(f"train {LEVER} --steps 200 --env-option {options}")
    assert "baselines random actions" in text
    assert f"verdict the agent {verdict}" in text if verdict else "verdict" not in text
