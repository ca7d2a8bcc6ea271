"""The hash behind every draw in a compiled call. Each limit is about five standard errors."""

import math

import jax
import numpy as np
import pytest

from trimtab.maths.random import Random

N = 2**16
LIMIT = 5 / math.sqrt(N)


@jax.jit
def _draws(key, step):
    random = Random(key, step)
    return [draw((N,)) for draw in (random.uniform, random.uniform, random.normal, random.gumbel)]


def draws(key=(1, 2), step=0):
    return np.array(_draws(np.array(key, np.float32), step), np.float64)


def correlation(x, y):
    return abs(np.corrcoef(x, y)[0, 1])


def distance(samples, cdf):
    """Kolmogorov and Smirnov's, scaled so that above 2 has a chance of under 1 in 1,000."""
    return np.abs(cdf(np.sort(samples)) - (np.arange(N) + 0.5) / N).max() * math.sqrt(N)


@pytest.mark.parametrize("key", [(0, 0), (1, 2), (2**24 - 1, 2**24 - 1)])
def test_each_kind_follows_its_distribution(key):
    uniform, _, normal, gumbel = draws(key)
    assert 0 < uniform.min() < uniform.max() < 1
    assert distance(uniform, lambda x: x) < 2
    assert distance(normal, np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)) < 2
    assert distance(gumbel, lambda x: np.exp(-np.exp(-x))) < 2
    assert np.mean(normal**4) == pytest.approx(3, abs=10 * LIMIT)


@pytest.mark.parametrize("lag", [1, 2, 64, 4096])
def test_entries_of_one_draw_are_independent_in_pairs(lag):
    cells = (16 * draws()[0]).astype(int)
    counts = np.bincount(16 * cells + np.roll(cells, lag), minlength=256)
    chi_square = np.square(counts - N / 256).sum() / (N / 256)
    assert abs(chi_square - 255) < 5 * math.sqrt(2 * 255)


def test_successive_draws_neighbouring_keys_and_steps_are_unrelated():
    first, second, *_ = draws()
    others = [second, draws((2, 2))[0], draws((1, 3))[0], draws(step=1)[0]]
    assert max(correlation(first, other) for other in others) < LIMIT
    assert correlation(draws((1, 3))[0], draws((1, 2), step=1)[0]) < LIMIT


def test_the_first_number_is_uniform_over_keys_and_over_steps():
    first = jax.jit(jax.vmap(lambda key, step: Random(key, step).uniform(())))
    count, zeros = np.arange(N, dtype=np.int32), np.zeros(N, np.int32)
    for keys, steps in [((count, zeros), zeros), ((zeros, count), zeros), ((zeros, zeros), count)]:
        numbers = np.array(first(np.stack(keys, axis=1), steps))
        assert distance(numbers, lambda x: x) < 2
        assert correlation(numbers[1:], numbers[:-1]) < LIMIT


def test_a_key_repeats_its_draws():
    np.testing.assert_array_equal(draws(), draws())


def test_a_key_from_numpy_gives_the_same_draws_and_no_warning():
    found = jax.jit(lambda: Random(np.array([1, 2])).uniform((4,)))()
    np.testing.assert_array_equal(found, draws()[0, :4])
