"""Which engine an agent gets, and that every algorithm learns the same on either."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from numpy.testing import assert_allclose, assert_equal

import trimtab as tt
from trimtab.algorithms.registry import NAMES, find_algorithm
from trimtab.engines.simd import engine as simd
from trimtab.engines.xla import program_cache

SEEN, FORCE, CHOICE = Box(-9, 9, (2,)), Box(-2, 2, (2,)), Discrete(3)
HYBRID, GRID = tt.spaces.Parameterized([FORCE, None]), Box(0, 1, (4, 1))
# Adam's first steps have the gradient's sign alone, which rounding decides where that is near 0.
SMALL = {"hidden": (5,), "optimizer": {"eps": 1e-3}}
REPLAY = SMALL | {"batch_size": 4, "learning_starts": 6}
ROLLOUTS = SMALL | {"rollout_size": 6}
ALGORITHMS = {
    "dqn": (REPLAY | {"atoms": 5, "noisy": True, "dueling": True, "prioritized": True}, CHOICE),
    "pdqn": (REPLAY, HYBRID),
    "ddpg": (REPLAY | {"noise": "ou", "noise_on": "parameters"}, FORCE),
    "td3": (REPLAY | {"gradient_steps": 2}, FORCE),
    "sac": (REPLAY | {"components": 2, "layer_norm": True, "dropout": 0.1}, FORCE),
    "nsac": (REPLAY | {"critic_hidden": 5}, HYBRID),
    "iql": (REPLAY | {"critic_hidden": 5}, FORCE),
    "ppo": (ROLLOUTS | {"batch_size": 4, "epochs": 2}, HYBRID),
    "a2c": (ROLLOUTS | {"activation": "gelu"}, CHOICE),
    "reinforce": (ROLLOUTS | {"squash": True}, FORCE),
}


def played(agent, times):
    frames = np.random.default_rng(0).normal(size=(20, 2)).astype("f4")
    for time in times:
        agent.act(frames[time])
        agent.observe(frames[time + 1], frames[time, 0], truncated=time == 7)
    return agent


def learned(agent):
    return agent.updates, agent.metrics, agent._core.model.state()


def assert_close(got, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-3, atol=1e-4), got, expected)


def test_no_algorithm_with_networks_is_left_out():
    assert set(ALGORITHMS) == {name for name in NAMES if hasattr(find_algorithm(name), "parts")}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_it_learns_on_the_kernels_alone_as_it_does_on_xla(name, monkeypatch):
    settings, action = ALGORITHMS[name]
    algorithm = find_algorithm(name)(**settings)
    theirs = played(tt.Agent(algorithm, SEEN, action, seed=0, engine="xla"), range(12))
    monkeypatch.setattr(program_cache, "compiled", lambda *_, **__: pytest.fail("it fell back"))
    ours = played(tt.Agent(algorithm, SEEN, action, seed=0), range(12))
    assert (ours.engine, theirs.engine) == ("simd", "xla")
    assert ours.updates > 1
    assert_close(learned(ours), learned(theirs))


@pytest.mark.parametrize(("first", "second"), [("xla", "simd"), ("simd", "xla")])
def test_a_checkpoint_goes_on_in_the_other(first, second, tmp_path):
    agent = tt.Agent(tt.TD3(**ALGORITHMS["td3"][0]), SEEN, FORCE, seed=0, engine=first)
    played(agent, range(9)).save(tmp_path / "agent.tt")
    other = tt.Agent.load(tmp_path / "agent.tt", overrides={"engine": second})
    assert (tt.Agent.load(tmp_path / "agent.tt").engine, other.engine) == (first, second)
    assert_equal(other._core.state(), agent._core.state())
    assert_close(*(learned(played(each, range(9, 12))) for each in (agent, other)))


class Sorted(eqx.Module):
    def __call__(self, obs):
        return jnp.sort(obs)


CONV = tt.encoders.Conv(channel_axis="last")


@pytest.mark.parametrize(
    ("settings", "space", "options", "engine"),
    [
        ({"hidden": (256, 256)}, SEEN, {}, "simd"),
        ({"hidden": (257, 256)}, SEEN, {}, "xla"),
        ({"memory": "gru"}, SEEN, {}, "xla"),
        ({}, GRID, {"encoder": CONV}, "xla"),
        ({}, SEEN, {"encoder": Sorted}, "xla"),
        ({}, Dict(own=SEEN, field=Box(0, 1, (99,))), {"shared": "field"}, "xla"),
    ],
)
def test_auto_takes_the_kernels_for_small_dense_networks(settings, space, options, engine):
    assert tt.Agent(tt.DQN(**settings), space, CHOICE, **options).engine == engine


def test_auto_alone_leaves_a_very_wide_call_to_xla(monkeypatch):
    compiled, real, obs = [], program_cache.compiled, np.linspace(-1, 1, 8192).reshape(-1, 2)
    monkeypatch.setattr(
        program_cache, "compiled", lambda *x, **y: compiled.append(1) or real(*x, **y)
    )
    ours, auto = (
        tt.Agent(tt.A2C(hidden=3, rollout_size=4096), SEEN, FORCE, seed=0, engine=x)
        for x in ("simd", "auto")
    )
    expected = ours.act(obs)
    ours.observe(obs, obs[:, 0])
    auto.predict(obs[:2048])
    assert not compiled
    assert_close(auto.act(obs), expected)
    auto.observe(obs, obs[:, 0])
    assert len(compiled) == 2
    assert_close(learned(auto), learned(ours))


def test_asking_for_an_engine_that_cannot_serve_is_refused(monkeypatch):
    with pytest.raises(tt.ConfigError, match=r"engine: .* dense networks only"):
        tt.Agent(tt.DQN(), GRID, CHOICE, encoder=CONV, engine="simd")
    with pytest.raises(tt.ConfigError, match=r"engine: .* no networks"):
        tt.Agent(tt.QLearning(), CHOICE, CHOICE, engine="xla")
    monkeypatch.setattr(simd, "library", lambda: None)
    assert tt.Agent(tt.DQN(), SEEN, CHOICE).engine == "xla"
    with pytest.raises(tt.ConfigError, match="no kernels for this processor"):
        tt.Agent(tt.DQN(), SEEN, CHOICE, engine="simd")


def test_a_fall_back_is_never_silent():
    ours, theirs = (
        tt.Agent(tt.DQN(), SEEN, CHOICE, encoder=Sorted, seed=0, engine=engine)
        for engine in ("simd", "xla")
    )
    with pytest.warns(tt.TrimtabWarning, match="lacks JAX's sort"):
        assert_close(ours.action_values([2, 1]), theirs.action_values([2, 1]))
