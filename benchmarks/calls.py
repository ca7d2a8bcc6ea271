"""The cost of one call, against a bare forward pass of the same network in the same run.

Usage: python benchmarks/calls.py

The bare pass is `jax.jit` of a 2x64 network, with NumPy in and out. The calls are timed one by
one inside a real loop round a Gymnasium environment, with every check on. The bare pass is timed
in that loop too, so that all of them meet the same caches and the same noise. No update falls due
for the networks. A table learns from every step, and that is in its time. Its mark is
absolute, so the environment's own step is shown beside it, as a gauge of the machine.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

import gymnasium as gym
import numpy as np
from reporting import verdict
from speed_workloads import UNSCALED
from timing import bare_pass

import trimtab as tt

STEPS, WARM_UP, NEVER = 4000, 300, 10**6
ACT_MARK, OBSERVE_MARK, TABULAR_MARK = 1.5, 1.0, 15.0

NETWORKS = [
    ("SAC", tt.SAC(hidden=(64, 64), learning_starts=NEVER), "Pendulum-v1", 1),
    ("DQN", tt.DQN(hidden=(64, 64), learning_starts=NEVER), "CartPole-v1", 1),
    ("PPO", tt.PPO(hidden=(64, 64), rollout_size=NEVER), "Pendulum-v1", 1),
    ("PPO, 4 streams", tt.PPO(hidden=(64, 64), rollout_size=NEVER), "Pendulum-v1", 4),
]
TABLES = [
    (tt.QLearning(), "CliffWalking-v1"),
    (tt.Sarsa(), "CliffWalking-v1"),
    (tt.ExpectedSarsa(), "CliffWalking-v1"),
]
BANDITS = [tt.EpsilonGreedy(), tt.UCB(), tt.Thompson(), tt.GradientBandit()]


def play(agent: tt.Agent, env: Any, others: dict[str, Callable[[Any], Any]]) -> dict[str, float]:
    """Median microseconds of `act`, `observe`, both, and each of `others` on the observation."""
    times = defaultdict(list)

    def timed(name: str, call: Callable[..., Any], *arguments: Any) -> Any:
        start = perf_counter()
        result = call(*arguments)
        times[name].append(perf_counter() - start)
        return result

    obs, _ = env.reset(seed=0)
    for _ in range(WARM_UP + STEPS):
        for name, call in others.items():
            timed(name, call, obs)
        action = timed("act", agent.act, obs)
        obs, reward, terminated, truncated, _ = timed("environment", env.step, action)
        timed("observe", agent.observe, obs, reward, terminated, truncated)
        times["step"].append(times["act"][-1] + times["observe"][-1])
        if np.any(terminated | truncated):
            obs, _ = env.reset()
    return {name: 1e6 * median(spans[WARM_UP:]) for name, spans in times.items()}


def networks() -> bool:
    calls = ("act", "observe", "predict", "Policy.act")
    print(f"µs (× bare pass); act at most {ACT_MARK}×, observe at most {OBSERVE_MARK}×")
    print(f"{'':16}{'bare':>6}" + "".join(f"{call:>15}" for call in calls))
    marks = []
    for name, algorithm, task, streams in NETWORKS:
        env = gym.make(task)
        agent = tt.Agent(algorithm, env.observation_space, env.action_space, seed=0, **UNSCALED)
        outputs = getattr(env.action_space, "n", 1)
        bare = bare_pass(env.observation_space.shape[0], outputs, algorithm.activation)
        if streams > 1:  # Pendulum's episodes all end together, so one reset serves them all.
            env = gym.make_vec(task, streams, vectorization_mode="sync")
        times = play(agent, env, {"bare": bare})
        agent.abandon()
        asked = {"bare": bare, "predict": agent.predict, "Policy.act": agent.policy().act}
        queries = play(agent, env, asked)
        runs = dict(zip(calls, (times, times, queries, queries), strict=True))
        ratios = {call: run[call] / run["bare"] for call, run in runs.items()}
        cells = [f"{run[call]:.1f} ({ratios[call]:.2f})" for call, run in runs.items()]
        marks.append(ratios["act"] <= ACT_MARK and ratios["observe"] <= OBSERVE_MARK)
        row = "".join(f"{cell:>15}" for cell in cells)
        print(f"{name:16}{times['bare']:6.1f}{row}  {verdict(marks[-1])}")
    return all(marks)


def tables() -> bool:
    print(f"\nµs, with the update; a tabular step at most {TABULAR_MARK:g}")
    print(f"{'':16}{'act':>8}{'observe':>9}{'step':>8}{'env.step':>10}")
    marks = []
    for algorithm, task in TABLES + [(bandit, "trimtab/Bandit-v0") for bandit in BANDITS]:
        env = gym.make(task)
        times = play(
            tt.Agent(algorithm, env.observation_space, env.action_space, seed=0, **UNSCALED),
            env,
            {},
        )
        row = f"{times['act']:8.1f}{times['observe']:9.1f}{times['step']:8.1f}"
        row += f"{times['environment']:10.1f}"
        if algorithm not in BANDITS:
            marks.append(times["step"] <= TABULAR_MARK)
            row += f"  {verdict(marks[-1])}"
        print(f"{type(algorithm).__name__:16}{row}")
    return all(marks)


def main() -> int:
    """Print both tables. Returns the exit status: 1 if a mark is missed."""
    return int(not all([networks(), tables()]))


if __name__ == "__main__":
    sys.exit(main())
