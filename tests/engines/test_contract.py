"""What every `Engine` must do. A new one joins `ENGINES`, and is compared with the plain one."""

import dataclasses

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from numpy.testing import assert_allclose, assert_equal
from support.interrupts import Cut
from support.networks import UNSCALED
from support.plain_engine import PlainEngine

import trimtab as tt
from trimtab import undo
from trimtab.algorithms.interface import Transitions
from trimtab.engines.simd.engine import SimdEngine
from trimtab.engines.xla.engine import XlaEngine
from trimtab.learning.programs import programs_for
from trimtab.spaces.problem import Problem

ENGINES = {"xla": XlaEngine, "simd": SimdEngine, "plain": PlainEngine}
SEEN, FORCE, CHOICE = Box(-9, 9, (2,)), Box(-2, 2, (1,)), Discrete(3)
SMALL = {"hidden": (4,), "batch_size": 4}
REPLAY = SMALL | {"learning_starts": 4}
TD3 = tt.TD3(**REPLAY)
NOW = TD3.at(0) | {"warm_up": 0.0}
ALGORITHMS = {
    "dqn": (tt.DQN(**REPLAY, prioritized=True), CHOICE),
    "pdqn": (tt.PDQN(**REPLAY), tt.spaces.Parameterized([FORCE, FORCE])),
    "td3": (TD3, FORCE),
    "sac": (tt.SAC(**REPLAY, gradient_steps=2), FORCE),
    "ppo": (tt.PPO(**SMALL, rollout_size=6, epochs=2), Tuple([CHOICE, FORCE])),
    "a2c": (tt.A2C(hidden=(), rollout_size=6, memory="gru", memory_size=2), CHOICE),
}


def seeded():
    return np.random.default_rng(0)


@pytest.fixture(params=ENGINES)
def build(request):
    problem = Problem(SEEN, FORCE)
    return lambda: ENGINES[request.param](*programs_for(TD3, problem, None, seeded()), "cpu")


def inputs(*leading):
    return (seeded().normal(size=(*leading, 1, 2)).astype("f4"),), np.zeros((leading[0], 0), "f4")


def stacked(count=3):
    (obs,), _ = inputs(count, 4)
    ones = np.ones((count, 4), "f4")
    return Transitions((obs,), obs[..., 0, :1] / 4, obs[..., 0, 1], ones / 2, (-obs,), ones)


def everything(engine):
    return engine.weights(), engine.state()


def assert_close(got, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-3, atol=1e-5), got, expected)


def test_only_numpy_comes_out_and_the_caller_may_change_it(build):
    engine = build()
    tally = engine.update(stacked(), 3, NOW, 0, seeded(), True)
    answers = (
        engine.act(*inputs(5), "greedy", NOW, seeded(), False),
        engine.ask("value", *inputs(5)),
    )
    before, given = everything(engine), everything(engine)
    assert {type(x) for x in jax.tree.leaves([answers, given, tally.errors])} == {np.ndarray}
    for array in jax.tree.leaves(given):
        array[...] = 7
    assert_equal(everything(engine), before)


def test_a_row_gets_the_same_answer_in_any_batch(build):
    engine, ((obs,), carry) = build(), inputs(5)
    for size in (1, 3):
        whole, part = (((obs[:n],), carry[:n]) for n in (5, size))
        assert_close(engine.ask("value", *part)[0], engine.ask("value", *whole)[0][:size])
        chosen = [engine.act(*x, "greedy", NOW, seeded(), False).action[0] for x in (part, whole)]
        assert_close(chosen[0], chosen[1][:size])


def test_a_step_in_two_halves_is_the_whole_step(build):
    whole, halves = build(), build()
    expected = whole.update(stacked(), 1, NOW, 1, seeded(), True)
    sums, errors = halves.gradients(jax.tree.map(lambda x: x[0], stacked()), NOW, 1, seeded())
    assert_close(halves.apply(sums, NOW, 1)[:4], expected[:4])
    assert_close(errors, expected.errors[0])
    assert_close(everything(halves), everything(whole))


def test_the_turn_decides_what_is_due(build):
    for turn, actor_moves in [(0, False), (1, True), (2**30 + 1, True)]:
        engine = build()
        before = engine.weights()
        engine.update(stacked(), 1, NOW, turn, seeded(), True)
        moved = jax.tree.map(lambda a, b: (a != b).any(), before, engine.weights())
        assert any(moved["critics"].values())
        assert any(moved["actor"].values()) == actor_moves


@pytest.mark.parametrize(("bad", "counts"), [([0], (2, 1, 0)), ([1, 2], (1, 2, 2))])
def test_a_step_that_is_not_finite_is_skipped_and_counted(build, bad, counts):
    engine, batches = build(), stacked()
    batches.reward[bad] = np.nan
    tally = engine.update(
        dataclasses.replace(batches, obs=stacked().obs), 3, NOW, 0, seeded(), True
    )
    assert tally[:3] == counts
    assert len(tally.sums) == 2 * len(engine.metric_names)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves([everything(engine), tally.sums]))


def test_an_output_that_is_not_finite_is_refused_and_draws_nothing(build):
    engine, rng = build(), seeded()
    engine.restore(jax.tree.map(lambda x: np.full_like(x, np.nan), engine.weights()))
    with pytest.raises(tt.ContractError, match="non-finite"):
        engine.act(*inputs(1), "explore", NOW, rng, False)
    assert rng.random() == seeded().random()


@pytest.mark.parametrize("other", ENGINES)
def test_its_state_goes_on_in_any_engine(build, other):
    first, second = (
        build(),
        ENGINES[other](*programs_for(TD3, Problem(SEEN, FORCE), None, seeded()), "cpu"),
    )
    first.update(stacked(), 3, NOW, 0, seeded(), True)
    second.restore(*everything(first))
    assert_equal(everything(second), everything(first))
    for engine in (first, second):
        engine.update(stacked(), 3, NOW, 3, seeded(), True)
    assert_close(everything(second), everything(first))


def test_weights_that_do_not_fit_are_refused(build):
    engine = build()
    with pytest.raises(ValueError, match="no weights for the critics"):
        engine.restore({"actor": engine.weights()["actor"]})
    with pytest.raises(ValueError, match="have shape"):
        engine.restore(jax.tree.map(lambda x: x[None], engine.weights()))


def test_a_frozen_copy_and_a_failed_call_keep_the_weights_that_were(build):
    engine = build()
    before, frozen = everything(engine), engine.frozen()

    def train_and_fail():
        for turn in (0, 3):
            engine.update(stacked(), 3, NOW, turn, seeded(), True)
        assert_equal(frozen.weights(), {"actor": before[0]["actor"]})
        raise Cut

    with pytest.raises(Cut):
        undo.Calls([engine]).run(train_and_fail)
    assert_equal(everything(engine), before)


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("engine", [name for name in ENGINES if name != "plain"])
def test_an_agent_learns_on_it_as_on_the_plain_one(engine, name, monkeypatch):
    def trained(kind):
        monkeypatch.setattr("trimtab.engines.xla.engine.XlaEngine", kind)
        algorithm, action = ALGORITHMS[name]
        agent = tt.Agent(algorithm, SEEN, action, seed=0, engine="xla", **UNSCALED)
        assert type(agent._core.model.engine) is kind
        frames = seeded().normal(size=(13, 2)).astype("f4")
        for time in range(12):
            agent.act(frames[time])
            agent.observe(frames[time + 1], frames[time, 0], truncated=time == 7)
        assert agent.updates > 1
        return agent.updates, agent.metrics, agent._core.model.state()

    assert_close(trained(ENGINES[engine]), trained(PlainEngine))
