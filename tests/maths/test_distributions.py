import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from numpy.testing import assert_allclose

from trimtab.maths.distributions import (
    ActionDistribution,
    SquashedMixture,
    any_action,
    log_tanh_slope,
)
from trimtab.maths.random import Random
from trimtab.spaces import Parameterized
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.spec import Spec

UNIT_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


def box(size):
    return Box(-1, 1, (size,))


def policy(space, rows=1, logits=0.0, legal=None, mean=0.0, log_sigma=0.0):
    """By default, uniform logits and unit Gaussians at 0."""
    code = ActionCode(Spec(space, "action"))
    flags, reals = (rows, sum(code.counts)), (rows, code.continuous)
    return ActionDistribution(
        code,
        jnp.broadcast_to(jnp.asarray(logits, jnp.float32), flags),
        None if legal is None else np.broadcast_to(np.bool(legal), flags),
        jnp.broadcast_to(jnp.asarray(mean, jnp.float32), reals),
        jnp.asarray(log_sigma, jnp.float32),
    )


def run(function):
    """One compilation, where running it step by step would take one for each operation."""
    return jax.tree.map(np.array, jax.jit(function)())


def test_log_probability_of_a_hybrid_action():
    space = Tuple((Discrete(4), box(1), box(2), box(2)))
    assert_allclose(run(lambda: policy(space).log_prob(jnp.zeros((1, 6)))), [-5.981], atol=1e-3)


def test_log_probability_of_each_parameterised_choice():
    space, raw = Parameterized([None, box(1), box(2), box(2)]), np.zeros((4, 6), np.float32)
    raw[:, 0] = range(4)
    found = run(lambda: policy(space, 4).log_prob(raw))
    assert_allclose(found, [-1.386, -2.305, -3.224, -3.224], atol=1e-3)


def test_only_the_parameters_of_the_choice_made_get_a_gradient():
    ownership = [[1, 1, 0], [0, 1, 1], [0, 0, 0]]
    # The entries before it must not shift the ownership.
    space = Tuple(
        (box(1), Discrete(5), Parameterized.from_ownership(Tuple((Discrete(3), box(3))), ownership))
    )
    raw = np.array([[4, choice, 1, 1, 1, 1] for choice in range(3)], np.float32)
    slope = jax.grad(lambda mean: policy(space, 3, mean=mean).log_prob(raw).sum())
    assert_allclose(run(lambda: slope(jnp.zeros((3, 4)))), np.c_[np.ones(3), ownership])


def test_a_draw_beyond_the_bounds_keeps_its_own_log_probability():
    found = run(lambda: policy(box(1)).log_prob(jnp.full((1, 1), 1.5)))
    assert_allclose(found, [-2.0439], atol=1e-4)


def test_entropy_counts_legal_values_and_parameters_by_their_chance():
    def entropies():
        masked = policy(Parameterized([None, box(1), box(2)]), legal=[1, 0, 1], log_sigma=1.0)
        return masked.discrete_entropy(), masked.gaussian_entropy()

    assert_allclose(run(entropies), [[math.log(2)], [UNIT_ENTROPY + 1]], 1e-6)


def test_the_gradient_of_masked_entropy_is_finite_at_any_weight():
    def bonus(logits):
        return 100 * policy(Discrete(3), logits=logits, legal=[1, 0, 1]).discrete_entropy().sum()

    # With p = sigmoid(x), dH/dx = -x p (1 - p).
    slope = 100 * math.e / (1 + math.e) ** 2
    assert_allclose(run(lambda: jax.grad(bonus)(jnp.array([1.0, 5, 0]))), [-slope, 0, slope], 1e-5)


def test_draws_follow_logits_masks_and_sigma_with_entries_of_unequal_size():
    def draw():
        space = Tuple((MultiDiscrete([2, 4]), box(1)))
        logits, legal = np.log([1, 3, 1, 50, 1, 2]), [1, 1, 1, 0, 1, 1]
        ours = policy(space, 20_000, logits, legal, mean=3.0, log_sigma=math.log(0.5))
        return ours.sample(Random(jnp.arange(2))), ours.mode()[0]

    draws, mode = run(draw)
    pairs = np.bincount((4 * draws[:, 0] + draws[:, 1]).astype(int)) / len(draws)
    assert_allclose(pairs, np.outer([0.25, 0.75], [0.25, 0, 0.25, 0.5]).ravel(), atol=0.015)
    assert not (draws[:, 1] == 1).any()
    assert_allclose([draws[:, 2].mean(), draws[:, 2].std()], [3, 0.5], atol=0.015)
    assert mode.tolist() == [1, 3, 3]


def test_an_action_needs_a_legal_value_for_every_entry():
    legal = np.bool([[1, 0, 0, 0, 1], [1, 1, 0, 0, 0], [0, 0, 1, 1, 1]])
    assert run(lambda: any_action(legal, (2, 3))).tolist() == [True, False, False]


def test_the_slope_of_tanh_stays_finite():
    found = run(lambda: log_tanh_slope(jnp.array([0, 1, -50.0])))
    assert_allclose(found, [0, math.log(1 - math.tanh(1) ** 2), math.log(4) - 100], atol=1e-5)


@pytest.mark.parametrize(
    ("weight", "mean", "sigma"), [([1.0], [0.3], [0.5]), ([0.25, 0.75], [-1, 0.5], [0.2, 0.4])]
)
def test_a_squashed_mixture_agrees_with_its_formula(weight, mean, sigma):
    def draw():
        rows = jnp.ones((20_000, 1, 1))
        mixture = SquashedMixture(
            rows[..., 0] * np.log(weight), rows * np.c_[mean], rows * np.log(np.c_[sigma])
        )
        random = Random(jnp.arange(2))
        return *mixture.draw_each(random), mixture.sample(random), mixture.mode()[0]

    actions, log_density, samples, mode = run(draw)
    scores = (np.arctanh(actions) - mean) / sigma
    density = (np.exp(-(scores**2) / 2) * weight / sigma).sum(axis=-1) / math.sqrt(2 * math.pi)
    assert_allclose(log_density, np.log(density / (1 - actions[..., 0] ** 2)), atol=1e-3)
    assert_allclose(np.arctanh(actions[..., 0]).std(axis=0), sigma, 0.03)
    assert np.arctanh(samples).mean() == pytest.approx(np.dot(weight, mean), abs=0.02)
    assert mode == pytest.approx(math.tanh(mean[-1]))
