"""Shared leaves under MPI, where each rank's calls have values of their own."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.networks import weights
from support.scenarios import scenario

import trimtab as tt

pytestmark = pytest.mark.mpi

SPACE = Dict(cell=Box(0, 99, ()), field=Box(0, 99, (70,)))
WIDTHS = (30, 10)


@scenario(2)
def trained(comm, folder):
    algorithm = tt.DQN(hidden=4, learning_starts=160, batch_size=64)
    options = {"shared": "field", "normalize_observations": True, "seed": 0}
    agent = tt.Agent(algorithm, SPACE, Discrete(2), comm=comm, **options)
    start, cells = weights(agent), np.arange(WIDTHS[comm.rank])
    frames = [{"cell": cells, "field": np.full(70, 10 * comm.rank + t)} for t in range(6)]
    for t in range(5):
        agent.observe(frames[t + 1], agent.act(frames[t]))
        agent.update()
    agent.save(path := folder / "agent.tt")
    mean = agent._core.model.normalizers.leaves[1].mean
    return {"moved": weights(agent) - start, "mean": mean, "path": path}


def test_ranks_with_their_own_fields_train_one_policy(trained):
    first, second = trained
    assert first["moved"].any()
    np.testing.assert_array_equal(first["moved"], second["moved"])
    # Each field counts once for every stream that saw it.
    np.testing.assert_allclose(second["mean"], (30 * 2 + 10 * 12) / 40)


def test_one_process_takes_over_the_fields_of_both(trained):
    episodes = tt.Agent.load(trained[0]["path"]).store.episodes()
    fields = [episode.observations["field"][:, 0].tolist() for episode in episodes]
    assert fields == [list(range(6))] * 30 + [list(range(10, 16))] * 10
