import jax
import numpy as np
from numpy.testing import assert_allclose

from trimtab.maths.latents import effective_rank, self_predictive, standardized

PREDICTION = np.float32([[3, 0], [0, 2], [-5, 0], [0, 0]])
TARGET = np.float32([[1, 0], [7, 0], [1, 0], [1, 0]])
loss_and_gradients = jax.jit(jax.value_and_grad(self_predictive, (0, 1)))


def test_the_loss_is_two_less_twice_the_cosine_averaged_over_all_steps():
    # Alike, at right angles, opposite, and a zero vector.
    for step, distance in enumerate([0, 2, 4, 1]):
        loss, _ = loss_and_gradients(PREDICTION, TARGET, np.arange(4) == step)
        assert_allclose(loss, distance / 4, atol=1e-6)


def test_no_gradient_reaches_the_target_or_a_masked_step():
    _, (prediction, target) = loss_and_gradients(PREDICTION, TARGET, np.arange(4) != 1)
    assert np.isfinite(prediction).all()
    assert not np.any(target)
    assert not np.any(prediction[1])
    _, (prediction, _) = loss_and_gradients(PREDICTION, TARGET, np.arange(4) == 1)
    assert_allclose(prediction[1], [-0.25, 0], atol=1e-6)


def test_standardising_removes_a_background_and_counts_only_valid_samples():
    latents, valid = np.float32([[50, 7], [54, 7], [999, 0]]), np.array([True, True, False])
    assert_allclose(standardized(latents, valid)[:2], [[-(2**0.5), 0], [2**0.5, 0]], atol=1e-5)


def test_the_effective_rank_is_the_same_on_the_host_and_when_traced():
    cross = np.float32([[2, 0], [-2, 0], [0, 1], [0, -1]])  # Variances of 4 to 1.
    for rank in (effective_rank, jax.jit(effective_rank)):
        found = [rank(x) for x in (cross + 9, np.tile(cross, 3), np.full((3, 5), 0.1, "f4"))]
        assert_allclose(found, [25 / 17, 25 / 17, 0], atol=1e-5)
