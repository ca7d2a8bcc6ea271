"""The compilation cache, and imports that are put off."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import pytest
from support.commands import finished

import trimtab as tt
from trimtab.engines.xla import disk_cache

JAX_VARIABLE = "JAX_COMPILATION_CACHE_DIR"


@pytest.fixture
def use_cache(tmp_path, monkeypatch):
    """As in a new process with these variables. Gives the folder that JAX would get."""
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    monkeypatch.chdir(tmp_path)

    def use_cache(**variables):
        monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)} | variables)
        with warnings.catch_warnings():
            disk_cache.use_disk_cache()
        return os.environ.get(JAX_VARIABLE)

    return use_cache


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other cache folders")
def test_where_the_cache_goes(use_cache, tmp_path):
    for off in ("off", "0", ""):
        assert use_cache(TRIMTAB_CACHE=off) is None
    assert use_cache(TRIMTAB_CACHE="mine", **{JAX_VARIABLE: "theirs"}) == "theirs"
    assert not list(tmp_path.iterdir())
    assert Path(use_cache()).parent == tmp_path / ".cache/trimtab"
    assert Path(use_cache(XDG_CACHE_HOME=f"{tmp_path}/x")).parent == tmp_path / "x/trimtab"
    assert Path(use_cache(TRIMTAB_CACHE="mine")).parent == tmp_path / "mine"
    Path("file").touch()
    assert use_cache(TRIMTAB_CACHE="file/cache") is None


def test_the_entries_read_longest_ago_make_room(use_cache, monkeypatch):
    folder = Path(use_cache())
    for time, name in enumerate(["notes", "b-cache", "a-cache", "c-cache"]):
        (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, (time, 0))
    monkeypatch.setattr(disk_cache, "_MOST_BYTES", 25)
    use_cache()
    assert sorted(path.name for path in folder.iterdir()) == ["a-cache", "c-cache", "notes"]


def test_a_command_fills_the_cache_and_mends_what_a_full_disk_left(tmp_path):
    env = gym.make("CartPole-v1")
    agent = tt.Agent(tt.DQN(hidden=[4]), env.observation_space, env.action_space, engine="xla")
    agent.policy().save(tmp_path / "policy.tt")
    line = f"eval {tmp_path}/policy.tt --env CartPole-v1 --episodes 1"
    variables = {JAX_VARIABLE: None, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": None}
    variables["TRIMTAB_CACHE"] = str(tmp_path / "cache")
    status, output, errors = finished(line, **variables)
    assert (status, errors) == (0, "")
    *others, largest = sorted(tmp_path.glob("cache/*/*-cache"), key=os.path.getsize)
    largest.write_bytes(largest.read_bytes()[:50])
    assert finished(line, **variables) == (0, output, "")
    assert largest.stat().st_size > 50
    assert {*tmp_path.glob("cache/*/*-cache")} == {*others, largest}


@pytest.mark.parametrize("order", ["trimtab, gymnasium", "gymnasium, trimtab"])
def test_the_environments_are_registered_whichever_is_imported_first(order):
    code = f"import {order}; gymnasium.spec('trimtab/Bandit-v0')"
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)
