"""What learning.py trains, the marks to reach, and the file of finished runs."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from run_files import read_runs

from trimtab.jobs.presets import load_preset

SEEDS = (0, 1, 2)
"""The reported seeds. Presets are tuned on seeds from 100 up."""
RESULTS = Path(__file__).with_name("learning_results.jsonl")

# Without memory its sizes must be back at their defaults.
_NO_MEMORY = {"memory": None, "memory_size": 64, "sequence_length": 16}


@dataclass(frozen=True)
class Task:
    """A shipped preset, and what is asked of it.

    Attributes:
        mark: The least median return. None for a row that is there to be compared with.
        most_steps: The budget that the mark allows, if it is in transitions...
        most_episodes: ...or in training episodes.
        published: Somebody else's figure. docs/results.md gives the sources.
        forgetful: Take the preset's memory away, to show that the task needs it.
        audited: Count illegal actions inside the environment. One is a miss.
    """

    env: str
    preset: str
    label: str
    mark: float | None = None
    most_steps: int | None = None
    published: str = ""
    most_episodes: int | None = None
    forgetful: bool = False
    audited: bool = False

    @property
    def name(self) -> str:
        return f"{self.env}/{self.preset}" + "-no-memory" * self.forgetful

    @property
    def overrides(self) -> dict[str, Any]:
        return {"algorithm": {"name": self.preset} | (_NO_MEMORY if self.forgetful else {})}

    @property
    def fingerprint(self) -> str:
        """Changes with the preset's settings, so that an old run never speaks for new ones."""
        settings = json.dumps([load_preset(self.env, self.preset), self.overrides], sort_keys=True)
        return hashlib.sha256(settings.encode()).hexdigest()[:12]


_PLATFORM, _HIDDEN = "trimtab/Platform-v0", "trimtab/CartPoleNoVelocity-v0"

TABLES = {
    "standard": (
        Task("CartPole-v1", "dqn", "DQN", 475, 100_000, "500 at 50k"),
        Task("CartPole-v1", "ppo", "PPO", 475, 100_000, "500 at 100k"),
        Task("CartPole-v1", "a2c", "A2C", 475, 500_000, "500 at 500k"),
        Task("CartPole-v1", "reinforce", "REINFORCE", 475, 500_000),
        Task("Acrobot-v1", "dqn", "DQN", -90, 100_000, "-76.6 at 100k"),
        Task("Acrobot-v1", "ppo", "PPO", -90, 500_000, "-73.5 at 1M"),
        Task("Pendulum-v1", "ddpg", "DDPG", -175, 20_000, "-152.1 at 20k"),
        Task("Pendulum-v1", "td3", "TD3", -175, 20_000, "-151.9 at 20k"),
        Task("Pendulum-v1", "sac", "SAC", -175, 20_000, "-157.0 at 20k"),
        Task("Pendulum-v1", "ppo", "PPO", -200, 200_000, "-172.2 at 100k"),
        Task("Pendulum-v1", "droq", "DroQ", -200, 5_000),
        Task("LunarLander-v3", "ppo", "PPO", 200, 1_000_000, "242.1 at 1M"),
        Task("Hopper-v5", "ppo", "PPO", 1_800, 1_000_000, "2,410 at 1M"),
    ),
    "hybrid": (
        Task(_PLATFORM, "mpdqn", "MP-DQN", 0.9, published="0.987", most_episodes=20_000),
        Task(_PLATFORM, "pdqn", "P-DQN"),
        Task(_PLATFORM, "ppo", "PPO"),
        Task("trimtab/Moving-v0", "ppo", "PPO", 1.5, 3_000_000, "1.3 to 1.7 at 2.5M to 3M"),
    ),
    "masks": (Task("Taxi-v4", "ppo", "PPO", audited=True),),
    "memory": (
        Task(_HIDDEN, "ppo", "PPO with a GRU", 450),
        Task(_HIDDEN, "ppo", "PPO without memory", forgetful=True),
        Task("trimtab/CueRecall-v0", "dqn", "DQN with a GRU", 0.95),
        Task("trimtab/CueRecall-v0", "dqn", "DQN without memory", forgetful=True),
    ),
}
TASKS = tuple(task for table in TABLES.values() for task in table)


@dataclass(frozen=True)
class Run:
    """One seed of one task.

    Attributes:
        score: The mean return of the final policy's greedy episodes.
        curve: Steps, and the mean return of the training episodes since the point before.
        actions: For an audited task, those that the environment was given, evaluation included.
        illegal: Those of them that its mask forbade.
    """

    task: str
    fingerprint: str
    seed: int
    steps: int
    episodes: int
    score: float
    curve: list[tuple[int, float]] = field(repr=False)
    actions: int = 0
    illegal: int = 0


def stored_runs(task: Task, path: Path) -> dict[int, Run]:
    """By seed, the latest run of the task with its preset as it is now."""
    wanted = (task.name, task.fingerprint)
    runs = (Run(**run) for run in read_runs(path))
    return {run.seed: run for run in runs if (run.task, run.fingerprint) == wanted}
