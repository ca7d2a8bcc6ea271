"""CartPole and Pendulum against Gymnasium's, and their array functions against both."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import trimtab.envs  # noqa: F401
from trimtab import ContractError

REFERENCES = {"CartPole": "CartPole-v1", "Pendulum": "Pendulum-v1"}
NAMES = [*REFERENCES, "CartPoleNoVelocity"]


def make(name):
    return gym.make(f"trimtab/{name}-v0").unwrapped


def draw(name, leading):
    """States and actions that reach past every limit, clip and wrap."""
    rng = np.random.default_rng(0)
    if name == "Pendulum":
        return rng.uniform(-1, 1, (*leading, 2)) * [12, 8], rng.uniform(-3, 3, (*leading, 1))
    return rng.uniform(-1, 1, (*leading, 4)) * [2.8, 3, 0.25, 3], rng.integers(2, size=leading)


@pytest.mark.parametrize("name", REFERENCES)
def test_steps_from_equal_states_match_gymnasiums(name):
    env, reference = make(name), gym.make(REFERENCES[name]).unwrapped
    assert env.observation_space == reference.observation_space
    assert env.action_space == reference.action_space
    endings = set()
    for state, action in zip(*draw(name, (500,)), strict=True):
        env.reset()
        reference.reset()
        env.state, reference.state = state.copy(), state.copy()
        ours, theirs = env.step(action), reference.step(action)
        assert_allclose([*env.state, ours[1]], [*reference.state, theirs[1]], rtol=0, atol=1e-12)
        assert_allclose(ours[0], theirs[0], rtol=2e-7)
        assert ours[2:] == theirs[2:]
        endings.add(ours[2])
    assert endings == {False, name == "CartPole"}


@pytest.mark.parametrize("name", REFERENCES)
def test_equal_seeds_give_gymnasiums_episodes(name):
    env, reference = gym.make(f"trimtab/{name}-v0"), gym.make(REFERENCES[name])
    assert_allclose(env.reset(seed=5)[0], reference.reset(seed=5)[0], atol=1e-7)
    for action in draw(name, (250,))[1]:
        ours, theirs = env.step(action), reference.step(action)
        assert_allclose(ours[0], theirs[0], atol=1e-6)
        assert ours[2:] == theirs[2:]
        if ours[2] or ours[3]:
            assert_allclose(env.reset()[0], reference.reset()[0], atol=1e-7)


def test_without_velocity_only_position_and_angle_show():
    full, partial = make("CartPole"), make("CartPoleNoVelocity")
    assert partial.reset(seed=0)[0].tolist() == full.reset(seed=0)[0][[0, 2]].tolist()
    assert partial.step(1)[0].tolist() == full.step(1)[0][[0, 2]].tolist()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("leading", [(), (1,), (5, 4)])
def test_the_array_functions_take_any_leading_axes(name, leading):
    env = make(name)
    states, actions = draw(name, leading)
    after, rewards, terminated = env.dynamics.step(states, actions)
    observations = env.dynamics.observe(after)
    assert rewards.shape == terminated.shape == leading
    assert (observations.dtype, terminated.dtype) == (np.float32, bool)

    uniform = np.random.default_rng(0).random((*leading, env.dynamics.state_size))
    starts = env.dynamics.reset(uniform)
    env.np_random = np.random.default_rng(0)
    for at in np.ndindex(leading):
        env.reset()
        assert_allclose(starts[at], env.state, strict=True)
        env.state = states[at]
        observation, reward, ended, *_ = env.step(actions[at])
        assert_allclose(after[at], env.state, atol=1e-12, strict=True)
        assert_allclose(observations[at], observation, atol=1e-6, strict=True)
        assert (rewards[at], terminated[at]) == (pytest.approx(reward), ended)


@pytest.mark.parametrize("name", REFERENCES)
def test_the_array_functions_broadcast_nothing(name):
    dynamics = make(name).dynamics
    states, actions = draw(name, (3,))
    for wrong in (actions[0], actions[:1], actions[..., None]):
        with pytest.raises(ContractError, match="^action: expected shape"):
            dynamics.step(states, wrong)
    for function in (dynamics.reset, dynamics.observe, lambda state: dynamics.step(state, actions)):
        with pytest.raises(ContractError, match=r"expected shape \(\.\.\., "):
            function(np.zeros((3, 5)))


def test_the_array_functions_compile_under_jax():
    import jax

    dynamics = {name: make(name).dynamics for name in NAMES}

    def run(inputs):
        outputs = {}
        for name, (uniform, state, action) in inputs.items():
            _, reset, step, observe = dynamics[name]
            outputs[name] = (reset(uniform), observe(state), *step(state, action))
        return outputs

    inputs = {}
    for name in NAMES:
        states, actions = draw(name, (3, 5))
        inputs[name] = (states % 1, states, actions)
    compiled = jax.jit(jax.vmap(run))(inputs)
    for ours, expected in zip(*map(jax.tree.leaves, (compiled, run(inputs))), strict=True):
        assert ours.shape == expected.shape
        assert_allclose(np.asarray(ours, float), expected, rtol=1e-4, atol=1e-5)
