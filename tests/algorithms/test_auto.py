"""What `Auto` picks, and that an agent keeps its pick. Little here needs a compiled network."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.testing import assert_array_equal
from support.networks import weights

import trimtab as tt

SEEN, LEVER = Box(-np.inf, np.inf, (2,)), Box(280, 310, (1,))
SPACES = {"observation": {"shape": [2]}, "action": {"discrete": 2}}


def picked(action=LEVER, **settings):
    return tt.Agent(tt.Auto(**settings), SEEN, action).algorithm


@pytest.mark.parametrize(
    ("action", "kind"),
    [
        (LEVER, tt.NSAC),
        (Discrete(3, start=1), tt.NSAC),
        (Dict(a=MultiDiscrete([9, 9]), b=MultiBinary(2), c=Box(0, 9, (2,), int)), tt.NSAC),
        (tt.spaces.Parameterized([None, LEVER]), tt.NSAC),
        (Box(0, np.inf, (1,)), tt.PPO),
        (Dict(a=Discrete(2), b=tt.spaces.Complex((2,))), tt.PPO),
    ],
)
def test_it_serves_every_action_space(action, kind):
    assert type(picked(action, budget=1000)) is kind


def test_the_config_holds_the_pick_and_builds_the_same_agent():
    agent = tt.Agent(tt.Auto(budget=5000), SEEN, LEVER, seed=3)
    settings = agent.config["algorithm"]
    assert (settings["name"], settings["learning_rate"]["steps"]) == ("nsac", 5000)
    twin = tt.Agent.from_config(agent.config)
    assert twin.config == agent.config
    assert_array_equal(weights(twin), weights(agent))


@pytest.mark.parametrize(
    ("config", "steps"),
    [
        ({}, 20_000),
        ({"algorithm": "Auto", "run": {"steps": "3e3"}}, 3000),
        ({"algorithm": {"budget": "5e3"}, "run": {"steps": 9}}, 5000),
    ],
)
def test_a_config_needs_no_algorithm_and_the_budget_is_the_runs_by_default(config, steps):
    assert tt.Agent.from_config(SPACES | config).algorithm.learning_rate.steps == steps


@pytest.mark.parametrize("budget", [1, 300, 10**4, 10**6])
def test_learning_starts_within_any_budget(budget):
    assert picked(budget=budget).learning_starts <= budget / 10


def updates_a_step(budget, streams=1):
    algorithm = picked(budget=budget)
    algorithm = algorithm.with_sizes(algorithm.sizes_for(streams))
    return algorithm.gradient_steps / algorithm.train_every


def test_a_step_is_cheaper_with_a_larger_budget():
    assert [updates_a_step(budget) for budget in (10**4, 10**5, 10**6)] == [2, 1, 0.1]
    assert type(picked(budget=10**7)) is tt.PPO


@pytest.mark.parametrize("budget", [50_000, 200_000, 10**6])
def test_a_step_is_cheaper_with_many_streams(budget):
    assert updates_a_step(budget, 4096) * 4096 == 32


def test_other_settings_replace_what_it_picks():
    algorithm = picked(budget=5000, gamma=0.5, learning_starts=7)
    assert (algorithm.gamma, algorithm.learning_starts) == (0.5, 7)
    with pytest.raises(tt.ConfigError, match=r"algorithm.clip: unknown.*Auto picked NSAC"):
        picked(clip=0.1)


@pytest.mark.parametrize("settings", [{"budget": 0}, {"budget": 1.5}, {"buget": 5}])
def test_a_bad_budget_is_refused(settings):
    with pytest.raises(tt.ConfigError, match="budget"):
        tt.Auto(**settings)


def test_an_encoder_gets_a_tenth_of_the_rate_unless_a_rate_is_given():
    def rates(**given):
        auto, encoder = tt.Auto(budget=99, **given), tt.encoders.MLP(hidden=2)
        algorithm = tt.Agent(auto, SEEN, LEVER, encoder=encoder).algorithm
        return {name: x for name, x in algorithm.at(0).items() if name.endswith("rate")}

    assert rates() == pytest.approx({"learning_rate": 3e-3, "encoder_learning_rate": 3e-4})
    assert rates(learning_rate=1e-5) == {"learning_rate": 1e-5}


def test_other_settings_that_are_no_mapping_are_refused():
    with pytest.raises(tt.ConfigError, match="given: expected a valid dictionary"):
        tt.Auto(given=-1)


def test_it_takes_the_algorithm_and_the_scaling_of_the_weights_that_it_starts_from(tmp_path):
    old = tt.Agent(tt.TD3(hidden=3), SEEN, LEVER, normalize_observations=False)
    old.save(tmp_path / "old.tt")
    new = tt.Agent(tt.Auto(), SEEN, LEVER, weights=tmp_path / "old.tt")
    assert (new.algorithm.name, new.config["normalize_observations"]) == ("td3", False)
    assert_array_equal(weights(new), weights(old))


def test_a_team_gets_one_algorithm_that_serves_all():
    def of_team(other):
        team = tt.Team(tt.Auto(), {"a": SEEN, "b": SEEN}, {"a": LEVER, "b": other})
        return team.config["algorithm"]["name"]

    assert (of_team(Discrete(2)), of_team(SEEN)) == ("nsac", "ppo")
