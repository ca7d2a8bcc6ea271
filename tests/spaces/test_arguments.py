import numpy as np
import pytest
from support.nests import assert_same, refusal

from trimtab import ContractError
from trimtab.spaces.arguments import (
    flatten_flag,
    read_count,
    read_flag,
    read_ids,
    read_reward,
    read_seed,
)


@pytest.mark.parametrize("reward", [1, 1.0, True, np.float32(1), np.array(1), np.uint8(1)])
def test_one_reward_is_any_real_number(reward):
    assert_same(read_reward(reward, ()), np.float64([1]))


def test_rewards_are_copied_in_c_order():
    reward = np.asfortranarray([[1.0, 2.0], [3.0, 4.0]])
    flat = read_reward(reward, (2, 2))
    reward[:] = 0
    assert flat.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("reward", "leading", "message"),
    [
        (1.0, (3,), "expected shape (3,), one number for each observation, got (). Rewards are"),
        (np.ones((3, 1)), (3,), "got (3, 1). Rewards are never broadcast."),
        (np.ones(3), (2, 3), "expected shape (2, 3)"),
        ([1.0], (), "expected shape (), one number"),
        (np.nan, (), "got nan, which is not finite in float32. Give a failure a finite penalty."),
        ([0, -np.inf], (2,), "got -inf at [1], which is not finite"),
        (1e39, (), "got 1e+39, which is not finite in float32."),
        (1j, (), "expected real numbers, got complex128."),
        (None, (), "expected numbers, got None."),
        ("1", (), "expected numbers, got '1'."),
    ],
)
def test_bad_rewards(reward, leading, message):
    text = refusal(ContractError, read_reward, reward, leading)
    assert text.startswith("reward: ")
    assert message in text


def flags(value, leading):
    return flatten_flag(read_flag(value, "truncated"), leading, "truncated")


def test_a_flag_has_the_leading_shape_or_is_one_for_all():
    assert_same(flags(True, (2, 2)), np.ones(4, bool))
    assert_same(flags(np.False_, ()), np.zeros(1, bool))
    assert_same(flags([[0, 1], [0.0, 0]], (2, 2)), np.array([False, True, False, False]))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ([True], "expected shape (2, 3) or one bool for all, got (1,)."),
        ([True] * 3, "expected shape (2, 3) or one bool for all, got (3,)."),
        (0.5, "expected true or false, got 0.5."),
        (np.nan, "expected true or false, got nan."),
        ({}, "expected numbers, got {}."),
        (None, "expected numbers, got None."),
    ],
)
def test_bad_flags(flag, message):
    assert refusal(ContractError, flags, flag, (2, 3)) == f"truncated: {message}"


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (7, [7]),
        ([], []),
        (range(2), [0, 1]),
        (np.int8([3, -1]), [3, -1]),
        ({2**40}, [2**40]),
        ({5: "a", 1: "b"}.keys(), [5, 1]),
    ],
)
def test_ids(ids, expected):
    assert_same(read_ids(ids), np.int64(expected))


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([4, 2, 4], "4 is there twice. Each stream may appear only once."),
        ([1.0], "expected integers on one axis, got float64 of shape (1,)."),
        ([[1, 2]], "expected integers on one axis, got int64 of shape (1, 2)."),
        ([True, False], "got bool of shape (2,). For a mask, pass np.flatnonzero(mask)."),
        (["a"], "expected numbers, got ['a']."),
    ],
)
def test_bad_ids(ids, message):
    text = refusal(ContractError, read_ids, ids)
    assert text.startswith("ids: ")
    assert text.endswith(message)


def test_counts_and_seeds():
    assert (read_count(1e5, "steps"), read_seed(np.int32(0)), read_seed(None)) == (100_000, 0, None)
    for bad in (0, 1.5, True, np.inf, np.nan, "3", None):
        assert refusal(ContractError, read_count, bad, "steps") == (
            f"steps: expected a whole number of 1 or more, got {bad!r}."
        )
    for bad in (-1, False):
        assert "seed: expected a whole number of 0" in refusal(ContractError, read_seed, bad)
