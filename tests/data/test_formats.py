import gzip
import json
import sys
import warnings

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from minari.data_collector import EpisodeBuffer
from support.logs import EPISODES, assert_paired, frames, stamped

import trimtab as tt
from trimtab.files import large

T, TERMINATED, TRUNCATED = stamped()
D4RL = {
    "observations": frames(T),
    "actions": T[:, None].astype(np.float32),
    "rewards": T[:, None] / 2,
    "terminals": TERMINATED[:, None].astype(np.float32),
    "timeouts": TRUNCATED,
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    """Every reader has to cross the edges of blocks."""
    monkeypatch.setattr(large, "BLOCK_BYTES", 30)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


def without(arrays, name):
    return {key: array for key, array in arrays.items() if key != name}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_npz_where_the_action_follows(tmp_path, save, order):
    path = tmp_path / "log.npz"
    obs = np.asarray(frames(T), order=order)
    save(path, obs=obs, action=T, reward=T / 2, terminated=TERMINATED, truncated=TRUNCATED)
    assert_paired(tt.Store.load(path, convention="action_follows"), finals=False)
    with pytest.raises(tt.ConfigError, match="convention: say how"):
        tt.Store.load(path)


def test_an_array_that_is_read_whole_must_fit_in_a_containers_memory(tmp_path, monkeypatch):
    np.savez(path := tmp_path / "log.npz", **D4RL)
    tt.Store.load(path, convention="action_follows")
    monkeypatch.setattr("trimtab.machine.total_memory", lambda: 64)
    with pytest.raises(tt.ContractError, match="over half of the memory"):
        tt.Store.load(path, convention="action_follows")


def test_npz_where_the_action_precedes_under_names_of_its_own(tmp_path):
    t, died, cut = stamped([(length + 1, end) for length, end in EPISODES])
    np.savez(tmp_path / "log.npz", x=frames(t), u=t - 1, r=(t - 1) / 2, died=died, timeout=cut)
    columns = {"observations": "x", "actions": "u", "rewards": "r", "terminated": "died"}
    store = tt.Store.load(tmp_path / "log.npz", convention="action_precedes", columns=columns)
    assert_paired(store, finals=True)


def test_d4rl_never_borrows_the_next_episodes_observation(tmp_path):
    path = hdf5(tmp_path / "log.hdf5", D4RL | {"metadata/algorithm": "SAC", "infos/qpos": T})
    assert_paired(tt.Store.load(path), finals=False)


@pytest.mark.parametrize("left_out", [None, "timeouts"])
def test_next_observations_give_the_finals_and_show_unflagged_ends(tmp_path, left_out):
    arrays = without(D4RL, left_out) | {"next_observations": frames(T + 1)}
    assert_paired(tt.Store.load(hdf5(tmp_path / "log.h5", arrays)), finals=True)


@pytest.mark.parametrize("name", ["log.npz", "log.h5"])
def test_a_final_observation_for_each_episode(tmp_path, name):
    ends = np.append((TERMINATED | TRUNCATED)[:-1], True)
    arrays, path = D4RL | {"final_observations": frames(T[ends] + 1)}, tmp_path / name
    np.savez(path, **arrays) if name == "log.npz" else hdf5(path, arrays)
    assert_paired(tt.Store.load(path), finals=True)


def test_shuffled_transitions_are_episodes_of_one_step(tmp_path):
    t = np.array([7, 3, 9, 1])
    arrays = {"obs": t, "next_obs": t + 1, "action": t, "reward": t, "terminated": t == 3}
    np.savez(tmp_path / "log.npz", **arrays)
    episodes = tt.Store.load(tmp_path / "log.npz").episodes()
    assert [e.observations.tolist() for e in episodes] == [[7, 8], [3, 4], [9, 10], [1, 2]]


def test_d4rl_without_timeouts_warns_unless_told(tmp_path):
    path = hdf5(tmp_path / "log.hdf5", without(D4RL, "timeouts"))
    with pytest.warns(tt.TrimtabWarning, match="no `timeouts`"):
        tt.Store.load(path)
    assert len(tt.Store.load(path, columns={"truncated": None}).episodes()) == 3


def test_d4rl_without_timeouts_is_refused_where_it_outruns_the_time_limit(tmp_path):
    arrays = dict.fromkeys(["observations", "actions", "rewards", "terminals"], np.zeros(1001))
    with pytest.raises(tt.ContractError, match="no `timeouts`, and runs 1,001 rows"):
        tt.Store.load(path := hdf5(tmp_path / "log.hdf5", arrays))
    assert len(tt.Store.load(path, columns={"truncated": None})) == 1000


def test_a_group_is_a_dict(tmp_path):
    nested = {"observations/arm/pos": frames(T), "observations/t": T}
    store = tt.Store.load(hdf5(tmp_path / "log.h5", without(D4RL, "observations") | nested))
    window = store.sample(20, seed=0)
    assert (window.obs["arm"]["pos"][:, 0, 0, 0] == window.action[:, 0, 0]).all()
    assert (window.obs["t"][:, 0] == window.action[:, 0, 0]).all()
    with pytest.raises(tt.ContractError, match="'observations/arm' is a group"):
        tt.Store.load(tmp_path / "log.h5", columns={"observations": ["observations/arm"]})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (without(D4RL, "rewards"), "found no rewards among"),
        ({"obs": T, "action": T, "reward": T, "dones": TERMINATED}, "found no `terminated`"),
        (D4RL | {"actions": T[1:]}, "actions: has 22 rows, and rewards has 23"),
        (D4RL | {"rewards": frames(T)}, "rewards: expected one entry for each row"),
        (D4RL | {"next_observations": T}, "expected the shapes of observations"),
        (D4RL | {"observations": np.where(T == 63, np.nan, T)}, r"nan at \[14\]"),
        (D4RL | {"actions": T.astype(object)}, "holds pickled objects"),
    ],
)
def test_faulty_arrays_are_named_with_their_file(tmp_path, arrays, message):
    np.savez(tmp_path / "log.npz", **arrays)
    with pytest.raises(tt.ContractError, match=rf"log\.npz: .*{message}"):
        tt.Store.load(tmp_path / "log.npz", convention="action_follows")


