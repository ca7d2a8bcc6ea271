"""`fit`, `estimate`, a config's `log`, and controllers on the command line."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.axes import Axes
from support.commands import line_of

import trimtab as tt

CONFIG = """
algorithm: {{name: {name}, hidden: [8], batch_size: 32}}
log:
  convention: action_follows
  columns: {{observations: [Level], actions: [Valve], rewards: Profit, terminated: Done}}
"""
SPACES = "observation: {shape: [1]}\naction: {shape: [1], low: 0, high: 100}\n"
CONTROLLERS = """
def left(obs):
    return 0

class Lean:
    def __call__(self, obs):
        return int(obs[2] > 0)
"""


@pytest.fixture
def log(trimtab):
    """The wider the valve, from 20.5 to 40.5, the more profit."""
    rows = (f"0,0;{valve},5;{valve},5;1\n" for valve in [*range(20, 41)] * 4)
    Path("log.csv").write_text("Level;Valve;Profit;Done\n" + "".join(rows))
    for name in ("iql", "ppo", "sac"):
        Path(f"{name}.yaml").write_text(CONFIG.format(name=name) + SPACES * (name != "iql"))


def test_a_log_alone_gives_a_policy_within_its_actions_and_an_estimate(trimtab, log):
    Path("auto.yaml").write_text(Path("iql.yaml").read_text().replace("name: iql, ", ""))
    status, output, errors = trimtab("fit log.csv --config auto.yaml --updates 600 --out a.tt")
    assert (status, errors) == (0, "")
    assert "iql" in line_of("algorithm", output)
    agent = tt.Agent.load("a.tt")
    assert (agent.action_space.low, agent.action_space.high, agent.seed) == (20.5, 40.5, 0)
    assert agent.predict([0]) > 33
    status, output, _ = trimtab("estimate a.tt log.csv --updates 100")
    assert status == 0
    assert "return 3" in line_of("estimate", output)


def test_imitation_keeps_the_configs_spaces_and_a_stray_policy_is_not_trusted(trimtab, log):
    assert trimtab("fit log.csv --config ppo.yaml --imitate --updates 500")[0] == 0
    assert tt.Policy.load("agent.tt").act([0]) == pytest.approx(30.5, abs=1)
    tt.Agent.from_config("ppo.yaml", overrides={"log": None, "action.high": 200}).save("stray.tt")
    status, output, _ = trimtab("estimate stray.tt log.csv --config ppo.yaml --updates 100")
    assert (status, "not trusted" in output) == (3, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit log.csv --config iql.yaml --out log.csv --overwrite", "the log itself"),
        ("fit log.csv --config iql.yaml --out sac.yaml", "--overwrite"),
        ("fit log.csv --config ppo.yaml", "on-policy"),
        ("fit log.csv", "Name them in `columns`"),
        ("fit gone.csv --config iql.yaml", "gone.csv"),
    ],
)
def test_a_fit_that_cannot_work_says_why_and_writes_nothing(trimtab, log, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, errors = trimtab(line)
    assert status == 1
    assert message in errors
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_new_agent_reads_its_log_and_a_resumed_one_does_not(log):
    given = {"log.path": "log.csv", "log.imitate": True, "log.updates": 3}
    tt.Agent.from_config("sac.yaml", overrides=given).save("agent.tt")
    Path("log.csv").unlink()
    agent = tt.Agent.load("agent.tt")
    ring, share = agent._core.log
    assert (agent.updates, len(ring.completed()), share) == (3, 84, 0.5)
    for file, changes, message in [
        ("sac.yaml", {}, r"log\.path.*required"),
        ("ppo.yaml", {"log.path": "log.csv"}, "log.*nothing would use it"),
        ("sac.yaml", {"log.path": "log.csv", "log.updates": 5}, r"log\.updates.*imitate"),
    ]:
        with pytest.raises(tt.ConfigError, match=message):
            tt.Agent.from_config(file, overrides=changes)


def test_a_controller_is_evaluated_and_drawn_as_the_line_to_beat(trimtab, monkeypatch):
    Path("mine.py").write_text(CONTROLLERS)
    expected = tt.evaluate(lambda obs: int(obs[2] > 0), "CartPole-v1", 3)
    status, output, _ = trimtab("eval mine.py:Lean --env CartPole-v1 --episodes 3")
    assert (status, str(expected) in output) == (0, True)
    assert "--env" in trimtab("eval mine.py:left")[2]
    assert "cannot load mine.py:right" in trimtab("eval mine.py:right --env CartPole-v1")[2]

    lines, draw = [], Axes.axhline
    monkeypatch.setattr(Axes, "axhline", lambda axes, y, **x: lines.append(y) or draw(axes, y, **x))
    options = "--algo a2c --no-preset --steps 200 --set run.eval_episodes=3 --out run"
    status, output, errors = trimtab(f"train CartPole-v1 {options} --to-beat mine.py:Lean")
    assert (status, errors) == (0, "")
    assert f"(to beat: {expected.mean:.1f})" in output
    assert trimtab("plot run --to-beat 12")[2] == ""
    np.testing.assert_allclose(lines, [expected.mean, 12])


def test_a_run_with_a_log_and_limits_resumes_and_is_inspected(trimtab, no_curve):
    assert trimtab("collect Pendulum-v1 --steps 20 --out log.tt")[0] == 0
    options = "--set log=log.tt --set 'max_change=[0.5]' --set run.eval_episodes=0 --out run"
    for steps in (10, 20):
        line = f"train Pendulum-v1 --algo sac --no-preset --steps {steps} {options} --resume"
        assert trimtab(line)[2] == ""
    agent = tt.Agent.load("run")
    assert (agent.steps, len(agent._core.log[0].completed())) == (20, 20)
    assert np.abs(np.diff(agent.store.episodes()[0].actions[:, 0])).max() <= 0.5
    assert trimtab("inspect run/agent.tt")[::2] == (0, "")
    assert "max_change" in trimtab("collect Pendulum-v1 --policy run --epsilon 0.1 --out x.tt")[2]
