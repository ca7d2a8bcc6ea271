import json
import shutil

import numpy as np
import pytest
from support.native import FLANG, ROOT, run_bare

import trimtab as tt
from trimtab.algorithms.registry import NAMES, find_algorithm

pytestmark = pytest.mark.native


def printed(label, output):
    [line] = [line for line in output.splitlines() if line.split()[0] == label]
    return np.array(line.split()[1:], float)


@pytest.fixture(scope="module")
def fields(library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    run_bare(library.compile("fields.f90", folder), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def calls(library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    done = run_bare(library.compile("calls.f90", folder), cwd=folder, status=1)
    assert "all checks passed" in done.stdout, done.stderr
    return folder, done


def test_a_slice_of_a_padded_field_arrives_with_its_axes_reversed(fields):
    [episode] = tt.Agent.load(fields / "padded.tt").store.episodes()
    t, k, j, i = np.indices((7, 2, 8, 8)) + 1
    np.testing.assert_array_equal(episode.observations, i + 10 * j + 100 * k + 1000 * t)


def test_a_complex_field_keeps_its_strides_and_refused_calls_leave_no_trace(fields):
    [episode] = tt.Agent.load(fields / "complex.tt").store.episodes()
    t, j, i = np.meshgrid(np.arange(1, 8), [3, 2, 1], [1, 3, 5, 7, 9], indexing="ij")
    assert episode.observations.dtype == np.complex128
    np.testing.assert_array_equal(episode.observations, i + 100 * t + 1j * j)
    assert episode.truncations.tolist() == [False] * 5 + [True]


def test_without_stat_a_refusal_prints_its_message_and_stops(calls):
    _, done = calls
    *in_place_of_errmsg, last = done.stderr.splitlines()
    assert last == "trimtab: agent%get: this agent has not been created or loaded."
    calls_given_text = [] if FLANG else ["agent%get", "agent%act", "agent%create"]
    assert [line.split(": ")[1] for line in in_place_of_errmsg] == calls_given_text
    assert "went on" not in done.stdout


def test_named_arrays_of_every_kind_mean_what_they_do_in_python(calls):
    folder, done = calls
    obs = {
        "speed": [0.5, 1.5],
        "mode": [1 + 2j, 3 + 4j],
        "count": [-7, 7],
        "gear": [2, 0],
        "lit": [False, True],
        "sensors": {
            "pressure": np.arange(1.0, 25).reshape(2, 4, 3)[:, ::2],
            "open": [[1, 0, 0], [0, 1, 1]],
        },
    }
    agent = tt.Agent.load(folder / "named.tt")
    episodes = sorted(agent.store.episodes(), key=lambda episode: episode.rewards[0])
    assert [episode.terminations[0] for episode in episodes] == [False, True]
    for stream, episode in enumerate(episodes):
        for name in ("speed", "mode", "count", "gear", "lit"):
            assert episode.observations[name][0] == obs[name][stream]
        for name, value in obs["sensors"].items():
            np.testing.assert_array_equal(episode.observations["sensors"][name][0], value[stream])

    def flat(parts):
        return np.concatenate([np.ravel(part) for part in parts])

    stored = flat([[episode.actions[part] for episode in episodes] for part in range(3)])
    np.testing.assert_allclose(printed("acted", done.stdout), stored, atol=1e-6)
    sampled = flat(agent.predict(obs, sample=True, seed=3))
    np.testing.assert_allclose(printed("sampled", done.stdout), sampled, atol=1e-6)


def test_a_shared_field_is_passed_once_beside_the_cells(calls):
    folder, _ = calls
    episodes = sorted(
        tt.Agent.load(folder / "shared.tt").store.episodes(), key=lambda e: e.rewards[0]
    )
    assert [episode.observations["cell"].tolist() for episode in episodes] == [
        [[0, 1], [1, 0]],
        [[1, 1], [0, 0]],
        [[0, 0], [1, 1]],
    ]
    for episode in episodes:
        field = episode.observations["a_field"].tolist()
        assert field == [[[1, 0, 0], [0, 0, 0]], [[1, 0, 0], [0, 0, 1]]]


def test_a_history_runs_along_the_last_axis(calls):
    folder, done = calls
    frames = [[1, -2], [3, 4], [-5, 6]]
    values = tt.Agent.load(folder / "stack.tt").action_values(frames, history=True)
    np.testing.assert_allclose(printed("values", done.stdout), values, atol=1e-6)


def test_a_padded_set_means_what_its_items_do_in_python(calls):
    folder, done = calls
    *drops, values = printed("set", done.stdout).reshape(3, 2)
    expected = tt.Agent.load(folder / "sets.tt").action_values(np.array(drops))
    np.testing.assert_allclose(values, expected, atol=1e-6)


def test_every_algorithm_learns_in_one_process_and_so_does_a_users_own(library, tmp_path):
    small = {"hidden": [4], "batch_size": 4, "learning_starts": 4, "rollout_size": 8}
    actions = {key: {"shape": [], "low": -1, "high": 1} for key in ["ddpg", "td3", "sac"]}
    actions["pdqn"] = {"parameterized": [None, {"shape": [1], "low": 0, "high": 1}]}
    for name in NAMES:
        known = find_algorithm("nsac" if name == "auto" else name).model_fields
        settings = {k: v for k, v in small.items() if k in known}
        config = {
            "algorithm": {"name": name, **settings},
            "observation": {"discrete": 3},
            "action": actions.get(name, {"discrete": 2}),
        }
        (tmp_path / f"{name}.yaml").write_text(json.dumps(config))
    (folder := tmp_path / "case").mkdir()
    shutil.copy(ROOT / "examples/algorithms/soft_q.py", folder)
    own = {"name": "soft_q.py:SoftQ", "hidden": [], "batch_size": 4, "learning_starts": 4}
    config = {"algorithm": own, "observation": {"discrete": 3}, "action": {"discrete": 2}}
    (folder / "own.yaml").write_text(json.dumps(config))

    program = library.compile("algorithms.f90", tmp_path)
    done = run_bare(program, *(f"{name}.yaml" for name in (*NAMES, "case/own")), cwd=tmp_path)
    steps, updates = np.loadtxt(done.stdout.splitlines()).T
    assert steps.tolist() == [16] * (len(NAMES) + 1)
    assert (updates.min() > 0, updates[-1]) == (True, 13)


def test_limits_costs_and_a_log_work_from_fortran(library, tmp_path):
    run_bare(library.compile("limits.f90", tmp_path), cwd=tmp_path)
    core = tt.Agent.load(tmp_path / "agent.tt")._core
    assert core.ring.extras["cost"][core.ring.completed(), 0].tolist() == [1, 2, 3, 7]
    assert core.log[0].extras["cost"][:, 0].tolist() == [2, 0, 3, 0]
