"""A served learner: what a call costs, how a fleet keeps its pace, and what faults do to a run.

python benchmarks/serving.py [calls] [fleet] [faults]
"""

import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import serving_tasks as tasks

import trimtab as tt

SMALL = {"name": "sac", "hidden": [64, 64]}
CALLS = {
    "no learning": SMALL | {"learning_starts": 10**6},
    "SAC, an update for each step": SMALL | {"learning_starts": 100},
    "PPO": {"name": "ppo"},
}
FLEETS = {
    "SAC": {"name": "sac"},
    "PPO": {"name": "ppo"},
    "SAC 2×64, an update for each 4 steps": SMALL | {"train_every": 4, "batch_size": 256},
    "Auto, for 20,000 steps": {"name": "auto", "budget": 20_000},
}
CLIENTS, FLEET_SETTLES, FLEET_SECONDS = 64, 15, 30
PENDULUM = SMALL | {"learning_rate": 1e-3, "train_every": 1, "batch_size": 128}
PENDULUM_STEPS, JOBS, KILL_SECONDS, SEEDS = 24_000, 4, 3, (0, 1, 2)


@contextmanager
def process(*words: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        [sys.executable, *map(str, words)], stdout=subprocess.PIPE, text=True
    ) as own:
        try:
            yield own
        finally:
            own.kill()


def server(folder: Path, config: dict[str, Any]) -> Any:
    (path := folder.with_suffix(".json")).write_text(json.dumps(config))
    return process("-m", "trimtab", "serve", path, "--out", folder, "--resume")


def client(name: str, folder: Path, number: int = 0) -> Any:
    return process(tasks.__file__, name, folder, number)


def answer(name: str, folder: Path) -> Any:
    with client(name, folder) as own:
        return json.loads(own.communicate()[0])


def calls(root: Path) -> bool:
    print("| A step's two calls, mean µs | In process | Served | More |\n|---|---|---|---|")
    met = True
    for number, (label, algorithm) in enumerate(CALLS.items()):
        config, rounds = tasks.SPACES | {"algorithm": algorithm, "seed": 0}, []
        for repeat in range(5):
            agent = tt.Agent.from_config(config)
            own = tasks.call_times(agent, tasks.WARM_UP + tasks.TIMED)[tasks.WARM_UP :]
            with server(folder := root / f"calls-{number}-{repeat}", config):
                served = answer("quick", folder)["times"]
                start, facts = time.time(), answer("light", folder)
            rounds.append([1e6 * np.mean(own), 1e6 * np.mean(served)])
        ours, theirs = np.median(rounds, axis=0)
        print(f"| {label} | {ours:,.0f} | {theirs:,.0f} | {theirs - ours:,.0f} |", flush=True)
        met &= bool(theirs - ours <= 500)
    seconds = facts["connected"] - start
    print(f"\nA client is connected {seconds:.2f} s after its process starts,", end=" ")
    print(f"takes {facts['megabytes']:.0f} MB, and {'loads' if facts['jax'] else 'has no'} JAX.\n")
    return met and seconds < 1 and facts["megabytes"] < 100 and not facts["jax"]


def learner_alone(config: dict[str, Any]) -> float:
    """The steps that the same agent takes in a second, in one process whose steps cost nothing."""
    agent, rng = tt.Agent.from_config(config), np.random.default_rng(0)
    obs = rng.normal(size=(CLIENTS, 8))
    for call in range(192):
        if call == 96:
            start = time.perf_counter()
        agent.act(obs)
        agent.observe(obs := rng.normal(size=obs.shape), np.ones(CLIENTS))
    return 96 * CLIENTS / (time.perf_counter() - start)


