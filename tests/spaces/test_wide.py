"""The ways for many small samples give what the plain ways do."""

from unittest.mock import patch

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.nests import assert_same, refusal

import trimtab as tt
from trimtab.learning.normalizers import network_input
from trimtab.maths import choices
from trimtab.maths.moments import moments_of
from trimtab.maths.random import Random
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.reader import Reader
from trimtab.spaces.spec import Spec
from trimtab.spaces.wide import MANY, put

ROWS = MANY + 191  # No whole number of long rows.
VALUES = np.random.default_rng(0).standard_normal((ROWS, 2, 3))


def both_ways(function):
    wide = function()
    with patch("trimtab.spaces.wide.MANY", 10**9), patch("trimtab.maths.choices.MANY", 10**9):
        return wide, function()


@pytest.mark.parametrize("row", [0, 300, ROWS - 1])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_one_bad_value_is_found_wherever_it_lies(row, value):
    reader, values = Reader(Spec(Box(-9, 9, (2, 3), np.float64), "observation")), VALUES.copy()
    values[row, 1, 2] = value
    assert f"at [{row}, 1, 2]" in refusal(tt.ContractError, reader.read, values)


def test_each_entry_is_held_to_its_own_bounds():
    reader = Reader(Spec(Box(np.float32([0, 10, 0]), np.float32([1, 11, 99])), "observation"))
    values = np.tile(np.float32([1, 10, 50]), (ROWS, 1))
    reader.read(values)
    values[5, 0] = 10
    with pytest.warns(tt.TrimtabWarning, match=r"10.0 at \[5, 0\] is outside"):
        reader.read(values)


def test_normalising_and_its_statistics():
    [leaf] = Spec(Box(-np.inf, np.inf, (2, 3), np.float64), "observation").leaves
    values, scaling = 101325 + VALUES / 1000, (9000 * np.abs(VALUES[0]), 101325 + VALUES[1] / 1000)
    assert_same(*both_ways(lambda: network_input(leaf, values[:, None], scaling)))
    wide, plain = both_ways(lambda: moments_of(values))
    assert wide.samples == plain.samples
    np.testing.assert_allclose(wide.mean, plain.mean, rtol=1e-14)
    np.testing.assert_allclose(wide.spread, plain.spread, rtol=1e-9)


def test_decoding_some_columns_of_a_wider_array():
    space = Dict(choice=Discrete(3, start=5), push=Box(np.float32([0, -1]), np.float32([5, 3])))
    output = VALUES.reshape(ROWS, 6).astype(np.float32)
    output[:, 0] = np.arange(ROWS) % 3
    assert_same(*both_ways(lambda: ActionCode(Spec(space, "action")).decode(output[:, :3])))


@pytest.mark.parametrize(
    "values", [VALUES[:, 0], VALUES[:, 0, ::-1], VALUES[:, 1].astype("f4"), VALUES[:, 0, :1]]
)
def test_writing_rows(values):
    ours, plain, slots = np.zeros((2 * ROWS, 3)), np.zeros((2 * ROWS, 3)), np.arange(ROWS)[::-1] * 2
    put(ours, slots, values)
    plain[slots] = values
    assert_same(ours, plain)


def test_choosing_with_ties_and_a_mask():
    scores, legal = VALUES[:, 0].round().astype(np.float32), VALUES[:, 1] > -0.5

    def choose():
        program = jax.jit(lambda x, key: choices.epsilon_greedy(x, legal, 0.3, Random(key)))
        return program(scores, np.float32([1, 2]))

    assert_same(*both_ways(choose))
