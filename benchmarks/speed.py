"""Wall-clock time of whole training runs, as ratios to peers in the same run.

    python benchmarks/speed.py --peers .venv-peers/bin/python     # see `make speed`
    python benchmarks/speed.py W2 --libraries Trimtab SBX --seeds 1 --peers ...

Each run is a fresh process with no compilation cache on disk. Times include building the agent
and all compilation, but not imports or the final evaluation. A warm time is that of a second run,
with another seed, in the same process. Take them on a quiet machine.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from statistics import median

import gymnasium as gym
from speed_runners import RUNNERS
from speed_workloads import WORKLOADS

EVALUATION_EPISODES = 20
RIVALS = {
    "Stable-Baselines3": "Trimtab",
    "SBX": "Trimtab",
    "rejax": "Trimtab, compiled",
    "RLtools": "Trimtab, compiled",
}
"""Which of our two paths each peer is compared with."""
COMPILED = ("Trimtab, compiled", "rejax", "RLtools")
_WARM_SEED = 1_000


def mean_return(env_id, policy):
    env, total = gym.make(env_id), 0.0
    for episode in range(EVALUATION_EPISODES):
        obs, over = env.reset(seed=10_000 + episode)[0], False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(policy(obs))
            total, over = total + float(reward), terminated or truncated
    return total / EVALUATION_EPISODES


def run_here(workload, library, seed):
    work = WORKLOADS[workload]
    train, start = RUNNERS[library](work), time.perf_counter()
    updates, policy = train(seed)
    run = {"cold": time.perf_counter() - start, "updates": updates}
    if library in COMPILED:
        start = time.perf_counter()
        train(seed + _WARM_SEED)
        run["warm"] = time.perf_counter() - start
    return run | {"return": mean_return(work.env, policy)}


def run_apart(python, workload, library, seed):
    uncached = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    command = [python, __file__, workload, "--libraries", library, "--here", str(seed)]
    output = subprocess.run(command, env=uncached, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def rows(workload, runs):
    """A Markdown row for each library, of medians over its runs."""
    medians = {
        library: {key: median(run[key] for run in own) for key in own[0]}
        for library, own in runs.items()
    }
    for library, own in medians.items():
        times, ratio = [key for key in ("cold", "warm") if key in own], ""
        if ours := medians.get(RIVALS.get(library)):
            ratio = " / ".join(f"**{own[key] / ours[key]:.1f}×**" for key in times)
            if ours["return"] < own["return"] - WORKLOADS[workload].slack:
                ratio += " (does not count: our return is lower)"
        seconds = " / ".join(f"{own[key]:.1f}" for key in times)
        each = ", ".join(f"{run['return']:.0f}" for run in runs[library])
        cells = [workload, library, seconds, ratio, f"{own['updates']:,.0f}"]
        yield f"| {' | '.join(cells)} | {own['return']:.0f} ({each}) |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help="W1, W2 or W3")
    parser.add_argument("--libraries", nargs="+", choices=RUNNERS, default=list(RUNNERS))
    parser.add_argument("--peers", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--here", type=int, metavar="SEED", help="make one run, printed as JSON")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}.")
    if options.here is not None:
        print(json.dumps(run_here(options.workloads[0], options.libraries[0], options.here)))
        return
    print("| Workload | Library | Seconds, cold / warm | Ratio | Updates | Return (each seed) |")
    print("|---|---|---|---|---|---|")
    for workload in options.workloads:
        lacking = "RLtools" if WORKLOADS[workload].algorithm == "DQN" else None
        runs = {library: [] for library in options.libraries if library != lacking}
        # In turn, so that a slow spell of the machine falls on all alike.
        for seed in range(options.seeds):
            for library, own in runs.items():
                python = options.peers if library in RIVALS else sys.executable
                own.append(run_apart(python, workload, library, seed))
                print(f"{workload}, {library}, seed {seed}: {own[-1]}", file=sys.stderr)
        print("\n".join(rows(workload, runs)), flush=True)


if __name__ == "__main__":
    main()
