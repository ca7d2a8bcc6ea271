"""What it costs W1 that a call can be undone.

Usage: python benchmarks/undoing.py

One agent runs W1's loop in short stretches, in random order with and without its record of
changes, so that both meet the same machine.
"""

import operator
import sys
from statistics import median, quantiles
from timeit import timeit
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from speed_workloads import HIDDEN, UNSCALED, WORKLOADS
from timing import stepper

import trimtab as tt
from trimtab.agent.agent import core_of

STRETCH, PAIRS, MARK = 10, 450, 1.02


def main() -> int:
    work = WORKLOADS["W1"]
    env, rng = gym.make(work.env), np.random.default_rng(0)
    settings = {"batch_size": work.batch_size, "learning_starts": work.learning_starts}
    agent = tt.Agent(
        tt.SAC(hidden=HIDDEN, **settings), env.observation_space, env.action_space, **UNSCALED
    )
    step = stepper(agent, env)
    step(1_000)
    calls, ratios = core_of(agent).calls, []
    runners = [calls.run, operator.call]  # Outside `run`, nothing is noted.
    for _ in range(PAIRS):
        times = {}
        for which in rng.permutation(2):
            with patch.object(calls, "run", runners[which]):
                times[which] = timeit(lambda: step(STRETCH), number=1)
        ratios.append(times[0] / times[1])
    low, _, high = quantiles(ratios)
    print(f"with undoing, over without: {median(ratios):.3f} (quartiles {low:.3f} to {high:.3f})")
    return int(median(ratios) > MARK)


if __name__ == "__main__":
    sys.exit(main())