def test_unreadable_files(tmp_path, monkeypatch):
    with pytest.raises(tt.ContractError, match="a folder with no Minari data"):
        tt.Store.load(tmp_path)
    path = hdf5(tmp_path / "log.h5", D4RL)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(tt.ContractError, match="cannot read it as an HDF5 file"):
        tt.Store.load(path)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(tt.TrimtabError, match="pip install h5py"):
        tt.Store.load(path)


def write_shard(folder, number, times, terminal, *, opening=3, stale=1, laps=0):
    rows = [(0, False)] * opening
    for t, end in zip(times, terminal, strict=True):
        rows += [(t, end), *[(0, False)] * (3 * end)]
    added = len(rows) + laps * (len(rows) + stale)
    t, flags = np.array(rows + [(255, False)] * stale).T
    parts = {
        "$store$_observation": frames(t),
        "$store$_action": t.astype(np.int32),
        "$store$_reward": (t / 2).astype(np.float32),
        "$store$_terminal": flags.astype(np.uint8),
        "add_count": np.array(added),
    }
    folder.mkdir(exist_ok=True)
    for name, array in parts.items():
        with gzip.open(folder / f"{name}_ckpt.{number}.gz", "wb") as file:
            np.save(file, array)


@pytest.mark.parametrize("opening", [0, 1, 3])
def test_dqn_replay_drops_padding_and_stale_rows_and_keeps_shards_apart(tmp_path, opening):
    episodes = [(6, "terminated"), (5, "truncated"), (1, "terminated"), (4, "truncated")]
    t, terminal, _ = stamped(episodes)
    logs = tmp_path / "replay_logs"
    write_shard(logs, 2, t[:11], terminal[:11], laps=2)
    write_shard(logs, 10, t[11:], terminal[11:], opening=opening, stale=6)
    assert_paired(tt.Store.load(tmp_path), finals=False, episodes=episodes)
    one = tt.Store.load(logs / "$store$_observation_ckpt.2.gz")
    assert_paired(one, finals=False, episodes=episodes[:2])


