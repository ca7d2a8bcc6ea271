import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from support.nests import assert_same, refusal

from trimtab import ConfigError
from trimtab.spaces import Complex, Parameterized
from trimtab.spaces.description import describe_space, parse_space
from trimtab.spaces.padded import Ignored, PaddedGraph, PaddedSequence
from trimtab.spaces.spec import Spec

PAIR, ITEM = Box(-1, 1, (2,)), {"shape": 2, "low": -1, "high": 1}
SPACES = [
    Box(-np.inf, np.inf, (), np.float64),
    Box(0, 1, (0,)),
    Box(np.float32([[-np.inf, 0.1]]), np.float32([[1 / 3, np.inf]])),
    Box(-0.1, 0.1, (2,), np.float16),
    Box(-np.finfo(np.float32).max, np.finfo(np.float32).max, (1,)),
    Box(0, 255, (2, 1, 3), np.uint8),
    Box(np.int64([-(2**63), 0]), np.int64([2**63 - 1, 2**53 + 1]), dtype=np.int64),
    Box(0, 2**64 - 1, (1,), np.uint64),
    Box(0, 1, (3,), bool),
    Complex((), np.complex64),
    Complex((4, 2)),
    Discrete(3, start=-1),
    MultiDiscrete([[2, 3], [4, 5]], np.int32, start=[[0, 1], [-2, 0]]),
    MultiBinary(3),
    MultiBinary([3]),
    MultiBinary([2, 3]),
    Dict([("z", PAIR), ("shape", Dict(type=Tuple([Discrete(2), Tuple([PAIR])])))]),
    Dict({0: PAIR, 7: Discrete(2)}),
    Parameterized([None, PAIR, Box(0, 5, (2, 2), np.float64)]),
    Parameterized.from_ownership(Tuple([Discrete(3, start=1), PAIR]), [[0, 0], [1, 1], [0, 1]]),
    Dict(a=PaddedSequence(PAIR, 3, stack=True), b=PaddedGraph(PAIR, None, (2, 5)), c=Ignored()),
]


@pytest.mark.parametrize("space", SPACES, ids=range(len(SPACES)))
def test_a_description_round_trips_through_strict_json(space):
    back = parse_space(json.loads(json.dumps(describe_space(space), allow_nan=False)))
    assert (type(back), back, repr(back)) == (type(space), space, repr(space))
    # Gymnasium compares bounds only approximately.
    for ours, theirs in zip(Spec(back, "").leaves, Spec(space, "").leaves, strict=True):
        assert_same((ours.low, ours.high), (theirs.low, theirs.high))


@pytest.mark.parametrize(
    ("data", "space"),
    [
        ({"shape": 3}, Box(-np.inf, np.inf, (3,))),
        ({"shape": [], "dtype": "REAL64", "low": "1d-3"}, Box(1e-3, np.inf, (), np.float64)),
        ({"shape": ["1e1"], "dtype": "uint8"}, Box(0, 255, (10,), np.uint8)),
        ({"shape": [1], "dtype": "int8", "low": 0, "high": "inf"}, Box(0, 127, (1,), np.int8)),
        ({"shape": [1], "low": 0, "high": 1e300}, Box(0, np.inf, (1,))),
        ({"shape": [2], "dtype": "logical"}, Box(0, 1, (2,), bool)),
        ({"shape": [64, 32], "dtype": "complex128"}, Complex((64, 32))),
        ({"discrete": 5.0, "start": 1}, Discrete(5, start=1)),
        ({"multi_discrete": [2, 3], "start": 1}, MultiDiscrete([2, 3], start=[1, 1])),
        ({"tuple": [{"multi_binary": 2}, PAIR]}, Tuple([MultiBinary(2), PAIR])),
        ({"parameterized": [None, ITEM]}, Parameterized([None, PAIR])),
        (
            {"multi_discrete": [255], "start": 1, "dtype": "uint8"},
            MultiDiscrete([255], "u1", start=[1]),
        ),
        ({"sequence": ITEM, "max_size": 3}, PaddedSequence(PAIR, 3)),
        ({"graph": ITEM, "max_size": 3}, PaddedGraph(PAIR, None, (3, 24))),
        ({"graph": ITEM, "edges": ITEM, "max_size": [3, 5]}, PaddedGraph(PAIR, PAIR, (3, 5))),
    ],
)
def test_spaces_as_people_write_them(data, space):
    assert parse_space(data) == space


