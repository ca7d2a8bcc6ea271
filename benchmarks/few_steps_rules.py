"""The controllers that an engineer would write for the suite's tasks, and doing nothing.

`python benchmarks/few_steps_rules.py` tunes the two PI controllers again. It needs SciPy.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from few_steps_tasks import TASKS, Controller, Task, play
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit


def pi(measured: str, low: float, high: float, gains: Sequence[float]) -> Controller:
    """A PI controller on the setpoint's error, whose integral stops at the actuator's limits.

    `gains` are the proportional and the integral one, the first output, and a shift of the
    setpoint, which lets it trade tracking against the other costs.
    """
    proportional, integral, held, shift = gains

    def control(obs: Any) -> Any:
        nonlocal held
        error = float(obs["setpoint"][0] - obs[measured][0]) + shift
        wanted = held + proportional * error
        if low < wanted < high or (wanted >= high) == (integral * error < 0):
            held += integral * error
        return np.array([min(max(wanted, low), high)], np.float32)

    return control


PLANTS = {
    "Reactor": (partial(pi, "concentration", 280, 310), [(-1, 0), (-0.2, 0), (285, 305), (-9, 9)]),
    "Building": (partial(pi, "room", 0, 15_000), [(0, 8e3), (0, 1e3), (0, 1e4), (-2, 2)]),
}
GAINS = {"Reactor": (-0.1349, -0.01365, 294.7, -0.0332), "Building": (1551, 237.3, 2415, 0.1159)}


def _trade(obs: Any) -> Any:
    hour = obs["hour"][0]
    return np.array([5e5 if 3 <= hour < 7 else -5e5 if 15 <= hour < 19 else 0], np.float32)


RULES: dict[str, Callable[[], Controller]] = {
    "Burgers": lambda: lambda obs: np.clip(12 * (obs[:1] - 0.5), -1, 1),
    "Reactor": partial(PLANTS["Reactor"][0], GAINS["Reactor"]),
    "Building": partial(PLANTS["Building"][0], GAINS["Building"]),
    "Storage": lambda: _trade,
}


def nothing(task: Task) -> Controller:
    """The first choice, or 0. Where 0 is out of range, the middle of the range."""
    space = task.make().action_space
    if isinstance(space, Box):
        action: Any = np.where(space.low <= 0, 0, (space.low + space.high) / 2).astype(space.dtype)
    else:
        action = 0 if isinstance(space, Discrete) else (0, [np.zeros(1, np.float32)] * 3)
    return lambda _: action


def tune(task: Task) -> None:
    """By a global search, on other episodes than those that are scored."""
    from scipy.optimize import differential_evolution

    (controller, bounds), env = PLANTS[task.name], task.make().unwrapped
    limited = TimeLimit(env, task.make().spec.max_episode_steps)

    def cost(gains: Sequence[float]) -> float:
        return -play(partial(controller, gains), limited, episodes=20, first=100)

    best = differential_evolution(cost, bounds, popsize=6, maxiter=15, polish=False, rng=100)
    print(task.name, ", ".join(f"{gain:.4g}" for gain in best.x), f"scores {-best.fun:.4g}")


if __name__ == "__main__":
    for plant in TASKS:
        if plant.name in PLANTS:
            tune(plant)
