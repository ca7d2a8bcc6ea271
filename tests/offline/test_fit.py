"""`IQL`, `tt.fit`, and a log's share of each batch."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.networks import weights
from support.plants import JACKET, SENSORS, SMALL, drive, nsac, one_step_log, sensed

import trimtab as tt
from trimtab.learning.optimization import Optimization

A, B, STOP, GO, BAD, GOOD = 0, 1, 0, 1, 0, 1
PUSH = Box(-1, 1, (1,))


def fork():
    """In A, stop pays 0.6, and go leads to B. There, good pays 1. All are logged equally."""
    rows = [(A, STOP, 0.6, True)] * 2
    rows += [(A, GO, 0.0, False), (B, GOOD, 1.0, True), (A, GO, 0.0, False), (B, BAD, 0.0, True)]
    *log, ends = map(np.array, zip(*rows * 4, strict=True))
    return tt.Store.from_arrays(*log, ends, False, convention="action_follows")


@pytest.mark.parametrize(
    ("expectile", "values", "chances"),
    [(0.7, [0.6651, 0.7], [0.5693, 0.9526]), (0.5, [0.5475, 0.5], [0.4219, 0.9526])],
)
def test_iql_finds_the_values_and_the_policy_that_are_worked_by_hand(expectile, values, chances):
    sizes = {"hidden": (8,), "critic_hidden": (8,), "recall": 0}
    settings = tt.IQL(**sizes, expectile=expectile, normalize_advantages=False)
    agent = tt.Agent(settings, Discrete(2), Discrete(2), seed=0)
    tt.fit(agent, fork(), 2000)
    np.testing.assert_allclose(agent.value([A, B]), values, atol=0.015)
    assert agent.value(A, GO) == pytest.approx(0.99 * values[1], abs=0.015)
    drawn = agent.predict(np.tile([A, B], (8000, 1)), sample=True, seed=0)
    np.testing.assert_allclose(drawn.mean(axis=0), chances, atol=0.025)


@pytest.mark.parametrize(
    "algorithm",
    [tt.IQL(hidden=(8,), critic_hidden=(16,)), nsac(critic_hidden=(16,), batch_size=64)],
    ids=["iql", "nsac"],
)
def test_a_fit_beats_its_log_and_keeps_to_it_in_any_units(algorithm):
    """The reward rises with the action, but the log ends at 295."""
    actions, found = np.linspace(285, 295, 64)[:, None], []
    for unit in (2.0**-20, 2.0**20):
        agent = tt.Agent(algorithm, PUSH, Box(280, 340, (1,)), seed=0)
        tt.fit(
            agent,
            one_step_log(0 * actions, actions, unit * (actions[:, 0] - 280)),
            800,
        )
        found.append(agent.predict([0.0]).item())
    assert 290.2 < found[0] < 300
    assert found[1] == pytest.approx(found[0], abs=0.05)


def test_a_fit_reports_no_rate_that_later_updates_would_leave_stale():
    agent = tt.Agent(tt.TD3(hidden=(), critic_learning_rate=1e-4), PUSH, PUSH, seed=0)
    metrics = tt.fit(agent, one_step_log(np.zeros((4, 1)), np.zeros((4, 1)), np.zeros(4)), 1)
    assert [name for name in metrics if name.endswith("rate")] == ["learning_rate"]


def test_fit_is_refused_where_it_cannot_work():
    with pytest.raises(tt.ContractError, match="fit: PPO is on-policy"):
        tt.fit(tt.Agent(tt.PPO(), Discrete(2), Discrete(2)), fork())
    with pytest.raises(tt.ContractError, match="add_store, and no share"):
        tt.fit(tt.Agent(tt.QLearning(), Discrete(2), Discrete(2)), fork())
    with pytest.raises(tt.ConfigError, match="expected an Agent"):
        tt.fit(tt.IQL(), fork())


@pytest.fixture
def batches(monkeypatch):
    seen, run = [], Optimization.run
    monkeypatch.setattr(Optimization, "run", lambda self, *x: seen.append(x[0]) or run(self, *x))
    return seen


def marked_log(size=20):
    """Its rewards are negative, and no online one is."""
    return one_step_log(obs := sensed(0, size), obs["controller"], -np.ones(size))


@pytest.mark.parametrize(
    "extras", [{}, {"prioritized": True, "n_step": 2}], ids=["plain", "extras"]
)
def test_a_log_keeps_its_share_however_much_else_is_evicted(batches, extras):
    agent = tt.Agent(tt.SAC(**SMALL, buffer_size=16, **extras), SENSORS, JACKET, seed=0)
    agent.add_store(marked_log(), share=0.25)
    agent.update(force=True)
    assert (batches.pop().reward < 0).all()
    drive(agent, range(60))
    assert len(batches) == 60
    assert {np.count_nonzero(batch.reward < 0) for batch in batches} == {2}
    assert {batch.reward.size for batch in batches} == {8}
    assert len(agent.store) < 16


def test_a_second_log_joins_the_first(batches):
    agent = tt.Agent(
        tt.SAC(**SMALL | {"batch_size": 64}), SENSORS, JACKET, seed=0, normalize_rewards=False
    )
    agent.add_store(marked_log(), 0.5)
    agent.add_store(one_step_log(obs := sensed(1, 20), obs["controller"], np.full(20, -2)), 1)
    drive(agent, range(1))
    assert set(batches[0].reward.ravel()) == {-1, -2}


def test_a_log_mixes_with_large_shared_leaves():
    space = Dict(own=PUSH, field=Box(0, 9, (80,)))
    agent = tt.Agent(tt.SAC(**SMALL), space, PUSH, seed=0, shared="field", max_change=0.5)
    log = {"own": np.zeros((9, 1)), "field": np.arange(9)[:, None] * np.ones(80)}
    agent.add_store(one_step_log(log, np.zeros((9, 1))), 0.5)
    obs = {"own": np.zeros((3, 1)), "field": np.ones(80)}
    actions = agent.act(obs)
    agent.observe(obs, np.ones(3))
    assert agent.updates == 1
    np.testing.assert_array_equal([each.actions[0] for each in agent.store.episodes()], actions)


def test_the_log_is_in_the_checkpoint_with_the_store(tmp_path):
    agent = tt.Agent(nsac(longest_delay=3), SENSORS, JACKET, seed=0)
    agent.add_store(marked_log(), 0.5)
    drive(agent, range(12))
    agent.save(tmp_path / "agent.tt")
    agent.save(tmp_path / "light.tt", store=False)
    resumed = tt.Agent.load(tmp_path / "agent.tt")
    np.testing.assert_array_equal(drive(resumed, range(12, 30)), drive(agent, range(12, 30)))
    np.testing.assert_array_equal(weights(resumed), weights(agent))
    assert tt.Agent.load(tmp_path / "light.tt")._core.log is None


@pytest.mark.parametrize("share", [0, 1.5, True, "half", np.nan])
def test_an_odd_share_is_refused(share):
    with pytest.raises(tt.ContractError, match="share: expected"):
        tt.Agent(tt.SAC(), SENSORS, JACKET).add_store(marked_log(), share)
