"""What one update costs in communication under MPI, beside the same update on one process.

    mpiexec -n 2 python benchmarks/communication.py

Give each rank a core of its own, on a quiet machine. "Communication" replays the sums of a real
update with no computing in between, so it leaves out the wait for the slowest rank.
"""

import math
import statistics
import time
from itertools import pairwise
from unittest import mock

import numpy as np
from gymnasium.spaces import Box
from mpi4py import MPI
from speed_workloads import UNSCALED

import trimtab as tt
from trimtab.ranks import Ranks

OBSERVATION, ACTION, BATCH, STREAMS = Box(-9, 9, (64,)), Box(-1, 1, (6,)), 256, 8
NETWORKS = ([64, 64], [256, 256], [1024, 512])
SECONDS = 1.0

# The projection assumes this network. Nothing here measures it.
PROJECTED_RANKS, LATENCY, BYTES_PER_SECOND = 1_000, 2e-6, 10e9


class CountingComm(MPI.Intracomm):
    reductions = 0

    def Allreduce(self, *buffers):
        self.reductions += 1
        super().Allreduce(*buffers)


def median_time(call, comm):
    """Every rank of `comm` makes the same number of calls."""

    def timed():
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    warm = min(timed() for _ in range(10))
    repeats = comm.bcast(min(2_000, max(20, int(SECONDS / warm))))
    return statistics.median(timed() for _ in range(repeats))


def filled_agent(hidden, comm):
    algorithm = tt.SAC(hidden=hidden, batch_size=BATCH, learning_starts=10**6, buffer_size=10**4)
    agent = tt.Agent(
        algorithm, OBSERVATION, ACTION, seed=0, auto_update=False, comm=comm, **UNSCALED
    )
    states = np.random.default_rng(MPI.COMM_WORLD.rank).uniform(-1, 1, (50, STREAMS, 64))
    for obs, next_obs in pairwise(states):
        agent.add(obs, obs[:, :6], obs[:, 0], next_obs)
    agent.update(force=True)
    return agent


def wait_asleep(comm):
    arrival = comm.Ibarrier()
    while not arrival.Test():
        time.sleep(0.05)


def measure(hidden, world):
    counting = CountingComm(world)
    agent, counting.reductions = filled_agent(hidden, counting), 0
    with mock.patch.object(Ranks, "sum", autospec=True, side_effect=Ranks.sum) as spy:
        agent.update(force=True)
    reductions, arrays = counting.reductions, [np.array(c.args[1]) for c in spy.call_args_list]
    ranks = Ranks(world)

    def communicate():
        with ranks.together():
            for array in arrays:
                ranks.sum(array)

    communication = median_time(communicate, world)
    together, alone = median_time(lambda: agent.update(force=True), world), None
    if world.rank == 0:
        single = filled_agent(hidden, None)
        alone = median_time(lambda: single.update(force=True), MPI.COMM_SELF)
    wait_asleep(world)
    return reductions, sum(array.nbytes for array in arrays), communication, together, alone


def projected(reductions, size, measured):
    """The measured cost, plus a reduce-scatter and an all-gather over the network for each sum."""
    hops = 2 * math.ceil(math.log2(PROJECTED_RANKS))
    return measured + reductions * hops * LATENCY + 2 * size / BYTES_PER_SECOND


def main():
    world = MPI.COMM_WORLD
    if world.size == 1:
        raise SystemExit(__doc__)
    if world.rank == 0:
        print(
            f"| Hidden | Allreduces | Data | Communication | Update, {world.size} ranks | Update, "
            f"1 process | Ratio | Communication, {PROJECTED_RANKS:,} ranks (projected) |\n"
            f"|{'---|' * 8}"
        )
    for hidden in NETWORKS:
        reductions, size, communication, together, alone = measure(hidden, world)
        if world.rank == 0:
            print(
                f"| {hidden} | {reductions} | {size / 1e6:.2f} MB | {communication * 1e3:.2f} ms | "
                f"{together * 1e3:.2f} ms | {alone * 1e3:.2f} ms | {together / alone:.2f} | "
                f"{projected(reductions, size, communication) * 1e3:.2f} ms |",
                flush=True,
            )


if __name__ == "__main__":
    main()
