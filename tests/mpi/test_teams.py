"""One team over several ranks."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support.plants import SMALL
from support.scenarios import scenario

import trimtab as tt

pytestmark = pytest.mark.mpi

AGENTS = ("left_0", "left_1")
CLOCK, PUSH = dict.fromkeys(AGENTS, Box(0, 99, (2,))), dict.fromkeys(AGENTS, Box(-1, 1, (1,)))
GAME = "trimtab/TwoStep-v0"


def at(time, copies):
    return {a: np.tile(np.float32([time, i]), (copies, 1)) for i, a in enumerate(AGENTS)}


def play(team, times, copies):
    for time in times:
        if copies:
            pushes = team.act(at(time, copies))
            team.observe(at(time + 1, copies), pushes["left_0"][:, 0], truncated=time % 4 == 3)
        team.update()


def opinion(team):
    return np.array(list(team.value(at(1, 1)).values()))


@scenario(2)
def central(comm, folder):
    """The second rank has no copy of the game until it is resumed."""
    team = tt.Team(tt.TD3(**SMALL), CLOCK, PUSH, policies="roles", comm=comm)
    untrained = opinion(team)
    play(team, range(6), 0 if comm.rank else 2)
    team.save(folder / "team.tt")
    resumed = tt.Team.load(folder / "team.tt", comm=comm)
    for each in (team, resumed):
        play(each, range(6, 10), 2)
    return untrained, opinion(team), opinion(resumed), team.steps, resumed.steps, team.seed, folder


def test_ranks_hold_one_team_which_resumes_exactly_and_loads_in_one_process(central):
    np.testing.assert_equal(*central)
    untrained, unbroken, resumed, *steps, _, folder = central[0]
    assert (untrained != unbroken).all()
    np.testing.assert_array_equal(unbroken, resumed)
    assert steps == [28, 28]
    alone = tt.Team.load(folder / "team.tt")
    assert (alone.steps, alone.comm) == (12, None)
    play(alone, range(20, 22), 3)
    assert alone.steps == 18


@scenario(2)
def tables(comm, folder):
    team = tt.Team.for_env(tt.QLearning(), GAME, critic="independent", comm=comm)
    report = tt.train(team, GAME, 40)[-1]
    spaces = [dict.fromkeys("ab"[: 1 + comm.rank], Discrete(2))] * 2
    with pytest.raises(tt.ConfigError) as error:
        tt.Team(tt.QLearning(), *spaces, critic="independent", comm=comm)
    spaces = [{"a": Discrete(2)}] * 2
    unshared = tt.Team(tt.QLearning(), *spaces, critic="independent", comm=comm)
    for _ in range(1 + comm.rank):
        unshared.add({"a": 0}, {"a": 1}, 1.0, {"a": 1}, True)
    unshared.save(folder / "team.tt")
    loaded = tt.Team.load(folder / "team.tt", comm=comm)
    counts = [loaded.steps, loaded.update() and loaded.steps]
    return (report.steps, report.episodes, team.updates), str(error.value), counts


def test_train_counts_over_all_ranks_and_they_must_agree(tables):
    for rank, (totals, refusal, counts) in enumerate(tables):
        assert totals == (40, 20, 80)
        assert "team: every rank needs the same as rank 0" in refusal
        assert counts == [1 + rank, 3]
