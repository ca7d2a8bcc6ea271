"""The comparison of a config with a saved one, and what a resume makes of it."""

import pytest
from gymnasium.spaces import Box, Dict, Discrete

import trimtab as tt
from trimtab.config.changes import changes_for
from trimtab.config.config import Config
from trimtab.config.overrides import merge
from trimtab.jobs.resuming import allowed_changes, resume
from trimtab.ranks import Ranks
from trimtab.settings import Deliberate, FixedByRun, FixedByWeights, Free

REAL = Box(-1, 1, (2,))
DATA = {
    "algorithm": {"name": "ppo", "learning_rate": {"type": "linear", "start": 1, "steps": 9}},
    "observation": Dict(a=REAL, b=REAL),
    "action": REAL,
    "encoder": {"a": {"type": "pretrained", "path": "a.tt"}, "b": "mlp"},
    "run": {"env": "Some-v0", "steps": 9},
}


def config(**overrides):
    return Config.parse(merge(DATA, overrides)).resolve()


@pytest.mark.parametrize(
    ("key", "value", "mark"),
    [
        ("device", "cpu", Free),
        ("run.report_every", 5, Free),
        ("run.env_options", {"size": 1}, Deliberate),
        ("algorithm.gamma", 0.5, Deliberate),
        ("algorithm.learning_rate", 0.5, Deliberate),
        ("algorithm.learning_rate.start", 0.5, Deliberate),
        ("encoder.a.frozen", True, Deliberate),
        ("run.env", "Other-v0", FixedByRun),
        ("seed", 1, FixedByRun),
        ("encoder.a.path", "b.tt", FixedByRun),
        ("encoder.b.hidden", [3], FixedByWeights),
        ("algorithm.activation", "elu", FixedByWeights),
        ("algorithm.name", "a2c", FixedByWeights),
        ("action", Box(-2, 2, (2,)), FixedByWeights),
    ],
)
def test_a_change_has_its_fields_mark_or_else_its_sections(key, value, mark):
    [change] = changes_for(config().to_data(), config(**{key: value}))
    assert (change.key, change.mark) == (key, mark)


def test_a_setting_that_is_newer_than_the_file_changes_only_if_it_is_asked_for():
    saved = config().to_data()
    del saved["reward_limit"], saved["algorithm"]["gamma"]
    assert changes_for(saved, config(**{"algorithm.gamma": 0.99})) == []
    [change] = changes_for(saved, config(reward_limit=3))
    assert str(change) == "reward_limit from null to 3.0"


def test_only_a_schedules_length_stretches_with_the_run():
    saved, longer = config().to_data(), {"run.steps": 18, "algorithm.learning_rate.steps": 18}
    assert len(allowed_changes(saved, config(**longer), str, deliberate=False)) == 2
    other = config(**longer, **{"algorithm.learning_rate.start": 2})
    with pytest.raises(tt.ConfigError, match=r"learning_rate\.start from 1"):
        allowed_changes(saved, other, str, deliberate=False)


@pytest.mark.parametrize("layers", [{"type": "custom", "source": "mine.py:Net"}, "mine.py:Net"])
def test_a_resume_takes_no_code_from_the_checkpoint_alone(layers):
    saved = config().to_data()
    saved["encoder"]["a"]["layers"] = layers
    with pytest.raises(tt.ConfigError, match=r"encoder\.a\.layers"):
        allowed_changes(saved, config(), str, deliberate=True)


def test_a_changed_dict_replaces_the_old_one(tmp_path):
    data = {"algorithm": {"name": "dqn", "hidden": []}, "observation": Dict(a=REAL, b=REAL)}
    data |= {"action": Discrete(2), "observation_limit": {"a": 1}}
    tt.Agent.from_config(data).save(path := tmp_path / "agent.tt")
    wanted = Config.parse(data | {"observation_limit": {"b": 2}}).resolve()
    agent, _ = resume(path, wanted, Ranks(), str, deliberate=True)
    assert agent.config["observation_limit"] == {"b": 2}
