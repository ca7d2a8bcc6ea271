"""Saves that are killed, or that the disk refuses, in real processes."""

import itertools
import json
import os
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from support.nests import refusal

import trimtab as tt
from trimtab.files import replacing
from trimtab.files.archive import ArchiveWriter

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=None):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stderr) == (0, "")
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def agent():
    return tt.Agent(tt.QLearning(), Discrete(3), Discrete(2))


def test_a_kill_leaves_the_last_whole_file_and_at_most_one_stray(tmp_path):
    """The benchmark fails unless every kill leaves the version that was last saved."""
    rows = python(ROOT / "benchmarks/kills.py", "--kills", 16, "--folder", tmp_path)
    assert [row["kind"] for row in rows] == ["agent", "policy", "team", "store"]
    assert {(row["inside_a_save"], row["temporaries_at_end"]) for row in rows} == {(4, 0)}
    assert max(row["most_temporaries"] for row in rows) == 1


REFUSED_SAVES = """
import json, os, resource
from pathlib import Path
from gymnasium.spaces import Discrete
import trimtab as tt

agent = tt.Agent(tt.QLearning(), Discrete(900), Discrete(2))
team = tt.Team(tt.QLearning(), {"a": Discrete(900)}, {"a": Discrete(2)}, critic="independent")

def step():
    agent.act(0), agent.observe(1, 1.0, True)
    team.act({"a": 0}), team.observe({"a": 1}, 1.0, True)
    return {"agent": agent, "policy": agent.policy(), "team": team, "store": agent.store}

def try_to_save(fault):
    for kind, thing in step().items():
        try:
            thing.save(f"{kind}.tt")
            message = None
        except tt.CheckpointError as error:
            message = str(error)
        intact = Path(f"{kind}.tt").read_bytes() == old[kind]
        print(json.dumps([fault, kind, message, intact, len(os.listdir())]))

for kind, thing in step().items():
    thing.save(f"{kind}.tt")
    type(thing).load(f"{kind}.tt")
old = {kind: Path(f"{kind}.tt").read_bytes() for kind in step()}

# No room at all, for a part of the arrays, or for all but the last bytes of the smallest file.
no_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
for room in (0, 700, min(map(len, old.values())) - 5):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, no_limit[1]))
    try_to_save("File too large")
resource.setrlimit(resource.RLIMIT_FSIZE, no_limit)

os.chmod(".", 0o555)
if is_root := os.geteuid() == 0:  # Root may write anywhere.
    os.seteuid(65534)
try_to_save("Permission denied")
if is_root:
    os.seteuid(0)
os.chmod(".", 0o755)

try_to_save(None)
print(json.dumps([tt.Agent.load("agent.tt").steps, tt.Team.load("team.tt").steps]))
"""


def test_a_full_disk_or_a_read_only_folder_keeps_the_old_file_and_the_live_agent(tmp_path):
    *attempts, steps = python("-c", REFUSED_SAVES, cwd=tmp_path)
    assert len(attempts) == 5 * 4
    for fault, kind, message, intact, files in attempts:
        assert (intact, files) == (fault is not None, 4)
        assert message == (
            fault and f"cannot write {kind}.tt: {fault}. Any earlier file is intact."
        )
    assert steps == [7, 7]


def test_a_save_leaves_a_live_writers_file_alone(tmp_path, agent):
    with closing(ArchiveWriter(path := tmp_path / "agent.tt")) as slow:
        slow.put("state", np.zeros(1))
        (temporary,) = tmp_path.iterdir()
        os.utime(temporary, (0, 0))
        agent.save(path)
        slow.finish("policy", {})
    assert "holds a saved policy" in refusal(tt.CheckpointError, tt.Agent.load, path)


