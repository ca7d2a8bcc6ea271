import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, GraphInstance, MultiBinary, MultiDiscrete, Tuple
from support.nests import assert_same, refusal

from trimtab import ContractError, TrimtabWarning
from trimtab.spaces import Complex
from trimtab.spaces.notation import FORTRAN
from trimtab.spaces.padded import PaddedGraph, PaddedSequence
from trimtab.spaces.reader import Reader
from trimtab.spaces.spec import Spec


def box(*shape, dtype=np.float32):
    if np.dtype(dtype).kind == "f":
        return Box(-np.inf, np.inf, shape, dtype)
    return Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def reader(space, **options):
    return Reader(Spec(space, "observation"), **options)


def read(space, value, **options):
    """The value as it is kept, back in its leading shape and structure."""
    reading = reader(space, **options).read(value)
    return Spec(space, "observation").present(reading.arrays, reading.leading)


def refused(space, value, **options):
    return refusal(ContractError, reader(space, **options).read, value)


ABC = Dict(a=box(), b=box(2), c=Discrete(3))
RECORD = {"a": 1.0, "b": [2.0, 3.0], "c": 1}


@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        (box(2), [1, 2], np.float32([1, 2])),
        (box(2), (0.1, True), np.float32([0.1, 1])),
        (box(2), np.float64([0.1, 2]), np.float32([0.1, 2])),
        (box(2), np.array([1, 2], ">f4"), np.float32([1, 2])),
        (box(2), np.array([1.0, 2.0], object), np.float32([1, 2])),
        (box(2), np.ma.array([1.0, 2.0]), np.float32([1, 2])),
        (box(2), [], np.zeros((0, 2), np.float32)),
        (box(), 3, np.array(3, np.float32)),
        (box(2, 2), np.float32([[1, 3], [2, 4]]).T, np.float32([[1, 2], [3, 4]])),
        (box(1, dtype=np.uint8), [255.0], np.uint8([255])),
        (box(1, dtype=np.int64), [2**62 + 1], np.int64([2**62 + 1])),
        (box(1, dtype=np.float64), [101325.001], np.float64([101325.001])),
        (Box(0, 1, (2,), bool), [0, 1], np.array([False, True])),
        (Complex((2,)), [1, 2j], np.complex128([1, 2j])),
        (Complex((1,), np.complex64), np.float64([2]), np.complex64([2])),
        (Discrete(3, start=-1), -1, np.int64(-1)),
        (Discrete(3), np.int64(2), np.int64(2)),
        (Discrete(3), np.uint8(2), np.int64(2)),
        (Discrete(3), 2.0, np.int64(2)),
        (MultiDiscrete([2, 3], start=[5, -1]), [6, -1], np.int64([6, -1])),
        (MultiBinary(2), [True, False], np.int8([1, 0])),
    ],
)
def test_safe_conversions_are_made(space, value, expected):
    assert_same(read(space, value), expected)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (box(3), np.zeros(2), "expected shape (..., 3), got (2,).\nPass an array of the declared"),
        (box(3), 0.0, "expected shape (..., 3), got ()."),
        (box(1), 0.0, "got ().\nThe number of values is right: reshape"),
        (box(2, 3), np.zeros(6), "got (6,).\nThe number of values is right"),
        (box(3), np.zeros((3, 8)), "The axes that count streams must come first"),
        (box(2), [[1, 2], [3]], "this list does not make a regular array."),
        (box(2), ["1", "2"], "expected numbers, got ['1', '2']."),
        (box(2), None, "expected an array, got None. Only the final observation of a terminated"),
        (box(2), {"x": 1}, "expected an array, got a dict with keys ['x']."),
        (box(2), np.ma.array([1.0, 2.0], mask=[0, 1]), "a masked array with hidden values"),
        (box(2), [1, 2j], "expected float32, got complex128. Declare the space as tt.spaces.Comp"),
        (box(2), np.float32([0, np.nan]), "got nan at [1], which is not finite."),
        (box(2), [[0, 0], [-np.inf, 0]], "got -inf at [1, 0], which is not finite."),
        (box(), np.nan, "got nan, which is not finite."),
        (Complex((1,)), [complex(0, np.inf)], "which is not finite"),
        (box(1), [1e39], "got 1e+39 at [0], which overflows float32."),
        (box(1, dtype=np.float16), [70_000], "got 70000 at [0], which overflows float16."),
        (Complex((1,), np.complex64), [1e39j], "which overflows complex64."),
        (box(1, dtype=np.float64), [1e200], "got 1e+200 at [0], which overflows any statistics."),
        (box(1, dtype=np.uint8), [256], "got 256 at [0], which uint8 cannot hold."),
        (box(1, dtype=np.uint8), [-1], "got -1 at [0], which uint8 cannot hold."),
        (box(1, dtype=np.uint8), [0.5], "got 0.5 at [0], which uint8 cannot hold."),
        (box(1, dtype=np.int64), [2.0**63], "which int64 cannot hold."),
        (box(1, dtype=np.int64), [1e300], "which overflows int64."),
        (Box(0, 1, (1,), bool), [2], "got 2 at [0], which bool cannot hold."),
        (Discrete(3), 3, "got 3, outside the range [0, 2] of Discrete(3)."),
        (Discrete(3, start=1), np.int64([1, 0]), "got 0 at [1], outside the range [1, 3] of"),
        (Discrete(3), 1.5, "got 1.5, which int64 cannot hold."),
        (MultiDiscrete([5, 2]), [4, 4], "got 4 at [1], outside the range [0, 1] of MultiDiscrete"),
        (MultiBinary(2), [0, 2], "got 2 at [1], outside the range [0, 1] of MultiBinary(2)."),
        (
            ABC,
            np.zeros(4),
            "expected a dict with keys ['a', 'b', 'c'], got an array of shape (4,).",
        ),
        (ABC, 3, "expected a dict with keys ['a', 'b', 'c'], got an int."),
        (ABC, {"a": 0, "b": [0, 0]}, "lacks the keys ['c']; expected ['a', 'b', 'c'], got ['a', "),
        (ABC, RECORD | {"d": 0}, "has the unknown keys ['d']. Choose from: a, b, c."),
        (
            Dict(Pressure=box()),
            {"presure": 0},
            "has the unknown keys ['presure'] and lacks ['Pressure']. Did you mean 'Pressure'?",
        ),
        (Tuple([box(), box()]), (1, 2, 3), "expected a tuple of 2, got a tuple of 3."),
        (Tuple([box(), box()]), np.zeros(2), "expected a tuple of 2, got an array of shape (2,)."),
    ],
)
def test_a_refusal_says_where_and_why(space, value, message):
    text = refused(space, value)
    assert text.startswith("observation: ")
    assert message in text