def test_dqn_replays_time_limit_is_a_truncation(tmp_path, monkeypatch):
    monkeypatch.setattr(large, "BLOCK_BYTES", 2**20)
    terminal = np.isin(np.arange(54_003), [3, 27_003, 54_002])
    write_shard(tmp_path, 0, np.ones(len(terminal), int), terminal)
    ends = [
        (len(e), e.terminations[-1], e.truncations[-1]) for e in tt.Store.load(tmp_path).episodes()
    ]
    assert ends == [(4, True, False), (26_999, False, True), (26_999, True, False)]


def test_faulty_shards(tmp_path):
    write_shard(tmp_path, 0, T, TERMINATED)
    with gzip.open(tmp_path / "$store$_terminal_ckpt.0.gz", "wb") as file:
        np.save(file, np.arange(len(T) + 10) == 4)
    with pytest.raises(tt.ContractError, match="row 5 of shard 0 holds a step where"):
        tt.Store.load(tmp_path)
    (tmp_path / "$store$_action_ckpt.0.gz").unlink()
    with pytest.raises(tt.ContractError, match=r"shard 0 lacks \$store\$_action"):
        tt.Store.load(tmp_path)


ENDED = [(length, end or "truncated") for length, end in EPISODES]


def made_by_minari(shape, **options):
    buffers = []
    for e, (length, end) in enumerate(ENDED):
        t, last = 20 * e + 1 + np.arange(length + 1), np.arange(length) == length - 1
        flags = {"terminations": last & (end == "terminated")}
        flags["truncations"] = last & (end == "truncated")
        steps = {"observations": frames(t, shape), "actions": t[:-1], "rewards": t[:-1] / 2}
        buffers.append(EpisodeBuffer(**steps, **flags))
    spaces = {"observation_space": Box(0, 255, shape, np.uint8), "action_space": Discrete(200)}
    with warnings.catch_warnings(action="ignore"):
        dataset = minari.create_dataset_from_buffers("made-v0", buffers, **spaces, **options)
    return dataset.storage.data_path.parent


def test_minari_is_read_and_written(tmp_path):
    store = tt.Store.load(made_by_minari((2, 3)))
    assert_paired(store, finals=True, episodes=ENDED)
    assert store.action_space == Discrete(200)
    store.save(tmp_path / "lab" / "again-v1", format="minari")
    dataset = minari.load_dataset("lab/again-v1")
    assert (dataset.id, dataset.total_steps, dataset.total_episodes) == ("lab/again-v1", 23, 5)
    assert dataset[1].observations[:, 0, 0].tolist() == [21, 22, 23, 24, 25, 26]
    assert dataset[1].actions.tolist() == [21, 22, 23, 24, 25]
    assert_paired(tt.Store.load(tmp_path / "lab/again-v1/data"), finals=True, episodes=ENDED)


def test_what_minaris_collector_records_replays_in_the_environment(tmp_path):
    env = minari.DataCollector(gym.make("CartPole-v1"))
    env.reset(seed=3)
    while not env.step(1)[2]:
        pass
    with warnings.catch_warnings(action="ignore"):
        env.create_dataset("pushed-v0")
    [episode] = tt.Store.load(tmp_path / "pushed-v0").episodes()
    env = gym.make("CartPole-v1")
    seen = [env.reset(seed=3)[0], *(env.step(action)[0] for action in episode.actions)]
    assert (episode.observations == seen).all()


def test_minari_images_are_written_losslessly_and_jpeg_is_pointed_out(tmp_path):
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
    space = Dict(image=Box(0, 255, (32, 32, 3), np.uint8), rest=Tuple([MultiBinary(2)]))
    log = {"image": image, "rest": (np.ones((4, 2), np.int8),)}, [0, 1, 0, 1], [0] * 4, False, False
    store = tt.Store.from_arrays(*log, convention="action_follows", observation_space=space)
    store.save(tmp_path / "noise-v0", format="minari")
    assert (minari.load_dataset("noise-v0")[0].observations["image"] == image).all()
    [episode] = tt.Store.load(tmp_path / "noise-v0").episodes()
    assert (episode.observations["image"] == image).all()
    assert episode.truncations.tolist() == [False, False, True]
    assert not store.episodes()[0].truncations.any()
    with pytest.warns(tt.TrimtabWarning, match="JPEG"):
        assert len(tt.Store.load(made_by_minari((32, 32)))) == 23


