import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import play_bandit

import trimtab as tt
from trimtab.config.config import Config
from trimtab.encoders import MLP, Conv, SiteMLP
from trimtab.learning.normalizers import Normalizers
from trimtab.nets import inputs
from trimtab.nets.network import Builder
from trimtab.spaces.padded import PaddedGraph, PaddedSequence
from trimtab.spaces.problem import Problem

TINY = {"channels": (3, 4), "features": 5, "activation": "tanh"}


def grid(*shape):
    return Box(-9, 9, shape)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def encode(space, encoder, *leaves, frames=1):
    """The features of leaves that are given as `[batch, frames, ...]`."""
    problem = Problem(space, Discrete(2), frame_stack=frames)
    parsed = Config(algorithm="ppo", encoder=encoder).encoder
    network = Builder(problem, parsed, np.random.default_rng(0)).network("actor", (), "relu", None)
    obs = Normalizers(problem, observations=False, rewards=False).inputs(list(leaves))
    return np.array(jax.jit(lambda obs: network(obs))(obs))


def test_a_nested_dict_flattens_to_eight_features():
    space = Dict(arm=Dict(pos=grid(3)), goal=grid(2), mode=Discrete(3, start=5))
    features = encode(
        space, None, np.float32([[[1, 2, 3]]]), np.float32([[[4, 5]]]), np.array([[6]])
    )
    assert features.tolist() == [[1, 2, 3, 4, 5, 0, 1, 0]]


def test_how_each_kind_of_leaf_enters():
    space = Dict(
        a=Box(0, 200, (1,), np.uint8),
        b=tt.spaces.Complex((2,)),
        c=MultiDiscrete([2, 3], start=[1, -1]),
        d=MultiBinary(2),
    )
    leaves = np.uint8([50]), np.array([1 + 2j, 3 - 4j]), np.array([2, 1]), np.int8([0, 1])
    features = encode(space, None, *(leaf[None, None] for leaf in leaves))
    assert_allclose(features, [[0.25, 1, 2, 3, -4, 0, 1, 0, 0, 1, 0, 1]])


def test_each_path_has_its_own_encoder_and_the_rest_is_flattened():
    space = Dict(a=grid(2), b=Dict(x=grid(3), y=grid(4)), c=grid(6, 2))
    encoder = {"b": MLP(hidden=7), "c": {"type": "site_mlp", "channel_axis": -1, "hidden": 3}}
    leaves = [noise(1, 1, *shape) for shape in [(2,), (3,), (4,), (6, 2)]]
    features = encode(space, encoder, *leaves)
    assert features.shape == (1, 2 + 7 + 3)
    assert_array_equal(features[0, :2], leaves[0][0, 0])


@pytest.mark.parametrize("sites", [(7,), (6, 5), (4, 5, 6)])
def test_periodic_convolutions_commute_with_shifts(sites):
    field, axes = noise(1, *sites, 2), range(1, len(sites) + 1)
    fields = np.stack([field, *(np.roll(field, 2, axis) for axis in axes), field[:, ::-1]])
    conv = Conv(channel_axis="last", periodic=True, pool="mean", kernel=(3, 2), **TINY)
    first, *shifted, mirrored = encode(grid(*sites, 2), conv, fields)
    assert_allclose(shifted, [first] * len(sites), atol=1e-6)
    assert np.abs(mirrored - first).max() > 1e-3


def test_an_axis_that_is_not_periodic_has_walls():
    field = noise(1, 6, 5)
    fields = np.stack([field, np.roll(field, 2, 1), np.roll(field, 2, 2)])
    conv = Conv(channel_axis=None, periodic=[True, False], pool="mean", **TINY)
    first, along, across = encode(grid(6, 5), conv, fields)
    assert_allclose(along, first, atol=1e-6)
    assert np.abs(across - first).max() > 1e-3


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(Conv, TINY | {"stride": (2, 1), "padding": "valid", "kernel": 2}), (SiteMLP, {"hidden": 4})],
)
def test_channels_may_be_any_axis_or_frames_or_complex_parts(kind, settings):
    field = noise(3, 1, 6, 5, 2)
    expected = encode(grid(6, 5, 2), kind(channel_axis="last", **settings), field)
    for axis, shape in [("first", (2, 6, 5)), (1, (6, 2, 5))]:
        moved = np.moveaxis(field, -1, 2 + shape.index(2))
        found = encode(grid(*shape), kind(channel_axis=axis, **settings), moved)
        assert_allclose(found, expected, atol=1e-5)
    bare = kind(channel_axis=None, **settings)
    frames = np.moveaxis(field[:, 0], -1, 1)
    assert_allclose(encode(grid(6, 5), bare, frames, frames=2), expected, atol=1e-5)
    wave = field[..., 0] + 1j * field[..., 1]
    assert_allclose(encode(tt.spaces.Complex((6, 5)), bare, wave), expected, atol=1e-5)
    assert expected.std(axis=0).max() > 0.01


