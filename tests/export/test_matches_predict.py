"""Both formats against `predict`, for every algorithm, kind of leaf and encoder."""

from functools import cache

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from support.exported import (
    Compiled,
    assert_same,
    made_up,
    observations,
    onnx_session,
    passed,
    predicted,
    run_onnx,
)

import trimtab as tt
from trimtab.algorithms.registry import NAMES
from trimtab.encoders import MLP, Conv, SiteMLP
from trimtab.export import ExportError, export_policy
from trimtab.spaces import Complex, Parameterized


def reals(*shape, dtype=np.float32):
    return Box(-np.inf, np.inf, shape, dtype)


def masked(space, flags):
    return Dict(seen=space, legal=MultiBinary(flags))


SMALL = {"hidden": [9, 8]}
NESTED = Dict(
    arm=Dict(position=reals(2, 3), time=Box(0, 5, ())),
    pressure=Box(101324.999, 101325.001, (2,), np.float64),
    wave=Complex((2,)),
    pair=Tuple([Discrete(3, start=-1), MultiDiscrete([[2, 4], [3, 2]], start=[[1, 0], [-5, 2]])]),
    pixels=Box(0, 200, (3,), np.uint8),
    switches=MultiBinary([2, 2]),
    nothing=Box(0, 0, (0,)),
)
UNSCALED = Dict(
    wave=Complex((2,), np.complex64),
    wide=reals(2, dtype=np.float64),
    pixels=Box(0, 200, (3,), np.uint8),
    level=Box(-3, 3, (2,), np.int32),
    on=Box(0, 1, (2,), bool),
)
BOUNDED = Box(np.array([[0.0, -2], [1, 3]]), np.array([[10.0, 2], [1, 4]]), dtype=np.float64)
ANY_ACTION = Dict(
    gear=Discrete(3, start=-1),
    dials=MultiDiscrete([2, 4], start=[5, -2]),
    valves=MultiBinary(2),
    thrust=Box(np.float32([-1, 0, -np.inf]), np.float32([3, np.inf, np.inf])),
    steps=Box(-4, 4, (2,), np.int16),
    phase=Complex((2,)),
    move=Parameterized([None, Box(0, 2, (1,))]),
)
MOVES = Parameterized([None, Box(-1, 3, (1,)), Box(0, 1, (2,)), Box(-2, 2, (1,))])
SHARED = Parameterized.from_ownership(
    Tuple([Discrete(3, start=1), Box(-1, 2, (3,))]), [[1, 1, 0], [0, 1, 0], [0, 0, 1]]
)
CELLS = Dict(cell=MultiDiscrete([3, 2], start=[1, -1]), door=MultiBinary(1), legal=MultiBinary(4))
NORMALISED, MASKED = {"normalize_observations": True}, {"mask": "legal"}

