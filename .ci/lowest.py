"""Use each dependency and extra once. .ci/lowest runs this in an empty folder."""

import contextlib
import io
import os
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path

import gymnasium as gym
import numpy as np
from packaging.requirements import Requirement
from packaging.version import Version

import trimtab as tt
from trimtab.cli import main

os.environ |= {
    "TRIMTAB_CACHE": "off",
    "XLA_FLAGS": "--xla_backend_optimization_level=0",  # Compiling is most of the time here.
    "OPENBLAS_NUM_THREADS": "1",
    "SDL_VIDEODRIVER": "dummy",
}


def trimtab(line, status=0):
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            main(line.split())
        except SystemExit as ended:
            code = ended.code or 0
    assert code == status, f"`trimtab {line}` gave {code}:\n{output.getvalue()}"
    return output.getvalue()


def each_version_is_the_declared_bound():
    for needed in map(Requirement, requires("trimtab")):
        bounds = [Version(each.version) for each in needed.specifier if each.operator == ">="]
        assert bounds or needed.marker, f"{needed} has no lower bound"
        with contextlib.suppress(PackageNotFoundError):
            installed = Version(version(needed.name))
            assert bounds in ([], [installed]), (
                f"{needed}, but {installed} is the lowest to install"
            )


def ppo_learns_from_the_command_line():
    Path("ppo.yaml").write_text(
        "algorithm: {name: ppo, learning_rate: 1e-3}  # 20 °C\n"
        "run: {env: CartPole-v1, steps: 8000, eval_episodes: 2}\n",
        encoding="cp1252",
    )
    output = trimtab("train ppo.yaml --seed 0 --out run --tensorboard")
    assert "warning:" not in output, output
    score = tt.evaluate(tt.Policy.load("run/agent.tt"), gym.make("CartPole-v1"), 5, seed=0).mean
    assert score > 60, f"CartPole scores {score}, and pushing at random scores about 22"


def sac_trains_saves_and_loads():
    env = gym.make("Pendulum-v1")
    sac = tt.SAC(hidden=(16,), batch_size=16, learning_starts=50)
    agent = tt.Agent(sac, env.observation_space, env.action_space, seed=0)
    tt.train(agent, env, 200)
    agent.save("sac.tt")
    loaded, obs = tt.Agent.load("sac.tt"), env.reset(seed=0)[0]
    assert loaded.updates == agent.updates > 0
    np.testing.assert_array_equal(loaded.predict(obs), agent.predict(obs))


def commands_help_and_refuse():
    assert "--steps" in trimtab("train --help")
    assert "Missing argument" in trimtab("eval", status=2)
    assert "Did you mean" in trimtab("train CartPole-v1 --set algorithm.gama=1", status=1)
    assert "ppo" in trimtab("inspect run").lower()


def a_client_is_served():
    def step():
        with tt.connect("served", timeout=60) as agent:
            agent.act(0)
            agent.observe(1, 1.0)
            return agent.done

    with ThreadPoolExecutor() as pool:
        done = pool.submit(step)
        trimtab("serve FrozenLake-v1 --set algorithm=sarsa --steps 1 --out served")
    assert done.result()


def plot():
    trimtab("plot run --out plot.png")
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


def atari():
    env = gym.make("trimtab/Atari100k-v0")
    env.reset(seed=0)
    assert env.step(0)[0] in env.observation_space


def data():
    import h5py

    Path("log.csv").write_text("obs,action,reward,terminated\n0.5,1,2,0\n0.7,0,3,1\n", "utf-16")
    store = tt.Store.load("log.csv", convention="action_follows")
    store.save("sets/log-v0", format="minari")
    with h5py.File("log.hdf5", "w") as file:
        file.update(observations=[0.5, 0.7], actions=[1, 0], rewards=[2.0, 3.0], terminals=[0, 1])
        file["timeouts"] = [0, 0]
    for each in (store, tt.Store.load("sets/log-v0"), tt.Store.load("log.hdf5")):
        assert [list(episode.rewards) for episode in each.episodes()] == [[2, 3]]


def mpi():
    launcher = [
        Path(sys.prefix, "bin/mpiexec"),
        "--allow-run-as-root",
        "--oversubscribe",
        "-n",
        "2",
    ]
    line = "-m trimtab train FrozenLake-v1 --algo q_learning --steps 200 --out ranks"
    subprocess.run([*launcher, sys.executable, *line.split()], check=True, stdout=subprocess.PIPE)
    assert tt.Agent.load("ranks/agent.tt").steps >= 200


def onnx():
    import onnx

    trimtab("export run --out policy.onnx")
    onnx.checker.check_model("policy.onnx", full_check=True)


def pettingzoo():
    team = tt.Team.for_env(tt.QLearning(), "trimtab/TwoStep-v0", critic="independent", seed=0)
    tt.train(team, "trimtab/TwoStep-v0", 20)
    assert team.steps == 20


def tensorboard():
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    tags = EventAccumulator("run/tensorboard").Reload().Tags()["tensors"]
    assert any(tag.startswith("episodes/") for tag in tags), tags


def video():
    for name in ("episode.gif", "episode.mp4"):
        trimtab(f"eval run --episodes 1 --max-steps 5 --video {name}")
        assert Path(name).stat().st_size


CHECKS = (
    each_version_is_the_declared_bound,
    ppo_learns_from_the_command_line,
    sac_trains_saves_and_loads,
    commands_help_and_refuse,
    a_client_is_served,
    *(plot, atari, data, mpi, onnx, pettingzoo, tensorboard, video),
)
failed = False
for check in CHECKS:
    try:
        check()
    except Exception:
        traceback.print_exc()
        print(f"FAILED with the lowest versions: {check.__name__}", flush=True)
        failed = True
    else:
        print(f"ok with the lowest versions: {check.__name__}", flush=True)
sys.exit(failed)
