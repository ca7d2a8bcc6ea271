"""Logs as other programs lay them out: their episode ends come out right, or are asked about."""

import h5py
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support.logs import EPISODES, assert_paired, frames, stamped

import trimtab as tt

T, TERMINATED, TRUNCATED = stamped()
STEPS = {"actions": T, "rewards": T / 2, "terminated": TERMINATED, "truncated": TRUNCATED}
SIX = {"obs": [1, 2, 3, 7, 8, 9], "actions": [0] * 6, "rewards": [1] * 6}
NEVER, THIRD = [0] * 6, [0, 0, 1, 0, 0, 1]


@pytest.fixture(params=["npz", "hdf5"])
def load(request, tmp_path):
    def load(arrays, convention="action_follows", **options):
        path = tmp_path / f"log.{request.param}"
        if request.param == "npz":
            np.savez(path, **arrays)
        else:
            with h5py.File(path, "w") as file:
                file.update(arrays)
        return tt.Store.load(path, convention=convention, **options)

    return load


def episodes(store):
    """Each one's observations, and T if it terminated or C if it was cut off."""
    return [
        (
            e.observations.ravel().tolist(),
            "T" * e.terminations[-1:].sum() + "C" * e.truncations.sum(),
        )
        for e in store.episodes()
    ]


CUT = [([1, 2, 3], "C"), ([7, 8, 9], "C")]


@pytest.mark.parametrize(
    ("flags", "columns", "expected"),
    [
        ({"episode_starts": [1, 0, 0, 1, 0, 0]}, {"terminated": None}, [CUT[0], ([7, 8, 9], "")]),
        ({"terminals": NEVER, "episode_terminals": THIRD}, None, CUT),
        ({"dones": THIRD, "timeouts": THIRD}, None, CUT),
        ({"dones": THIRD, "timeouts": THIRD}, {"terminated": "dones"}, CUT),
        ({"done": THIRD}, {"terminated": None}, CUT),
        ({"done": THIRD}, {"truncated": None}, [([1, 2, 3, 3], "T"), ([7, 8, 9, 9], "T")]),
        ({"dones": THIRD, "timeouts": [0] * 5 + [1]}, None, [([1, 2, 3, 3], "T"), CUT[1]]),
        (
            {"done": [0, 0, 1, 0, 0, 0], "truncated": [0] * 5 + [1]},
            None,
            [([1, 2, 3, 3], "T"), CUT[1]],
        ),
    ],
)
def test_marks_of_episodes(load, flags, columns, expected):
    assert episodes(load(SIX | flags, columns=columns)) == expected


def test_episode_starts_alone(load):
    with pytest.warns(tt.TrimtabWarning, match="all are read as truncated"):
        store = load(SIX | {"episode_starts": [True, False, False] * 2})
    assert episodes(store) == [CUT[0], ([7, 8, 9], "")]


def test_terminals_at_every_time_limit_must_be_explained(load):
    arrays = SIX | {"terminals": THIRD, "timeouts": THIRD}
    with pytest.raises(tt.ContractError, match="'terminals' is set at every time limit"):
        load(arrays)
    assert episodes(load(arrays, columns={"done": "terminals"})) == CUT


def test_a_replay_buffer_of_whole_episodes_needs_no_next_observations(load):
    arrays = {name: np.reshape(values, (6, 1, 1)) for name, values in SIX.items()}
    arrays |= dict.fromkeys(["rewards", "dones", "timeouts"], np.c_[THIRD])
    assert episodes(load(arrays)) == CUT
    assert episodes(load(arrays | {"pos": 0, "full": True})) == CUT


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("traj_id", [4, 4, 4, 5, 5, 5]),
        ("infos/Episode Index", [0, 0, 0, 1, 1, 1]),
        ("is_first", [1, 0, 0, 1, 0, 0]),
        ("reset", THIRD),
        ("dones_float", THIRD),
        ("episode_lengths", [3, 3]),
        ("step", [0, 1, 2, 0, 1, 2]),
    ],
)
def test_an_unused_mark_is_named_unless_it_adds_nothing(load, name, values):
    arrays = SIX | {"terminated": NEVER, name: values}
    with pytest.warns(tt.TrimtabWarning, match=f"'{name}' seems to mark episodes"):
        load(arrays)
    assert len(load(arrays, columns={"episode": None}).episodes()) == 1
    assert len(load(arrays | {"terminated": THIRD}).episodes()) == 2