def test_a_site_mlp_is_the_mean_of_one_mlp_over_the_sites():
    field = noise(1, 1, 3, 4, 2)
    pooled = encode(grid(3, 4, 2), SiteMLP(channel_axis=-1, hidden=(5, 6)), field)
    each = encode(grid(2), MLP(hidden=(5, 6)), field.reshape(12, 1, 2))
    assert_allclose(pooled[0], each.mean(axis=0), atol=1e-6)


def test_a_convolution_learns_a_pattern_wherever_it_lies():
    conv = Conv(channel_axis=None, channels=4, features=8, periodic=True, pool="mean")
    algorithm = tt.A2C(hidden=(), learning_rate=0.03, rollout_size=32, shared_encoder=True)
    agent = tt.Agent(algorithm, Box(0, 255, (6,), np.uint8), Discrete(2), encoder=conv, seed=0)
    # Each holds the same values, and only the second's are neighbours.
    patterns = np.uint8([[255, 0, 0, 255, 0, 0], [255, 255, 0, 0, 0, 0]])
    labels = np.arange(32) % 2
    play_bandit(agent, 200, lambda: patterns[labels], lambda _, action: 1.0 * (action == labels))
    unseen = np.stack([np.roll(patterns, shift, axis=1) for shift in range(1, 6)])
    assert agent.predict(unseen).tolist() == [[0, 1]] * 5


def test_sets_and_graphs_take_a_batch_of_none():
    space = Dict(drops=PaddedSequence(grid(2), 3), mesh=PaddedGraph(grid(2), grid(1), (3, 4)))
    leaves = Problem(space, Discrete(2)).observation.zeros(0, 1)
    assert encode(space, None, *leaves).shape == (0, 2 * 65)


def build(space, encoder, **options):
    return tt.Agent(tt.PPO(hidden=()), space, Discrete(2), encoder=encoder, **options)


def test_a_large_grid_that_is_flattened_earns_one_hint():
    space = Dict(image=grid(64, 64), long=grid(1, 5000), small=grid(8, 8))
    with pytest.warns(tt.TrimtabWarning, match=r'\["image"\] is a grid.*encoders.Conv') as hints:
        build(space, None)
    assert len(hints) == 1
    build(space, {"image": MLP(hidden=[])})


LAST = {"type": "conv", "channel_axis": "last"}


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ({"image": "conv"}, "encoder.image.channel_axis: this setting is required"),
        ({"image": LAST | {"channel_axis": 3}}, r"shape \(4, 4, 2\) has no axis 3"),
        ({"vector": LAST}, "needs 1, 2 or 3 spatial axes"),
        (
            {"image": LAST | {"padding": "valid"}},
            r"layer 2 has a kernel of 3 on a grid of \(2, 2\)",
        ),
        ({"image": LAST | {"kernel": [3, 3, 3]}}, "one for each of the 2 layers"),
        ({"image": LAST | {"periodic": [True] * 3}}, "one for each of the 2 spatial axes"),
        ({"image": LAST | {"periodic": True, "padding": "valid"}}, "padding: it has no effect"),
        (LAST, "covers 2. Name the leaf, as in {'image'"),
        ({"imgae": "mlp"}, "Did you mean 'image'"),
        ({"legal": "mlp"}, "the mask is not an input"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused(encoder, message):
    space = Dict(image=grid(4, 4, 2), vector=grid(3), legal=MultiBinary(2))
    with pytest.raises(tt.ConfigError, match=message):
        build(space, encoder, mask="legal")


def test_a_leaf_takes_one_encoder():
    with pytest.raises(tt.ConfigError, match="'a' already encodes"):
        build(Dict(a=Dict(b=grid(2))), {"a": "mlp", "a/b": "mlp"})


def test_many_leaves_are_joined_as_a_few_are():
    kinds = [
        Box(-1, 1, (2, 3)),
        Discrete(3),
        Box(0, 200, (2,), np.uint8),
        MultiDiscrete([2, 4]),
        Box(0, 1, (0,)),
        tt.spaces.Complex((2,)),
    ]
    leaves = Problem(Tuple(kinds * 3), Discrete(2)).observation.leaves
    dtypes = [np.float32, np.int32, np.uint8, np.int32, np.float32, np.float32] * 3
    rng = np.random.default_rng(0)
    arrays = [
        rng.uniform(0, 2, (4, 5, 2, *inputs.input_shape(leaf))).astype(dtype)
        for leaf, dtype in zip(leaves, dtypes, strict=True)
    ]
    apart = jax.jit(lambda x: list(map(inputs.flat_features, leaves, x)))(arrays)
    joined = jax.jit(lambda x: inputs.joined_features(leaves, x))(arrays)
    np.testing.assert_array_equal(joined, np.concatenate(apart, axis=-1))
