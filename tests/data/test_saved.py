import io
import mmap
import tracemalloc
import zipfile
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from support.logs import assert_paired, frames, stamped

import trimtab as tt
from trimtab.data.store import inferred_in, ring_of
from trimtab.files import archive, large


def stamped_store(shape=(2, 3)):
    t, terminated, truncated = stamped()
    ends = np.append((terminated | truncated)[:-1], True)
    log = frames(t, shape), t, t / 2, terminated, truncated
    finals = frames(t[ends] + 1, shape)
    return tt.Store.from_arrays(*log, convention="action_follows", final_observations=finals)


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def peak_of(function):
    tracemalloc.stop()  # A test that failed may have left it running, with a peak of its own.
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_saved_store_keeps_its_pairing_and_what_was_inferred(tmp_path):
    store = stamped_store()
    store.save(tmp_path / "new" / "log.tt")
    loaded = tt.Store.load(tmp_path / "new" / "log.tt")
    assert_paired(loaded, finals=True)
    assert inferred_in(loaded) == ("observation", "action")
    assert loaded.action_space == store.action_space


@pytest.mark.parametrize("steps", [0, 5, 83])
def test_an_agents_store_comes_back_whether_or_not_it_has_wrapped(tmp_path, steps):
    spaces = Dict(b=Tuple([Discrete(200), Box(0, 1, (2,))]), a=Discrete(3)), Discrete(200)
    algorithm = tt.DQN(buffer_size=40, learning_starts=30, train_every=999, batch_size=4, hidden=4)
    agent = tt.Agent(algorithm, *spaces)

    def obs(t):
        return {"a": t % 3, "b": (t, [0.5, 0.5])}

    for t in range(steps):
        agent.add(obs(t), t, t, obs(t + 1), truncated=t % 10 == 9)
    agent.store.save(tmp_path / "replay.tt")
    loaded = tt.Store.load(tmp_path / "replay.tt")
    assert (loaded.observation_space, loaded.action_space) == spaces
    assert (len(loaded), inferred_in(loaded)) == (len(agent.store), ())
    for ours, theirs in zip(loaded.episodes(), agent.store.episodes(), strict=True):
        np.testing.assert_equal(vars(ours), vars(theirs))
    other = tt.Agent(algorithm, *spaces)
    other.add_store(loaded)
    assert len(other.store) == len(loaded)


@pytest.mark.parametrize("key", ["a", "ab", "abcde"])
def test_large_columns_are_mapped_and_sampled_without_a_copy(tmp_path, key):
    values = np.arange(2000.0)[:, None] * np.ones(500)
    log = {key: values}, np.arange(2000), np.zeros(2000), False, False
    tt.Store.from_arrays(*log, convention="action_follows").save(tmp_path / "log.tt")
    tt.Store.load(tmp_path / "log.tt")  # Imports are not what is measured.
    window, peak = peak_of(lambda: tt.Store.load(tmp_path / "log.tt").sample(8, seed=0))
    assert peak < values.nbytes / 8
    assert (window.obs[key][:, 0, -1] == window.action[:, 0]).all()
    with np.load(tmp_path / "log.tt") as plain:
        assert (plain[f"columns/observation/{key}"] == values).all()


@pytest.mark.parametrize("block", [6, 12, 30])
def test_a_large_log_is_read_in_blocks_into_a_temporary_file(monkeypatch, block):
    monkeypatch.setattr(large, "BLOCK_BYTES", block)
    monkeypatch.setattr(large, "MOST_BYTES_IN_MEMORY", 10)
    store = stamped_store()
    assert is_mapped(ring_of(store).observations[0])
    assert_paired(store, finals=True)


def test_building_needs_a_block_beside_the_store_and_no_second_copy(monkeypatch):
    monkeypatch.setattr(large, "BLOCK_BYTES", 2**16)
    log = np.zeros((1000, 84, 84), np.uint8), np.zeros(1000, int), np.zeros(1000), False, False
    _, peak = peak_of(lambda: tt.Store.from_arrays(*log, convention="action_follows"))
    assert log[0].nbytes < peak < 1.1 * log[0].nbytes


def test_messages_count_the_logs_rows_and_not_a_blocks(monkeypatch):
    monkeypatch.setattr(large, "BLOCK_BYTES", 32)
    values = np.zeros((20, 1))
    values[13] = 5
    rest = np.zeros(20, int), np.zeros(20), np.arange(20) == 8, False
    options = {"convention": "action_precedes", "observation_space": Box(0, 1, (1,), np.float64)}
    values[7], values[8] = 0.5, np.nan
    with pytest.warns(tt.TrimtabWarning, match=r"5.0 at \[13, 0\] is outside") as caught:
        store = tt.Store.from_arrays(values, *rest, **options)
    assert caught[0].filename == __file__
    assert store.episodes()[0].observations[-2:].tolist() == [[0.5], [0.5]]
    values[13] = np.inf
    with pytest.raises(tt.ContractError, match=r"inf at \[13, 0\]"):
        tt.Store.from_arrays(values, *rest, **options)