def fleet(root: Path) -> bool:
    columns = "Steps/s | Of the ideal | Steps for each update | Steps/s of the learner alone"
    print(f"| {CLIENTS} clients | {columns} |")
    print("|---|---|---|---|---|")
    shares, ideal = [], CLIENTS / tasks.STEP_SECONDS
    for number, (label, algorithm) in enumerate(FLEETS.items()):
        config = tasks.SPACES | {"algorithm": algorithm, "run": {"steps": 10**7}}
        config["run"]["report_every"] = 1000
        with ExitStack() as running:
            running.enter_context(server(folder := root / f"fleet-{number}", config))
            watcher = running.enter_context(tt.connect(folder))
            for each in range(CLIENTS):
                running.enter_context(client("slow", folder, each))
            while len(json.loads((folder / "clients.json").read_text())["clients"]) <= CLIENTS:
                time.sleep(1)
            time.sleep(FLEET_SETTLES)
            first, start = watcher.steps, time.perf_counter()
            time.sleep(FLEET_SECONDS)
            rate = (watcher.steps - first) / (time.perf_counter() - start)
        rows = np.genfromtxt(folder / "metrics.csv", delimiter=",", names=True)
        rows = rows[rows["steps"] > first]
        ratio = np.ptp(rows["steps"]) / np.ptp(rows["updates"])
        alone = learner_alone(config)
        print(
            f"| {label} | {rate:,.0f} | {rate / ideal:.0%} | {ratio:.1f} | {alone:,.0f} |",
            flush=True,
        )
        if alone >= ideal:  # Otherwise the pace and the ratio of updates cannot both be kept.
            shares.append(rate / ideal)
    print()
    return min(shares) >= 0.9


def pendulum_run(folder: Path, seed: int, *, disturbed: bool) -> int:
    """Returns how many clients were killed."""
    run = {"env": "Pendulum-v1", "steps": PENDULUM_STEPS, "eval_episodes": 0}
    config = {"algorithm": PENDULUM, "seed": seed, "run": run | {"checkpoint_seconds": 5}}
    numbers, choose, killed = itertools.count(1000 * seed), random.Random(seed), 0
    crashes = [PENDULUM_STEPS * 2 // 3, PENDULUM_STEPS // 3] * disturbed
    with ExitStack() as running:

        def job() -> Any:
            return running.enter_context(client("pendulum", folder, next(numbers)))

        jobs = [job() for _ in range(JOBS)]  # Before the server, as a queue may start them.
        learner = running.enter_context(server(folder, config))
        watcher = running.enter_context(tt.connect(folder))
        while (steps := watcher.steps) < PENDULUM_STEPS:
            if crashes and steps > crashes[-1]:
                crashes.pop()
                learner.kill()
                learner.wait()
                learner = running.enter_context(server(folder, config))
            elif disturbed and steps:
                jobs.pop(choose.randrange(JOBS)).kill()
                jobs.append(job())
                killed += 1
            time.sleep(KILL_SECONDS)
        watcher.close()
        if crashes or any(each.wait(60) for each in [learner, *jobs]):
            raise SystemExit("a process failed, or the server was not killed twice")
    return killed


def false_rows(agent: tt.Agent) -> tuple[int, int]:
    """The stored steps that the pendulum does not repeat, and those that are stored twice."""
    env: Any = gymnasium.make("Pendulum-v1").unwrapped
    wrong, seen = 0, set()
    for episode in agent.store.episodes():
        frames = episode.observations
        steps = zip(frames, episode.actions, episode.rewards, frames[1:], strict=False)
        for obs, action, reward, after in steps:
            env.state = np.array([np.arctan2(obs[1], obs[0]), obs[2]], np.float64)
            true_after, true_reward, *_ = env.step(action)
            wrong += not np.allclose([*after, reward], [*true_after, true_reward], 0, 1e-4)
            seen.add((obs.tobytes(), action.tobytes()))
        wrong += episode.terminations.sum() + (not episode.truncations[-1])
    return int(wrong), len(agent.store) - len(seen)


def faults(root: Path) -> bool:
    print("| Seed | Clients killed | Rows | False | Twice | Return | Undisturbed |")
    print("|---|---|---|---|---|---|---|")
    met, returns = True, []
    for seed in SEEDS:
        killed = pendulum_run(root / f"faults-{seed}", seed, disturbed=True)
        pendulum_run(root / f"calm-{seed}", seed, disturbed=False)
        agents = [tt.Agent.load(root / f"{name}-{seed}") for name in ("faults", "calm")]
        returns.append([tt.evaluate(agent, "Pendulum-v1", 100, seed=0).mean for agent in agents])
        (wrong, twice), rows = false_rows(agents[0]), len(agents[0].store)
        cells = seed, killed, f"{rows:,}", wrong, twice, *(f"{x:.1f}" for x in returns[-1])
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        met &= not wrong and not twice and rows == PENDULUM_STEPS
    disturbed, calm = np.mean(returns, axis=0)
    return met and bool(abs(disturbed - calm) <= 0.05 * abs(calm))


def main() -> None:
    parts = {"calls": calls, "fleet": fleet, "faults": faults}
    with tempfile.TemporaryDirectory() as root:
        missed = [name for name in sys.argv[1:] or parts if not parts[name](Path(root))]
    if missed:
        raise SystemExit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
