"""`tt.estimate`."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support.networks import weights
from support.plants import JACKET, SENSORS, SMALL, drive, one_step_log

import trimtab as tt
from trimtab.data.store import ring_of
from trimtab.offline.replaying import actions_of

pytestmark = pytest.mark.usefixtures("optimizing_compiler")

STAY, SWITCH = 0, 1


def two_rooms():
    """A step from room 1 pays 1. Episodes start in room 0, act at random, and are cut at 10."""
    actions = np.random.default_rng(0).integers(2, size=(100, 10))
    after = actions.cumsum(axis=1) % 2
    rooms, cut = after ^ actions, np.tile(np.arange(10) == 9, 100)
    log = rooms.ravel(), actions.ravel(), 1.0 * rooms.ravel(), False, cut
    return tt.Store.from_arrays(*log, convention="action_follows", final_observations=after[:, -1])


def test_the_value_is_the_policys_own_and_runs_on_through_time_limits():
    """With the logged next action it would be 4.95, and with cuts as ends about 4.3."""
    agent = tt.Agent(tt.QLearning(gamma=0.9), Discrete(2), Discrete(2), seed=0)
    agent.add_store(log := two_rooms())
    agent.update(force=True)
    assert agent.predict([0, 1]).tolist() == [SWITCH, STAY]
    result = tt.estimate(agent, log)
    assert result.mean == pytest.approx(9, abs=0.2)
    assert (result.trusted, result.coverage, result.gamma) == (True, 1, 0.9)
    assert "(gamma 0.9), trusted" in str(result)


@pytest.mark.parametrize("space", [Box(280, 310, (1,)), None], ids=["bounded", "inferred"])
def test_it_is_trusted_only_near_the_logged_actions(space):
    """The log has two clusters, and nothing between them."""
    rng = np.random.default_rng(0)
    actions = rng.choice([285.0, 300.0], (600, 1)) + rng.uniform(-1, 1, (600, 1))
    log = one_step_log(
        rng.normal(size=(600, 1)), actions, 1e5 * actions[:, 0] - 2.8e7, action_space=space
    )
    results = {x: tt.estimate(lambda _, x=x: x, log, updates=500) for x in (285.0, 292.5, 309.0)}
    assert [result.trusted for result in results.values()] == [True, False, False]
    assert results[285].mean == pytest.approx(5e5, rel=0.1)


def test_a_choice_that_was_never_logged_is_not_trusted():
    log = one_step_log(np.zeros((200, 1)), np.arange(200) % 2, action_space=Discrete(3))
    assert [tt.estimate(lambda _, x=x: x, log, updates=500).trusted for x in (1, 2)] == [
        True,
        False,
    ]


def test_a_controller_with_state_is_trusted_only_on_a_log_that_it_repeats():
    class First:
        def reset(self):
            pass

        def __call__(self, obs):
            return 0

    for choices, coverage in [(1, 1.0), (2, 0.5)]:
        log = one_step_log(np.zeros((200, 1)), np.arange(200) % choices, action_space=Discrete(3))
        assert tt.estimate(First(), log, updates=500).coverage == coverage


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (tt.TD3(**SMALL), {"baseline": "controller", "max_change": 3.0, "frame_stack": 2}),
        (tt.PPO(hidden=(8,), memory="gru", memory_size=4), {}),
    ],
    ids=["limits", "memory"],
)
def test_a_policy_is_asked_with_the_history_that_the_log_has(algorithm, options):
    agent = tt.Agent(algorithm, SENSORS, JACKET, seed=0, **options)
    drive(agent, range(13))
    before, ring, [first, second] = weights(agent), ring_of(agent.store), agent.store.episodes()
    [found] = actions_of(agent.policy(), ring)
    for episode, row in [(first, 10), (second, 14)]:
        given = {"previous": np.vstack([[280, 280], episode.actions])} if options else {}
        expected = agent.predict(episode.observations, history=True, **given)
        np.testing.assert_allclose(found[row], expected, rtol=1e-6)
    assert np.isfinite(tt.estimate(agent, agent.store, updates=2).mean)
    np.testing.assert_array_equal(weights(agent), before)


def test_odd_arguments_are_refused():
    agent = tt.Agent(tt.PPO(), SENSORS, JACKET)
    with pytest.raises(tt.ContractError, match="estimate: the store has other spaces"):
        tt.estimate(agent, two_rooms())
    with pytest.raises(tt.ContractError, match="no transitions"):
        tt.estimate(agent, agent.store)
    with pytest.raises(tt.ConfigError, match="gamma"):
        tt.estimate(agent, two_rooms(), gamma=2)
    with pytest.raises(tt.ConfigError, match="expected a function"):
        tt.estimate("agent.tt", two_rooms())
