"""Starting a new agent from a saved one's weights."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support.host_calls import call, create
from support.nests import assert_same, read_checkpoint, refusal
from support.stored import FILES, play, seen

import trimtab as tt
from trimtab.cli import main
from trimtab.config.config import Config
from trimtab.jobs.resuming import resume
from trimtab.ranks import Ranks

SAC = FILES / "agent-sac.tt"


def like(path, **overrides):
    """A new agent with the settings of a saved one, and its weights."""
    config = read_checkpoint(path)["config"]
    kind = tt.Team if "team" in config else tt.Agent
    return kind.from_config(config, overrides={"weights": path} | overrides)


def state_of(agent, tmp_path):
    agent.save(tmp_path / "new.tt")
    return read_checkpoint(tmp_path / "new.tt")["state"]


def test_weights_and_normalisers_are_kept_and_all_else_is_fresh(tmp_path):
    agent, old = like(SAC, seed=5), read_checkpoint(SAC)["state"]
    new, fresh = state_of(agent, tmp_path), state_of(like(SAC, seed=5, weights=None), tmp_path)
    assert_same(new["model"], old["model"])
    assert_same(new["normalizers"], old["normalizers"])
    assert_same(new["progress"], fresh["progress"] | {"random_warm_up": False})
    assert_same(new["trainer"]["optimizers"], fresh["trainer"]["optimizers"])
    assert new["trainer"]["targets"].keys() == old["trainer"]["targets"].keys() != set()
    for part, target in new["trainer"]["targets"].items():
        assert_same(target["weights"], old["model"][part])
    assert (agent.steps, agent.updates, len(agent.store), agent.metadata) == (0, 0, 0, None)


def test_the_policy_acts_from_the_first_step_and_after_a_resume(tmp_path):
    """Without noise, any action but the greedy one is the warm-up's."""
    source = shutil.copy(FILES / "agent-td3.tt", tmp_path / "old.tt")
    agent = like(source, **{"algorithm.noise_sigma": 0})
    agent.save(tmp_path / "new.tt")
    source.unlink()
    obs = seen(agent, [0, 1])
    for each in (agent, tt.Agent.load(tmp_path / "new.tt")):
        np.testing.assert_allclose(each.act(obs), agent.predict(obs), atol=1e-6)


def test_the_reward_scale_is_kept_and_soon_follows_a_new_reward(tmp_path):
    settings = tt.DQN(hidden=4, learning_starts=10**6), Box(0, 1, ()), Discrete(2)

    def scale_after(agent, reward, steps):
        if steps:
            zeros = np.zeros(steps, np.float32)
            agent.add(zeros, zeros.astype(int), zeros + reward, zeros, True)
            agent._core.model.normalizers.settle(agent._core.ranks)
        returns = state_of(agent, tmp_path)["normalizers"]["return"]
        return np.sqrt(returns["spread"] / returns["samples"] + returns["mean"] ** 2)

    old = tt.Agent(*settings, normalize_rewards=True)
    assert scale_after(old, np.tile([6, 8], 10_000), 20_000) == pytest.approx(50**0.5)
    old.save(path := tmp_path / "old.tt")
    new = tt.Agent(*settings, normalize_rewards=True, weights=path)
    assert scale_after(new, 0, 0) == pytest.approx(50**0.5)
    assert scale_after(new, 1, 9_900) == pytest.approx((0.01 * 50 + 0.99 * 1) ** 0.5)
    unscaled = tt.Agent(*settings, normalize_rewards=False, weights=path)
    assert "return" not in state_of(unscaled, tmp_path)["normalizers"]


def test_from_a_policy_the_critic_is_fresh(tmp_path):
    policy = FILES / "policy-ddpg.tt"
    new, fresh = (state_of(like(policy, weights=w), tmp_path)["model"] for w in (policy, None))
    kept = read_checkpoint(policy)["state"]["model"]
    assert kept.keys() < new.keys()
    assert_same(new, fresh | kept)


def test_a_bandit_follows_the_new_reward_at_once(tmp_path):
    old = tt.Agent(tt.EpsilonGreedy(), Discrete(1), Discrete(2))
    zeros = np.zeros(1000, int)
    old.add(zeros, zeros, zeros + 4.0, zeros, True)
    old.save(path := tmp_path / "old.tt")
    new = tt.Agent(tt.EpsilonGreedy(epsilon=0), Discrete(1), Discrete(2), weights=path)
    assert new.table[0] == pytest.approx([4, 0])
    new.add(0, 0, -2.0, 0, True)
    assert new.table[0] == pytest.approx([1, 0])


