"""`cost_limit`."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support.networks import weights
from support.plants import JACKET, SENSORS, SMALL, Cart, drive, one_step_log, sensed

import trimtab as tt
from trimtab.data.windows import n_step

SPACES = Cart.observation_space, Cart.action_space


def ppo(**settings):
    return tt.PPO(hidden=(8,), rollout_size=288, batch_size=96, learning_rate=3e-3, **settings)


def carts(unit=1.0, **options):
    return SyncVectorEnv([lambda: Cart(unit)] * 8, **options)


def test_the_limit_is_met_in_any_units_where_a_free_agent_triples_it():
    results = {}
    for unit, limit in [(1.0, None), (2.0**-20, 5 * 2.0**-20), (2.0**20, 5 * 2.0**20)]:
        agent = tt.Agent(ppo(), *SPACES, seed=0, cost_limit=limit)
        tt.train(agent, carts(unit), 20_000)
        result = tt.evaluate(agent, Cart(unit), 1)
        results[unit] = result.costs[0] / unit, result.mean
    assert results[1.0][0] > 15
    assert results[2.0**20] == pytest.approx(results[2.0**-20], rel=1e-3)
    cost, earned = results[2.0**20]
    assert cost < 5.5
    assert earned > 7  # The most within the limit is 9.3.


def test_a_limit_that_is_never_reached_comes_to_cost_nothing():
    agent = tt.Agent(ppo(), *SPACES, seed=0, cost_limit=1000)
    tt.train(agent, carts(), 6000)
    assert agent.metrics["cost_price"] == 0
    assert 5 < agent.metrics["episode_cost"] < 18


def test_replay_takes_the_present_price_off_each_reward():
    agent = tt.Agent(tt.SAC(learning_starts=99), *SPACES, seed=0, cost_limit=1)
    for cost in (1.0, 2.0, 4.0):
        agent.act([0.5]), agent.observe([0.5], 10.0, cost=cost)
    ring, first = agent._core.ring, np.array([0])
    assert n_step(ring, first, 1, 0.5, price=3.0).reward == [7.0]
    assert n_step(ring, first, 3, 0.5, price=3.0).reward == [7 + 4 / 2 - 2 / 4]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environments_costs_reach_their_own_steps(mode):
    agent = tt.Agent(tt.SAC(learning_starts=999), *SPACES, seed=0, cost_limit=1)
    env = gymnasium.vector.VectorWrapper(carts(3.0, autoreset_mode=mode))
    tt.train(agent, env, 8 * 40 + 3)
    ring = agent._core.ring
    rows = ring.completed()
    np.testing.assert_allclose(ring.extras["cost"][rows, 0], 3 * ring.reward[rows] ** 2, rtol=1e-6)
    result = tt.evaluate(lambda _: 1.0, env, 9)
    np.testing.assert_allclose(result.costs, 3 * (18 - 2 + 1 / 3), rtol=1e-4)
    assert str(result).endswith("cost 49.0")


def test_costs_are_checked_and_are_needed_only_with_a_limit():
    limited, free, plain = (
        tt.Agent(tt.SAC(**SMALL), SENSORS, JACKET, seed=0, cost_limit=x) for x in (1, None, None)
    )
    limited.act(sensed(0))
    for cost, message in [
        (None, "give each step's cost"),
        (np.nan, "cost: got nan"),
        ([1, 2], "cost: expected shape"),
    ]:
        with pytest.raises(tt.ContractError, match=message):
            limited.observe(sensed(1), 0.0, cost=cost)
    limited.observe(sensed(1), 0.0, cost=True)
    assert limited.steps == 1
    for time, action in enumerate(drive(free, range(12), length=99)):
        plain.act(sensed(time)), plain.observe(sensed(time + 1), action.mean() - 280)
    np.testing.assert_array_equal(weights(free), weights(plain))


def test_an_environment_without_costs_is_refused():
    agent = tt.Agent(
        tt.PPO(), gymnasium.make("CartPole-v1").observation_space, Discrete(2), cost_limit=1
    )
    with pytest.raises(tt.ContractError, match=r'info\["cost"\]'):
        tt.train(agent, "CartPole-v1", 5)
    assert tt.evaluate(lambda _: 0, "CartPole-v1", 1).costs is None
    with pytest.raises(tt.ConfigError, match=r"cost_limit.*table"):
        tt.Agent(tt.QLearning(), Discrete(2), Discrete(2), cost_limit=1)


def test_a_log_needs_costs_and_keeps_them(tmp_path):
    agent = tt.Agent(tt.SAC(), *SPACES, cost_limit=1)
    with pytest.raises(tt.ContractError, match="store has no costs"):
        agent.add_store(one_step_log([[0.0], [1.0]], [[0.5], [0.5]]))
    (tmp_path / "log.csv").write_text(
        "obs,action,reward,wear,terminated\n0,,,,0\n0.5,1,2,7,0\n1,0,3,9,1\n"
    )
    options = {"convention": "action_precedes", "columns": {"costs": "wear"}}
    spaces = {"observation_space": SPACES[0], "action_space": SPACES[1]}
    tt.Store.load(tmp_path / "log.csv", **options, **spaces).save(tmp_path / "log.tt")
    agent.add_store(tt.Store.load(tmp_path / "log.tt"))
    assert agent._core.ring.extras["cost"][:2, 0].tolist() == [7, 9]
    with pytest.raises(tt.ContractError, match="fit: a cost_limit"):
        tt.fit(agent, agent.store, 1)


def test_a_limit_may_change_on_loading_but_not_come_or_go(tmp_path):
    tt.Agent(ppo(), *SPACES, cost_limit=1).save(tmp_path / "agent.tt")
    loaded = tt.Agent.load(tmp_path / "agent.tt", overrides={"cost_limit": 2})
    assert loaded._core.model.normalizers.costs.limit == 2
    with pytest.raises(tt.ConfigError, match="cost_limit"):
        tt.Agent.load(tmp_path / "agent.tt", overrides={"cost_limit": None})


def test_episodes_that_never_end_earn_a_warning():
    agent = tt.Agent(tt.PPO(hidden=(), epochs=1), *SPACES, seed=0, cost_limit=1)
    obs, ones = np.zeros((4096, 1), np.float32), np.ones(4096)
    for _ in range(15):
        agent.act(obs), agent.observe(obs, ones, cost=ones)
    agent.act(obs)
    with pytest.warns(tt.TrimtabWarning, match="no episode has ended"):
        agent.observe(obs, ones, cost=ones)
