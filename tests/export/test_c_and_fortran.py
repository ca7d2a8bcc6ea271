"""What the exported C and its Fortran module promise, beyond the right action."""

import re
import threading

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from support.exported import (
    STRICT_C,
    Compiled,
    assert_same,
    made_up,
    observations,
    onnx_outputs,
    onnx_session,
    passed,
    predicted,
    run_onnx,
)
from support.native import FC, FORTRAN_OPTIONS, FORTRAN_WARNINGS, need, run

import trimtab as tt
from trimtab.export import ExportError, export_policy
from trimtab.spaces import Complex

pytestmark = pytest.mark.native

NOT_FINITE, OUT_OF_RANGE, NO_LEGAL_ACTION, OVERFLOW, BAD_ARGUMENT, BEYOND_LIMIT = range(1, 7)
STRICT_FORTRAN = [*FORTRAN_OPTIONS, *FORTRAN_WARNINGS]


@pytest.fixture(scope="module")
def agent():
    observation = Dict(
        field=Complex((2, 3)),
        gain=Box(-np.inf, np.inf, (4,), np.float32),
        legal=MultiBinary(5),
        mode=Discrete(3, start=1),
    )
    action = Dict(choice=MultiDiscrete([2, 3], start=[1, 1]), push=Box(-9, 9, (3, 2), np.float64))
    ppo = tt.PPO(hidden=[8], activation="relu")
    return made_up(ppo, observation, action, mask="legal", normalize_observations=False)


FAULTS = [
    ("field", 1j * np.nan, NOT_FINITE),
    ("gain", [0, 0, 0, -np.inf], NOT_FINITE),
    ("mode", 0, OUT_OF_RANGE),
    ("mode", 4, OUT_OF_RANGE),
    ("mode", -(2**63), OUT_OF_RANGE),
    ("mode", 2**32 + 1, OUT_OF_RANGE),
    ("legal", [1, 0, 0, 0, 2], OUT_OF_RANGE),
    ("legal", [1, 1, 0, 0, 0], NO_LEGAL_ACTION),
    ("field", 1e39, OVERFLOW),
]


@pytest.mark.parametrize("option", ["-O2", "-Ofast"])
def test_bad_input_gets_its_status_and_leaves_the_action_alone(agent, option, tmp_path):
    compiled = Compiled(agent, tmp_path, option)
    action = [np.full(2, 77), np.full((3, 2), 77.0)]
    for key, value, status in FAULTS:
        obs = dict(zip(agent.observation_space, observations(agent, 1), strict=True))
        obs[key][:] = value
        assert compiled.call(*obs.values(), *action) == status, (key, value)
    obs = observations(agent, 1)
    assert compiled.call(None, *obs[1:], *action) == BAD_ARGUMENT
    assert compiled.call(*obs, action[0], None) == BAD_ARGUMENT
    assert all((leaf == 77).all() for leaf in action)
    assert_same(compiled(obs), predicted(agent, obs))


def test_onnx_gives_each_sample_the_same_status_and_an_action_of_the_space(agent, tmp_path):
    obs = dict(zip(agent.observation_space, observations(agent, len(FAULTS) + 1), strict=True))
    for row, (key, value, _) in enumerate(FAULTS):
        obs[key][row] = value
    choice, push, status = onnx_outputs(onnx_session(agent, tmp_path), obs.values())
    assert status.tolist() == [*(status for *_, status in FAULTS), 0]
    assert all(
        {"choice": c, "push": p} in agent.action_space for c, p in zip(choice, push, strict=True)
    )


def statuses(agent, folder, obs):
    """Each sample's, which must be the same from C and from ONNX."""
    compiled, action = Compiled(agent, folder), np.zeros(1, np.int64)
    rows = range(len(obs[0]))
    found = [compiled.call(*(x[row : row + 1] for x in obs), action) for row in rows]
    assert onnx_outputs(onnx_session(agent, folder), obs)[-1].tolist() == found
    return found


def test_the_observation_limit_is_held_to(tmp_path):
    space = Dict(a=Box(-np.inf, np.inf, (2,)), b=Box(-99, 99, (), np.int8), c=Complex((2,)))
    agent = made_up(
        tt.DQN(hidden=[]), space, Discrete(2), observation_limit={"a": 2, "b": 3, "c": 5}
    )
    a, b, c = np.float32([[2, -2]] * 4), np.int8([-3] * 4), np.array([[0, 3 + 4j]] * 4)
    a[1, 1], b[2], c[3, 1] = -2.001, -128, 4 + 4j
    assert statuses(agent, tmp_path, [a, b, c]) == [0, *[BEYOND_LIMIT] * 3]


