"""C and Fortran programs as clients of a server, and as solvers of several ranks."""

import numpy as np
import pytest
from support.native import run_bare, run_mpi
from support.plants import SMALL
from support.serving import TABLE, clients, served, steps_in, write_config

import trimtab as tt
from trimtab.jobs.metrics_log import read_metrics

pytestmark = pytest.mark.native


def test_a_c_client_steps_until_the_run_is_done(library, tmp_path):
    with served(tmp_path / "run", TABLE, steps=4) as agent:
        run_bare(library.compile("client.c", tmp_path), cwd=tmp_path)
    assert steps_in(agent.store) == [([0, 1, 2, 3, 4], "truncated")]


def test_a_fortran_client_has_an_agents_calls_and_ends_well_with_its_run(library, tmp_path):
    spaces = {"observation": {"shape": [3, 2]}, "action": {"shape": [2], "low": -1, "high": 1}}
    config = spaces | {"algorithm": {"name": "sac", **SMALL}}
    unordered = TABLE | {"observation": {"multi_binary": [3, 2]}}
    with (
        served(tmp_path / "run", config | {"order": "fortran"}, steps=6) as agent,
        served(tmp_path / "unordered", unordered),
    ):
        done = run_bare(library.compile("client.f90", tmp_path), cwd=tmp_path)
    assert done.stderr.startswith("trimtab: agent%act: the run in")
    [episode] = agent.store.episodes()
    assert episode.observations[:, 0, 2].tolist() == list(range(7))
    np.testing.assert_array_equal(episode.rewards, episode.actions[:, 0])


@pytest.mark.mpi
def test_the_ranks_of_a_solver_are_one_simulation_embedded_or_served(library, tmp_path):
    config = TABLE | {"algorithm": {"name": "q_learning", "epsilon": 1.0}}
    write_config(tmp_path / "agent", config).rename(tmp_path / "agent.yaml")
    with served(tmp_path / "run", config, steps=40) as agent:
        done = run_mpi(4, library.compile("solver.f90", tmp_path, mpi=True), cwd=tmp_path)
    assert "warning" not in done.stderr
    assert (agent.steps, len(clients(tmp_path / "run"))) == (40, 2)
    assert {reward for episode in agent.store.episodes() for reward in episode.rewards} == {1}
    for file in ("both.tt", "logs"):
        episodes = steps_in(tt.Agent.load(tmp_path / file).store)
        assert episodes == [([0, 1, 2, 3, 4, 5], "terminated")] * 4
    assert read_metrics(tmp_path / "logs/metrics.csv")[-1]["episodes"] == 4
