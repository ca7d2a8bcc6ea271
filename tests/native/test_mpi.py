import pytest
from support.native import run_mpi

import trimtab as tt
from trimtab.jobs.metrics_log import read_metrics

pytestmark = [pytest.mark.native, pytest.mark.mpi]

NETWORKS = """
algorithm: {name: sac, hidden: [8], learning_starts: 10, batch_size: 8}
observation: {shape: [3, 2]}
action: {shape: [], low: -1, high: 1}
"""
# A rank with a table never imports JAX. The flow example has networks on two ranks.
TABLE = """
algorithm: q_learning
observation: {multi_binary: [3, 2]}
action: {discrete: 2}
"""


def write_config(folder, agent):
    (folder / "agent.yaml").write_text(agent + "seed: 0\nrun: {out: logs, report_every: 10}")


@pytest.mark.parametrize(
    ("ranks", "streams", "agent"), [(2, 1, TABLE), (4, 6, NETWORKS)], ids=["table", "networks"]
)
def test_fortran_ranks_learn_together_and_fail_together(library, tmp_path, ranks, streams, agent):
    write_config(tmp_path, agent)
    run_mpi(ranks, library.compile("ranks.f90", tmp_path, mpi=True), cwd=tmp_path)
    assert tt.Agent.load(tmp_path / "ranks.tt").steps == 20 * streams
    [log] = (tmp_path / "logs").iterdir()
    last = read_metrics(log)[-1]
    assert (last["steps"], last["episodes"]) == (20 * streams, 4 * streams)
    assert (last["return_min"], last["return_max"]) == (5, 5 * (ranks - 1))


def test_c_passes_communicators_of_its_own(library, tmp_path):
    write_config(tmp_path, TABLE)
    run_mpi(3, library.compile("groups.c", tmp_path, mpi=True), "agent.yaml", cwd=tmp_path)
