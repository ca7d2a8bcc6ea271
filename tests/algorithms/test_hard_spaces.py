"""Actions with one bound or very many entries, and observations that are always 0."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import play_bandit
from support.own_algorithms import PlainGradient, TwinQ
from support.stored import FILES, answers

import trimtab as tt
from trimtab.learning.programs import programs_for
from trimtab.maths.distributions import ActionDistribution, any_action, random_action
from trimtab.maths.random import Random
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Spec

NUMBER = Box(-1, 1, (1,))
ONE_SIDED = Box(np.array([20, -np.inf, 1e9]), np.array([np.inf, -1e4, np.inf]), dtype=np.float64)


def code_of(space):
    return ActionCode(Spec(space, "action"))


@pytest.mark.parametrize("kind", [tt.PPO, tt.A2C, tt.Reinforce, PlainGradient])
def test_an_action_with_one_bound_is_learned_wherever_that_lies(kind):
    best, rate = np.array([22, -10002, 1e9 + 2]), tt.schedules.Linear(start=0.05, end=0, steps=4e4)
    algorithm = kind(hidden=[], learning_rate=rate, rollout_size=256, normalize_advantages=True)
    agent = tt.Agent(algorithm, NUMBER, ONE_SIDED, seed=0)
    play_bandit(agent, 150, lambda: np.zeros((256, 1)), lambda _, a: -abs(a - best).sum(axis=-1))
    assert_allclose(agent.predict([0]), best, rtol=0, atol=0.3)


@pytest.mark.parametrize(
    "space", [ONE_SIDED, Box(0, np.inf, (1,)), Box(1e9, np.inf, (1,)), Box(-np.inf, -3e35, (1,))]
)
def test_the_warm_up_spreads_out_inside_one_bound(space):
    code = code_of(space)
    [actions] = code.decode(np.array(random_action(code, 400, None, Random(jax.numpy.arange(2)))))
    assert all(map(space.contains, actions))
    assert ((actions == space.low) | (actions == space.high)).mean(axis=0).max() < 0.1


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_whole_numbers_with_one_bound_are_counted_from_it_in_steps_of_1(dtype):
    for low, high, code, value in [(20, np.inf, 2, 22), (0, np.inf, 2, 2), (-np.inf, -9, -2, -11)]:
        [action] = code_of(Box(low, high, (), dtype)).decode(np.float32([[code]]))
        assert action == value


def test_an_agent_that_took_the_limit_of_int32_for_a_bound_goes_on_doing_so(tmp_path):
    old = tt.Agent(tt.TD3(hidden=[], centre_actions=False), NUMBER, Box(0, np.inf, (), np.int32))
    old.save(tmp_path / "old.tt")
    assert tt.Agent.load(tmp_path / "old.tt").predict([0]) == 2**30


def test_an_agent_that_counted_from_0_goes_on_doing_so(tmp_path):
    old = tt.Agent.load(FILES / "agent-one-sided.tt")
    old.save(tmp_path / "again.tt")
    assert answers(tt.Agent.load(tmp_path / "again.tt")) == answers(old)
    spaces, path = (old.observation_space, old.action_space), FILES / "agent-one-sided.tt"
    with pytest.raises(tt.ConfigError, match=r"centre_actions: .* trained with False"):
        tt.Agent(tt.PPO(hidden=6), *spaces, weights=path)
    started = tt.Agent(tt.PPO(hidden=6, centre_actions=False), *spaces, weights=path)
    assert_array_equal(started.predict(np.eye(3)), old.predict(np.eye(3)))

    new = tt.Agent(tt.PPO(hidden=[]), NUMBER, ONE_SIDED)
    new.save(tmp_path / "new.tt")
    assert tt.Agent.load(tmp_path / "new.tt").algorithm.centre_actions
    with pytest.raises(tt.ConfigError, match="centre_actions: the stored weights depend"):
        tt.Agent.load(tmp_path / "new.tt", overrides={"centre_actions": False})


@pytest.mark.parametrize("dtype", [np.float16, np.int64])
def test_an_unbounded_action_does_not_overflow_its_dtype(dtype):
    [action] = code_of(Box(-np.inf, np.inf, (2,), dtype)).decode(np.float32([[-1e30, 1e30]]))
    assert np.isfinite(action).all()
    assert action[0, 0] < -6e4 < 6e4 < action[0, 1]


def test_one_wide_entry_among_narrow_ones_pads_none_of_them():
    counts, rng = [2, 40, 3, *[2] * 12], np.random.default_rng(0)
    code, logits = code_of(MultiDiscrete(counts)), rng.normal(size=sum(counts)).astype(np.float32)
    runs = np.split(logits, np.cumsum(counts)[:-1])
    chances = [np.exp(run) / np.exp(run).sum() for run in runs]

    def measure(logits):
        policy = ActionDistribution(code, logits, None, logits[:0], logits[:0])
        legal = any_action(np.arange(len(logits)) > np.array([[0], [1]]), code.counts)
        return policy.mode(), policy.log_prob(policy.mode()), policy.discrete_entropy(), legal

    mode, log_probability, entropy, legal = jax.jit(measure)(logits)
    assert_array_equal(mode, [run.argmax() for run in runs])
    assert_allclose(log_probability, sum(np.log(p.max()) for p in chances), rtol=1e-5)
    assert_allclose(entropy, -sum(p @ np.log(p) for p in chances), rtol=1e-5)
    assert legal.tolist() == [True, False]
    steps = jax.make_jaxpr(measure)(logits).eqns
    assert max(x.aval.size for step in steps for x in step.outvars) <= 2 * sum(counts)


def test_ddpg_reaches_the_bound_on_an_observation_that_is_always_0():
    agent = tt.Agent(tt.DDPG(learning_starts=256, gradient_steps=10), NUMBER, NUMBER, seed=0)
    play_bandit(agent, 70, lambda: np.zeros((16, 1)), lambda _, action: action[:, 0])
    assert agent.predict([0]) == pytest.approx(1, abs=0.01)


GRID = Box(-1, 1, (6, 6))
CONV = tt.encoders.Conv(channel_axis=None, channels=2, features=4)
RESIDUAL = tt.encoders.Residual(channel_axis=None, channels=2, stride=1, blocks=1, features=4)


@pytest.mark.parametrize("encoder", [None, CONV, RESIDUAL, tt.encoders.SiteMLP(channel_axis=None)])
def test_every_encoder_has_a_gradient_on_an_observation_of_zeros(encoder):
    problem, rng = Problem(GRID, Discrete(2)), np.random.default_rng(0)
    programs, weights = programs_for(TwinQ(hidden=4), problem, encoder, rng)

    def value(weights):
        obs, carry = (np.zeros((1, 1, 6, 6), np.float32),), np.zeros((1, 0), np.float32)
        return programs.ask("value", weights, obs, carry)[0].sum()

    slopes = programs.packings["twins"].to_names(jax.jit(jax.grad(value))(weights)["twins"])
    assert all(slope.any() for name, slope in slopes.items() if name.endswith("layers.0.bias"))
    assert any(slope.any() for name, slope in slopes.items() if "encoder" in name) or not encoder


def test_every_product_asks_for_full_precision():
    problem, rng = Problem(GRID, Discrete(2)), np.random.default_rng(0)
    programs, weights = programs_for(tt.DQN(hidden=4, noisy=True), problem, CONV, rng)

    def act(weights, obs):
        carry, now = np.zeros((1, 0), np.float32), {"learning_rate": 0, "epsilon": 0}
        return programs.act(weights, (obs,), carry, "sample", now, Random(jax.numpy.arange(2)))

    steps = jax.make_jaxpr(act)(weights, np.zeros((1, 1, 6, 6), np.float32)).eqns
    products = [step for step in steps if "precision" in step.params]
    assert {step.primitive.name for step in products} == {"dot_general", "conv_general_dilated"}
    assert all("HIGHEST" in str(step.params["precision"]) for step in products)
