"""The two engines side by side: set-up, a step with its update, and that step on busy cores.

python benchmarks/engines.py

Each run is a fresh process with no compilation cache. Times of steps are the process's CPU time, so
waiting for a core does not count, and a thread that spins does.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from speed_runners import trimtab_settings
from speed_workloads import UNSCALED, WORKLOADS
from timing import stepper

import trimtab as tt

ENGINES = {
    "simd": ("simd", {}),
    "xla": ("xla", {}),
    "xla, one thread": ("xla", {"PJRT_NPROC": "1"}),
}
AGENTS, ROUNDS, SECONDS = ("W1", "Auto"), 3, 0.7


@contextmanager
def busy_cores() -> Iterator[None]:
    with ExitStack() as running:
        for _ in os.sched_getaffinity(0):
            process = running.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            running.callback(process.kill)
        yield


def measure(name: str, engine: Any) -> list[float]:
    import trimtab.engines.simd.engine
    import trimtab.learning.replay_trainer  # noqa: F401  Imports are not timed.

    env, start = gym.make("Pendulum-v1"), time.perf_counter()
    spaces = env.observation_space, env.action_space
    if name == "Auto":
        agent = tt.Agent(tt.Auto(budget=20_000, learning_starts=100), *spaces, engine=engine)
    else:
        agent = tt.Agent(trimtab_settings(WORKLOADS[name], 1), *spaces, engine=engine, **UNSCALED)
    step = stepper(agent, env)

    def milliseconds() -> float:
        steps, used, until = agent.steps, time.process_time(), time.perf_counter() + SECONDS
        while time.perf_counter() < until:
            step(1)
        return 1e3 * (time.process_time() - used) / (agent.steps - steps)

    while not agent.updates:
        step(1)
    first, quiet = time.perf_counter() - start, milliseconds()
    with busy_cores():
        return [first, quiet, milliseconds()]


def apart(name: str, engine: str, variables: dict[str, str]) -> Any:
    usual = {key: x for key, x in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    command = [sys.executable, __file__, name, engine]
    return json.loads(subprocess.check_output(command, env=usual | variables))


def main() -> None:
    print("| Agent | Engine | To the first update, s | A step, ms | On busy cores, ms |")
    print("|---|---|---|---|---|")
    for name in AGENTS:
        rounds = [[apart(name, *each) for each in ENGINES.values()] for _ in range(ROUNDS)]
        for label, figures in zip(ENGINES, np.median(rounds, axis=0), strict=True):
            print(f"| {name} | {label} | {' | '.join(f'{x:.2f}' for x in figures)} |", flush=True)


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if sys.argv[1:] else main()