def test_a_full_temporary_disk_is_refused_beforehand(monkeypatch):
    monkeypatch.setattr(large, "MOST_BYTES_IN_MEMORY", 10)
    usage = large.shutil.disk_usage(".")._replace(free=20)
    monkeypatch.setattr(large.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(tt.TrimtabError, match="Set TMPDIR"):
        stamped_store()


def test_files_that_are_no_whole_store_are_refused(tmp_path):
    path = tmp_path / "log.tt"
    with pytest.raises(tt.CheckpointError, match="No such file"):
        tt.Store.load(path)
    tt.Agent(tt.QLearning(), Discrete(2), Discrete(2)).save(path)
    with pytest.raises(tt.CheckpointError, match=r"tt\.Agent\.load"):
        tt.Store.load(path)
    stamped_store().save(path)
    with pytest.raises(tt.CheckpointError, match=r"tt\.Store\.load"):
        tt.Agent.load(path)
    with pytest.raises(tt.ConfigError, match="convention: does not apply to a saved store"):
        tt.Store.load(path, convention="action_follows")
    with pytest.raises(tt.ConfigError, match="format"):
        stamped_store().save(path, format="csv")
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(tt.CheckpointError, match="truncated"):
        tt.Store.load(path)


@pytest.fixture(params=["copied", "too large to copy", "no room for a copy"])
def mapped_file(request, tmp_path, monkeypatch):
    if request.param == "too large to copy":
        monkeypatch.setattr(archive, "_MOST_COPIED_BYTES", 0)
    if request.param == "no room for a copy":
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    stamped_store((200, 200)).save(tmp_path / "log.tt")
    return tmp_path / "log.tt", request.param == "copied"


def test_loading_finds_damage_in_a_mapped_column(mapped_file):
    path, _ = mapped_file
    with zipfile.ZipFile(path) as source:
        inside = source.getinfo("columns/observation.npy").header_offset + 5000
    content = bytearray(path.read_bytes())
    content[inside] ^= 1
    path.write_bytes(content)
    with pytest.raises(tt.CheckpointError, match="fails its checksum"):
        tt.Store.load(path)


def test_a_file_that_is_written_over_gives_the_loaded_values_or_an_error(mapped_file):
    path, copied = mapped_file
    store = tt.Store.load(path)
    ring = ring_of(store)
    path.write_bytes(b"something else")
    for read in (
        lambda: store.episodes()[0].observations,
        lambda: store.sample(9, seed=0).obs,
        lambda: ring.gather(ring.observations, np.arange(3))[0],
        lambda: (
            store.save(path.with_name("b.tt"))
            or tt.Store.load(path.with_name("b.tt")).sample(1).obs
        ),
    ):
        if copied:
            assert set(np.unique(read())) <= set(range(1, 86))
        else:
            with pytest.raises(tt.CheckpointError, match="was written over"):
                read()


def test_a_mapped_store_can_be_saved_over_its_own_file(mapped_file):
    path, _ = mapped_file
    store = tt.Store.load(path)
    assert is_mapped(ring_of(store).observations[0])
    store.save(path)
    for each in (store, tt.Store.load(path)):
        assert each.episodes()[-1].observations[:, -1, -1].tolist() == [81, 82, 83, 84, 85]


@pytest.mark.parametrize("path", [None, 3, "", ["a.tt"], io.BytesIO()])
def test_what_is_no_path_is_refused(path):
    store = stamped_store()
    for call in (tt.Store.load, store.save, partial(store.save, format="minari")):
        with pytest.raises(tt.ContractError, match="path: expected a file's name"):
            call(path)


def test_a_store_that_would_not_load_replaces_no_file(tmp_path):
    (store := stamped_store()).save(path := tmp_path / "log.tt")
    ring_of(store).next[0] = 999
    with pytest.raises(tt.CheckpointError, match="would not load"):
        store.save(path)
    assert_paired(tt.Store.load(path), finals=True)


def test_other_wrong_arguments():
    with pytest.raises(tt.ContractError, match=r"Use tt\.Store\.load"):
        tt.Store("log.tt")
    for sizes in ({"batch_size": 1e13}, {"batch_size": 2, "length": 1e13}):
        with pytest.raises(tt.ContractError, match="more memory than there is"):
            stamped_store().sample(**sizes)
