"""Exports of policies with a baseline or `max_change`, and what they say of unfamiliar inputs."""

import ctypes

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.exported import Compiled, onnx_session
from support.native import FC, FORTRAN_WARNINGS, need, run
from support.plants import JACKET, SENSORS, nsac, sensed

import trimtab as tt
from trimtab.export import export_policy

pytestmark = pytest.mark.filterwarnings("ignore:.*knows nothing of it")

OPTIONS = {
    "plain": {},
    "baseline": {"baseline": "controller"},
    "max_change": {"max_change": [2.0, 0.01]},
    "both, stacked": {"baseline": "controller", "max_change": [9.0, 4.0], "frame_stack": 2},
}
STEPS, DEAD = 12, 7


def seasoned(action_space=JACKET, **options):
    """It has seen the sensors' range, and its weights drive it to its limits."""
    agent = tt.Agent(nsac(learning_starts=999), SENSORS, action_space, seed=0, **options)
    agent.act(sensed(0, 100)), agent.observe(sensed(1, 100), np.zeros(100))
    core, rng = agent._core, np.random.default_rng(0)
    core.model.normalizers.settle(core.ranks)
    core.model.restore(
        jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), core.model.state())
    )
    return agent


def episode():
    frames = [sensed(time) for time in range(STEPS)]
    frames[DEAD]["heat"][0] = 0.0
    return frames


def played(agent, act):
    """`act` takes the export's inputs, and gives the action and whether they are unfamiliar."""
    policy, depth, limit = agent.policy(), agent.config["frame_stack"], agent.config["max_change"]
    frames, actions = episode(), [np.float32([280, 280])]
    for time, obs in enumerate(frames):
        times = np.maximum(np.arange(time - depth, time) + 1, 0)
        inputs = [np.stack([frames[t][key] for t in times]) for key in sorted(obs)]
        inputs += [np.stack([actions[t] for t in times])] if limit else []
        action, unfamiliar = act(inputs if depth == 1 else [x[None] for x in inputs])
        np.testing.assert_allclose(action, policy.act(obs), rtol=0, atol=5e-4)
        assert unfamiliar == (time == DEAD)
        assert (np.abs(action.astype(float) - actions[-1]) <= (limit or 30)).all()
        if agent.config["baseline"] and not limit:
            assert (action == obs["controller"]).all() == (time == DEAD)
        actions.append(action)


def pointers(arrays):
    return [ctypes.c_void_p(x.ctypes.data) for x in arrays]


@pytest.mark.native
@pytest.mark.parametrize("case", OPTIONS)
def test_c_acts_as_the_policy_does(case, tmp_path):
    compiled = Compiled(agent := seasoned(**OPTIONS[case]), tmp_path)

    def act(inputs):
        action = np.zeros(2, np.float32)
        assert compiled.call(*inputs, action) == 0
        return action, compiled.library.policy_unfamiliar(*pointers(inputs[:2]))

    played(agent, act)
    if "max_change" in OPTIONS[case]:
        compiled.library.policy_rest(*pointers([rest := np.zeros(5, np.float32)]))
        assert np.count_nonzero(rest == 280) == 2 * agent.config["frame_stack"]


@pytest.mark.parametrize("case", OPTIONS)
def test_onnx_acts_as_the_policy_does(case, tmp_path):
    agent, corrects = seasoned(**OPTIONS[case]), "baseline" in OPTIONS[case]
    usual = [output.name for output in onnx_session(agent, tmp_path).get_outputs()]
    assert usual == ["action", *["unfamiliar"] * corrects, "status"]
    session = onnx_session(agent, tmp_path, unfamiliar=True)

    def act(inputs):
        names = ["controller", "heat", "previous_action"]
        action, unfamiliar, status = session.run(None, dict(zip(names, inputs, strict=False)))
        assert status == [0]
        return action[0], unfamiliar[0]

    played(agent, act)


def test_a_limited_action_may_hold_a_choice_too(tmp_path):
    agent = seasoned(Dict(fan=Box(-np.inf, np.inf, ()), mode=Discrete(3)), max_change=0.5)
    obs, previous = sensed(0, 9), {"fan": np.arange(9, dtype="f4"), "mode": np.arange(9) % 3}
    given = obs | {f"previous_action/{key}": leaf for key, leaf in previous.items()}
    fan, mode, _ = onnx_session(agent, tmp_path).run(None, given)
    expected = agent.predict(obs, previous=previous)
    np.testing.assert_allclose(fan, expected["fan"], atol=1e-5)
    np.testing.assert_array_equal(mode, expected["mode"])


@pytest.mark.native
def test_fortran_starts_from_rest_and_hears_of_a_dead_sensor(tmp_path):
    need("cc", FC)
    agent = seasoned(baseline="controller", max_change=[9.0, 4.0])
    export_policy(agent.policy(), tmp_path / "policy.c")
    (tmp_path / "main.f90").write_text("""
use policy_mod
real :: previous(2), action(2)
logical :: unfamiliar
call policy_rest(previous)
call policy_act([285., 300.], [0., 320.], previous, action, unfamiliar=unfamiliar)
if (.not. unfamiliar) error stop
print *, action
call policy_act([285., 300.], [320., 320.], previous, action, unfamiliar=unfamiliar)
if (unfamiliar) error stop
end
""")
    run("cc", "-c", "policy.c", cwd=tmp_path)
    run(FC, *FORTRAN_WARNINGS, "policy_mod.f90", "main.f90", "policy.o", cwd=tmp_path)
    printed = run("./a.out", cwd=tmp_path).stdout.split()
    np.testing.assert_allclose(np.array(printed, float), [285, 284], atol=1e-3)
