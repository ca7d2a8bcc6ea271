import copy

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from support.games import SMALL_PPO, state_of

import trimtab as tt
from trimtab.team import team as team_module

SPACE, PUSH = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))
ONES = np.ones((3, 2), np.float32)
OBS, STATE = {"a": ONES, "b": ONES}, np.zeros(3, int)
REWARD = np.ones(3)


def pair(algorithm=SMALL_PPO, **options):
    spaces = {"a": SPACE, "b": SPACE}, {"a": Discrete(2), "b": PUSH}
    return tt.Team(algorithm, *spaces, **{"state_space": Discrete(2), "seed": 0} | options)


def table_team(names, **options):
    spaces = dict.fromkeys(names, Discrete(2))
    return tt.Team(tt.QLearning(), spaces, spaces, **{"critic": "independent"} | options)


def goal_team(critic, **settings):
    goals = dict.fromkeys("ab", Dict(achieved_goal=SPACE, desired_goal=SPACE))
    sac = tt.SAC(hindsight=0.5, **settings)
    return tt.Team(sac, goals, dict.fromkeys("ab", PUSH), critic=critic)


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        (None, ["red_0", "red_1", "blue_0"]),
        ("roles", ["red", "red", "blue"]),
        ("shared", ["shared"] * 3),
        ("each", ["red_0", "red_1", "blue_0"]),
        ({"red_0": "x", "blue_0": "x"}, ["x", "red_1", "x"]),
    ],
)
def test_policies(policies, expected):
    team = table_team(["red_0", "red_1", "blue_0"], policies=policies)
    assert list(team.policies.values()) == expected


def test_a_role_with_different_spaces_does_not_share():
    spaces = {"agent_0": Discrete(2), "agent_1": Discrete(3)}
    team = tt.Team(tt.QLearning(), spaces, spaces, critic="independent", policies="roles")
    assert team.policies == {"agent_0": "agent_0", "agent_1": "agent_1"}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: table_team("ab", critic="central"), "no critic to make central"),
        (
            lambda: tt.Team(tt.DQN(), *[dict.fromkeys("ab", Discrete(2))] * 2),
            "team.critic: DQN acts on its values",
        ),
        (lambda: table_team("ab", policies="share"), "Did you mean 'shared'"),
        (lambda: table_team("ab", policies={"c": "x"}), "no agent 'c'"),
        (lambda: table_team("ab", mask={"c": "action_mask"}), "mask: there is no agent 'c'"),
        (lambda: table_team(["a0", "a1"], mask={"a0": "action_mask"}), "need the same mask"),
        (lambda: table_team([1, "1"]), "two agents are named"),
        (lambda: table_team([]), "at least one agent"),
        (lambda: tt.Team(SMALL_PPO, SPACE, PUSH), "observation_spaces: expected a dict"),
        (lambda: tt.Team(SMALL_PPO, {"a": SPACE}, {"b": PUSH}), "expected the agents"),
        (lambda: pair(policies="shared"), "different spaces"),
        (lambda: pair(tt.PPO(memory="gru"), others_actions=True), "others_actions"),
        (lambda: pair(critic_encoder={"own": tt.encoders.MLP()}), "critic_encoder"),
        (lambda: goal_team("independent"), "algorithm.hindsight: a team .* `goal_tolerance`"),
        (lambda: goal_team("central", goal_tolerance=0), 'hindsight: .* critic="independent"'),
    ],
)
def test_bad_settings(build, message):
    with pytest.raises(tt.ConfigError, match=message):
        build()


@pytest.fixture(scope="module")
def under_way():
    team = pair(SMALL_PPO.replace(activation="relu", hidden=[32]))
    team.act(OBS, state=STATE)
    team.observe(OBS, REWARD, state=STATE)
    return team


