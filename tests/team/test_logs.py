"""Steps that a team did not choose: `add` and `add_store` leave what playing them would."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from support.plants import SMALL

import trimtab as tt

AGENTS = ("jet_0", "jet_1", "valve")
CLOCK, PUSH = dict.fromkeys(AGENTS, Box(0, 99, (2,))), dict.fromkeys(AGENTS, Box(-1, 1, (1,)))
STATE = Box(0, 99, (1,))
# The first steps of the episodes, and for each agent their lengths. jet_1 leaves the first early.
STARTS, LENGTHS = (0, 10), {"jet_0": (3, 2), "jet_1": (2, 2), "valve": (3, 2)}


def team_of(critic="central", algorithm=None, **options):
    algorithm = algorithm or tt.TD3(**SMALL | {"learning_starts": 100})
    options = {"policies": "roles", "state_space": STATE} | options
    return tt.Team(algorithm, CLOCK, PUSH, critic=critic, seed=0, **options)


def at(time, agents):
    return {agent: np.float32([time, AGENTS.index(agent)]) for agent in agents}


def game(choose):
    """The arguments of each `add`. The first episode is truncated, and the second terminates."""
    for episode, start in enumerate(STARTS):
        for step in range(LENGTHS["valve"][episode]):
            time, there = start + step, [a for a in AGENTS if step < LENGTHS[a][episode]]
            last = {agent: step + 1 == LENGTHS[agent][episode] for agent in there}
            over = {agent: last[agent] and (episode == 1 or agent == "jet_1") for agent in there}
            cut = {agent: last[agent] and not over[agent] for agent in there}
            rewards = {agent: time + 0.25 * AGENTS.index(agent) for agent in there}
            actions = choose(at(time, there), state=[time])
            yield time, (at(time, there), actions, rewards, at(time + 1, there), over, cut)


def played(critic):
    team, log = team_of(critic), []
    for time, step in game(team.act):
        team.observe(step[3], step[2], *step[4:], state=[time + 1])
        log.append((time, step))
    return team, log


def stores_of(log):
    stores = {}
    for agent in AGENTS:
        steps = [[part[agent] for part in step] for _, step in log if agent in step[0]]
        obs, action, reward, after, over, cut = map(np.array, zip(*steps, strict=True))
        finals = {"convention": "action_follows", "final_observations": after[over | cut]}
        stores[agent] = tt.Store.from_arrays(obs, action, reward, over, cut, **finals)
    return stores


STATES = [
    np.arange(start, start + 1 + n)[:, None]
    for start, n in zip(STARTS, LENGTHS["valve"], strict=True)
]


def contents(team):
    episodes = [
        (policy, [leaf.tolist() for leaf in jax.tree.leaves(vars(episode))])
        for policy, group in team._groups.items()
        for episode in tt.Store(group.core.ring).episodes()
    ]
    return sorted(episodes)


@pytest.mark.parametrize("critic", ["central", "independent"])
def test_added_steps_and_stores_are_what_playing_would_have_stored(critic):
    player, log = played(critic)
    adding, loading, copying = (team_of(critic) for _ in range(3))
    for time, step in log:
        adding.add(*step, state=[time], next_state=[time + 1])
    loading.add_store(stores_of(log), state=STATES)
    copying.add_store(player)
    assert len(contents(player)) == 6
    assert contents(adding) == contents(loading) == contents(copying) == contents(player)
    assert (adding.steps, loading.steps) == (5, 0)


def test_a_step_that_does_not_go_on_from_the_last_starts_an_episode_for_all():
    team, pushes = team_of(state_space=None), dict.fromkeys(AGENTS, (0.5,))
    team.add(at(0, AGENTS), pushes, 0.0, at(1, AGENTS))
    team.add(at(1, AGENTS) | at(7, ["valve"]), pushes, 0.0, at(2, AGENTS))
    for group in team._groups.values():
        episodes = tt.Store(group.core.ring).episodes()
        assert [len(episode) for episode in episodes] == [1] * 2 * len(group.own_agents)


def test_a_log_with_a_share_is_learned_from_and_saved(tmp_path):
    team = team_of(algorithm=tt.TD3(**SMALL))
    team.add_store(stores_of(played("central")[1]), 0.5, state=STATES)
    team.save(tmp_path / "team.tt")
    loaded = tt.Team.load(tmp_path / "team.tt")
    assert not contents(team)
    assert team.update(force=True) == loaded.update(force=True)
    assert team.updates == 2


def test_what_is_refused_changes_nothing():
    _, log = played("central")
    team, stores, (_, step) = team_of(), stores_of(log), log[0]

    def refused(words, call, *arguments, **options):
        with pytest.raises(tt.ContractError, match=words):
            call(*arguments, **options)
        assert (contents(team), team.steps) == ([], 0)

    add, load = team.add, team.add_store
    refused("pass state=", add, *step, state=[0])
    refused(
        "'valve': actions: it has an observation",
        add,
        step[0],
        {"jet_0": [0], "jet_1": [0]},
        *step[2:],
    )
    refused("no store for 'valve'", load, {a: stores[a] for a in AGENTS[:2]}, state=STATES)
    refused(
        "'jet_0' has 2 episodes, and 'valve' has 1",
        load,
        stores | {"valve": stores_of(log[:3])["valve"]},
    )
    refused(
        "episode 0 has 3 steps, and 'jet_0' has 2 without terminating",
        load,
        stores | {"jet_0": short()},
    )
    refused("pass state=", load, stores)
    refused(
        "episode 1, which needs its final state", load, stores, state=[STATES[0], STATES[1][:-1]]
    )
    refused("agent 'valve': add_store: expected a tt.Store", load, stores | {"valve": 3})
    refused("that team's policies", load, team_of(policies="each"))
    refused("share: expected", load, stores, 2, state=STATES)
    on_policy = team_of(algorithm=tt.PPO(hidden=(8,)))
    refused("PPO is on-policy", on_policy.add, *step)
    refused("PPO is on-policy", on_policy.add_store, stores)


def short():
    ends, frames = np.array([0, 1, 0, 1], bool), np.zeros((4, 2), np.float32)
    finals = {"convention": "action_follows", "final_observations": frames[:2]}
    return tt.Store.from_arrays(frames, frames[:, :1], np.zeros(4), ends & False, ends, **finals)


def test_an_added_action_must_be_legal():
    space = Dict(cell=Discrete(2), legal=MultiBinary(2))
    team = tt.Team(
        tt.QLearning(), {"a": space}, {"a": Discrete(2)}, critic="independent", mask="legal"
    )
    obs = {"a": {"cell": 0, "legal": [1, 0]}}
    with pytest.raises(tt.ContractError, match="mask forbids it"):
        team.add(obs, {"a": 1}, 1.0, obs)
    team.add(obs, {"a": 0}, 1.0, obs)
    assert team.updates == 1


def test_an_agent_needs_no_action_in_a_copy_that_it_is_not_in():
    spaces = dict.fromkeys("ab", Discrete(2))
    team = tt.Team(tt.QLearning(), spaces, spaces, critic="independent")
    both, live = {"a": [0, 0], "b": [1, None]}, {"b": [True, False]}
    with pytest.raises(tt.ContractError, match=r"agent 'b': action: got nan at \[0\]"):
        team.add(both, both | {"b": [None, 1]}, np.ones(2), both, live=live)
    team.add(both, both, np.ones(2), both, live=live)
    [episode] = tt.Store(team._groups["b"].core.ring).episodes()
    assert episode.actions.tolist() == [1]
