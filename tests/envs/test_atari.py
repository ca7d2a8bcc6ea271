"""The Atari-100k environment and preset, on the real emulator."""

import sys

import numpy as np
import pytest

import trimtab as tt
from trimtab.envs.adapters import make_env
from trimtab.jobs.experiment import Experiment

pytest.importorskip("ale_py")

ID = "trimtab/Atari100k-v0"
FIRE = 1


def test_by_default_it_is_the_protocol_for_scoring():
    env = make_env(ID, {"game": "ALE/Breakout-v5"})
    ale = env.unwrapped.ale
    obs, info = env.reset(seed=0)
    assert (obs.shape, obs.dtype, env.action_space.n) == ((84, 84), np.uint8, 4)
    assert 1 <= info["episode_frame_number"] <= 30
    assert env.step(FIRE)[4]["episode_frame_number"] == info["episode_frame_number"] + 4
    assert ale.getFloat("repeat_action_probability") == 0
    assert ale.getInt("max_num_frames_per_episode") == 108_000
    while not (outcome := env.step(FIRE))[2]:
        pass
    assert outcome[4]["lives"] == 0


def test_in_training_each_life_is_an_episode_of_one_game_and_rewards_are_signs():
    options = {"game": "space_invaders", "clip_rewards": True, "end_on_life_loss": True}
    env = make_env(ID, options | {"sticky_actions": 0.25})
    assert env.unwrapped.ale.getFloat("repeat_action_probability") == 0.25
    lives, rewards = [env.reset(seed=0)[1]["lives"]], set()
    while len(lives) < 4:
        last, reward, terminated, _, _ = env.step(FIRE)
        rewards.add(reward)
        if terminated:
            first, info = env.reset()
            lives.append(info["lives"])
            assert np.array_equal(first, last) == (len(lives) < 4)
    assert (lives, rewards) == ([3, 2, 1, 3], {0, 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [({"game": "Pongg"}, "Did you mean 'Pong'"), ({"sticky_actions": 2}, "sticky_actions")],
)
def test_a_wrong_option_is_explained(options, message):
    with pytest.raises(tt.ConfigError, match=message):
        make_env(ID, options)


def test_a_missing_emulator_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(tt.ConfigError, match=r"not installed.*pip install ale-py"):
        make_env(ID)


def test_the_preset_trains_on_clipped_rewards_and_is_scored_on_raw_ones():
    tiny = {"hidden": [4], "batch_size": 2, "learning_starts": 11, "buffer_size": 100}
    experiment = Experiment(
        ID,
        {
            "algorithm": tiny | {"name": "spr", "spr_steps": 1, "gradient_steps": 1},
            "encoder": {"type": "conv", "channel_axis": None, "channels": 2, "stride": 21},
            "run": {"steps": 12, "eval_episodes": 1, "eval_max_steps": 40},
            "run.env_options.game": "Qbert",
        },
    )
    assert experiment.plan.preset == f"{ID}/spr"
    list(experiment.train())
    agent = experiment.agent
    assert (agent.updates, agent.metrics["skipped_updates"]) == (2, 0)
    assert agent.metrics["spr_loss"] > 0
    run = experiment.plan.run
    assert run.env_options == {"game": "Qbert", "clip_rewards": True, "end_on_life_loss": True}
    assert run.eval_env_options == {"clip_rewards": False, "end_on_life_loss": False}
    assert experiment.evaluate().lengths.tolist() == [40]
