"""The time of `act` from Fortran against the same call in Python, and memory over a million calls.

Usage: python benchmarks/native.py [time | memory]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

import trimtab as tt
from trimtab.native.build import build_library, library_flags

# The network acts from the first step, and never learns: only the calls are measured.
CONFIG = """
algorithm: {name: sac, hidden: [64, 64], learning_starts: 0, buffer_size: 10000}
normalize_observations: false
normalize_rewards: false
observation: {shape: [8], dtype: float64}
action: {shape: [2], low: -1, high: 1}
auto_update: false
seed: 0
"""
ROUNDS, STEPS_IN_A_ROUND, WARM_UP = 100, 300, 12_000

Stepper = Callable[[int], float]
"""Takes that many steps, and returns the microseconds per `act`."""


def python_stepper(config: Path) -> Stepper:
    agent = tt.Agent.from_config(config)
    states = list(np.random.default_rng(0).random((1000, 8)))

    def step(count: int) -> float:
        seconds = 0.0
        for t in range(agent.steps, agent.steps + count):
            state = states[t % 1000]
            start = time.perf_counter()
            agent.act(state)
            seconds += time.perf_counter() - start
            agent.observe(states[(t + 1) % 1000], 1.0, truncated=t % 1000 == 999)
        return 1e6 * seconds / count

    return step


def fortran_stepper(process: subprocess.Popen) -> Stepper:
    def step(count: int) -> float:
        print(count, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return step


def report_time(fortran: Stepper, python: Stepper) -> None:
    python(WARM_UP)
    # The two take turns, so that both meet the same load on the machine.
    rounds = [(fortran(STEPS_IN_A_ROUND), python(STEPS_IN_A_ROUND)) for _ in range(ROUNDS)]
    for name, times in zip(("Fortran", "Python"), zip(*rounds, strict=True), strict=True):
        print(f"act from {name + ':':8} {statistics.median(times):6.1f} µs")
    low, middle, high = statistics.quantiles([ours / theirs for ours, theirs in rounds], n=4)
    print(f"ratio:            {middle:6.2f} (quartiles {low:.2f} to {high:.2f})")


def report_memory(fortran: Stepper, process: psutil.Process) -> None:
    """The store is full by now, so any growth is a leak. A step is two calls."""
    for calls in range(0, 1_000_001, 200_000):
        if calls:
            fortran(100_000)
        print(f"after {calls:9,} more calls: {process.memory_info().rss / 2**20:7.2f} MiB")


def main(parts: list[str]) -> None:
    os.environ.setdefault("TRIMTAB_CACHE", "off")
    if hasattr(os, "sched_setaffinity"):  # Cores differ in speed, so both sides get the same one.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "agent.yaml").write_text(CONFIG)
        build_library(folder)
        compiling, linking = library_flags(folder)
        source = Path(__file__).resolve().with_suffix(".f90")
        command = ["gfortran", "-O2", source, *compiling, *linking, "-o", "native"]
        subprocess.run(command, cwd=folder, check=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(folder / "native", cwd=folder, text=True, **pipes) as process:
            fortran = fortran_stepper(process)
            fortran(WARM_UP)
            if "time" in parts:
                report_time(fortran, python_stepper(folder / "agent.yaml"))
            if "memory" in parts:
                report_memory(fortran, psutil.Process(process.pid))


if __name__ == "__main__":
    main(sys.argv[1:] or ["time", "memory"])
