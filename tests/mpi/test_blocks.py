"""Compiled blocks on ranks of unequal widths."""

from unittest.mock import patch

import pytest
from support.pure_envs import walk
from support.scenarios import scenario

import trimtab as tt
from trimtab.runs.block_collector import Collector

pytestmark = pytest.mark.mpi


@scenario(2)
def trained(comm, folder):
    env, blocks, collect = walk(num_envs=1 + 2 * comm.rank), [], Collector.collect
    settings = tt.DQN(hidden=[4], batch_size=4, learning_starts=0, train_every=40)
    agent = tt.Agent(settings, env.observation_space, env.action_space, seed=0, comm=comm)

    def noted(self, steps, last):
        blocks.append((steps, last))
        collect(self, steps, last)

    with patch.object(Collector, "collect", noted):
        (report,) = tt.train(agent, env, 102, every=102)
    return blocks, len(agent.store), (report.steps, report.updates, report.returns.tolist())


def test_ranks_take_blocks_of_one_length_and_exactly_the_steps_asked_for(trained):
    (narrow, few, report), (wide, many, same) = trained
    assert narrow == [(1, 1), (9, 1), (10, 1), (6, 1)]
    assert wide == [(1, 3), (9, 3), (10, 3), (6, 1)]
    assert (few, many) == (26, 76)
    assert report == same
    assert report[:2] == (102, 2)
