"""Files that earlier releases wrote. A failure here is cured in the reader, never in files/."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support import own_algorithms  # noqa: F401  (Files load once their class is defined.)
from support.nests import assert_same, read_checkpoint
from support.stored import FILES, answers, play

import trimtab as tt
from trimtab.pretraining.config import PretrainConfig
from trimtab.pretraining.run import Run

KINDS = {"agent": tt.Agent, "policy": tt.Policy, "team": tt.Team, "store": tt.Store}
NAMES = sorted(path.stem for path in FILES.glob("*.json"))


def load(name):
    return KINDS[name.partition("-")[0]].load(FILES / f"{name}.tt")


def assert_close(got, expected, where):
    """Another CPU may round float32 sums differently."""
    if isinstance(expected, dict | list):
        assert (type(got), len(got)) == (type(expected), len(expected)), where
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_close(got[key], expected[key], f"{where}/{key}")
    else:
        assert got == pytest.approx(expected, rel=1e-4, abs=1e-5), where


def assert_kept(new, old, where):
    """A later release may add entries."""
    if isinstance(old, dict):
        for key in old:
            # Paths no longer name the wrapper of a network.
            assert_kept(new[key.replace("_network.", "")], old[key], f"{where}/{key}")
    else:
        assert_same(new, old, where)


def test_no_file_has_gone():
    families = (
        "ucb",
        "sarsa",
        "dqn",
        "ppo",
        "td3",
        "sac",
        "pdqn",
        "shared",
        "rainbow",
        "pretrained",
    )
    others = {"policy-ddpg", "team-ppo", "store-wrapped", "store-nested", "store-shared"}
    others |= {"agent-own-off-policy", "agent-own-on-policy", "policy-own", "agent-one-sided"}
    assert set(NAMES) >= {f"agent-{family}" for family in families} | others


@pytest.mark.parametrize("name", NAMES)
def test_it_answers_as_when_it_was_written(name):
    assert_close(answers(load(name)), json.loads((FILES / f"{name}.json").read_text()), name)


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("agent")])
def test_no_state_is_lost_on_the_way_in(name, tmp_path):
    load(name).save(tmp_path / "again.tt")
    old, new = read_checkpoint(FILES / f"{name}.tt"), read_checkpoint(tmp_path / "again.tt")
    assert_kept(new["state"], old["state"], "state")
    assert_kept(new["ranks"][0]["random"], old["ranks"][0]["random"], "random")


@pytest.mark.parametrize("name", ["agent-ucb", "agent-sarsa", "agent-dqn"])
def test_training_goes_on_from_the_pending_action(name):
    learner = load(name)
    steps, updates, before = learner.steps, learner.updates, answers(learner)["values"]
    play(learner, 30, 40)
    assert learner.steps == steps + 20
    assert learner.updates > updates
    assert np.isfinite(list(learner.metrics.values())).all()
    assert answers(learner)["values"] != before


def test_a_pretraining_file_gives_an_agent_its_encoder(tmp_path):
    path = FILES / "encoder-sgi.tt"
    agent = tt.Agent(tt.DQN(hidden=6), Box(0, 1, (4, 4, 1)), Discrete(3), encoder=str(path))
    agent.save(tmp_path / "agent.tt")
    theirs = read_checkpoint(path)["state"]["weights"]["encoder"]
    ours = read_checkpoint(tmp_path / "agent.tt")["state"]["model"]
    assert len(theirs) == 4
    for name, array in theirs.items():
        (found,) = [w for part in ours.values() for key, w in part.items() if key.endswith(name)]
        assert_same(found, array, name)


def test_a_pretraining_file_of_the_first_release_resumes_with_all_that_fits(tmp_path):
    path = shutil.copy(FILES / "encoder-sgi.tt", tmp_path)
    before = read_checkpoint(path)
    config = PretrainConfig.parse(before["config"] | {"updates": 4})
    agent = tt.Agent(tt.DQN(hidden=2), Box(0, 1, (4, 4, 1)), Discrete(3), auto_update=False)
    play(agent, 0, 30)
    run = Run(agent.store, Path(path), config, resume=False)
    run.trainer.restore(run.trainer.upgraded(before["state"]))
    ours, theirs = run.trainer.state(), before["state"]
    for group in ("weights", "targets", "optimizers"):
        assert_kept(ours[group]["encoder"], theirs[group]["encoder"], group)
    for name in ("projection.weight", "prediction.weight", "goal.output.weight"):
        assert_same(ours["weights"]["heads"][name], theirs["weights"]["heads"][name], name)
    assert list(run.reports())[-1]["updates"] == 4
