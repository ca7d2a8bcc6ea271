"""Augmentation, the transition model and noisy layers."""

import itertools

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal

from trimtab.encoders import Conv
from trimtab.maths.random import Random
from trimtab.nets.augmentation import augment
from trimtab.nets.network import Builder
from trimtab.nets.noisy import noise_for, with_noise
from trimtab.nets.transition import TransitionModel, action_features
from trimtab.spaces.problem import Problem

KEY = np.array([1, 2])


def network(space, encoder=None, frames=1):
    problem = Problem(space, Discrete(2), frame_stack=frames)
    return Builder(problem, encoder, np.random.default_rng(0)).network("actor", (), "relu", 2)


def test_each_sample_gets_one_shift_and_one_factor_for_all_its_frames_and_grids():
    space = Dict(
        a=Box(0, 200, (2, 4, 5), np.uint8), b=MultiDiscrete(np.full((4, 5), 99)), c=Box(0, 9, (3,))
    )
    tiny = {"channels": 1, "features": 1, "periodic": [False, True]}
    encoders = {"a": Conv(channel_axis=0, **tiny), "b": Conv(channel_axis=None, **tiny)}
    encoder = network(space, encoders, frames=2).encoder
    image = np.arange(1, 81, dtype=np.uint8).reshape(2, 2, 4, 5)
    sample = image, image[:, 0].astype(np.int32), np.ones((2, 3), np.float32)
    obs = tuple(np.broadcast_to(x, (30, 30, *x.shape)) for x in sample)
    changed = jax.jit(lambda x, key: augment(x, encoder, Random(key), shift=1, intensity=0.1))
    pixels, board, vector = (np.reshape(x, (900, *x.shape[2:])) for x in changed(obs, KEY))

    edged = np.pad(image, [(0, 0), (0, 0), (1, 1), (0, 0)], mode="edge")
    padded = np.pad(edged, [(0, 0), (0, 0), (0, 0), (1, 1)], mode="wrap")
    corners = itertools.product(range(3), repeat=2)
    crops = np.array([padded[..., i : i + 4, j : j + 5] for i, j in corners])
    matches = (board[:, None] == crops[:, :, 0]).all(axis=(2, 3, 4))
    assert (matches.sum(axis=1) == 1).all()
    assert_allclose(matches.mean(axis=0), 1 / 9, atol=0.035)
    factors = (pixels / (crops[matches.argmax(axis=1)] / 200)).reshape(900, -1)
    assert np.ptp(factors, axis=1).max() < 1e-5
    # A normal that is clipped at two deviations keeps 0.96 of its spread.
    assert_allclose([factors.min(), factors.max(), factors.std()], [0.8, 1.2, 0.096], atol=0.007)
    assert (vector == 1).all()


def test_actions_enter_as_one_hots_and_reals():
    code = Problem(Discrete(1), Tuple([Box(0, 4, (1,)), MultiDiscrete([2, 3])])).code
    features = jax.jit(action_features, static_argnums=1)(np.float32([[1, 2, -0.5]]), code.counts)
    assert features.tolist() == [[0, 1, 0, 0, 1, -0.5]]


@pytest.mark.parametrize(
    ("shape", "space", "actions"),
    [((16,), Box(-1, 1, (1,)), [-1, 0.5]), ((3, 4, 5), Discrete(3), [2, 0])],
)
def test_a_rollout_applies_each_action_in_turn(shape, space, actions):
    rng = np.random.default_rng(0)
    model = TransitionModel(shape, Problem(Discrete(1), space).code, rng)
    a, b = actions
    plans = np.float32([[a, a], [a, b], [b, a]])[..., None]
    start = np.broadcast_to(rng.random(shape, np.float32), (3, *shape))

    @jax.jit
    def run(model):
        rolled = model.unroll(start, plans)
        return rolled, model(rolled[:, 0], plans[:, 1])

    rolled, second = map(np.array, run(model))
    assert rolled.shape == (3, 2, *shape)
    assert_allclose(rolled[:, 1], second, atol=1e-6)
    assert_array_equal(rolled[0, 0], rolled[1, 0])
    assert np.abs(rolled[0, 1] - rolled[1, 1]).max() > 0.05
    assert np.abs(rolled[0, 0] - rolled[2, 0]).max() > 0.05


def test_noise_has_the_network_as_its_mean_and_the_papers_spread():
    net, x = network(Box(-9, 9, (4,))), np.float32([1, 2, 2, 0])
    obs = (np.broadcast_to(x, (20_000, 1, 4)),)
    noisy = jax.jit(lambda key: with_noise(net, noise_for(net, 0.5), Random(key))(obs))
    noise = np.asarray(noisy(KEY)) - x @ net.output.weight
    # σ is 0.5 / √4, and the variance of a normal's signed root is E|z|.
    factor = np.sqrt(2 / np.pi)
    assert_allclose(noise.mean(axis=0), 0, atol=0.02)
    assert_allclose(noise.var(axis=0), 0.25**2 * factor * (9 * factor + 1), rtol=0.05)
