"""Teams on environments with PettingZoo's interfaces."""

import numpy as np
import pytest
from mpe2 import simple_speaker_listener_v4
from pettingzoo import AECEnv
from pettingzoo.test import parallel_api_test
from support.games import SMALL_PPO, Relay

import trimtab as tt
from trimtab.envs.two_step import TwoStep
from trimtab.jobs.saved import imports_code

TWO_STEP = "trimtab/TwoStep-v0"


@pytest.mark.parametrize(
    ("branch", "moves", "payoff"),
    [
        (0, (0, 0), 7),
        (0, (1, 1), 7),
        (1, (0, 0), 0),
        (1, (0, 1), 1),
        (1, (1, 0), 1),
        (1, (1, 1), 8),
    ],
)
def test_the_two_step_games_payoffs(branch, moves, payoff):
    game = TwoStep()
    assert game.reset()[0] == {"agent_0": 0, "agent_1": 3}
    obs, rewards, *_ = game.step({"agent_0": branch, "agent_1": 1 - branch})
    assert (obs, sum(rewards.values())) == ({"agent_0": 1 + branch, "agent_1": 4 + branch}, 0)
    _, rewards, terminated, *_ = game.step(dict(zip(game.agents, moves, strict=True)))
    assert list(rewards.values()) == [payoff / 2] * 2
    assert all(terminated.values())


def test_the_two_step_game_passes_pettingzoos_own_test():
    parallel_api_test(TwoStep(), num_cycles=10)


@pytest.mark.usefixtures("optimizing_compiler")
def test_the_two_step_game_reaches_8():
    ppo = tt.PPO(rollout_size=512, batch_size=512, epochs=4, entropy_coef=0.2, learning_rate=3e-3)
    scores = []
    for seed in range(5):
        team = tt.Team.for_env(ppo, TWO_STEP, others_actions=True, seed=seed)
        tt.train(team, [TwoStep() for _ in range(64)], 10_000)
        scores.append(tt.evaluate(team, TWO_STEP, 1).mean)
    assert scores.count(8) >= 4, scores


@pytest.mark.parametrize(
    ("algorithm", "critic"),
    [
        (tt.A2C(hidden=[4], rollout_size=24), "central"),
        (tt.Reinforce(hidden=[4], rollout_size=24), "central"),
        (tt.DQN(hidden=[4], learning_starts=16, batch_size=4), "independent"),
    ],
    ids=["a2c", "reinforce", "dqn"],
)
def test_agents_join_leave_and_keep_to_their_masks(algorithm, critic):
    team = tt.Team.for_env(algorithm, Relay(), state=True, critic=critic, policies="roles", seed=0)
    reports = tt.train(team, [Relay(), Relay(), Relay()], 25, every=25)
    assert (team.steps, reports[-1].returns.tolist()) == (25, [8] * 6)
    assert team.updates > 0
    result = tt.evaluate(team, Relay(), 2, sample=True)
    assert result.lengths.tolist() == [4, 4]
    assert [own[0] for own in result.agent_returns.values()] == [2, 4, 2, 0]


def test_independent_tables_learn_the_safe_game_or_better():
    team = tt.Team.for_env(tt.Sarsa(), TWO_STEP, critic="independent", seed=0)
    tt.train(team, [TwoStep() for _ in range(8)], 800)
    assert tt.evaluate(team, TWO_STEP, 1).mean >= 7
    assert tt.evaluate(team, TWO_STEP, 1, max_steps=1).cut_off.all()


def test_a_central_sac_on_a_converted_turn_based_game():
    env = simple_speaker_listener_v4.env(continuous_actions=True, max_cycles=5)
    sac = tt.SAC(hidden=[4], critics=1, learning_starts=8, batch_size=4)
    team = tt.Team.for_env(sac, env, state=True, seed=0)
    [report] = tt.train(team, env, 12, every=12)
    assert report.lengths.tolist() == [5, 5]
    assert np.isfinite([report.metrics[f"{p}/critic_loss"] for p in ("speaker", "listener")]).all()


def test_environments_that_are_refused():
    class Chess(AECEnv):
        def __init__(self):
            self.possible_agents, self.metadata = ["white", "black"], {"name": "chess"}

    team = tt.Team.for_env(tt.QLearning(), TWO_STEP, critic="independent")
    for env, message in [
        (Chess(), "chess is turn-based"),
        (Relay(), "has no agent 'runner_0'"),
        ([TwoStep()] * 2, "one environment twice"),
        ("CartPole-v1", "needs a PettingZoo module"),
        ("mpe2.simple_spread_v0", "cannot make"),
        ("classic/rps-v1", "Available version: v2"),
        ("classic/tictactoe-v3", "turn-based"),
        (TwoStep, "Call it to make one"),
    ]:
        with pytest.raises(tt.ConfigError, match=message):
            tt.train(team, env, 1)
    with pytest.raises(tt.ConfigError, match="needs a tt.Team"):
        tt.evaluate(team.policy("agent_0"), TwoStep())
    with pytest.raises(tt.ConfigError, match="no `state_space`"):
        tt.Team.for_env(SMALL_PPO, _Stateless(), state=True)


class _Stateless(TwoStep):
    def __init__(self):
        super().__init__()
        del self.state_space


@pytest.mark.parametrize("env_id", ["classic/rps-v2", "classic/rps_v2", "mpe/simple-v3"])
def test_an_id_from_pettingzoos_registry(env_id):
    team = tt.Team.for_env(SMALL_PPO, env_id, seed=0)
    assert tt.evaluate(team, env_id, 1).lengths.tolist() == [15 if "rps" in env_id else 25]
    assert not imports_code(env_id)


def test_the_commands_on_mpe2(trimtab, tmp_path):
    def shown(command):
        status, output, errors = trimtab(command)
        assert (status, errors) == (0, "")
        return {line.split()[0]: line for line in output.splitlines() if line}

    settings = "algorithm.hidden=[4] algorithm.rollout_size=96 team.state=true run.num_envs=2 "
    settings += "run.eval_episodes=2 run.env_options.max_cycles=5"
    options = " ".join(f"--set {setting}" for setting in settings.split())
    trained = shown(f"train mpe2.simple_spread_v4 --algo ppo --steps 97 --out run {options}")
    assert "3 agents, central critic" in trained["team"]
    assert "agent/explained_variance" in (tmp_path / "run/metrics.csv").read_text()
    assert shown("eval run")["evaluation"] == trained["evaluation"]
    assert shown("train run/config.yaml --out again")["evaluation"] == trained["evaluation"]
    assert "2 agents" in shown("train classic/rps-v2 --steps 8 --set run.eval_episodes=1")["team"]
