"""The clients of benchmarks/serving.py, each a process: `serving_tasks.py NAME FOLDER NUMBER`."""

import json
import sys
import time
from typing import Any

import gymnasium
import numpy as np
import psutil

import trimtab as tt

SPACES = {"observation": {"shape": [8]}, "action": {"shape": [2], "low": -1, "high": 1}}
STEP_SECONDS, EPISODE = 0.05, 200
WARM_UP, TIMED = 1_500, 3_000


def call_times(agent: Any, steps: int, pause: float = 0.0, first: int = 0) -> list[float]:
    """The seconds of each step's `act` and `observe` together."""
    frames = np.random.default_rng(first).normal(size=(steps + 1, 8)).astype(np.float32)
    times = []
    for t in range(steps):
        start = time.perf_counter()
        agent.act(frames[t])
        acted = time.perf_counter()
        if pause:
            time.sleep(pause)
        stepped = time.perf_counter()
        agent.observe(frames[t + 1], 1.0, False, (first + t + 1) % EPISODE == 0)
        times.append(acted - start + time.perf_counter() - stepped)
        if getattr(agent, "done", False):
            break
    return times


def quick(folder: str, _: int) -> dict[str, Any]:
    agent = tt.connect(folder)
    agent.steps  # noqa: B018  (the first round trip)
    return {"times": call_times(agent, WARM_UP + TIMED)[WARM_UP:]}


def light(folder: str, _: int) -> dict[str, Any]:
    agent = tt.connect(folder)
    connected = time.time()
    call_times(agent, 10)
    megabytes = psutil.Process().memory_info().rss / 1e6
    return {"connected": connected, "megabytes": megabytes, "jax": "jax" in sys.modules}


def slow(folder: str, number: int) -> dict[str, Any]:
    call_times(tt.connect(folder), 100_000, STEP_SECONDS, first=7 * number)
    return {}


def pendulum(folder: str, number: int) -> dict[str, Any]:
    agent, env = tt.connect(folder), gymnasium.make("Pendulum-v1")
    obs, _ = env.reset(seed=number)
    while not agent.done:
        obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
        time.sleep(0.01)
        agent.observe(obs, reward, terminated, truncated)
        if terminated or truncated:
            obs, _ = env.reset()
    return {}


if __name__ == "__main__":
    name, folder, number = sys.argv[1:]
    try:
        print(json.dumps(globals()[name](folder, int(number))))
    except tt.FinishedError:  # It was started as the run ended.
        print("{}")
