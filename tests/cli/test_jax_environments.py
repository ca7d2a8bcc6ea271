"""A registered `JaxEnv` on the command line."""

from unittest.mock import patch

import gymnasium as gym
import pytest
from support.commands import learning, line_of
from support.pure_envs import walk

import trimtab as tt
from trimtab.envs.jax_env import as_jax_env
from trimtab.runs.block_collector import Collector

SETTINGS = {"hidden": "[4]", "batch_size": 4, "learning_starts": 20, "train_every": 24}


@pytest.fixture
def registered():
    env = walk()
    gym.register("PureWalk-v0", lambda: as_jax_env(env))
    yield
    del gym.registry["PureWalk-v0"]


def test_it_trains_in_blocks_and_resumes_bit_for_bit(trimtab, registered):
    line = "train PureWalk-v0 --algo dqn --steps 120 --set run.num_envs=3 --set frame_stack=3 "
    line += " ".join(f"--set algorithm.{name}={value}" for name, value in SETTINGS.items())
    line += " --set run.report_every=60 --set run.eval_episodes=2 --resume --out"
    with (
        patch.object(Collector, "collect", autospec=True, side_effect=Collector.collect) as blocks,
        patch("trimtab.cli.launch.StopRequest.__call__", lambda _: blocks.call_count >= 3),
    ):
        trimtab(f"{line} run")
    assert tt.Agent.load("run/agent.tt").steps == 48
    assert "as it was" in (resumed := trimtab(f"{line} run")[1])
    unbroken = trimtab(f"{line} unbroken")[1]
    assert learning("run") == learning("unbroken")
    assert line_of("evaluation", resumed) == line_of("evaluation", unbroken)
    assert trimtab("collect PureWalk-v0 --steps 9 --out steps.tt")[0] == 0
    assert len(tt.Store.load("steps.tt")) == 9