# The algorithm, the observation, the action, and the agent's options.
MLP_CASES = {
    "dqn": (tt.DQN(**SMALL), UNSCALED, Discrete(5, start=-2), {}),
    "dqn dueling, masked and stacked": (
        tt.DQN(**SMALL, dueling=True, activation="elu"),
        masked(NESTED, 4),
        Discrete(4),
        NORMALISED | MASKED | {"frame_stack": 3},
    ),
    "dqn categorical": (tt.DQN(hidden=[], atoms=7), reals(4), Discrete(3), {}),
    "dqn categorical, dueling, noisy and self-predictive": (
        tt.DQN(**SMALL, atoms=5, value_range=(-1, 3), dueling=True, noisy=True, spr_weight=1),
        masked(reals(6), 4),
        Discrete(4),
        MASKED,
    ),
    "ppo clipped, on any action": (tt.PPO(**SMALL), masked(reals(5), 15), ANY_ACTION, MASKED),
    "ppo squashed, one encoder, critic-only": (
        tt.PPO(**SMALL, squash=True, shared_encoder=True, activation="gelu"),
        NESTED,
        ANY_ACTION,
        NORMALISED | {"critic_only": ["arm/time"], "encoder": {"pair": MLP(hidden=[5])}},
    ),
    "a2c with shared leaves": (
        tt.A2C(**SMALL),
        Dict(field=reals(5, 8), own=reals(2), legal=MultiBinary(4)),
        Discrete(4),
        NORMALISED | MASKED | {"shared": ["field", "legal"], "frame_stack": 2},
    ),
    "a2c": (tt.A2C(hidden=[], squash=True), Discrete(6, start=2), BOUNDED, {}),
    "reinforce": (tt.Reinforce(**SMALL, activation="silu"), reals(4), Discrete(3), {}),
    "ppo on its mask alone": (tt.PPO(**SMALL), Dict(legal=MultiBinary(4)), Discrete(4), MASKED),
    "sac": (
        tt.SAC(**SMALL, layer_norm=True),
        NESTED,
        BOUNDED,
        NORMALISED | {"critic_only": "wave"},
    ),
    "sac mixture": (tt.SAC(hidden=[], components=3), reals(4), BOUNDED, {}),
    "sac mixture of fixed spread": (
        tt.SAC(**SMALL, components=2, state_dependent_sigma=False, activation="leaky_relu"),
        reals(4),
        Box(-1, 1, ()),
        {},
    ),
    "nsac": (tt.NSAC(**SMALL, critic_hidden=2), reals(3), BOUNDED, {}),
    "iql": (tt.IQL(**SMALL, critic_hidden=2), masked(reals(3), 4), MOVES, MASKED),
    "nsac hybrid": (tt.NSAC(**SMALL, critic_hidden=2), masked(reals(3), 4), MOVES, MASKED),
    "ddpg": (tt.DDPG(**SMALL, noise="ou"), reals(300), Box(-2, 2, (2,)), {"frame_stack": 2}),
    "td3": (tt.TD3(**SMALL), reals(3), Dict(b=BOUNDED, a=Box(-5, 5, (1,))), NORMALISED),
    "pdqn": (tt.PDQN(**SMALL), masked(reals(3), 4), MOVES, MASKED),
    "pdqn multi-pass": (
        tt.PDQN(hidden=[], multi_pass=True),
        reals(3),
        SHARED,
        {"encoder": MLP(hidden=[4])},
    ),
    "q-learning": (tt.QLearning(), CELLS, Discrete(4, start=1), MASKED | {"frame_stack": 2}),
    "sarsa on its mask alone": (tt.Sarsa(), Dict(legal=MultiBinary(4)), Discrete(4), MASKED),
} | {
    kind.name: (kind(), Discrete(9, start=3), Discrete(4), {})
    for kind in (tt.ExpectedSarsa, tt.EpsilonGreedy, tt.UCB, tt.Thompson, tt.GradientBandit)
}

TINY = {"channels": [3, 4], "features": 6}
GRIDS = Dict(
    line=Complex((7,)),
    image=Box(0, 255, (2, 7, 6), np.uint8),
    cube=reals(4, 3, 2, 5),
    board=MultiDiscrete([[2, 3, 3], [3, 2, 3]], start=[[1, 0, 0], [0, 0, -1]]),
    wall=reals(3, 2, 4),
    speed=reals(2),
)
ENCODERS = {
    "line": Conv(channel_axis=None, periodic=True, kernel=[4, 17], **TINY),
    "image": Conv(channel_axis="first", padding="valid", kernel=[3, 2], stride=[2, 1], **TINY),
    "cube": Conv(channel_axis=2, periodic=[True, False, True], kernel=2, pool="mean", **TINY),
    "board": Conv(channel_axis=None, stride=2, activation="gelu", channels=[3, 4], features=None),
    "wall": SiteMLP(channel_axis=1, hidden=[5, 4], activation="tanh"),
}
CASES = MLP_CASES | {
    "half precision": (
        tt.PPO(**SMALL),
        reals(3, dtype=np.float16),
        Tuple([Discrete(3), Box(0, 0.01, (1,), np.float16)]),
        {},
    ),
    "grids": (tt.TD3(**SMALL), GRIDS, BOUNDED, {"encoder": ENCODERS}),
    "grids, stacked and normalised": (
        tt.PDQN(**SMALL, multi_pass=True),
        GRIDS,
        MOVES,
        NORMALISED | {"encoder": ENCODERS, "frame_stack": 2},
    ),
}