def test_the_limit_itself_passes_as_in_python_though_float32_rounds_it_up(tmp_path):
    agent = made_up(tt.DQN(hidden=[]), Box(-1, 1, ()), Discrete(2), observation_limit=0.1)
    obs = np.float32([0.1, np.nextafter(np.float32(0.1), 1)])
    agent.predict(obs[0])
    assert statuses(agent, tmp_path, [obs]) == [0, BEYOND_LIMIT]


def test_a_masked_dqn_reports_a_nan_and_never_takes_an_illegal_action(tmp_path):
    space = Dict(legal=MultiBinary(3), seen=Box(-np.inf, np.inf, (40,)))
    agent = made_up(tt.DQN(hidden=[8]), space, Discrete(3), mask="legal")
    obs = [np.int8([[0, 1, 0]] * 2), np.float32([[np.nan] * 40, [0] * 40])]
    assert statuses(agent, tmp_path, obs) == [NOT_FINITE, 0]
    assert onnx_outputs(onnx_session(agent, tmp_path), obs)[0].tolist() == [1, 1]


def test_a_table_reports_a_state_that_it_does_not_have(tmp_path):
    agent = made_up(tt.QLearning(), Discrete(3), Discrete(2))
    assert statuses(agent, tmp_path, [np.array([-1, 2, 3])]) == [OUT_OF_RANGE, 0, OUT_OF_RANGE]


def test_it_calls_no_allocator_and_has_no_writable_data(agent, tmp_path):
    need("nm")
    Compiled(agent, tmp_path, "-O0", "-fno-stack-protector")
    symbols = [
        line.split()[-2:] for line in run("nm", "policy.o", cwd=tmp_path).stdout.splitlines()
    ]
    assert {kind for kind, _ in symbols} <= set("TtrU")
    assert {name for kind, name in symbols if kind == "T"} == {
        "policy_act",
        "policy_message",
        "policy_unfamiliar",
    }
    assert not [name for _, name in symbols if "alloc" in name]


def test_32768_inputs_on_threads_with_small_stacks(tmp_path):
    space = Box(-1, 1, (32768,), np.float64)
    agent = made_up(tt.SAC(hidden=[6]), space, Box(-1, 1, (6,)), normalize_observations=True)
    obs = observations(agent, 8)
    expected, compiled = predicted(agent, obs), Compiled(agent, tmp_path, "-Wstack-usage=1024")
    assert int(re.search(r"(\d+) bytes of stack", (tmp_path / "policy.h").read_text())[1]) < 1024
    results = []
    threads = [threading.Thread(target=lambda: results.append(compiled(obs))) for _ in range(4)]
    before = threading.stack_size(2**17)  # No more than one float32 copy of the observation.
    try:
        for thread in threads:
            thread.start()
    finally:
        threading.stack_size(before)
    for thread in threads:
        thread.join()
    assert len(results) == 4
    for result in [*results, run_onnx(onnx_session(agent, tmp_path), obs)]:
        assert_same(result, expected)


PROGRAM = """\
program solver
  use, intrinsic :: iso_c_binding
  use, intrinsic :: ieee_arithmetic
  use pilot_mod
  use policy_2nd_stage_mod
  implicit none
  complex(c_double_complex) :: field(3, 2), history(2, 3, 2)
  real(c_float) :: gain(4)
  integer(c_int8_t) :: legal(5)
  integer(c_int64_t) :: mode, choice(2), second
  real(c_double) :: push(2, 3)
  integer :: stat, unit
  logical :: overflowed
  character(80) :: message

  open (newunit=unit, file='obs.bin', access='stream')
  read (unit) field, gain, legal, mode
  history(1, :, :) = field

  call pilot_act(transpose(field), gain, legal, mode, choice, push, stat, message)
  print '(l1, 1x, a)', stat == PILOT_BAD_ARGUMENT, trim(message)
  field = cmplx(3.4e38, 3.4e38, c_double)
  call pilot_act(field, gain * 0 + huge(gain), legal, mode, choice, push, stat, message)
  call ieee_get_flag(ieee_overflow, overflowed)
  print '(2l1)', stat == PILOT_OVERFLOW, overflowed

  call pilot_act(history(1, :, :), gain, legal, mode, choice, push, stat)
  call policy_2nd_stage_act(mode, second)
  print *, stat, second, choice, push
  call pilot_act(field, gain, legal, mode + 3, choice, push)
end program solver
"""