@pytest.mark.parametrize("name", ["infos/TimeLimit.truncated", "is_truncated", "time_limit"])
def test_an_unused_flag_of_time_limits_is_named(load, name):
    arrays = SIX | {"terminal": THIRD, name: [0, 0, 1, 0, 0, 0]}
    with pytest.warns(tt.TrimtabWarning, match=f"'{name}' seems to mark time limits"):
        load(arrays)
    store = load(arrays, columns={"done": "terminal", "truncated": name})
    assert episodes(store) == [CUT[0], ([7, 8, 9, 9], "T")]


def test_a_temperature_is_not_taken_for_a_clock_that_restarts(load):
    assert len(load(SIX | {"terminated": NEVER, "T": [300, 299, 301, 298, 302, 297]})) == 5


def test_a_symbol_of_the_other_case_is_pointed_out(load):
    with pytest.warns(tt.TrimtabWarning, match="no 'T' for the observations, and took 't'"):
        load(STEPS | {"t": T}, columns={"observations": ["T"]})
    assert len(load(STEPS | {"Heat": T}, columns={"observations": ["heat"]})) == 20


def with_finals():
    return np.concatenate([20 * e + 1 + np.arange(n + 1) for e, (n, _) in enumerate(EPISODES)])


def test_one_more_observation_than_steps(load):
    assert_paired(load(STEPS | {"obs": frames(with_finals())}, None), finals=True)
    one_more = SIX | {"obs": [1, 2, 3, 7, 8, 9, 10], "terminated": NEVER}
    assert episodes(load(one_more, None)) == [([1, 2, 3, 7, 8, 9, 10], "")]
    assert episodes(load(one_more | {"timeouts": THIRD})) == [CUT[0], ([7, 8, 9, 10], "C")]
    with pytest.raises(tt.ConfigError, match='is "action_follows"'):
        load(one_more, "action_precedes")
    with pytest.raises(tt.ContractError, match="observations: has 25 rows, and rewards has 23"):
        load(STEPS | {"obs": np.arange(25)})


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
@pytest.mark.parametrize("rounding", ["everywhere", "once", "float32", "digits"])
def test_rounding_in_next_observations_ends_no_episode(load, scale, rounding):
    obs, following = (np.stack([t / 77, 0 * t], 1) for t in (T, T + 1))
    following = {
        "everywhere": following + 2e-7,
        "once": following + np.outer(T == 3, [2e-7, 0]),
        "float32": following.astype(np.float32).astype(float),
        "digits": following.round(4),
    }[rounding]
    arrays = STEPS | {"obs": obs * scale, "next_obs": following * scale}
    store = load(arrays, columns={"truncated": None})
    assert [len(episode) for episode in store.episodes()] == [n for n, _ in EPISODES]


def test_next_observations_that_never_match_are_pointed_out(load):
    with pytest.warns(tt.TrimtabWarning, match="most episodes have one step"):
        load(STEPS | {"obs": T, "next_obs": 2 * T + 2})


def by_episode(prefix, *, finals):
    arrays = {}
    for e, (length, end) in enumerate(EPISODES):
        t, died, _ = stamped([(length, end)])
        t += 20 * e
        obs = frames(np.append(t, t[-1] + 1) if finals else t)
        episode = {"obs": obs, "actions": t, "rewards": t / 2, "terminated": died}
        arrays |= {f"{prefix}{3 * e}/{name}": values for name, values in episode.items()}
    return arrays