@pytest.mark.parametrize("locks", [True, False])
def test_strays_go_when_they_are_surely_abandoned(tmp_path, agent, monkeypatch, locks):
    if not locks:
        monkeypatch.setattr(replacing, "_lock", lambda descriptor: None)
    ours, others, old, foreign = (
        tmp_path / name
        for name in (
            ".agent.tt.0123abcd.trimtab.tmp",
            ".best.tt.0123abcd.trimtab.tmp",
            ".step-100.tt.0123abcd.trimtab.tmp",
            ".agent.tt.0123abcd.tmp",
        )
    )
    for path in (ours, others, old, foreign):
        path.touch()
    for path in (old, foreign):
        os.utime(path, (time.time() - 4000,) * 2)
    agent.save(tmp_path / "agent.tt")
    assert [path.exists() for path in (ours, others, old, foreign)] == [
        not locks,
        True,
        False,
        True,
    ]


def test_a_replaced_file_keeps_its_permissions_and_may_have_the_longest_name(tmp_path, agent):
    agent.save(path := tmp_path / ("é" * 126 + ".tt"))
    path.chmod(0o640)
    agent.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_pipe_is_not_replaced_by_a_file(tmp_path, agent):
    os.mkfifo(path := tmp_path / "pipe")
    assert "a device or a pipe" in refusal(tt.CheckpointError, agent.save, path)
    assert path.is_fifo()


def test_nothing_is_saved_that_could_not_be_loaded(tmp_path, agent):
    deep = []
    for _ in range(300):
        deep = [deep]
    message = refusal(tt.CheckpointError, agent.save, tmp_path / "a.tt", metadata=deep)
    assert "nests over 200 levels deep" in message
    assert not list(tmp_path.iterdir())
    agent.save(tmp_path / "a.tt", metadata=(padding := " " * 2**25))
    assert tt.Agent.load(tmp_path / "a.tt").metadata == padding


MINARI_SAVES = """
import json, os, resource
import numpy as np
import trimtab as tt

log = np.ones((600, 50)), np.zeros(600, int), np.zeros(600), np.arange(600) % 20 == 19, False
store = tt.Store.from_arrays(*log, convention="action_follows")
store.save("whole-v0", format="minari")
size = os.path.getsize("whole-v0/data/main_data.hdf5")
no_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
for room in (0, 700, 5000, size // 2, size - 5):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, no_limit[1]))
    try:
        store.save("log-v0", format="minari")
    except tt.CheckpointError as error:
        print(json.dumps([str(error), os.listdir()]))
"""


def test_a_minari_data_set_on_a_full_disk_is_an_error_and_leaves_nothing(tmp_path):
    pytest.importorskip("minari")
    expected = ["cannot write log-v0: File too large.", ["whole-v0"]]
    assert python("-c", MINARI_SAVES, cwd=tmp_path) == [expected] * 5


def write_archive(path):
    with closing(ArchiveWriter(path)) as writer:
        writer.finish("agent", writer.put("state", {"new": np.arange(3)}))


def raising_at(line, fault):
    """A trace function that raises at that line, counted through ours and those that clean up."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith(("trimtab", "contextlib", "zipfile")):
            return None
        if event == "line" and next(lines) == line:
            raise fault
        return trace

    return trace, lines


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("write", [write_archive, lambda p: replacing.replace_bytes(p, b"new")])
def test_an_interrupt_at_any_line_leaves_the_old_file_or_the_new(tmp_path, monkeypatch, write):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(time, "localtime", lambda *_: (2000, 1, 1, 0, 0, 0))
    write(path := tmp_path / "file")
    new, outcomes, tracer = path.read_bytes(), set(), sys.gettrace()
    for line in itertools.count():
        path.write_bytes(b"old")
        trace, lines = raising_at(line, KeyboardInterrupt)
        try:
            sys.settrace(trace)
            write(path)
        except KeyboardInterrupt:
            # While the traceback lives, so that no finaliser has helped.
            assert os.listdir(tmp_path) == ["file"]  # noqa: PTH208
            outcomes.add(path.read_bytes())
        finally:
            sys.settrace(tracer)
        if next(lines) <= line:
            break
    assert outcomes == {b"old", new}