def test_fortran_calls_two_policies_with_traps_on(agent, tmp_path):
    need("cc", FC)
    table = made_up(tt.QLearning(), Discrete(3, start=1), Discrete(7, start=1))
    paths = export_policy(agent.policy(), tmp_path / "policy.c", name="pilot")
    paths += export_policy(table.policy(), tmp_path / "2nd stage.c")
    obs = observations(agent, 1)
    (tmp_path / "obs.bin").write_bytes(b"".join(leaf.tobytes() for leaf in obs))
    (tmp_path / "solver.f90").write_text(PROGRAM)
    run("cc", "-O2", "-c", paths[0], paths[3], cwd=tmp_path)
    sources = [paths[2], paths[5], "solver.f90", "policy.o", "2nd stage.o"]
    run(FC, *STRICT_FORTRAN, *sources, "-o", "solver", cwd=tmp_path)

    done = run(tmp_path / "solver", cwd=tmp_path, status=1)
    wrong_shape, overflow, answers = done.stdout.splitlines()
    assert wrong_shape == "T obs_field: expected shape (3, 2)"
    assert overflow == "TF"
    choice, push = predicted(agent, obs)
    expected = [0, table.predict(obs[-1][0]), *choice.ravel(), *push.ravel()]
    np.testing.assert_allclose(np.array(answers.split(), float), expected, rtol=0, atol=1e-5)
    assert "pilot_act: a discrete value is outside its range" in done.stderr


def test_any_key_is_plain_text_in_every_language(tmp_path):
    need("cc", "c++", FC)
    keys = [
        "*/ oops /*",
        "two\nlines\\",
        "??/",
        "Δp",
        "温度",
        "A b",
        "a-B",
        "it's",
        "act",
        "ok",
        "",
    ]
    keys += ["x" * 200, "x" * 201, "constant_0"]
    flag = Box(0, 1, (1,), bool)
    space = Dict(
        {key: Box(-1, 1, (1,)) for key in keys} | {"on": flag, "u": Box(0, 9, (), np.uint8)}
    )
    agent = made_up(tt.A2C(hidden=[]), space, Dict({"int": Box(-9, 9, (2,)), "#end\n": flag}))
    obs = observations(agent, 8)
    expected = predicted(agent, obs)
    assert_same(Compiled(agent, tmp_path)(passed(agent, obs)), expected)
    assert_same(run_onnx(onnx_session(agent, tmp_path), passed(agent, obs)), expected)

    for name in ("obs", "n" * 40):
        export_policy(agent.policy(), tmp_path / name, format="c")
        run(FC, *STRICT_FORTRAN, "-fsyntax-only", f"{name}_mod.f90", cwd=tmp_path)
    header = (tmp_path / "obs.h").read_bytes().decode("ascii")
    assert '/* observation["<U+0394>p"]: float[1] */' in header
    run("cc", *STRICT_C, "-fsyntax-only", "obs.c", cwd=tmp_path)
    (tmp_path / "main.cpp").write_text(
        '#include "obs.h"\n#include "policy.h"\n'
        "int main() { return *policy_message(POLICY_OK) != 's' || OBS_ACTION_INT_SIZE != 2; }\n"
    )
    run("c++", "-Wall", "-Werror", "main.cpp", "policy.o", "-o", "main", cwd=tmp_path)
    run(tmp_path / "main", cwd=tmp_path)


AWKWARD = [
    *(
        "*/ #error out /*",
        "a *\\\n/ b",
        "// c \\",
        "??/\n??=error",
        "??)",
        "%s%n",
        "\0",
        "\r#error",
    ),
    *('"; stop "', "'); stop ('", "!$omp &", "& \n stop", "\u202eΔ", "\U0001f680", "*" * 79 + "/"),
]


def test_awkward_keys_and_file_names_compile_link_and_act_from_fortran(tmp_path):
    need("cc", FC)
    space = Dict({key: Box(-1, 1, ()) for key in AWKWARD})
    agent = made_up(tt.A2C(hidden=[]), space, Dict({"*/": Dict({"'\n": Box(-9, 9, ())})}))
    obs = observations(agent, 1)
    values = ", &\n".join(f"{leaf.item():.9e}" for leaf in obs)
    for stem, name in [("ü *'\"??(\n!", "u"), ("fe", "policy_fe")]:
        source, header, module = export_policy(agent.policy(), tmp_path / f"{stem}.c")
        assert all(path.read_bytes().isascii() for path in (source, header, module))
        (tmp_path / "main.f90").write_text(
            f"use {name}_mod\nreal :: a\ncall {name}_act({values}, a)\nprint *, a\nend\n"
        )
        run("cc", *STRICT_C, "-trigraphs", "-c", source, "-o", "c.o", cwd=tmp_path)
        sources = [module.rename(tmp_path / "module.F90"), "main.f90", "c.o"]  # Preprocessed.
        run(FC, *STRICT_FORTRAN, *sources, "-o", "main", cwd=tmp_path)
        action = float(run(tmp_path / "main", cwd=tmp_path).stdout)
        assert action == pytest.approx(predicted(agent, obs)[0].item(), abs=1e-5)
    for name in ("FE", "a*/", "é", "a\n"):
        with pytest.raises(ExportError, match="the name"):
            export_policy(agent.policy(), tmp_path / "policy.c", name=name)
