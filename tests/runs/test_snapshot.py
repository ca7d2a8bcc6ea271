import ctypes
import enum
import json
import math
import random
import sys
import threading
from collections import OrderedDict, defaultdict, deque, namedtuple
from ctypes import pythonapi
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.utils.env_checker import data_equivalence

import trimtab  # noqa: F401
from trimtab.envs.adapters.parallel import make_parallel
from trimtab.jobs.snapshot import UnrestorableError, capture, restore

Point = namedtuple("Point", "x y")
Phase = enum.Enum("Phase", "COLD HOT")


@dataclass(slots=True)
class Particle:
    speed: float


class Rig:
    """Offers all its attributes as its state."""

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def step(self):
        return self.count

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


def carried(old, new):
    restore(new, capture(old))
    return new


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in gym.registry if name.startswith("trimtab/")),
        *("Acrobot-v1", "Blackjack-v1", "FrozenLake-v1", "Pendulum-v1", "Ant-v5"),
    ],
)
def test_a_new_environment_goes_on_as_the_old_one_does(name):
    if package := {"Ant-v5": "mujoco", "trimtab/Atari100k-v0": "ale_py"}.get(name):
        pytest.importorskip(package)
    old, new = gym.make(name), gym.make(name)
    old.reset(seed=1)
    new.reset(seed=2)
    old.action_space.seed(0)
    actions = [old.action_space.sample() for _ in range(60)]

    def play(env, actions):
        steps = []
        for action in actions:
            steps.append(env.step(action)[:4])
            if any(steps[-1][2:]):
                env.reset()
        return steps

    play(old, actions[:17])
    carried(old, new)
    assert data_equivalence(tuple(play(new, actions)), tuple(play(old, actions)), exact=True)


def test_so_does_a_pettingzoo_one():
    pytest.importorskip("mpe2")
    old, new = (make_parallel("mpe2.simple_spread_v4") for _ in range(2))
    old.reset(seed=1)
    new.reset(seed=2)
    old.step(actions := dict.fromkeys(old.agents, 1))
    carried(old, new)
    assert data_equivalence(new.step(actions)[:2], old.step(actions)[:2], exact=True)
    assert data_equivalence(new.reset()[0], old.reset()[0], exact=True)


def test_plain_values_keep_their_types():
    values = [
        *(None, True, 2**80, -0.0, math.inf, 1j, "é\0", b"\xff", range(1, 9, 2), slice(2, None)),
        *(np.float32(0.1), np.int8(3), np.dtype("c8"), Path("a/b"), {1, 2}, frozenset("a")),
        *(Point(1, [2]), Phase.HOT, deque([1], 3), OrderedDict(a=1), {(1, 2): "$array"}),
        *(Particle(2.5), SimpleNamespace(a=1), np.zeros(2, "f4, i2"), np.array([[], 1], object)),
        *(np.array(3), np.zeros((0, 2)), defaultdict(list, a=[1])),
    ]
    new = carried(Rig(values=values), Rig(empty=defaultdict(list)))
    assert repr(new.values) == repr(values)


def test_what_was_shared_is_shared_and_what_belongs_to_a_module_is_unharmed():
    constant, field = np.zeros((2, 3)), np.arange(6.0).reshape(3, 2).copy("F")
    old = Rig(field=field, again=field, inner=field[::-1, 1], particle=Particle(1), count=7)
    old.myself, old.call = [old], partial(old.step)
    new = Rig(field=constant, particle=(usual := Particle(0)), count=0)
    carried(old, new)
    assert new.field.flags.f_contiguous
    new.again += 10
    assert new.inner.tolist() == [15, 13, 11]
    assert (new.myself[0] is new, new.call(), new.particle) == (True, 7, Particle(1))
    assert (constant.any(), usual) == (False, Particle(0))


def test_borrowed_memory_and_generators_are_state_too():
    def rig(start):
        sources = np.random.RandomState(start), random.Random(start)
        sources += (np.random.Generator(np.random.MT19937(start)),)
        memory = bytearray([start])
        return Rig(sources=sources, field=np.frombuffer(memory, np.uint8)), memory

    (old, _), (new, memory) = rig(5), rig(0)
    carried(old, new)
    assert memory[0] == 5
    assert [s.random() for s in new.sources] == [s.random() for s in old.sources]


class Solver(Rig):
    def state_dict(self):
        return self.count and {"count": np.array(self.count)}

    def load_state_dict(self, state):
        self.count = int(state["count"])


def test_an_environment_can_save_itself_or_decline_to():
    old, new = (Rig(env=Solver(count=count, handle=threading.Lock())) for count in (4, 1))
    assert carried(old, new).env.count == 4
    with pytest.raises(UnrestorableError, match="state_dict.* gave None"):
        capture(Solver(count=None))


@pytest.mark.parametrize(
    "opaque", [threading.Event(), iter([]), ctypes.c_double(), pythonapi, sys, [].append, lambda: 0]
)
def test_hidden_state_is_never_passed_over(opaque):
    with pytest.raises(UnrestorableError, match=r"Rig.state_dict\(\) holds a"):
        capture(Rig(solver=[opaque]))


def test_nor_is_box2d():
    pytest.importorskip("Box2D")
    with pytest.raises(UnrestorableError, match="LunarLander.world holds a"):
        capture(gym.make("LunarLander-v3"))


class Tuned(CartPoleEnv):
    pass


class Shaping(gym.Wrapper):
    pass


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (Tuned, "Tuned has no state_dict"),
        (lambda: Shaping(CartPoleEnv()), "Shaping has no state_dict"),
        (lambda: gym.wrappers.TransformReward(CartPoleEnv(), lambda r: r), "holds a function"),
        (lambda: gym.wrappers.TransformReward(CartPoleEnv(), Particle(1)), "holds a Particle"),
    ],
)
def test_code_that_we_do_not_know_may_keep_state_anywhere(make, reason):
    with pytest.raises(UnrestorableError, match=reason):
        capture(gym.wrappers.TimeLimit(make(), 9))


class Counting(gym.Wrapper):
    count = 0

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


@pytest.mark.parametrize(("inner", "restored"), [(CartPoleEnv, True), (Tuned, False)])
def test_a_wrapper_that_saves_itself_answers_only_for_what_we_cannot_restore(inner, restored):
    old, new = (Counting(gym.wrappers.NormalizeObservation(inner())) for _ in range(2))
    old.reset(seed=1)
    new.reset(seed=2)
    old.count = 3
    assert carried(old, new).count == 3
    assert np.array_equal(new.unwrapped.state, old.unwrapped.state) == restored


@pytest.mark.parametrize("name", ["subprocess:Popen", "this:anything"])
def test_a_snapshot_can_name_no_class_from_outside_the_environment(name):
    snapshot = capture(Rig(count=1, particle=Particle(1)))
    text = snapshot.nodes.tobytes().decode().replace(f"{__name__}:Particle", name)
    assert name in json.dumps(json.loads(text))
    new = Rig(count=0)
    with pytest.raises(UnrestorableError, match="no such class"):
        restore(new, snapshot._replace(nodes=np.frombuffer(text.encode(), np.uint8)))
    assert (new.count, "this" in sys.modules) == (0, False)
