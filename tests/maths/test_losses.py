from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from trimtab.maths import losses


def floats(*values):
    return np.array(values, np.float32)


def test_huber_is_squared_and_then_linear():
    huber = jax.jit(partial(losses.huber, delta=2.0))
    assert_allclose(huber(floats(0, 1, -2, 5), floats(0, 0, 0, 0)), [0, 0.5, 2, 8])


def test_the_gradient_of_huber_is_the_clipped_error():
    slope = jax.jit(jax.grad(lambda x: losses.huber(x, 0 * x, 2.0).sum()))
    assert_allclose(slope(floats(0, 1, -2, 5)), [0, 1, -2, 2])


def test_td_target():
    assert_allclose(losses.td_target(floats(1, 1), floats(0.9, 0), floats(3, 3)), [3.7, 1], 1e-6)


def test_the_surrogate_caps_gains_and_never_losses():
    ratio, advantage = floats(1.5, 0.5, 1.5, 0.5, 1.1), floats(2, 2, -2, -2, 2)
    loss = jax.jit(losses.clipped_surrogate)(ratio, advantage, 0.2)
    assert_allclose(loss, [-2.4, -1, 3, 1.6, -2.2], 1e-6)


def test_a_value_gains_nothing_beyond_its_clip():
    error = jax.jit(partial(losses.clipped_value_error, clip=0.5))
    assert_allclose(error(floats(0.25, 2, -1), floats(0, 0, 0), floats(2, 2, 2)), [3.0625, 2.25, 9])


@pytest.mark.parametrize(
    "loss",
    [
        losses.squared_error,
        partial(losses.huber, delta=1.0),
        partial(losses.clipped_surrogate, clip=0.2),
        lambda column, flat: losses.td_target(flat, flat, column),
        lambda column, flat: losses.clipped_value_error(column, column, flat, 0.2),
        lambda column, flat: losses.clipped_value_error(flat, column, flat, 0.2),
    ],
)
def test_no_loss_broadcasts(loss):
    with pytest.raises(ValueError, match=r"never broadcast.*\(2, 1\)"):
        loss(floats([1], [3]), floats(1, 3))
