"""The few-steps suite: its tasks and marks, how a policy is scored, and the file of runs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import few_steps_envs  # noqa: F401  # It registers its environments.
import gymnasium
import numpy as np
from run_files import read_runs

import trimtab  # noqa: F401  # So does this.

SEEDS = (0, 1, 2, 3, 4)
"""The reported seeds. Everything was tuned on seeds from 100 up."""
SIDE_SEEDS = SEEDS[:3]
"""For Stable-Baselines3, and for the check of units."""
RESULTS = Path(__file__).with_name("few_steps_results.jsonl")

# The names of learners. Any other is a class of Trimtab's, with its defaults.
AUTO, RULE, NOTHING, PEER, CONVERTED = "Auto", "Rule", "Nothing", "SB3 ", " in other units"

Controller = Callable[[Any], Any]

_FIRST_TEST_EPISODE = 1_000_000
_POINTS_IN_A_CURVE = 20


@dataclass(frozen=True)
class Task:
    """A task and its budget.

    Attributes:
        mark: The least median score. "rule" asks for more than the task's own controller scores.
        seeds: How many of `SEEDS` are run.
        episodes: How many a policy is scored on.
        peers: The algorithms of Stable-Baselines3 that take its actions.
    """

    name: str
    env: str
    budget: int
    mark: float | str | None = None
    seeds: int = 5
    episodes: int = 50
    peers: tuple[str, ...] = (f"{PEER}SAC", f"{PEER}PPO")

    def make(self) -> gymnasium.Env[Any, Any]:
        return gymnasium.make(self.env)


_FOR_CHOICES = (f"{PEER}DQN", f"{PEER}PPO")

TASKS = (
    Task("Burgers", "trimtab/Burgers-v0", 25_000, -1.0, episodes=10),
    Task("Reactor", "trimtab/Reactor-v0", 10_000, "rule"),
    Task("Building", "trimtab/Building-v0", 10_000, "rule"),
    Task("Storage", "suite/Storage-v0", 6_000),
    Task("Kuramoto", "suite/Kuramoto-v0", 10_000, episodes=20),
    Task("Pendulum", "Pendulum-v1", 4_000, -200, episodes=100),
    Task("Hopper", "Hopper-v5", 50_000, 2_300, seeds=3, episodes=10),
    Task("Walker2d", "Walker2d-v5", 50_000, 1_900, seeds=3, episodes=10),
    Task("MountainCar", "MountainCarContinuous-v0", 30_000, 90, episodes=20),
    Task("CartPole", "CartPole-v1", 10_000, 475, episodes=20, peers=_FOR_CHOICES),
    Task("LunarLander", "LunarLander-v3", 60_000, 200, peers=_FOR_CHOICES),
    Task("Platform", "trimtab/Platform-v0", 20_000, 0.9, episodes=100, peers=()),
)
_NAMED = {task.name: task for task in TASKS}
UNITS = (
    *((_NAMED["Reactor"], name) for name in (AUTO, "SAC", "TD3", "DDPG", "PPO")),
    *((_NAMED["CartPole"], name) for name in ("DQN", "A2C", "Reinforce")),
    (_NAMED["Platform"], "PDQN"),
)
"""Each neural algorithm runs a task as it is, and again in other units."""


def play(
    start: Callable[[], Controller],
    env: gymnasium.Env[Any, Any],
    episodes: int,
    first: int = _FIRST_TEST_EPISODE,
) -> float:
    """The mean return of a controller that is started for each episode. All meet the same ones."""
    total = 0.0
    for seed in range(first, first + episodes):
        controller, (obs, _), over = start(), env.reset(seed=seed), False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(controller(obs))
            total, over = total + float(reward), terminated or truncated
    return total / episodes


def curve_of(
    returns: Iterable[float], lengths: Sequence[int], budget: int
) -> list[tuple[int, float]]:
    """The mean return of the training episodes that ended in each stretch of the budget."""
    stretch = budget // _POINTS_IN_A_CURVE
    ends, values = -(-np.cumsum(lengths) // stretch) * stretch, np.array(list(returns))
    return [(int(end), float(f"{values[ends == end].mean():.4g}")) for end in np.unique(ends)]


@dataclass(frozen=True)
class Run:
    """One seed of one learner on one task.

    Attributes:
        score: The mean return of the final policy's greedy episodes.
        milliseconds: The CPU time of training, for each step. It includes the environment's.
    """

    task: str
    learner: str
    seed: int
    score: float
    milliseconds: float = 0.0
    curve: list[tuple[int, float]] = field(default_factory=list, repr=False)


Runs = dict[tuple[str, str], dict[int, Run]]


def stored_runs(path: Path) -> Runs:
    """By task and learner, the latest run of each seed."""
    runs: Runs = {}
    for run in (Run(**fields) for fields in read_runs(path)):
        runs.setdefault((run.task, run.learner), {})[run.seed] = run
    return runs