def refused(team, tmp_path, message, call):
    before = state_of(team, tmp_path / "team.tt")
    with pytest.raises(tt.ContractError, match=message):
        call()
    assert state_of(team, tmp_path / "team.tt") == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"obs": (OBS, {})}, "Unpack it"),
        ({"obs": OBS | {"c": ONES}}, "no agent 'c'"),
        ({"obs": {"a": ONES}}, "agent 'b' in copy 0 is in mid-episode"),
        ({"obs": OBS | {"b": ONES * np.nan}}, "agent 'b': .*not finite"),
        ({"obs": OBS | {"b": ONES[:2]}}, "agent 'b': .*leading axes"),
        ({"obs": OBS | {"b": ONES * 2}}, "agent 'b' is in mid-episode, so it must be given"),
        ({"obs": {"a": ONES[:2], "b": ONES[:2]}}, "abandon"),
        ({"live": {"b": [True, False]}}, "agent 'b': live: expected shape"),
        ({"state": None}, "pass state="),
        ({"state": 0}, "state: expected the leading axes"),
    ],
)
def test_a_refused_act_changes_nothing(under_way, tmp_path, changes, message):
    arguments = {"obs": OBS, "state": STATE} | changes
    refused(under_way, tmp_path, message, lambda: under_way.act(**arguments))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"obs": {"a": ONES}}, "agent 'b': .*needs its observation"),
        ({"reward": {"a": REWARD}}, "agent 'b': .*needs its reward"),
        ({"reward": {"a": REWARD, "b": REWARD * np.inf}}, "agent 'b': reward"),
        ({"reward": 1.0}, "never broadcast"),
        ({"terminated": {"__all__": True}}, "no agent '__all__'"),
        ({"live": {"b": [True, False, True]}}, "it has acted"),
        ({"state": STATE + 2}, "state: got 2"),
    ],
)
def test_a_refused_observe_changes_nothing(under_way, tmp_path, changes, message):
    arguments = {"obs": OBS, "reward": REWARD, "state": STATE}
    refused(under_way, tmp_path, "Call act first", lambda: under_way.observe(**arguments))
    under_way.act(OBS, state=STATE)
    refused(under_way, tmp_path, "still wait", lambda: under_way.act(OBS, state=STATE))
    refused(under_way, tmp_path, message, lambda: under_way.observe(**arguments | changes))
    under_way.observe(**arguments)


def test_a_later_policys_overflow_leaves_the_first_policys_draws_alone():
    algorithm = SMALL_PPO.replace(activation="relu", hidden=[32])
    team, twin = pair(algorithm), pair(algorithm)
    model = team._groups["b"].core.model
    good = model.state()
    model.restore(jax.tree.map(lambda x: np.full_like(x, np.nan), good))
    with pytest.raises(tt.ContractError, match="non-finite"):
        team.act(OBS, state=STATE)
    model.restore(good)
    for _ in range(4):
        np.testing.assert_equal(team.act(OBS, state=STATE), twin.act(OBS, state=STATE))
        for one in (team, twin):
            one.observe(OBS, REWARD, state=STATE)


def test_an_agent_in_only_some_copies():
    team = table_team("ab")
    live = {"b": [False, True, False]}
    team.act({"a": [0, 0, 0], "b": [None, 1, None]}, live=live)
    team.observe({"a": [1, 1, 1], "b": [None, None, None]}, REWARD, {"b": True})
    team.act({"a": [1, 1, 1], "b": [0, np.nan, np.nan]}, live={"b": [True, False, False]})
    team.observe({"a": [0, 0, 0], "b": [0, 0, 0]}, REWARD)
    assert team.steps == 6
    assert [group.core.progress.steps for group in team._groups.values()] == [6, 2]


def test_a_rival_with_no_legal_action_at_a_time_limit():
    observed = dict.fromkeys(["a_0", "a_1"], Dict(x=SPACE, legal=MultiBinary(2)))
    acted = dict.fromkeys(observed, Discrete(2))
    team = tt.Team(SMALL_PPO, observed, acted, mask="legal", others_actions=True)
    actions = team.act({key: {"x": ONES[0], "legal": [0, 1]} for key in observed})
    assert actions == {"a_0": 1, "a_1": 1}
    team.observe({key: {"x": ONES[0], "legal": [0, 0]} for key in observed}, 1.0, truncated=True)
    assert np.isfinite(team.update(force=True)["a/value_loss"])