@pytest.mark.parametrize(("prefix", "finals"), [("episode_", True), ("data/demo_", False)])
def test_a_group_for_each_episode(load, prefix, finals):
    arrays = by_episode(prefix, finals=finals) | {"mask/train": [1, 2]}
    assert_paired(load(arrays), finals=finals)
    with pytest.raises(tt.ContractError, match=f"{prefix}3/actions: has 4 rows for 5 rewards"):
        load(arrays | {f"{prefix}3/actions": T[:4]})


def test_hdf5_links_are_followed(tmp_path):
    path, options = tmp_path / "log.h5", {"convention": "action_follows"}
    with h5py.File(path, "w") as file:
        file.update({f"a/{name}": values for name, values in STEPS.items()})
        file["a/state/t"] = T
        file["a/loop"], file["obs"] = h5py.SoftLink("/"), h5py.SoftLink("/a/state")
        for name in ("actions", "rewards", "terminated"):
            file[name] = file[f"a/{name}"]
        file["truncated"] = h5py.SoftLink("/a/truncated")
    found = tt.Store.load(path, **options).episodes()
    assert [e.observations["t"][0] for e in found] == [1, 21, 41, 61, 81]
    with h5py.File(path, "a") as file:
        del file["a/truncated"]
    with pytest.raises(tt.ContractError, match="'truncated' is .* a link that leads nowhere"):
        tt.Store.load(path, **options)


def test_a_matlab_file(tmp_path):
    """It has a block of its own before the signature, and each array's axes are reversed."""
    path = tmp_path / "log.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in (STEPS | {"obs": frames(T)}).items():
            file[name] = np.atleast_2d(values.T).astype(float)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    store = tt.Store.load(path, convention="action_follows")
    assert_paired(store, finals=False)
    assert store.observation_space.shape == (2, 3)
    path.write_bytes(b"MATLAB 5.0 MAT-file")
    with pytest.raises(tt.ContractError, match="-v7.3"):
        tt.Store.load(path)


def replay_buffer(steps, rows, envs=2):
    """Environment e sees 100e + 10 · episode + t. Episodes have 3 steps, and even ones time out."""
    arrays = {
        name: np.zeros((rows, envs, 1), int)
        for name in ("observations", "next_observations", "actions")
    }
    arrays |= {
        name: np.zeros((rows, envs), np.float32) for name in ("rewards", "dones", "timeouts")
    }
    for step in range(steps):
        episode, t = divmod(step, 3)
        obs = 100 * np.arange(envs)[:, None] + 10 * episode + t + 1
        row = obs, obs + 1, obs, obs[:, 0], t == 2, t == 2 and episode % 2 == 0
        for array, values in zip(arrays.values(), row, strict=True):
            array[step % rows] = values
    return arrays


def in_each_environment(expected, envs=2):
    return [([100 * e + x for x in obs], end) for e in range(envs) for obs, end in expected]


@pytest.mark.parametrize("envs", [1, 2])
def test_a_replay_buffer_that_is_not_full(load, envs):
    expected = in_each_environment([([1, 2, 3, 4], "C"), ([11, 12, 13, 14], "T")], envs)
    store = load(replay_buffer(6, 10, envs) | {"pos": 6, "full": False}, None)
    assert (episodes(store), type(store.action_space)) == (expected, Discrete)
    assert all((e.rewards == e.actions).all() for e in store.episodes())
    with pytest.warns(tt.TrimtabWarning, match="the last 4 of the buffer's 10 rows"):
        assert episodes(load(replay_buffer(6, 10, envs), None)) == expected
    one = {name: values[:, 0] for name, values in replay_buffer(6, 10).items()}
    with pytest.warns(tt.TrimtabWarning, match="the last 4 of"):
        assert episodes(load(one, None)) == expected[:2]


def test_a_replay_buffer_that_has_wrapped(load):
    arrays = replay_buffer(9, 7)
    expected = [([3, 4], "C"), ([11, 12, 13, 14], "T"), ([21, 22, 23, 24], "C")]
    assert episodes(load(arrays | {"pos": 2, "full": True})) == in_each_environment(expected)
    assert episodes(load(replay_buffer(8, 7)))[0] == ([2, 3, 4], "C")
    # Where the newest row ends an episode, nothing shows the cursor. Every step is still true.
    store = load(arrays)
    assert len(store) == 14
    assert all((np.diff(e.observations) == 1).all() for e in store.episodes())