def test_minari_images_from_before_jpeg(tmp_path):
    path = made_by_minari((32, 32), jpeg_encoding=False)
    file = path / "data" / "metadata.json"
    file.write_text(json.dumps(without(json.loads(file.read_text()), "jpeg_encoding")))
    assert_paired(tt.Store.load(path), finals=True, episodes=ENDED)
    assert len(tt.Store.load(path / "data" / "main_data.hdf5")) == 23


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.csv", "a.tt", "a"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_text(POINTER)
    for kind in (tt.Store, tt.Agent, tt.Policy, tt.Team):
        with pytest.raises(tt.CheckpointError, match="Git LFS pointer.*git lfs pull"):
            kind.load(tmp_path / name)


def test_a_git_lfs_pointer_in_a_folder_is_named(tmp_path):
    write_shard(tmp_path / "shards", 0, T, TERMINATED)
    for file in (
        tmp_path / "shards" / "$store$_action_ckpt.0.gz",
        made_by_minari((2, 3)) / "data" / "main_data.hdf5",
    ):
        file.write_text(POINTER)
        with pytest.raises(tt.CheckpointError, match="Git LFS pointer"):
            tt.Store.load(file.parent)


def test_damage_to_a_npz_file_is_found_though_its_last_rows_are_not_needed(tmp_path):
    actions = np.full((3, 4000), 7, np.uint8)
    np.savez(path := tmp_path / "a.npz", obs=T[:3], action=actions, reward=T[:3], terminal=[0] * 3)
    path.write_bytes(path.read_bytes().replace(b"\7" * 9, b"\6" * 9, 1))
    with pytest.raises(tt.ContractError, match="Bad CRC"):
        tt.Store.load(path, convention="action_follows")


def test_hybrid_actions_go_to_minari_by_a_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    space = tt.spaces.Parameterized([Box(0, 1, (1,)), None])
    actions = [1, 0, 1], (np.full((3, 1), 0.5), np.zeros((3, 0)))
    log = [0.0, 1.0, 2.0], actions, [0, 0, 0], [False, False, True], False
    store = tt.Store.from_arrays(*log, convention="action_follows", action_space=space)
    store.save("hybrid-v0", format="minari")
    [episode] = tt.Store.load("hybrid-v0").episodes()
    np.testing.assert_equal(vars(episode), vars(store.episodes()[0]))


def test_costs_that_minari_cannot_hold_are_pointed_out(tmp_path):
    store = tt.Store.from_arrays(T, T, T, False, False, convention="action_follows", costs=T)
    with pytest.warns(tt.TrimtabWarning, match="a Minari data set has no costs"):
        store.save(tmp_path / "costly-v0", format="minari")


def test_minari_refusals_leave_nothing_behind(tmp_path):
    path = made_by_minari((2, 3))
    store, before = tt.Store.load(path), set(tmp_path.rglob("*"))
    with pytest.raises(tt.CheckpointError, match="never written over"):
        store.save(path, format="minari")
    with pytest.raises(tt.ConfigError, match="a name with a version"):
        store.save(tmp_path / "plain", format="minari")
    for observations, message in (([1j, 2j], "complex"), ({3: [1, 2]}, "text for the keys")):
        log = observations, [0, 0], [0, 0], False, False
        with pytest.raises(tt.ContractError, match=message):
            tt.Store.from_arrays(*log, convention="action_follows").save(
                tmp_path / "odd-v0", format="minari"
            )
    assert set(tmp_path.rglob("*")) == before
    file = path / "data" / "metadata.json"
    file.write_text(json.dumps(without(json.loads(file.read_text()), "action_space")))
    with pytest.raises(tt.ContractError, match="does not state"):
        tt.Store.load(path)
