"""Agents that look alike and have different jobs, and masks that only some of them have."""

from typing import ClassVar

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from support.games import SMALL_PPO
from support.stored import FILES

import trimtab as tt

JETS = {"jet_0": 0.5, "jet_1": -0.5}
FLOW, PUSH = Box(-1, 1, (1,)), Box(-1, 1, (1,))


def trained_jets(algorithm, observed, acted, force, steps, **options):
    team = tt.Team(algorithm, dict.fromkeys(JETS, observed), dict.fromkeys(JETS, acted), **options)
    obs = dict.fromkeys(JETS, np.ones((16, *observed.shape), observed.dtype))
    for _ in range(steps):
        actions = team.act(obs)
        team.observe(obs, {jet: -((force(actions[jet]) - JETS[jet]) ** 2) for jet in JETS}, True)
    return team, {jet: own[0] for jet, own in obs.items()}


def test_two_jets_that_see_the_same_learn_different_pushes(tmp_path):
    ppo = tt.PPO(hidden=[4], rollout_size=128, batch_size=128, learning_rate=0.01)
    team, obs = trained_jets(ppo, FLOW, PUSH, lambda action: action[:, 0], 480, seed=0)
    for jet, best in JETS.items():
        team.policy(jet).save(tmp_path / "jet.tt")
        assert tt.Policy.load(tmp_path / "jet.tt").act(obs[jet]) == pytest.approx([best], abs=0.1)
    losses = [team.metrics[f"{jet}/value_loss"] for jet in JETS]
    assert team.metrics["jet/value_loss"] == pytest.approx(np.mean(losses))
    team.save(tmp_path / "team.tt")
    np.testing.assert_equal(tt.Team.load(tmp_path / "team.tt").predict(obs), team.predict(obs))


@pytest.mark.parametrize("algorithm", [tt.QLearning(), tt.UCB()], ids=["q", "ucb"])
def test_so_do_tables(algorithm):
    options = {"critic": "independent", "seed": 0}
    team, obs = trained_jets(
        algorithm, Discrete(2), Discrete(3), lambda a: a / 2 - 0.5, 50, **options
    )
    assert team.predict(obs) == {"jet_0": 2, "jet_1": 0}


def test_the_default_stores_of_a_role_share_the_memory(monkeypatch):
    monkeypatch.setattr("trimtab.machine.total_memory", lambda: 2**20)
    rows = {}
    for policies in (None, "roles"):
        spaces = dict.fromkeys(JETS, FLOW), dict.fromkeys(JETS, Discrete(2))
        team = tt.Team(tt.DQN(hidden=[2]), *spaces, critic="independent", policies=policies)
        team.act(dict.fromkeys(JETS, np.zeros(1, np.float32)))
        rows[policies] = sum(group.core.ring.capacity for group in team._groups.values())
    assert rows[None] == pytest.approx(rows["roles"], abs=2)


def test_many_policies_that_all_run_each_other_are_told_the_quicker_ways(monkeypatch):
    monkeypatch.setattr("trimtab.team.assembly._MANY_POLICIES", 1)
    with pytest.warns(UserWarning, match='each of the 2 agents .* policies="roles"'):
        tt.Team(tt.DDPG(hidden=[2]), dict.fromkeys(JETS, FLOW), dict.fromkeys(JETS, PUSH))


def test_a_central_critic_takes_the_deepest_space_that_can_be_saved(tmp_path):
    space = Discrete(2)
    for _ in range(97):
        space = Dict(a=space)
    team = tt.Team(SMALL_PPO, dict.fromkeys(JETS, space), dict.fromkeys(JETS, PUSH))
    team.save(tmp_path / "team.tt")
    assert tt.Team.load(tmp_path / "team.tt").observation_spaces["jet_0"] == space


def test_agents_may_be_numbered_by_numpy():
    spaces = dict.fromkeys(np.arange(2), Discrete(2))
    team = tt.Team(tt.QLearning(), spaces, spaces, critic="independent")
    assert team.act(dict.fromkeys(spaces, 0)).keys() == {0, 1}
    with pytest.raises(tt.ContractError, match=r"there is no agent \[0, 1\]"):
        team.policy([0, 1])


def test_weights_are_shared_as_in_the_team_that_they_come_from():
    old = tt.Team.load(path := FILES / "team-ppo.tt")
    spaces = old.observation_spaces, old.action_spaces
    new = tt.Team(old.algorithm, *spaces, normalize_observations=True, weights=path)
    assert new.policies == old.policies == {"scout_0": "scout", "scout_1": "scout", "base": "base"}


class Gates:
    """From step `first` on, only one of the gate's actions is legal. Nobody else has a mask."""

    metadata: ClassVar = {}

    def __init__(self, first, inside=False):
        self.first, self.inside = first, inside
        self.possible_agents = ["gate", "switch", "pump"]

    def observation_space(self, agent):
        masked = self.inside and agent == "gate"
        return Dict(observation=FLOW, action_mask=MultiBinary(5)) if masked else FLOW

    def action_space(self, agent):
        return {"gate": MultiDiscrete([2, 3]), "switch": Discrete(2), "pump": PUSH}[agent]

    def _seen(self):
        obs = dict.fromkeys(self.possible_agents, np.zeros(1, np.float32))
        infos, mask = {agent: {} for agent in obs}, (np.int8([0, 1]), np.int8([0, 0, 1]))
        if self.inside:
            obs["gate"] = {"observation": obs["gate"], "action_mask": np.concatenate(mask)}
        elif self.time >= self.first:
            infos["gate"]["action_mask"] = mask
        return obs, infos

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, self.possible_agents
        return self._seen()

    def step(self, actions):
        illegal = self.time >= self.first and actions["gate"].tolist() != [1, 2]
        self.time += 1
        each = (dict.fromkeys(self.agents, value) for value in (-illegal, self.time == 7, False))
        rewards, ends, cuts = each
        self.agents = self.agents if self.time < 7 else []
        obs, infos = self._seen()
        return obs, rewards, ends, cuts, infos


@pytest.mark.parametrize(
    ("env", "masked"),
    [(Gates(0), ["gate", "switch"]), (Gates(2), ["gate", "switch"]), (Gates(0, True), ["gate"])],
    ids=["from-reset", "from-step", "in-observation"],
)
def test_masks_of_some_agents_are_used(env, masked, tmp_path):
    team = tt.Team.for_env(SMALL_PPO, env, critic="independent", seed=0)
    assert team.mask == dict.fromkeys(masked, "action_mask")
    assert tt.train(team, env, 14, every=14)[0].returns.tolist() == [0, 0]
    team.save(tmp_path / "team.tt")
    assert tt.evaluate(tt.Team.load(tmp_path / "team.tt"), env, 2, sample=True).mean == 0


def test_a_mask_that_comes_too_late_to_be_found_gets_the_cure():
    options = {"critic": "independent", "seed": 0}
    with pytest.warns(tt.TrimtabWarning, match='with mask="action_mask"'):
        tt.train(tt.Team.for_env(SMALL_PPO, Gates(5), **options), Gates(5), 7)
    team = tt.Team.for_env(SMALL_PPO, Gates(5), mask="action_mask", **options)
    assert tt.train(team, Gates(5), 14, every=14)[0].returns.tolist() == [0, 0]


def test_a_mask_that_is_no_path_is_refused_under_its_own_key():
    with pytest.raises(tt.ConfigError, match="^mask: expected a leaf's path, or a dict"):
        tt.Team(SMALL_PPO, {"a": FLOW}, {"a": Discrete(2)}, mask=[-1])
