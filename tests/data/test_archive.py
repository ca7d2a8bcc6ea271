import io
import os
import zipfile
from contextlib import closing
from pathlib import PurePosixPath

import numpy as np
import pytest
from support.nests import assert_same, refusal

from trimtab import CheckpointError
from trimtab.files.archive import ArchiveWriter, open_archive

TREE = {
    "weights": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    "parts": [{"count": 2**100, "none": None}, np.zeros((0, 3), bool)],
    "../Größe: a\\b": np.array(1 + 2j),
}


def write(path, tree=TREE):
    with closing(ArchiveWriter(path)) as writer:
        writer.finish("agent", {"state": writer.put("state", tree)})


def read(path):
    with open_archive(path, "agent") as archive:
        return archive.get(archive.manifest["state"])


def test_a_tree_comes_back_from_members_that_unzip_harmlessly(tmp_path):
    write(path := tmp_path / "new folder" / "agent.tt")
    assert_same(read(path), TREE)
    assert list(path.parent.iterdir()) == [path]
    with zipfile.ZipFile(path) as archive:
        assert "state/weights.npy" in archive.namelist()
        assert not any(".." in PurePosixPath(name).parts for name in archive.namelist())


def test_links_and_the_home_folder_are_followed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "latest.tt").symlink_to("real.tt")
    write("~/latest.tt")
    assert (tmp_path / "latest.tt").is_symlink()
    assert_same(read("~/real.tt"), TREE)


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path, monkeypatch, fault):
    def fail(descriptor):
        raise fault

    write(path := tmp_path / "agent.tt")
    monkeypatch.setattr(os, "fsync", fail)
    if isinstance(fault, OSError):
        assert refusal(CheckpointError, write, path, {}) == (
            f"cannot write {path}: No space left on device. Any earlier file is intact."
        )
    else:
        refusal(KeyboardInterrupt, write, path, {})
    assert list(tmp_path.iterdir()) == [path]
    assert_same(read(path), TREE)


def test_paths_that_cannot_work(tmp_path):
    (file := tmp_path / "file").touch()
    (folder := tmp_path / "folder").mkdir()
    assert f"cannot write {folder}: Is a directory" in refusal(CheckpointError, write, folder)
    assert f"cannot write {file / 'a'}: " in refusal(CheckpointError, write, file / "a")
    assert f"cannot read {folder}: Is a directory" in refusal(CheckpointError, read, folder)
    assert "No such file or directory" in refusal(CheckpointError, read, folder / "a")
    assert "truncated, damaged or not a Trimtab checkpoint" in refusal(CheckpointError, read, file)
    file.write_text("algorithm: ppo")
    assert f"{file} is not a Trimtab checkpoint" in refusal(CheckpointError, read, file)
    assert sorted(tmp_path.iterdir()) == [file, folder]


def test_no_damage_goes_unnoticed(tmp_path):
    """Each byte is changed in turn, bar the middle of a member too large to be checked at once."""
    tree = {"large": np.arange(1500.0), "step": 12}
    write(path := tmp_path / "agent.tt", tree)
    whole, noticed = path.read_bytes(), 0
    for position in [*range(300), *range(len(whole) - 400, len(whole))]:
        damaged = bytearray(whole)
        damaged[position] ^= 0x08 if position % 2 else 0x01
        path.write_bytes(damaged)
        try:
            assert_same(read(path), tree)
        except CheckpointError:
            noticed += 1
    assert noticed > 400  # The rest are dates, versions and fields that a zip file holds twice.


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.save(member := io.BytesIO(), np.array([{}], object), allow_pickle=True)
    with zipfile.ZipFile(path := tmp_path / "agent.tt", "w") as archive:
        manifest = '{"format": 1, "kind": "agent", "state": {"$array": "a.npy"}}'
        archive.writestr("manifest.json", manifest)
        archive.writestr("a.npy", member.getvalue())
    assert "holds pickled objects, which are never loaded" in refusal(CheckpointError, read, path)