def test_reversed_axes_are_recognised():
    space = Dict(sensors=Dict(pressure=box(64, 2)))
    assert refused(space, {"sensors": {"pressure": np.zeros((2, 64))}}) == (
        'observation["sensors"]["pressure"]: expected shape (..., 64, 2), got (2, 64).\n'
        "The axes look reversed: transpose the array, or declare `order: fortran`."
    )


def test_fortran_callers_read_their_own_axis_order_and_base():
    values = np.zeros((2, 3), np.float32)
    values[0, 2] = np.nan
    token = FORTRAN.set(True)
    try:
        assert "got nan at (3, 1)," in refused(box(2, 3), values)
        assert refused(box(2, 3), values.T) == (
            "observation: expected shape (3, 2, ...), got (2, 3).\n"
            "The axes look reversed: transpose the array, or check `order` in the config."
        )
        assert "streams must come last" in refused(box(3), np.zeros((3, 8)))
    finally:
        FORTRAN.reset(token)


@pytest.mark.parametrize(
    ("space", "obs"),
    [(box(2), np.zeros(2)), (Discrete(2), 0), (ABC, RECORD), (Tuple([Discrete(2)] * 3), (0, 0, 0))],
)
def test_the_pair_from_reset_is_recognised(space, obs):
    assert "`obs, info = env.reset()`" in refused(space, (obs, {"seed": 0}))


def test_every_leaf_needs_the_same_leading_axes():
    assert refused(ABC, {"a": np.zeros(4), "b": np.zeros((1, 2)), "c": np.zeros(4)}) == (
        'observation["b"]: expected shape (4, 2), got (1, 2). '
        'Every leaf needs the same leading axes, and observation["a"] has (4,).'
    )


def test_leaves_match_by_path_and_never_by_order():
    space = Dict([("z", box()), ("a", box())])
    expected = {"z": np.array(1, np.float32), "a": np.array(2, np.float32)}
    assert_same(read(space, {"a": 2, "z": 1}), expected)
    assert_same(read(space, {"z": 1, "a": 2}), expected)


def test_records_become_a_leading_axis():
    second = {"c": 2, "a": 4, "b": (5, 6)}
    batch = {"a": np.float32([1, 4]), "b": np.float32([[2, 3], [5, 6]]), "c": np.int64([1, 2])}
    assert_same(read(ABC, [RECORD, second]), batch)
    assert_same(read(ABC, np.array([RECORD, second])), batch)
    assert read(ABC, [[RECORD] * 3] * 2)["b"].shape == (2, 3, 2)
    pair = Tuple([Discrete(4), box()])
    assert_same(read(pair, [(0, 1), (2, 3)]), (np.int64([0, 2]), np.float32([1, 3])))
    assert_same(read(pair, [2, 3]), (np.int64(2), np.array(3, np.float32)))


def test_no_records_are_zero_streams():
    space = Dict(some=box(2), none=box(0))
    expected = {"some": np.zeros((0, 2), np.float32), "none": np.zeros((0, 0), np.float32)}
    assert_same(read(space, []), expected)