def test_resuming_and_copying_are_exact_between_act_and_observe(tmp_path):
    def play(team, steps):
        rng = np.random.default_rng(0)
        for step in range(steps):
            obs = {agent: rng.normal(size=(3, 2)) for agent in "ab"}
            team.observe(obs, rng.normal(size=3), truncated=step % 4 == 3, state=STATE)
            team.act(obs, state=STATE)

    team = pair(others_actions=True, normalize_observations=True, normalize_rewards=True)
    team.act(OBS, state=STATE)
    play(team, 7)
    team.save(tmp_path / "half.tt", metadata={"step": 7})
    resumed = tt.Team.load(tmp_path / "half.tt")
    assert (resumed.metadata, resumed.steps, resumed.updates) == ({"step": 7}, 21, 4)
    team.metadata = resumed.metadata
    twin = copy.deepcopy(team)
    for one in (team, resumed, twin):
        play(one, 6)
    assert resumed.updates == 6
    assert state_of(resumed, tmp_path / "a.tt") == state_of(team, tmp_path / "b.tt")
    assert state_of(twin, tmp_path / "c.tt") == state_of(team, tmp_path / "b.tt")


def test_what_a_checkpoint_refuses(tmp_path):
    table_team("ab").save(path := tmp_path / "team.tt", store=False)
    assert tt.Team.load(path, overrides={"gamma": 0.5}).algorithm.gamma == 0.5
    with pytest.raises(tt.ConfigError, match="team.policies: the stored weights"):
        tt.Team.load(path, overrides={"team.policies": "shared"})
    with pytest.raises(tt.CheckpointError, match="tt.Team.load"):
        tt.Agent.load(path)


def test_metadata_goes_with_the_state_if_the_run_saves_again_during_loading(tmp_path, monkeypatch):
    team, build = table_team("ab"), team_module.build_groups
    team.save(path := tmp_path / "team.tt", metadata=0)
    team.act({"a": 0, "b": 0})
    team.observe({"a": 1, "b": 1}, 1.0)
    monkeypatch.setattr(
        team_module, "build_groups", lambda *given: team.save(path, metadata=1) or build(*given)
    )
    loaded = tt.Team.load(path)
    assert (loaded.steps, loaded.metadata) == (1, 1)


def test_limits_hold_for_observations_the_state_and_rewards():
    team = pair(state_space=SPACE, observation_limit=10, reward_limit=5)
    with pytest.raises(tt.ContractError, match="agent 'b'.*limit"):
        team.act(OBS | {"b": 11 * ONES}, state=ONES)
    with pytest.raises(tt.ContractError, match="state.*limit"):
        team.act(OBS, state=11 * ONES)
    team.act(OBS, state=ONES)
    with pytest.raises(tt.ContractError, match="reward.*limit"):
        team.observe(OBS, 6 * REWARD, state=ONES)
    team.observe(OBS, 5 * REWARD, state=10 * ONES)
    assert team.steps == 3


def test_a_team_can_start_from_another_teams_weights(tmp_path):
    trained = pair(seed=1)
    trained.act(OBS, state=STATE)
    trained.observe(OBS, REWARD, state=STATE)
    trained.save(tmp_path / "team.tt")
    team = pair(weights=tmp_path / "team.tt")
    assert team.steps == 0
    wanted = trained.value(OBS, state=STATE)["b"]
    np.testing.assert_array_equal(team.value(OBS, state=STATE)["b"], wanted)
    assert not np.allclose(pair().value(OBS, state=STATE)["b"], wanted)
    with pytest.raises(tt.ConfigError, match="critic"):
        pair(weights=tmp_path / "team.tt", critic="independent")


def test_shared_leaves_are_refused_in_favour_of_the_state():
    with pytest.raises(tt.ConfigError, match="team.state"):
        tt.Team.from_config(pair().config | {"shared": "field"})
