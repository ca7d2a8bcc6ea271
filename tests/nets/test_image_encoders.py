import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose

import trimtab as tt
from trimtab.config.config import Config
from trimtab.nets.inverted_residual import Depthwise
from trimtab.nets.network import Builder
from trimtab.spaces.problem import Problem


def build(shape, encoder, frames=1):
    problem = Problem(Box(0, 255, shape, np.uint8), Discrete(2), frame_stack=frames)
    parsed = Config(algorithm="dqn", encoder=encoder).encoder
    builder = Builder(problem, parsed, np.random.default_rng(0))
    return builder.network("actor", (), "relu", None).encoder


def test_nature_has_the_weights_of_the_paper():
    encoder = build((84, 84), {"type": "nature", "channel_axis": None}, frames=4)
    shapes = [weight.shape for weight in jax.tree.leaves(encoder) if weight.ndim > 1]
    assert shapes == [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (7 * 7 * 64, 512)]


def test_nature_names_the_smallest_image_that_it_takes():
    nature = tt.encoders.Nature(channel_axis="last", features=2)
    assert build((36, 36, 3), nature).size == 2
    with pytest.raises(tt.ConfigError, match=r"encoder: nature needs 36 sites.*\(35, 36\)"):
        build((35, 36, 3), nature)


def test_the_residual_encoder_ends_in_a_7_by_7_grid_on_atari_frames():
    encoder = build((84, 84), tt.encoders.Residual(channel_axis=None, features=8), frames=4)
    (branch,) = encoder.branches
    assert len(branch.blocks) == 9
    assert branch.dense.weight.shape == (7 * 7 * 64, 8)
    frames = jax.ShapeDtypeStruct((5, 2, 4, 84, 84), np.uint8)
    assert jax.eval_shape(lambda x: encoder((x,)), frames).shape == (5, 2, 8)


@pytest.mark.parametrize("stride", [1, 3])
def test_a_depthwise_layer_is_a_grouped_convolution(stride):
    rng = np.random.default_rng(0)
    layer, x = Depthwise(2, stride, (True, False), rng), rng.normal(size=(2, 7, 5, 2))
    wrapped = np.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)], "wrap").astype(np.float32)
    expected = jax.lax.conv_general_dilated(
        wrapped,
        layer.weight.reshape(3, 3, 1, 2),
        (stride, stride),
        [(0, 0), (1, 1)],
        dimension_numbers=("NXYC", "XYIO", "NXYC"),
        feature_group_count=2,
    )
    assert_allclose(jax.jit(lambda x: layer(x))(x), expected, atol=1e-5)


def test_residual_features_do_not_depend_on_the_rest_of_the_batch():
    small = {"channels": (3, 4), "stride": 2, "blocks": 1, "features": 6}
    encoder = build((2, 7), tt.encoders.Residual(channel_axis="first", **small))
    rng = np.random.default_rng(1)
    # At first the blocks are switched off, and only their shortcuts count.
    encoder = jax.tree.map(lambda w: rng.normal(size=w.shape).astype(np.float32), encoder)
    batch = rng.integers(256, size=(3, 1, 2, 7), dtype=np.uint8)
    features = eqx.filter_jit(encoder)
    first, second = features((batch,)), features((batch[[0, 0, 0]],))
    assert_allclose(first[0], second[0], rtol=1e-5)
    assert not np.allclose(first[1], second[1])


def test_a_residual_stride_is_one_size_or_one_for_each_group():
    with pytest.raises(tt.ConfigError, match="stride: .*each of the 2 groups"):
        tt.encoders.Residual(channel_axis=0, channels=(8, 8))


@pytest.mark.parametrize("kind", ["nature", "residual"])
def test_without_a_dense_layer_the_features_are_the_flattened_map(kind):
    encoder = build((84, 84), {"type": kind, "channel_axis": None, "features": None})
    frames = jax.ShapeDtypeStruct((2, 1, 84, 84), np.uint8)
    assert jax.eval_shape(lambda x: encoder.branches[0].latent((x,)), frames).shape == (2, 7, 7, 64)
    assert jax.eval_shape(lambda x: encoder((x,)), frames).shape == (2, encoder.size) == (2, 3136)
