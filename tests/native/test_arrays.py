"""The Python side's reading and writing of the host's arrays. These need no compiler."""

import ctypes

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from support.host_arrays import Struct, describe, group

from trimtab import ContractError
from trimtab.native.memory import array_at
from trimtab.native.values import Port, write_result
from trimtab.spaces import Complex, Parameterized


def test_any_strides_are_followed_and_none_mean_c_order():
    grid = np.arange(24.0).reshape(2, 3, 4)
    for array in (grid.T, grid[::-1, 1:, ::2], np.broadcast_to(grid[0, 0], (2, 4))):
        np.testing.assert_array_equal(array_at(describe(array).address, "x"), array)
    np.testing.assert_array_equal(array_at(describe(grid, strides=()).address, "x"), grid)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_any_bits_but_zero_are_true(dtype):
    flags = np.array([0, 1, -1, np.iinfo(dtype).min], dtype)
    struct = describe(flags, dtype=ord("b") * 256 + flags.itemsize)
    assert array_at(struct.address, "x").tolist() == [False, True, True, True]


def test_null_and_zeros_are_absent_but_an_empty_array_needs_no_data():
    blank = Struct()
    assert array_at(0, "x") is None
    assert array_at(ctypes.addressof(blank), "x") is None
    assert array_at(describe(np.zeros((0, 3)), data=None).address, "x").shape == (0, 3)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"data": None}, "null pointer"),
        ({"dtype": 0}, "no dtype"),
        ({"dtype": 8}, "8 is not a dtype"),
        ({"rank": 16}, "rank must be from 0 to 15"),
        ({"rank": -1}, "rank must be from 0 to 15"),
        ({"shape": (-2,)}, "negative size"),
        ({"shape": (2**62,)}, "no memory can have the shape"),
        ({"strides": (-(2**62),)}, "no memory can have the shape"),
        ({"strides": (1,)}, "Strides count bytes"),
    ],
)
def test_a_malformed_struct_is_refused(fault, message):
    with pytest.raises(ContractError, match=f"reward: .*{message}"):
        array_at(describe(np.zeros(2), **fault).address, "reward")


def test_a_group_must_name_each_leaf_once_and_not_nest():
    port = Port(Dict(a=Box(0, 1, (2,)), b=Dict(c=Discrete(2))), "observation")
    a, c = describe(np.ones(2), name=b"a"), describe(np.array(1), name=b"b/c")
    value = port.read(group(c, a).address)
    assert (value["a"].tolist(), value["b"]["c"]) == ([1, 1], 1)
    with pytest.raises(ContractError, match="two arrays are named 'a'"):
        port.read(group(a, a).address)
    with pytest.raises(ContractError, match="Groups do not nest"):
        port.read(group(a, group(c)).address)
    with pytest.raises(ContractError, match="expected one array"):
        Port(Discrete(2), "observation").read(group(a).address)


@pytest.mark.parametrize(
    ("space", "fits", "does_not"),
    [
        (Discrete(128), np.int8, np.bool_),
        (Discrete(129), np.uint8, np.int8),
        (Discrete(2, start=-1), np.float32, np.uint64),
        (Discrete(2**24 + 2), np.float64, np.float32),
        (MultiBinary(2), np.bool_, None),
        (Box(-1, 1, (2,), np.float64), np.float32, np.int64),
        (Box(0, 1e5, (2,)), np.complex64, np.float16),
        (Box(-np.inf, np.inf, (2,), np.float64), np.float32, np.bool_),
        (Box(0, np.inf, (2,)), np.float32, np.float16),
        (Complex((2,)), np.complex64, np.float64),
    ],
)
def test_an_output_must_hold_every_value_of_the_space(space, fits, does_not):
    port = Port(space, "action")
    port.check_outputs(port.views(describe(np.zeros(space.shape, fits)).address), ())
    if does_not:
        with pytest.raises(ContractError, match="cannot hold"):
            port.check_outputs(port.views(describe(np.zeros(space.shape, does_not)).address), ())


def test_only_a_single_stream_may_gain_or_lose_its_axis():
    port, wide, flat = Port(Box(0, 9, (2,)), "action"), np.zeros((1, 2)), np.zeros(2)
    port.check_and_write(describe(wide).address, np.array([1.0, 2.0]))
    port.check_and_write(describe(flat).address, np.array([[3.0, 4.0]]))
    assert (wide.tolist(), flat.tolist()) == ([[1, 2]], [3, 4])
    for shape, result in [((3, 2), (2,)), ((1, 2), (3, 2)), ((2, 1), (2,))]:
        with pytest.raises(ContractError, match="expected an array of shape"):
            port.check_and_write(describe(np.zeros(shape)).address, np.ones(result))


def test_strides_in_elements_are_caught_before_they_spoil_an_output():
    with pytest.raises(ContractError, match="Strides count bytes"):
        write_result(describe(np.zeros(3), strides=(1,)).address, "value", np.ones(3))
    with pytest.raises(ContractError, match="overlap"):
        write_result(describe(np.zeros((2, 2)), strides=(8, 8)).address, "value", np.ones((2, 2)))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
def test_a_rounded_action_stays_within_its_bounds(dtype):
    low, high = np.array([0.1, 0.7, -0.3]), np.array([0.3, 0.9, -0.1])
    port, written = Port(Box(low, high, dtype=np.float64), "action"), np.zeros((2, 3), dtype)
    port.check_and_write(describe(written).address, np.array([low, high]))
    assert ((low <= written.real) & (written.real <= high)).all()
    np.testing.assert_allclose(written, [low, high], rtol=np.finfo(dtype).eps)


def test_an_action_is_finite_and_in_bounds_or_is_refused():
    port, half = Port(Box(-np.inf, np.inf, (2,), np.float16), "action"), np.zeros(2, np.float16)
    port.check_and_write(describe(half).address, np.float16([np.inf, -np.inf]))
    assert half.tolist() == [65504, -65504]
    port = Port(Box(0.1, 0.1 + 1e-12, (), np.float64), "action")
    with pytest.raises(ContractError, match="no value between the action's bounds"):
        port.check_and_write(describe(np.zeros((), np.float32)).address, np.array(0.1))


def test_nothing_is_written_unless_all_can_be_and_empty_leaves_may_be_left_out():
    port = Port(Parameterized([None, Box(0, 1, (2,))]), "action")
    action = (np.int64(1), (np.zeros(0), np.array([0.25, 0.5])))
    choice, parameters = np.array(7), np.zeros(2)
    named = describe(choice, name=b"0")
    with pytest.raises(ContractError, match=r"action\[1\]\[1\]"):
        port.check_and_write(group(named, describe(np.zeros(3), name=b"1/1")).address, action)
    assert choice == 7
    port.check_and_write(group(named, describe(parameters, name=b"1/1")).address, action)
    assert (choice, parameters.tolist()) == (1, [0.25, 0.5])
