import os
import shlex
import sys

import pytest
import torch
from support.native import need, run, run_bare
from support.torch_agents import assert_close, mlp, outputs, states

import trimtab as tt
from trimtab.jobs.metrics_log import read_metrics

pytestmark = pytest.mark.native

CONFIG = """
algorithm:
  {name: sac, hidden: [8], critic: critic.pt, critics: 1, learning_starts: 50, batch_size: 8}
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
    torch.jit.script(mlp(5, 1)).save(folder / "critic.pt")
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


def test_its_critic_is_the_pytorch_file_beside_its_config(host):
    folder, _ = host
    agent, critic = tt.Agent.load(folder / "host.tt"), mlp(5, 1)
    critic.load_state_dict(agent.torch_state_dict("critic"))
    inputs = states(shape=(5,)) / 2
    assert_close(agent.value(inputs[:, :3], inputs[:, 3:]), outputs(critic, inputs)[:, 0])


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


def test_repeated_calls_follow_their_own_data_and_are_still_checked(library, tmp_path):
    (tmp_path / "agent.yaml").write_text(
        "{algorithm: {name: q_learning, epsilon: 0}, observation: {discrete: 3},"
        " action: {discrete: 3}, order: c}"
    )
    run_bare(library.compile("repeats.c", tmp_path), cwd=tmp_path)
    episodes = list(tt.Agent.load(tmp_path / "agent.tt").store.episodes())[-8:]
    found = [(e.observations[0], e.rewards[0]) for e in episodes]
    assert found == [((t + i) % 3, t + i + 2) for t in (2, 4) for i in range(4)]
