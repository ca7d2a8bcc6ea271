"""Equal agents share their compiled programs, and nothing else."""

import gc
import weakref

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_array_equal
from support.compiling import compilations
from support.networks import weights

import trimtab as tt
from trimtab.engines.simd import engine as simd
from trimtab.engines.xla import program_cache

NUMBER = Box(-np.inf, np.inf, (1,))
SMALL = {"hidden": (), "batch_size": 4, "learning_starts": 2}


def dqn(seed=0, observation=NUMBER, options=None, **settings):
    return tt.Agent(
        tt.DQN(**SMALL | settings), observation, Discrete(2), seed=seed, **options or {}
    )


def trained(agent):
    for step in range(6):
        agent.observe(None, float(agent.act([step / 6])), terminated=True)
    return weights(agent)


def plan(agent):
    return agent._core.model.engine.cache


def test_a_second_agent_compiles_nothing_and_learns_as_if_alone():
    simd._recent.cache_clear()
    with compilations() as events:
        alone = trained(dqn(seed=1, learning_rate=0.1))
    assert events
    simd._recent.cache_clear()
    first = dqn(seed=0, learning_rate=0.5)
    before = trained(first)
    second = dqn(seed=1, learning_rate=0.1)
    with compilations() as events:
        assert_array_equal(trained(second), alone)
    assert not events
    assert_array_equal(weights(first), before)


@pytest.mark.parametrize(
    "change",
    [
        {"tau": 0.5},
        {"huber_delta": 2.0},
        {"max_grad_norm": None},
        {"optimizer": "sgd"},
        {"observation": Box(0, 1, (1,), np.uint8)},
        {"options": {"frame_stack": 2}},
    ],
    ids=str,
)
def test_whatever_a_program_depends_on_keeps_agents_apart(change):
    assert plan(dqn(**change)) is plan(dqn(seed=1, **change)) is not plan(dqn())


def test_encoders_of_one_shape_are_told_apart():
    relu, tanh = (
        dqn(options={"encoder": tt.encoders.MLP(activation=name)}) for name in ("relu", "tanh")
    )
    assert plan(relu) is not plan(tanh)


def test_a_users_module_is_traced_afresh():
    offset = [1.0]

    class Shifted(eqx.Module):
        weight: jax.Array

        def __call__(self, obs):
            return obs * self.weight + offset[0]

    def build():
        return Shifted(np.zeros(2, np.float32))

    assert dqn(critic=build).value([0]) == 1
    offset[0] = 2.0
    assert dqn(critic=build).value([0]) == 2


@pytest.mark.parametrize(("engine", "home"), [("xla", program_cache), ("simd", simd)])
def test_the_cache_is_bounded_and_keeps_no_agent_alive(engine, home):
    agent = dqn(options=(options := {"engine": engine}))
    trained(agent)
    core = agent._core
    parts = [
        weakref.ref(x) for x in (core.ring, core.model, core.model.engine.held.weights["q"].small)
    ]
    kept = weakref.ref(plan(agent))
    del agent, core
    gc.collect()
    assert kept() is not None
    assert [part() for part in parts] == [None] * 3
    for width in range(program_cache.MOST_AGENTS):
        dqn(hidden=width + 1, options=options)
    assert home._recent.cache_info().currsize == program_cache.MOST_AGENTS
    assert plan(dqn(options=options)) is not kept()
