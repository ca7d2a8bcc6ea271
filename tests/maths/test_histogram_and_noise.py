import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from trimtab.maths import histogram
from trimtab.maths.noise import correlated_normal, noise_state_size


def test_a_critic_that_fits_its_histogram_has_the_value_as_its_mean():
    values = np.float32([-1e6, -19, -3, -0.01, 0, 0.2, 1, 20])
    wanted = histogram.histogram_of(values)
    assert_allclose(wanted.sum(axis=-1), 1, atol=1e-3)
    logits = jnp.log(wanted + 1e-30) - histogram.with_prior(jnp.zeros(histogram.BINS))
    assert_allclose(histogram.mean_of(logits), values.clip(-20, 20), rtol=1e-3, atol=1e-4)


class Draws:
    normal = np.random.default_rng(0).standard_normal


@pytest.mark.parametrize("steps", [0.0, 8.0])
def test_noise_is_standard_normal_from_the_start_and_as_slow_as_asked(steps):
    state, draws = np.zeros((20_000, noise_state_size(1)), np.float32), []
    for _ in range(5):
        draw, state = correlated_normal(state, jnp.float32(steps), Draws)
        draws.append(draw[:, 0])
    assert_allclose(np.std(draws, axis=1), 1, atol=0.02)
    lags = np.arange(1, 5)
    expected = (np.exp(-lags / steps) + np.exp(-4 * lags / steps)) / 3 if steps else 0
    assert_allclose(np.corrcoef(draws)[0, 1:], expected, atol=0.03)


def test_no_streams_get_no_noise():
    draw, state = correlated_normal(np.zeros((0, noise_state_size(3))), jnp.float32(8), Draws)
    assert (draw.shape, state.shape) == ((0, 3), (0, 6))
