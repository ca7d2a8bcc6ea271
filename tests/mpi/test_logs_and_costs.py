"""Logs, costs and observations' ranges under MPI. The second rank never has a step of its own."""

import numpy as np
import pytest
from support.networks import weights
from support.plants import JACKET, SENSORS, SMALL, drive, one_step_log, sensed
from support.scenarios import scenario

import trimtab as tt

pytestmark = pytest.mark.mpi


def run(agent, times):
    for time in times:
        if not agent.comm.rank:
            drive(agent, [time], 2, length=4)
        agent.update()


@scenario(2)
def started_from_logs(comm, folder):
    options = {"baseline": "controller", "max_change": 9.0, "cost_limit": 1.0}
    agent = tt.Agent(tt.SAC(**SMALL), SENSORS, JACKET, seed=0, comm=comm, **options)
    obs = sensed(comm.rank, 6)
    obs["heat"] += 1000 * comm.rank
    log = one_step_log(obs, obs["controller"], costs=np.ones(6))
    agent.imitate(log, 3)
    agent.add_store(log, 0.5)
    run(agent, range(6))
    agent.save(folder / "agent.tt")
    resumed = tt.Agent.load(folder / "agent.tt", comm=comm)
    run(agent, range(6, 10)), run(resumed, range(6, 10))
    hot = sensed(0) | {"heat": [1320.0, 1320.0]}
    found = weights(agent), weights(resumed), agent.metrics, agent.policy().unfamiliar(hot)
    return found, folder


def test_ranks_agree_and_their_logs_are_joined_on_loading(started_from_logs):
    (first, folder), (second, _) = started_from_logs
    np.testing.assert_equal(first, second)
    unbroken, resumed, metrics, unfamiliar = first
    np.testing.assert_array_equal(unbroken, resumed)
    assert metrics["cost_price"] > 0
    assert not unfamiliar
    assert len(tt.Agent.load(folder / "agent.tt")._core.log[0].completed()) == 12
