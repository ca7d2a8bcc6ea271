from pathlib import Path

import pytest
import support.counting_envs  # noqa: F401

from trimtab import ConfigError
from trimtab.jobs import presets
from trimtab.jobs.plan import plan_run

SHIPPED = Path(presets.__file__).parent
PRESET = """\
algorithm:
  name: dqn
  gamma: 0.5
  learning_starts: 100
  learning_rate: {type: linear, start: 1e-3, end: 0, steps: 1e3}
  epsilon: {type: linear, start: 1, end: 0.1, steps: 200}
run: {steps: 1e3, num_envs: 2, env_options: {length: 5}}
"""
QUICK = {"algorithm.name": "quick"}


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    (tmp_path / "Counter-v0").mkdir()
    (tmp_path / "Counter-v0/quick.yaml").write_text(PRESET)
    monkeypatch.setattr(presets, "_FOLDER", tmp_path)


@pytest.mark.parametrize(
    "name", sorted(str(path.relative_to(SHIPPED))[:-5] for path in SHIPPED.glob("*/**/*.yaml"))
)
def test_every_shipped_preset_is_a_valid_config(name):
    env_id, _, algorithm = name.rpartition("/")
    try:
        plan = plan_run(env_id, {"algorithm": algorithm, "run.steps": 777})
    except ConfigError as error:
        if "not installed" not in str(error):
            raise
        pytest.skip(str(error))
    assert plan.preset == name


@pytest.mark.usefixtures("tuned")
def test_overrides_outrank_the_preset_which_outranks_defaults():
    plan = plan_run("Counter-v0", QUICK | {"algorithm.gamma": 0.9, "run.num_envs": 3})
    assert plan.preset == "Counter-v0/quick"
    assert (plan.data["algorithm"]["gamma"], plan.data["algorithm"]["name"]) == (0.9, "dqn")
    assert (plan.run.steps, plan.run.num_envs, plan.run.env_options) == (1000, 3, {"length": 5})
    assert plan.data["seed"] == 0


@pytest.mark.usefixtures("tuned")
def test_a_presets_schedules_stretch_and_the_callers_do_not():
    settings = plan_run("Counter-v0", QUICK | {"run.steps": "3e3"}).data["algorithm"]
    assert (settings["learning_rate"]["steps"], settings["epsilon"]["steps"]) == (3000, 600)
    assert settings["learning_starts"] == 100
    own = plan_run("Counter-v0", QUICK | {"run.steps": 3000, "algorithm.epsilon.steps": 50})
    assert own.data["algorithm"]["epsilon"] == {
        "type": "linear",
        "start": 1,
        "end": 0.1,
        "steps": 50,
    }


@pytest.mark.usefixtures("tuned")
def test_without_a_preset():
    off = plan_run("Counter-v0", QUICK, preset=False)
    assert (off.preset, off.data["algorithm"], off.run.steps) == (None, {"name": "dqn"}, 100_000)
    other = plan_run("Counter-v0", {"algorithm": "PPO"})
    assert (other.preset, other.data["algorithm"]) == (None, {"name": "ppo"})


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [({}, 20_000), ({"algorithm.budget": 700}, 700), ({"run.steps": 900}, 900)],
)
def test_with_no_algorithm_auto_plans_for_the_steps_of_the_run(overrides, steps):
    plan = plan_run("CartPole-v1", overrides)
    assert (plan.config.algorithm.name, plan.preset, plan.run.steps) == ("auto", None, steps)
    assert plan.config.resolve().algorithm.learning_rate.steps == steps


@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_an_id_without_a_version_is_pinned():
    plan = plan_run("CartPole", {"algorithm": "ppo"})
    assert (plan.run.env, plan.preset) == ("CartPole-v1", "CartPole-v1/ppo")


def test_a_config_file_is_used_as_it_is(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("algorithm: ppo\nrun: {env: CartPole-v1}\n")
    plan = plan_run(str(path), {"seed": 4})
    assert (plan.preset, plan.data["algorithm"], plan.data["seed"]) == (None, {"name": "ppo"}, 4)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("run:\n  env: Counter-v0\nalgorithm:\n  name: dqn\n  gama: 1", {}, "line 5: .*'gamma'"),
        ("seed: 1\nrun:\n  env: Countr-v0", {}, "line 3: there is no environment"),
        ("seed: 1\nrnu:\n  env: Counter-v0", {}, "line 2: rnu: .*'run'"),
        ("seed: 1\nrun:\n  steps: 5", {}, "line 2: run.env: training needs an environment"),
        ("run: {env: Counter-v0, steps: 5}", {"run.steps": "many"}, "^run.steps: expected a n"),
    ],
)
def test_a_mistake_has_its_line_if_it_is_in_the_file(tmp_path, text, overrides, message):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        plan_run(path, overrides)


def test_a_mask_is_used_unless_it_is_turned_off():
    assert plan_run("MaskedCounter-v0").data["mask"] == "action_mask"
    assert plan_run("MaskedCounter-v0", {"mask": None}).data["mask"] is None
    assert "mask" not in plan_run("Counter-v0").data
