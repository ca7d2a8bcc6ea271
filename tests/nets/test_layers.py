import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from trimtab.maths.random import Random
from trimtab.nets.layers import Hidden, initial_matrix
from trimtab.nets.packing import Packing


def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("rows", "columns", "tolerance"), [(8, 3, 1e-5), (3, 8, 1e-5), (2**18 + 1, 4, 0.05)]
)
def test_first_weights_are_orthogonal_times_the_gain(rows, columns, tolerance):
    matrix = initial_matrix(rng(), rows, columns, 2.0)
    products = matrix.T @ matrix if rows > columns else matrix @ matrix.T
    assert (matrix.shape, matrix.dtype) == ((rows, columns), np.float32)
    assert_allclose(products, 4 * np.eye(min(rows, columns)), atol=tolerance)


def test_dropout_is_for_training_and_keeps_the_mean():
    layers, x = Hidden(1, [4], "relu", rng(), dropout=0.25), np.ones((20_000, 1), np.float32)
    plain, dropped = jax.jit(lambda key: (layers(x), layers(x, Random(key))))(np.arange(2))
    plain, dropped = np.array(plain), np.array(dropped)
    assert_allclose(plain, np.maximum(x @ layers.layers[0].weight, 0))
    assert np.mean(dropped[plain > 0] == 0) == pytest.approx(0.25, abs=0.015)
    assert_allclose(dropped.mean(axis=0), plain[0], rtol=0.02)


def test_layer_norm_standardises_each_sample_before_the_activation():
    layers = Hidden(3, [16], "leaky_relu", rng(), layer_norm=True)
    y = np.array(jax.jit(lambda x: layers(x))(np.float32([[1, 2, 3], [-500, 0, 100]])))
    before = np.where(y < 0, 100 * y, y)
    assert_allclose([before.mean(axis=1), before.std(axis=1)], [[0, 0], [1, 1]], atol=1e-4)


def test_packing_keeps_every_weight_by_name_and_refuses_other_shapes():
    layers = Hidden(256, [128, 2], "relu", rng())
    packing = Packing(layers)
    packed = packing.pack(layers)
    assert (packed.small.shape, len(packed.large)) == ((128 + 256 + 2,), 1)
    named = packing.to_names(packed)
    restored = packing.unpack(packing.from_names(named))
    jax.tree.map(assert_array_equal, restored, layers)
    with pytest.raises(ValueError, match=r"layers.1.bias have shape \(3,\).*ask for \(2,\)"):
        packing.from_names(named | {"layers.1.bias": np.zeros(3)})