def test_a_team_starts_from_a_teams_weights(tmp_path):
    team = like(path := FILES / "team-ppo.tt")
    team.save(tmp_path / "new.tt")
    new, old = (read_checkpoint(file)["policies"] for file in (tmp_path / "new.tt", path))
    for ours, theirs in zip(new, old, strict=True):
        assert_same(ours["state"]["model"], theirs["state"]["model"])
        observed = [k for k in theirs["state"]["normalizers"] if k != "return"]
        assert_same(*([s["state"]["normalizers"][k] for k in observed] for s in (ours, theirs)))
    assert (team.steps, team.updates) == (0, 0)
    assert "team.policies: the weights in" in refusal(
        tt.ConfigError, like, path, **{"team.policies": "each"}
    )


def test_from_a_config_file_it_trains_on(tmp_path):
    (config := tmp_path / "agent.yaml").write_text(
        "algorithm: sarsa\nobservation: {discrete: 4}\naction: {discrete: 3, start: 1}\n"
        f"frame_stack: 2\nweights: {FILES / 'agent-sarsa.tt'}\n"
    )
    agent = tt.Agent.from_config(config)
    assert_same(agent.table, tt.Agent.load(FILES / "agent-sarsa.tt").table)
    play(agent, 0, 4)
    assert (agent.steps, agent.updates) == (6, 6)
    config.write_text(config.read_text().replace("start: 1", "start: 0"))
    assert "line 3: action: the weights in" in refusal(tt.ConfigError, tt.Agent.from_config, config)


def test_the_command_line_and_the_c_calls_reach_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spaces = Discrete(48), Discrete(4)
    tt.Agent(tt.QLearning(initial_value=7), *spaces).save("old.tt")
    Path("agent.yaml").write_text(
        "algorithm: q_learning\nobservation: {discrete: 48}\naction: {discrete: 4}\n"
    )
    call("agent_save", create(b"{weights: old.tt}"), b"host.tt", None, 0)
    assert (tt.Agent.load("host.tt").table == 7).all()
    command = "train CliffWalking-v1 --algo q_learning --steps 5 --weights old.tt --out run"
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*command.split(), "--set", "run.eval_episodes=0"])
    assert 0 < np.count_nonzero(tt.Agent.load("run/agent.tt").table != 7) <= 5


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"algorithm.activation": "tanh"}, tt.ConfigError, "trained with 'relu', not 'tanh'."),
        ({"normalize_observations": False}, tt.ConfigError, "trained with True, not False."),
        ({"action.high": 3}, tt.ConfigError, "action: the weights in"),
        ({"algorithm.hidden": 7}, tt.CheckpointError, "does not fit the settings: the weights"),
        ({"weights": "absent.tt"}, tt.CheckpointError, "weights: cannot read absent.tt: No such"),
        ({"weights": FILES / "team-ppo.tt"}, tt.CheckpointError, "holds a saved team"),
        ({"weights": FILES / "agent-td3.tt"}, tt.ConfigError, "trained with"),
    ],
)
def test_weights_that_would_mean_something_else_are_refused(overrides, error, message):
    assert message in refusal(error, like, SAC, **overrides)


def test_load_resumes_and_so_takes_no_other_weights():
    message = refusal(tt.ConfigError, tt.Agent.load, SAC, overrides={"weights": "other.tt"})
    assert message.startswith("weights: this starts a new agent")


def test_a_resuming_job_needs_no_file_that_its_checkpoint_holds(tmp_path):
    source = shutil.copy(FILES / "agent-pretrained.tt", tmp_path / "old.tt")
    encoder = shutil.copy(FILES / "encoder-sgi.tt", tmp_path / "encoder.tt")
    data = read_checkpoint(source)["config"] | {"weights": source, "encoder": encoder}
    agent = tt.Agent.from_config(data)
    agent.save(path := tmp_path / "run.tt")

    def resumed(**changes):
        return resume(path, Config.parse(data | changes).resolve(), Ranks(), str)

    assert resumed()[1] == []
    source.unlink(), encoder.unlink()
    for moved in ({}, {"encoder": "elsewhere/encoder.tt"}):
        again, changes = resumed(**moved)
        assert (again.config, changes) == (agent.config, [])
    for key in ("weights", "encoder"):
        assert refusal(tt.ConfigError, resumed, **{key: "other.tt"}).startswith(key)