def test_a_replay_buffer_that_saves_memory(load):
    """Each next observation is written to the next row, and no time limit is recorded."""
    arrays, cursor = replay_buffer(8, 7), {"pos": 1, "full": True}
    arrays["observations"][1] = arrays.pop("next_observations")[0]
    arrays["timeouts"][:] = 0
    with pytest.raises(tt.ContractError, match="may have wrapped.* `pos` and `full`"):
        load(arrays)
    with pytest.raises(tt.ContractError, match="may be terminations or time limits"):
        load(arrays | cursor)
    with pytest.warns(tt.TrimtabWarning, match="an episode of one row"):
        assert ([11, 12, 13], "C") in episodes(load(arrays | cursor, columns={"terminated": None}))
    expected = [([3, 3], "T"), ([11, 12, 13, 13], "T"), ([21, 22], "C")]
    found = episodes(load(arrays | cursor, columns={"truncated": None}))
    assert found[:2] == expected[:2]
    assert [obs for obs, _ in found] == [obs for obs, _ in in_each_environment(expected)]


def with_actions(values):
    return replay_buffer(3, 5, 1) | {
        "actions": np.float32([*values, 0, 0])[:, None, None],
        "pos": 3,
    }


@pytest.mark.parametrize(
    ("saved", "bounds", "expected"),
    [
        ([-1, 0.5, 1], (-2, 2), [-2, 1, 2]),
        ([-1, 0.5, 1], (20, 30), [20, 27.5, 30]),
        ([-1, 0.5, 1], (0, 1), [0, 0.75, 1]),
        ([-1, 0.5, 1], (-1, 1), [-1, 0.5, 1]),
        ([-2, 0.5, 1], (-2, 2), [-2, 0.5, 1]),  # These two were never scaled.
        ([0, 0.5, 1], (0, 1), [0, 0.5, 1]),
    ],
)
def test_a_replay_buffers_actions_are_scaled_back(load, saved, bounds, expected):
    [episode] = load(with_actions(saved), action_space=Box(*bounds, (1,))).episodes()
    assert episode.actions[:, 0].tolist() == expected


def test_a_store_remembers_that_its_actions_are_still_scaled(load, tmp_path):
    load(with_actions([-1, 0.5, 1])).save(tmp_path / "scaled.tt")
    store = tt.Store.load(tmp_path / "scaled.tt")
    wide, unit = (tt.Agent(tt.SAC(hidden=[4]), Discrete(9), Box(-x, x, (1,))) for x in (2, 1))
    with pytest.raises(tt.ContractError, match="Load the buffer with that action_space"):
        wide.add_store(store)
    unit.add_store(store)
    wide.add_store(load(with_actions([-2, 0.5, 1])))
    assert len(wide.store) == len(unit.store) == 3


@pytest.mark.parametrize("trained_on", [False, True])
@pytest.mark.parametrize("envs", [1, 2])
def test_a_rollout_buffer(load, envs, trained_on):
    arrays = replay_buffer(6, 6, envs)
    rollout = {name: arrays[name] for name in ("observations", "actions")}
    if trained_on:
        rollout = {name: x.swapaxes(0, 1).reshape(-1, 1) for name, x in rollout.items()}
    rollout |= {"rewards": arrays["rewards"], "episode_starts": np.roll(arrays["dones"], 1, 0)}
    store = load(rollout, None, columns={"terminated": None})
    expected = [[1, 2, 3], [11, 12, 13], [101, 102, 103], [111, 112, 113]][: 2 * envs]
    assert ([obs for obs, _ in episodes(store)], type(store.action_space)) == (expected, Discrete)


def test_arrays_with_an_episode_in_each_row_are_not_taken_for_a_buffer(load):
    arrays = {name: values.swapaxes(0, 1) for name, values in replay_buffer(3, 3).items()}
    with pytest.raises(tt.ContractError, match="end to end"):
        load(arrays)
