import numpy as np
import pytest
from numpy.testing import assert_allclose

from trimtab.maths.moments import merge, moments_of, no_moments
from trimtab.maths.returns import discounted_sums, generalized_advantage, n_step_return
from trimtab.maths.shapes import bucket


@pytest.mark.parametrize(
    ("reward", "terminated", "valid", "target"),
    [
        pytest.param([1], [0], [1], 10, id="time limit"),
        pytest.param([1], [1], [1], 1, id="termination"),
        pytest.param([1, 2, 99], [0, 0, 1], [1, 1, 0], 10.9, id="cut by a time limit"),
        pytest.param([1, 2, np.nan], [0, 1, 0], [1, 1, 0], 2.8, id="cut by termination"),
        pytest.param([1, 2, 3], [0, 0, 0], [1, 1, 1], 12.52, id="whole"),
    ],
)
def test_n_step_targets_when_the_next_value_is_10(reward, terminated, valid, target):
    total, discount = n_step_return(
        np.array(reward, float), np.array(terminated, bool), np.array(valid, bool), 0.9
    )
    assert total + discount * 10 == pytest.approx(target)


def test_advantages_of_interleaved_streams():
    # Steps 0, 2 and 4 are an episode that terminates. Steps 1 and 3 are one that is cut off.
    advantage = generalized_advantage(
        reward=np.array([1.0, 0, 2, 1, 3]),
        value=np.array([1.0, 2, 2, 4, 4]),
        next_value=np.array([2.0, 4, 4, 10, np.nan]),
        terminated=np.array([0, 0, 0, 0, 1], bool),
        following=np.array([2, 3, 4, -1, -1]),
        gamma=0.5,
        gae_lambda=0.5,
    )
    # The TD errors are 1, 0, 2, 2 and -1.
    assert_allclose(advantage, [1 + 1.75 / 4, 2 / 4, 2 - 1 / 4, 2, -1])


@pytest.mark.parametrize("discount", [0.0, 0.9, 1.0])
def test_sums_by_doubling_equal_a_backward_loop(discount):
    rng = np.random.default_rng(0)
    terms, links = rng.normal(size=300), np.arange(300) + 3
    links[(links >= 300) | (rng.random(300) < 0.03)] = -1
    expected = terms.copy()
    for t in reversed(range(300)):
        expected[t] += discount * expected[links[t]] if links[t] >= 0 else 0
    assert_allclose(discounted_sums(terms, links, discount), expected)


def test_advantages_never_broadcast():
    flat, links = np.zeros(2), np.full(2, -1)
    with pytest.raises(ValueError, match="never broadcast"):
        generalized_advantage(flat, np.zeros((2, 1)), flat, flat > 0, links, 0.9, 0.9)


def test_merged_moments_keep_a_small_signal_on_a_large_offset():
    data = 101325 + 0.001 * np.random.default_rng(0).normal(size=(100, 2))
    moments = no_moments((2,))
    for batch in np.split(data, [1, 2, 30]):
        moments = merge(merge(moments, moments_of(batch)), no_moments((2,)))
    assert moments.samples == 100
    assert_allclose(moments.mean, data.mean(axis=0), rtol=1e-14)
    assert_allclose(moments.variance, data.var(axis=0), rtol=1e-6)


def test_buckets_are_the_next_power_of_two():
    assert [bucket(size) for size in (0, 1, 2, 3, 4, 5, 1024, 1025)] == [
        *(1, 1, 2, 4, 4, 8, 1024, 2048)
    ]
