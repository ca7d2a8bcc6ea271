import os
import shlex
import sys

import pytest
from support.native import need, run, run_bare

from trimtab.jobs.metrics_log import read_metrics

pytestmark = pytest.mark.native

CONFIG = """
algorithm: {name: sac, hidden: [8], learning_starts: 50, batch_size: 8}
observation: {shape: [3], low: -10, high: 10}
action: {shape: [2], low: -1, high: 1}
normalize_rewards: false
run: {out: logs, report_every: 150}
"""


@pytest.fixture(scope="module")
def host(library, tmp_path_factory):
    need("pkg-config")
    folder = tmp_path_factory.mktemp("host")
    (folder / "agent.yaml").write_text(CONFIG)
    search = os.environ | {"PKG_CONFIG_PATH": str(library.folder / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "trimtab", cwd=folder, env=search).stdout
    program = library.compile("host.c", folder, flags=shlex.split(flags))
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "numpy.py").write_text("raise SystemExit('imported from the working folder')")
    return elsewhere, run_bare(program, folder / "agent.yaml", cwd=elsewhere)


def test_the_host_keeps_its_traps_handlers_and_threads_and_hears_only_warnings(host):
    _, done = host
    [line] = done.stderr.splitlines()
    assert line.startswith("trimtab: warning: observation: 50.0 at [0] is outside its bounds")
    assert done.stdout == ""


def test_the_log_is_flushed_at_exit_and_only_once(host):
    folder, _ = host
    rows = read_metrics(folder / "logs/metrics.csv")
    assert [row["steps"] for row in rows] == [150, 200]
    assert (rows[-1]["episodes"], rows[-1]["return_mean"], rows[-1]["length_mean"]) == (8, 25, 25)


def test_a_python_program_can_be_the_host(library, tmp_path):
    script = """if True:
        import ctypes, glob, sys
        library = ctypes.CDLL(glob.glob(sys.argv[1] + "/lib/libtrimtab.*")[0])
        library.trimtab_last_error.restype = ctypes.c_char_p
        print(library.trimtab_agent_abandon(None, None), library.trimtab_last_error().decode())
    """
    done = run(sys.executable, "-c", script, library.folder, cwd=tmp_path)
    assert done.stdout == "1 this agent has not been created or loaded.\n"


def test_a_host_can_load_it_as_a_plug_in_whatever_python_variables_are_set(library, tmp_path):
    (tmp_path / "agent.yaml").write_text(
        "{algorithm: q_learning, observation: {discrete: 2}, action: {discrete: 2}}"
    )
    (tmp_path / "numpy.py").write_text("raise SystemExit('imported from PYTHONPATH')")
    program = library.compile("plugin.c", tmp_path, flags=[f"-I{library.folder}/include", "-ldl"])
    [shared] = library.folder.glob("lib/libtrimtab.*")
    stray = {"PYTHONHOME": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    assert run(program, shared, cwd=tmp_path, env=stray).stdout == "0 0\n"
