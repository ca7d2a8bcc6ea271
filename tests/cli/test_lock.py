import os
import subprocess
import sys

import pytest

from trimtab.files.lock import InUseError, Lock

TAKE = "import os, sys, pathlib; from trimtab.files.lock import Lock; "
TAKE += "lock = Lock.take(pathlib.Path(sys.argv[1]))"


def test_a_forked_child_does_not_keep_a_dead_process_s_lock(tmp_path):
    code = f"{TAKE}\nif os.fork(): os._exit(0)\nsys.stdin.read()"
    command = [sys.executable, "-c", code, tmp_path / ".lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as parent:
        assert parent.wait() == 0  # Its child lives until the pipe is closed.
        Lock.take(tmp_path / ".lock").release()
    assert not list(tmp_path.iterdir())


def test_a_second_taker_in_this_process_is_refused_and_does_not_free_the_lock(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    lock, holder = Lock.take(tmp_path / ".lock"), f"in use by process {os.getpid()} "
    with pytest.raises(InUseError, match=holder):
        Lock.take(tmp_path / "link/.lock")
    command = [sys.executable, "-c", TAKE, tmp_path / ".lock"]
    assert holder in subprocess.run(command, capture_output=True, text=True).stderr
    lock.release()
    Lock.take(tmp_path / ".lock").release()


def test_another_program_s_file_of_that_name_is_left_as_it_is(tmp_path):
    (path := tmp_path / ".lock").write_text("mine")
    Lock.take(path).release()
    assert path.read_text() == "mine"
