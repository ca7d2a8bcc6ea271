import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from trimtab.maths import choices
from trimtab.maths.random import Random

Q = np.array([[1, 100, 3]] * 3, np.float32)


@jax.jit
def greedy_value(values, scores, legal):
    return choices.pick(values, choices.greedy(scores, legal))


def test_the_greedy_choice_is_the_best_legal_one():
    legal = np.array([[1, 0, 1], [1, 1, 1], [1, 0, 0]], bool)
    assert_allclose(greedy_value(Q, Q, legal), [3, 100, 1])


def test_other_scores_may_choose_the_value_and_the_lowest_index_wins_a_tie():
    scores = np.array([[5, 0, 0], [0, 0, 5], [0, 5, 5]], np.float32)
    assert_allclose(greedy_value(Q, scores, None), [1, 3, 100])


def test_masks_and_choices_never_broadcast():
    with pytest.raises(ValueError, match="never broadcast"):
        choices.greedy(Q, np.ones(3, bool))
    with pytest.raises(ValueError, match="never broadcast"):
        choices.pick(Q, np.zeros((3, 1)))


@jax.jit
def _explore(scores, legal, epsilon):
    return choices.epsilon_greedy(scores, legal, epsilon, Random(jax.numpy.arange(2)))


@pytest.mark.parametrize(
    ("scores", "legal", "epsilon", "shares"),
    [
        ([1, 9, 3, 0], [1, 1, 1, 1], 0.4, [0.1, 0.7, 0.1, 0.1]),
        ([1, 9, 3, 0], [1, 0, 1, 1], 0.3, [0.1, 0, 0.8, 0.1]),
        ([1, 9, 3, 0], [1, 0, 0, 1], 1.0, [0.5, 0, 0, 0.5]),
        ([7, 7, 3, 7], [1, 0, 1, 1], 0.0, [0.5, 0, 0, 0.5]),
    ],
)
def test_epsilon_greedy_shares(scores, legal, epsilon, shares):
    rows = (20_000, 1)
    chosen = _explore(np.tile(np.float32(scores), rows), np.tile(np.bool(legal), rows), epsilon)
    found = np.bincount(chosen, minlength=4) / rows[0]
    assert_allclose(found, shares, atol=0.015)
    assert not found[np.equal(shares, 0)].any()