@cache
def case(name):
    *spaces, options = CASES[name]
    agent = made_up(*spaces, **{"normalize_observations": False} | options)
    obs = observations(agent, 128)
    expected = predicted(agent, obs)
    assert any((leaf != leaf[0]).any() for leaf in expected), "one fixed action would prove little"
    return agent, passed(agent, obs), expected


LINEAR = "lin_ucb", "linear_thompson"


def test_every_algorithm_has_a_case():
    assert {algorithm.name for algorithm, *_ in MLP_CASES.values()} == set(NAMES) - {
        "auto",
        *LINEAR,
    }


@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_bandit_is_refused_by_name(name, tmp_path):
    agent = tt.Agent.from_config(
        {"algorithm": name, "observation": {"shape": [2]}, "action": {"discrete": 2}}
    )
    with pytest.raises(tt.TrimtabError, match="a linear bandit cannot be exported"):
        tt.export.export_policy(agent.policy(), tmp_path / "policy.c")


def test_the_cases_tell_multi_pass_from_single_and_use_every_component():
    algorithm, *spaces, options = CASES["pdqn multi-pass"]
    options = options | {"normalize_observations": False}
    single = made_up(algorithm.replace(multi_pass=False), *spaces, **options)
    _, obs, (choice, _) = case("pdqn multi-pass")
    assert (predicted(single, obs)[0] != choice).any()

    agent, [obs], _ = case("sac mixture")
    weights = agent._core.model.state()["actor"]
    outputs = obs @ weights["network.output.weight"] + weights["network.output.bias"]
    assert set(outputs[:, -3:].argmax(axis=1)) == {0, 1, 2}


@pytest.mark.parametrize("name", CASES)
def test_onnx_at_any_batch_size(name, tmp_path):
    agent, obs, expected = case(name)
    session = onnx_session(agent, tmp_path)
    for size in (128, 1, 0):
        got = run_onnx(session, [leaf[:size] for leaf in obs])
        assert_same(got, [leaf[:size] for leaf in expected])


@pytest.mark.native
@pytest.mark.parametrize("name", MLP_CASES)
def test_c(name, tmp_path):
    agent, obs, expected = case(name)
    assert_same(Compiled(agent, tmp_path)(obs), expected)


@pytest.fixture(params=["onnx", pytest.param("c", marks=pytest.mark.native)])
def exported(request, tmp_path):
    """From an agent and a batch of one leaf to the exported policy's actions."""

    def act(agent, obs):
        if request.param == "c":
            return Compiled(agent, tmp_path)([obs])[0]
        return run_onnx(onnx_session(agent, tmp_path), [obs])[0]

    return act


def with_output(agent, part, bias):
    """Make a network without hidden layers give `bias`, whatever it sees."""
    model = agent._core.model
    state = model.state()
    state[part]["output.weight"][:], state[part]["output.bias"][:] = 0, bias
    model.restore(state)
    return agent


def test_a_squashed_output_of_a_half_within_0_and_10_is_7_5(exported):
    agent = tt.Agent(tt.TD3(hidden=[]), reals(1), Box(0, 10, (1,)))
    action = exported(with_output(agent, "actor", np.arctanh(0.5)), np.ones((1, 1), np.float32))
    assert action.item() == pytest.approx(7.5, abs=1e-5)


