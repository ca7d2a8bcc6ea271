"""Trimtab's own spaces, compiled specs, roles of leaves and action codes."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from support.nests import assert_same, each, refusal, sample

from trimtab import ConfigError
from trimtab.spaces import Complex, Parameterized
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.problem import Problem
from trimtab.spaces.reader import Reader
from trimtab.spaces.spec import Spec

UNIT, PAIR = Box(-1, 1, (1,)), Box(-1, 1, (2,))
NESTED = Dict(arm=Dict(pos=Box(-1, 1, (3,))), goal=PAIR, mode=Discrete(3))


def test_complex_is_a_gymnasium_space():
    space = Complex((2, 3), np.complex64, seed=0)
    draws = [space.sample(), space.sample()]
    assert draws[0].dtype == np.complex64
    assert draws[0].imag.any()
    assert draws[0] in space
    assert draws[0].T not in space
    assert space == Complex([2, 3], "complex64") != Complex((2, 3))
    batch = concatenate(space, draws, create_empty_array(space, 2))
    assert_same(list(iterate(batch_space(space, 2), batch)), draws)


def test_a_parameterized_action_holds_every_choice():
    space = Parameterized([None, UNIT, PAIR], seed=0)
    choice, parameters = space.sample()
    assert choice in range(3)
    assert [part.shape for part in parameters] == [(0,), (1,), (2,)]
    assert space.ownership.tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 1]]
    assert space != Parameterized([UNIT, None, PAIR])


OWNED = Tuple([Discrete(2), PAIR])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Complex((2,), np.float32), "takes complex64 or complex128, got float32."),
        (lambda: Complex((-1,)), "a shape holds whole sizes of 0 or more, got (-1,)."),
        (lambda: Complex(3), "a shape holds whole sizes of 0 or more, got 3."),
        (lambda: Parameterized([]), "takes a Box or None for each choice, got []."),
        (lambda: Parameterized(PAIR), "for each choice, got Box("),
        (lambda: Parameterized([Discrete(2)]), "for each choice, got [Discrete(2)]."),
        (lambda: Parameterized.from_ownership(PAIR, [[1]]), "takes a Tuple(Discrete, Box), got"),
        (lambda: Parameterized.from_ownership(OWNED, [[1, 1]]), "parameters, (2, 2); got (1, 2)."),
        (lambda: Parameterized.from_ownership(OWNED, [[1, 2], [0, 0]]), "holds only 0 and 1"),
        (
            lambda: Parameterized.from_ownership(OWNED, [[1, 0], [1, 0]]),
            "parameter 1 belongs to no",
        ),
        (lambda: Spec(Dict(a=Text(3)), "action"), 'action["a"]: Text(1, 3'),
        (lambda: Spec((4,), "action"), "action: (4,) is not a space that Trimtab takes. Use Box"),
        (lambda: Spec(Dict(), "action"), "the action space is empty"),
        (lambda: Spec(Dict({1.5: UNIT}), "action"), "keys must be text or integers, got 1.5."),
        (lambda: Spec(Dict({"a/b": UNIT, "a": Dict(b=UNIT)}), "action"), "have the path 'a/b'."),
        (lambda: Spec(Dict({"a/": UNIT, "a": UNIT}), "action"), "have the path 'a'."),
        (lambda: Problem(UNIT, Box(0, 1, (0,))), "the action space holds no values"),
    ],
)
def test_spaces_that_cannot_work(build, message):
    assert message in refusal(ConfigError, build)


def test_leaves_are_named_by_path():
    spec = Spec(NESTED, "observation")
    assert [leaf.name for leaf in spec.leaves] == ["arm/pos", "goal", "mode"]
    assert (spec.select("arm"), spec.select("mode"), spec.nbytes) == ([0], [2], 28)


@pytest.mark.parametrize(
    ("ours", "theirs", "fits"),
    [
        (PAIR, Box(-5, 5, (2,), np.float64), True),
        (PAIR, UNIT, False),
        (Box(0, 255, (2,), np.uint8), Box(0, 255, (2,), np.int64), False),
        (Discrete(3), Discrete(3, start=1), False),
        (Dict(a=UNIT), Dict(b=UNIT), False),
        (Dict([("b", UNIT), ("a", PAIR)]), Dict([("a", PAIR), ("b", UNIT)]), True),
    ],
)
def test_which_spaces_stand_for_each_other(ours, theirs, fits):
    assert (Spec(ours, "action").mismatch(Spec(theirs, "action")) is None) == fits


ROLES = Dict(legal=MultiBinary(3), seen=PAIR, secret=Dict(a=UNIT, b=UNIT))


def test_roles_of_leaves():
    problem = Problem(ROLES, Discrete(3), mask="legal", critic_only=["secret"])
    names = [leaf.name for leaf in problem.observation.leaves]
    assert names[problem.mask] == "legal"
    assert [names[i] for i in problem.actor_inputs] == ["seen"]
    assert [names[i] for i in problem.critic_inputs] == ["secret/a", "secret/b", "seen"]


@pytest.mark.parametrize(
    ("observation", "action", "roles", "message"),
    [
        (ROLES, Discrete(3), {"mask": "legl"}, "mask: the observation has no leaf 'legl'. Did you"),
        (PAIR, Discrete(3), {"mask": "legal"}, "no leaf 'legal'. It is not a Dict or Tuple."),
        (ROLES, Discrete(4), {"mask": "legal"}, 'mask: observation["legal"] must hold 4 flags'),
        (ROLES, PAIR, {"mask": "legal"}, "mask: a mask needs discrete actions"),
        (ROLES, Discrete(3), {"mask": "secret"}, "mask: 'secret' holds several leaves."),
        (ROLES, Discrete(3), {"mask": "legal", "critic_only": ["legal"]}, "actor needs the mask"),
        (ROLES, PAIR, {"critic_only": ["secret/c"]}, "critic_only: the observation has no leaf"),
        (ROLES, PAIR, {"critic_only": list(ROLES)}, "critic_only: this leaves the actor nothing"),
    ],
)
def test_roles_that_cannot_work(observation, action, roles, message):
    assert message in refusal(ConfigError, Problem, observation, action, **roles)


def code_of(space):
    return ActionCode(Spec(space, "action"))


def test_a_code_counts_choices_from_zero_and_scales_bounded_reals():
    code = code_of(Tuple([Box(0, 10, (1,)), Discrete(3, start=-1), Box(0, np.inf, (1,))]))
    leaves = [np.float32([[7.5]]), np.int64([-1]), np.float32([[40]])]
    assert code.encode(leaves).tolist() == [[0, 0.5, 40]]
    assert_same(code.decode(np.float32([[0, 0.5, 40]])), leaves)
    assert [x.item() for x in code.decode(np.float32([[2, 1.5, -3]]))] == [10, 1, 0]
    assert code.first_unbounded() == "action[2] dimension [0]"


@pytest.mark.parametrize("leading", [(), (3,), (2, 0), (2, 3)])
def test_every_kind_of_action_survives_its_code(leading):
    space = Dict(
        scalar=Box(-2, 3, (), np.float64),
        grid=Box(0, 255, (2, 2), np.uint8),
        fixed=Box(np.float32([1, 0]), np.float32([1, 2])),
        switch=Box(0, 1, (2,), bool),
        wave=Complex((2,)),
        choices=Tuple([MultiDiscrete([[2, 3]], start=[[5, -4]]), MultiBinary((1, 2))]),
        move=Parameterized([None, PAIR]),
        seed=0,
    )
    code, action = code_of(space), sample(space, leading)
    reading = Reader(code.spec).read(action)
    back = code.spec.present(code.decode(code.encode(reading.arrays)), leading)

    def check(got, expected):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert np.allclose(got, expected, rtol=0, atol=1e-6)

    each(check, back, action)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_decoded_actions_stay_inside_awkward_bounds(dtype):
    space = Box(np.array([0.1, -1 / 3], dtype), np.array([0.7, 1e-3], dtype), dtype=dtype)
    (actions,) = code_of(space).decode(np.float32([[-1, -1], [1, 1], [9, -9]]))
    assert all(action in space for action in actions)


def test_the_largest_float_is_no_bound():
    largest = np.finfo(np.float32).max
    space = Box(np.float32([[-1, -largest]]), np.float32([[1, largest]]))
    assert code_of(space).first_unbounded() == "action dimension [0, 1]"


def test_ownership_is_found_inside_a_nest():
    space = Dict(a=PAIR, b=Discrete(2), c=Parameterized([None, UNIT, PAIR]))
    (ownership,) = code_of(space).ownerships
    assert (ownership.choice, ownership.parameters) == (1, slice(2, 5))