def test_a_record_that_lacks_a_key_is_named_and_never_filled():
    assert refused(ABC, [RECORD, {"a": 0, "b": [0, 0]}, RECORD]).startswith(
        "observation, record [1]: lacks the keys ['c']"
    )


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (Dict(a=box(3)), [{"a": 1}, {"a": 2}, {"a": 3}]),
        (Dict(a=box(2)), [[{"a": 1}, {"a": 2}]]),
        (Tuple([box(2), box(2)]), [(1, 2), (3, 4)]),
    ],
)
def test_records_never_stand_for_an_axis_of_the_leaf(space, value):
    assert "in each record of the list, got (). A record is one whole" in refused(space, value)


def test_out_of_bounds_is_accepted_with_one_warning():
    bounded = reader(Box(-1, 1, (2,)))
    with pytest.warns(
        TrimtabWarning, match=r"5.0 at \[1\] is outside its bounds \[-1.0, 1.0\]"
    ) as w:
        assert bounded.read(np.float32([0, 5])).arrays[0].tolist() == [[0, 5]]
    assert w[0].filename == __file__
    assert bounded.read(np.float32([-9, 0])).arrays[0].tolist() == [[-9, 0]]
    assert "not finite" in refusal(ContractError, bounded.read, np.float32([np.inf, 0]))


def test_a_leaf_that_goes_in_unscaled_must_fit_float32():
    space = box(1, dtype=np.float64)
    assert_same(read(space, [1e39]), np.float64([1e39]))
    assert refused(space, [1e39], as_float32=[0]).endswith(
        "overflows the float32 that networks use. Set normalize_observations=True."
    )


def test_optional_leaves_may_be_left_out():
    space = Dict(seen=box(), secret=Dict(level=Discrete(3, start=4)))
    got = read(space, {"seen": [1, 2]}, optional=[0])
    assert_same(got, {"seen": np.float32([1, 2]), "secret": {"level": np.int64([4, 4])}})
    assert "lacks the keys ['seen']" in refused(space, {"secret": {"level": 4}}, optional=[0])


@pytest.mark.parametrize("hole", [None, [np.nan, 0], [0, np.inf], [1e39, 0]])
def test_only_excused_positions_may_be_unusable(hole):
    value = [[1, 2], hole, [5, 6]]
    reading = reader(box(2)).read(value, np.array([False, True, True]))
    assert reading.lost.tolist() == [False, True, False]
    assert reading.arrays[0][[0, 2]].tolist() == [[1, 2], [5, 6]]
    assert np.isfinite(reading.arrays[0]).all()
    live = np.array([True, False, True])
    assert " at [1, " in refusal(ContractError, reader(box(2)).read, value, live)


def test_an_excused_record_may_be_none():
    reading = reader(ABC).read([None, RECORD], np.array([True, False]))
    assert reading.lost.tolist() == [True, False]
    assert [leaf[1].tolist() for leaf in reading.arrays] == [1, [2, 3], 1]


SET, NODES = PaddedSequence(box(1), 2), [[1], [2]]
BARE, WEIGHTED = (PaddedGraph(box(1), edge, (2, 2)) for edge in (None, box()))


@pytest.mark.parametrize(
    ("space", "value"), [(SET, NODES), (BARE, GraphInstance(NODES, None, None))]
)
def test_an_excused_sequence_or_graph_may_be_none(space, value):
    reading = reader(space).read([None, value], np.array([True, False]))
    assert reading.lost.tolist() == [True, False]
    assert [leaf[1].tolist() for leaf in reading.arrays[-2:]] == [2, NODES]


def test_a_graphs_nodes_and_edges_may_be_nests():
    space = PaddedGraph(Dict(x=box(1)), Tuple([box(), box()]), (3, 2))
    graph = read(space, GraphInstance({"x": NODES}, None, None))
    assert (graph["nodes"]["items"]["x"].tolist(), graph["edges"]["count"]) == ([*NODES, [0]], 0)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (SET, np.ma.array(NODES, mask=[0, 1]), "a masked array with hidden values"),
        (SET, {"count": None, "items": NODES}, "count: expected numbers, got None."),
        (SET, [[NODES, NODES], [NODES]], "does not make a regular array"),
        (BARE, GraphInstance(NODES, [7], [[0, 1]]), "its edges have values, and its space has no"),
        (WEIGHTED, GraphInstance(NODES, [7], None), "its parts have [0, 1] items"),
        (BARE, GraphInstance(NODES, None, [[0, 1], [1]]), "expected a sequence of"),
        (BARE, GraphInstance(NODES, None, [["a", "b"]]), "its items are <U1"),
        (BARE, GraphInstance([[1], [2, 3]], None, None), "expected a sequence of"),
        (BARE, [{"a": 1}, GraphInstance(NODES, None, None)], "record [0]: has the unknown keys"),
    ],
)
def test_no_part_of_a_sequence_or_graph_is_dropped(space, value, message):
    assert message in refused(space, value)