@pytest.mark.parametrize(
    "space",
    [
        Box(np.array([0.1, 0.7]), np.array([0.3, 0.9]), dtype=np.float64),
        Box(-np.inf, np.inf, (2,), np.int8),
        Box(0, 255, (2,), np.uint8),
        Box(-(2**53) - 3, 2**53 + 3, (2,), np.int64),
        Box(-np.inf, np.inf, (2,), np.int64),
        Box(0, 2**64 - 1, (2,), np.uint64),
    ],
    ids=range(6),
)
def test_an_extreme_action_stays_within_its_bounds_and_its_type(exported, space):
    [[low, high]] = exported(extreme(space), np.ones((1, 1), np.float32)).tolist()
    assert space.low[0].item() <= low == pytest.approx(space.low[0].item())
    assert space.high[1].item() >= high == pytest.approx(space.high[1].item())


def test_an_action_with_one_bound_is_counted_from_it(exported):
    space = Box(np.float32([20, -np.inf]), np.float32([np.inf, -5]))
    agent = extreme(space, bias=(2, -1))
    assert exported(agent, np.zeros((1, 1), np.float32)).tolist() == [[22, -6]]
    assert agent.predict(np.zeros(1, np.float32)).tolist() == [22, -6]


@pytest.mark.parametrize(
    "space", [Box(2**60 + 1, 2**60 + 2, (2,), np.int64), Discrete(2, start=2**53)]
)
def test_actions_that_float64_would_merge_are_refused(space, tmp_path):
    policy = extreme(space).policy()
    with pytest.raises(ExportError, match="float64 cannot tell apart"):
        export_policy(policy, tmp_path / "policy.c")


def test_an_unbounded_float16_action_is_finite(tmp_path):
    session = onnx_session(extreme(reals(2, dtype=np.float16)), tmp_path)
    assert run_onnx(session, [np.ones((1, 1), np.float32)])[0].tolist() == [[-65504, 65504]]


def extreme(space, bias=(-1e30, 1e30)):
    agent = tt.Agent(tt.A2C(hidden=[]), reals(1), space)
    state = agent._core.model.state()
    state["actor"]["network.output.bias"][:] = bias
    agent._core.model.restore(state)
    return agent


def test_the_lowest_choice_wins_a_tie(exported):
    agent = with_output(tt.Agent(tt.DQN(hidden=[]), reals(1), Discrete(4)), "q", [0, 2, 2, 2])
    assert exported(agent, np.ones((1, 1), np.float32)).item() == 1


def test_a_table_keeps_a_lead_that_float32_would_lose(exported):
    agent = tt.Agent(tt.QLearning(), Discrete(1), Discrete(2))
    for table in agent._core.model.tables.values():
        table[:] = [1, 1 + 1e-12]
    assert exported(agent, np.zeros(1, np.int64)).item() == agent.predict(0) == 1


def test_onnx_names_its_inputs_and_outputs_by_path(tmp_path):
    space = Dict(action=reals(2), arm=Tuple([Complex((3,)), Discrete(2)]), secret=reals(1))
    agent = tt.Agent(tt.PPO(), space, Discrete(2), frame_stack=4, critic_only="secret")
    session = onnx_session(agent, tmp_path)
    assert [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()] == [
        ("action", "tensor(float)", ["batch", 4, 2]),
        ("arm/0", "tensor(double)", ["batch", 4, 3, 2]),
        ("arm/1", "tensor(int64)", ["batch", 4]),
        ("action_", "tensor(int64)", ["batch"]),
        ("status", "tensor(int32)", ["batch"]),
    ]
    session = onnx_session(tt.Agent(tt.PDQN(), reals(1), MOVES), tmp_path)
    assert [x.name for x in session.get_inputs() + session.get_outputs()] == [
        *("observation", "action/0", "action/1/1", "action/1/2", "action/1/3", "status")
    ]