def test_fortran_order_reverses_axes_and_shifts_no_value():
    data = {
        "field": {"shape": [3, 2], "low": [[1, 2], [3, 4], [5, 6]], "high": 9},
        "bits": {"multi_binary": [4, 1]},
        "levels": {"multi_discrete": [[2, 3]], "start": [[0, 1]]},
        "choice": {"discrete": 4},
    }
    assert parse_space({"dict": data}, fortran=True) == Dict(
        field=Box(np.float32([[1, 3, 5], [2, 4, 6]]), 9),
        bits=MultiBinary([1, 4]),
        levels=MultiDiscrete([[2], [3]], start=[[0], [1]]),
        choice=Discrete(4),
    )
    message = refusal(
        ConfigError, parse_space, {"shape": [3, 2], "low": [[0] * 3] * 2}, fortran=True
    )
    assert message == "low: expected one number or shape [3, 2], got shape [2, 3]."


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([3], "expected a space such as {shape: [3]} or {discrete: 5}, got [3]."),
        ({"low": 0}, "a space needs one of the keys shape, discrete, "),
        ({"shap": [3]}, "shap: unknown key. Did you mean 'shape'?"),
        ({"shape": [3], "hihg": 1}, "hihg: unknown key. Did you mean 'high'?"),
        ({"discrete": 3, "low": 0}, "low: unknown key. Choose from: discrete, start, dtype."),
        ({"shape": [-1]}, "shape: expected a list of sizes, got [-1]."),
        ({"shape": [[2, 2]]}, "shape: expected a list of sizes"),
        ({"shape": [1.5]}, "shape: expected whole numbers, got [1.5]."),
        ({"shape": None}, "shape: expected numbers, got None."),
        ({"shape": ["n"]}, "shape: expected a number, got 'n'."),
        (
            {"shape": 1, "dtype": "flaot32"},
            "dtype: unknown dtype 'flaot32'. Did you mean 'float32'?",
        ),
        ({"shape": 1, "low": 2, "high": 1}, "low: must not be above `high`."),
        ({"shape": 1, "low": "nan"}, "low: expected numbers, got 'nan'."),
        ({"shape": 3, "low": [0, 0]}, "low: expected one number or shape [3], got shape [2]."),
        (
            {"shape": 1, "dtype": "uint8", "high": 256},
            "high: uint8 holds whole numbers from 0 to 255",
        ),
        ({"shape": 1, "dtype": "int32", "low": 0.5}, "low: int32 holds whole numbers from"),
        ({"shape": 1, "dtype": "complex64", "low": 0}, "low: a complex space has no bounds."),
        ({"discrete": 0}, "discrete: not a valid space: "),
        (
            {"discrete": [2, 3]},
            "discrete: expected one number, got [2, 3]. For several, use multi_",
        ),
        ({"discrete": True}, "discrete: expected a number, got True."),
        ({"multi_discrete": [300], "dtype": "uint8"}, "dtype: uint8 is too small for [300] values"),
        ({"multi_discrete": [3], "start": -1, "dtype": "uint8"}, "dtype: uint8 is too small"),
        ({"discrete": 200, "start": 100, "dtype": "uint8"}, "dtype: uint8 is too small"),
        *[
            ({"graph": ITEM, "max_size": sizes}, "max_size: expected one number, or [nodes, edges]")
            for sizes in ([50, 300, 7], [], [[50, 300]])
        ],
        ({"sequence": ITEM, "max_size": [5, 3]}, "max_size: expected one number; got [5, 3]."),
        ({"sequence": {"shape": 2**10}, "max_size": 2**24}, "16,777,216 items of Box("),
        ({"sequence": ITEM, "max_size": 5, "stack": "no"}, "stack: expected true or false"),
        ({"graph": ITEM, "max_size": 5, "edges": {}}, "edges: a space needs one of the keys"),
        ({"ignored": False}, "ignored: expected true."),
        ({"dict": [[0, ITEM], [0, ITEM]]}, "dict: a name is there twice in [0, 0]."),
        ({"tuple": {"shape": 1}}, "tuple: expected a list of spaces"),
        ({"dict": [{"shape": 1}]}, "dict: expected `name: space` pairs, got [{'shape': 1}]."),
        ({"dict": {"a": {"tuple": [{"shape": 1}, 5]}}}, "dict.a.tuple.1: expected a space such as"),
    ],
)
def test_mistakes_name_their_key(data, message):
    assert refusal(ConfigError, parse_space, data).startswith(message)
