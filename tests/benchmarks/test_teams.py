"""The team benchmark's stand-in for mpe2, and its bookkeeping."""

from importlib import import_module

import pytest


@pytest.fixture
def teams():
    return import_module("teams")


@pytest.mark.parametrize("task", ["simple_spread_v4", "simple_speaker_listener_v4"])
def test_the_stand_in_steps_as_mpe2_does_and_a_change_is_noticed(teams, task, monkeypatch):
    env = teams.make(task)
    for seed, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(seed)

    def at_random(obs):
        return {agent: env.action_space(agent).sample() for agent in obs}

    teams.check_against(env, teams.TASKS[task], at_random, episodes=10)
    monkeypatch.setattr("particles._DAMPING", 0.251)
    with pytest.raises(AssertionError):
        teams.check_against(env, teams.TASKS[task], at_random, episodes=1)


def test_the_page_shows_the_stored_runs(teams):
    table, missed = teams.table(teams.stored_runs(teams.RESULTS, teams.STEPS, in_mpe2=False))
    assert table in teams.PAGE.with_name("teams.md").read_text("utf-8")
    assert not missed
