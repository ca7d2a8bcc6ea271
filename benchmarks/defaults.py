"""What a step costs with the default scaling, and with `Auto`.

Usage: python benchmarks/defaults.py

The agents run Pendulum in turn, in short stretches, so that all meet the same machine.
"""

import sys
from collections.abc import Iterator
from statistics import median
from time import perf_counter

import gymnasium as gym
from speed_workloads import UNSCALED
from timing import stepper

import trimtab as tt

STRETCH, ROUNDS, MOST_MILLISECONDS = 1024, 4, 20.0
CASES = {
    "SAC, unscaled": (tt.SAC(), UNSCALED),
    "SAC": (tt.SAC(), {}),
    "PPO, unscaled": (tt.PPO(), UNSCALED),
    "PPO": (tt.PPO(), {}),
    "Auto(budget=10_000)": (tt.Auto(budget=10_000), {}),
    "Auto(budget=20_000)": (tt.Auto(budget=20_000), {}),
    "Auto(budget=1_000_000)": (tt.Auto(budget=1_000_000), {}),
}


def stretches(algorithm: tt.Algorithm, options: dict[str, bool]) -> Iterator[float]:
    """The milliseconds of a step in each stretch, once learning has started and is compiled."""
    env = gym.make("Pendulum-v1")
    agent = tt.Agent(algorithm, env.observation_space, env.action_space, seed=0, **options)
    step = stepper(agent, env)
    while True:
        start, is_learning = perf_counter(), agent.updates > 0
        step(STRETCH)
        if is_learning:
            yield 1e3 * (perf_counter() - start) / STRETCH


def main() -> int:
    runs = [stretches(*case) for case in CASES.values()]
    rounds = [list(map(next, runs)) for _ in range(ROUNDS)]
    times = dict(zip(CASES, map(median, zip(*rounds, strict=True)), strict=True))
    for name, time in times.items():
        print(f"{name:24}{time:6.2f} ms {time / times['SAC, unscaled']:6.2f}× unscaled SAC")
    return int(max(times.values()) > MOST_MILLISECONDS)


if __name__ == "__main__":
    sys.exit(main())
