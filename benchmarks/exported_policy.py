"""The time of one action from exported C, against onnxruntime and `Policy.act` in the same run.

Usage: python benchmarks/exported_policy.py [time | large]

`large` exports and compiles a policy of 34 million weights, which takes 400 MB of disk.
"""

import resource
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
from gymnasium.spaces import Box
from timing import in_turns

import trimtab as tt
from trimtab.export import export_policy

ROUNDS = 9

# Prints the microseconds per call over changing observations, and then the last action.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "policy.h"

int main(int argc, char **argv) {
    static double obs[16][POLICY_OBS_SIZE];
    float action[POLICY_ACTION_SIZE];
    const int calls = 16 * atoi(argv[1]);
    if (fread(obs, sizeof obs, 1, stdin) != 1) return 1;
    const clock_t start = clock();
    for (int call = 0; call < calls; call++)
        if (policy_act(obs[call % 16], action) != POLICY_OK) return 1;
    printf("%g", 1e6 * (clock() - start) / CLOCKS_PER_SEC / calls);
    for (int i = 0; i < POLICY_ACTION_SIZE; i++) printf(" %.9g", action[i]);
}
"""


def policy_for(inputs: int, outputs: int, **settings) -> tuple[tt.Policy, np.ndarray]:
    """A SAC policy whose normaliser has statistics, and 16 observations."""
    obs = np.random.default_rng(0).normal(size=(16, inputs))
    agent = tt.Agent(
        tt.SAC(buffer_size=2_000, **settings),
        Box(-np.inf, np.inf, (inputs,), np.float64),
        Box(-1, 1, (outputs,)),
        normalize_observations=True,
        seed=0,
    )
    agent.act(obs)
    agent.observe(obs, np.zeros(16))
    return agent.policy(), obs


def compile_driver(folder: Path) -> None:
    (folder / "driver.c").write_text(DRIVER)
    command = ["cc", "-O2", "driver.c", "policy.c", "-lm", "-o", "driver"]
    subprocess.run(command, cwd=folder, check=True)


def run_driver(folder: Path, obs: np.ndarray, repeats: int) -> tuple[float, np.ndarray]:
    printed = subprocess.check_output([folder / "driver", str(repeats)], input=obs.tobytes())
    microseconds, *action = map(float, printed.split())
    return microseconds, np.array(action)


def report_time(folder: Path, activation: str) -> None:
    policy, obs = policy_for(8, 2, hidden=[64, 64], activation=activation)
    export_policy(policy, folder / "policy.c")
    compile_driver(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(*export_policy(policy, folder / "policy.onnx"), options)
    feed = {"observation": obs[-1:]}
    np.testing.assert_allclose(run_driver(folder, obs, 1)[1], policy.act(obs[-1]), atol=1e-5)
    peers = {
        "exported C": lambda: run_driver(folder, obs, 4_000)[0],
        "onnxruntime": lambda: 1e3 * timeit.timeit(lambda: session.run(None, feed), number=1_000),
        "Policy.act": lambda: 1e3 * timeit.timeit(lambda: policy.act(obs[-1]), number=1_000),
    }
    medians = np.median(in_turns(peers.values(), ROUNDS, warm_up=0), axis=0)
    for name, median in zip(peers, medians, strict=True):
        print(f"8-64-64-2 {activation}  {name:12} {median:7.2f} µs {median / medians[0]:6.1f}×")


def report_large(folder: Path) -> None:
    policy, obs = policy_for(32_768, 6, hidden=[1024, 512], critics=1)
    start = time.perf_counter()
    source, *_ = export_policy(policy, folder / "policy.c")
    exported = time.perf_counter()
    print(
        f"32768-1024-512-6: {source.stat().st_size / 1e6:.0f} MB of C in {exported - start:.1f} s"
    )
    compile_driver(folder)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"compiled in {time.perf_counter() - exported:.1f} s, within {peak:.1f} GiB")
    microseconds, action = run_driver(folder, obs, 1)
    error = np.abs(action - policy.act(obs[-1])).max()
    print(f"{microseconds / 1e3:.1f} ms for an action, which is within {error:.1e} of Policy.act")


def main(parts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        if "time" in parts:
            for activation in ("relu", "tanh"):
                report_time(Path(name), activation)
        if "large" in parts:
            report_large(Path(name))


if __name__ == "__main__":
    main(sys.argv[1:] or ["time"])
