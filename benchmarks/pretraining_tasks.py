"""The tasks of pretraining.py: a walker that a camera makes hard to see, and a chaotic field."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from few_steps_envs import Kuramoto
from gymnasium.spaces import Box, Discrete

import trimtab as tt
from trimtab.envs.grid import Grid, grid_from_map

ROOMS = """
S...#....
....#....
.........
....#....
#.#####.#
....#....
....#....
.........
....#...G
"""
SIDE = 18
TRIALS = 4
"""Episodes from each start, in an evaluation."""
_BLUR = np.array([0.1664, 0.6672, 0.1664])
_CLUTTER = 6

Camera = Callable[[Grid, np.ndarray, np.random.Generator], np.ndarray]
"""From `[n, 2]` cells to `n` observations."""


def noisy(_grid: Grid, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One blurred dot, by the figures of Allen et al. (2021). Each frame is blurred alone."""
    spots = np.clip(3 * (cells + 0.5 + rng.normal(0, 0.05, cells.shape)), 0, SIDE - 1).astype(int)
    rows, columns = np.eye(SIDE)[spots.T]
    blur = sum(
        weight * np.eye(SIDE)[np.clip(np.arange(SIDE) + move, 0, SIDE - 1)]
        for move, weight in zip((-1, 0, 1), _BLUR, strict=True)
    )
    frames = (rows @ blur.T)[:, :, None] * (columns @ blur.T)[:, None]
    return (frames + rng.normal(0, 0.01, frames.shape)).astype(np.float32)[..., None]


def cluttered(grid: Grid, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A red walker among walls, and among green and blue squares that are new in every frame."""
    frames, each = np.full((len(cells), 9, 9, 3), 90.0), np.arange(len(cells))
    frames[:, *np.transpose(grid.open_cells())] = 20
    for _ in range(_CLUTTER):
        colours = rng.uniform(0, (100, 255, 255), (len(cells), 3))
        frames[each, *rng.integers(9, size=(2, len(cells)))] = colours
    frames[each, *cells.T] = (220, 40, 40)
    frames = frames.repeat(2, axis=1).repeat(2, axis=2)
    return np.clip(frames + rng.normal(0, 10, frames.shape), 0, 255).astype(np.uint8)


def true_cell(_grid: Grid, cells: np.ndarray, _rng: np.random.Generator) -> np.ndarray:
    return np.eye(81, dtype=np.float32)[cells @ (9, 1)]


@dataclass(frozen=True)
class Task:
    """`rewards` are for a step and for the one that reaches the goal, which is never drawn."""

    name: str
    rooms: str
    camera: Camera
    rewards: tuple[float, float]
    limit: int
    steps: int
    moves_goal: bool = False


TASKS = {
    "grid": Task(
        "The noisy grid",
        "S.....\n" + "......\n" * 4 + ".....G",
        noisy,
        (-1, 0),
        1000,
        1000,
        moves_goal=True,
    ),
    "maze": Task("The cluttered maze", ROOMS, cluttered, (0, 1), 50, 5000),
}


class Walk(gymnasium.Env[Any, Any]):
    """Each episode starts in a random cell. Where the goal moves, `seed` says where it is."""

    def __init__(self, task: Task, seed: int, camera: Camera | None = None) -> None:
        self._task, self._camera, rng = task, camera or task.camera, np.random.default_rng(seed)
        self._grid = grid = grid_from_map(task.rooms.replace("G", "."))
        cells = list(grid.open_cells())
        self._cells = np.array(cells)
        self._next = np.array(
            [[cells.index(grid.neighbour(x, way)) for way in range(4)] for x in cells]
        )
        self._goal = rng.integers(len(cells)) if task.moves_goal else len(cells) - 1
        self._starts = np.delete(np.arange(len(cells)), self._goal)
        frame = self._seen([0], rng)[0]
        ends = (0, 255) if frame.dtype == np.uint8 else (-1, 1)
        self.observation_space, self.action_space = (
            Box(*ends, frame.shape, frame.dtype),
            Discrete(4),
        )

    def _seen(self, places: Any, rng: np.random.Generator) -> np.ndarray:
        return self._camera(self._grid, self._cells[places], rng)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._place, self._age = self.np_random.choice(self._starts), 0
        return self._seen([self._place], self.np_random)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._place, self._age = self._next[self._place, action], self._age + 1
        arrived, obs = bool(self._place == self._goal), self._seen([self._place], self.np_random)[0]
        return obs, self._task.rewards[arrived], arrived, self._age == self._task.limit, {}

    def log(self, steps: int, seed: int, *, shift: int = 0) -> tt.Store:
        """One random walk, with no goal and no rewards. Row t has the action of t + `shift`."""
        rng, places = np.random.default_rng([seed, 1]), [0]
        actions, no = rng.integers(4, size=steps + shift), np.zeros(steps, bool)
        for action in actions[: steps - 1]:
            places.append(self._next[places[-1], action])
        columns = self._seen(places, rng), actions[shift:], np.zeros(steps), no, no
        spaces = {"observation_space": self.observation_space, "action_space": self.action_space}
        return tt.Store.from_arrays(*columns, convention="action_follows", **spaces)

    def greedy_return(self, agent: tt.Agent) -> float:
        """The mean over all starts, for at most 50 steps, as a share of the way from a policy
        that never arrives to the best one. Each cell's moves are those on a few fresh frames."""
        places = np.tile(np.arange(len(self._cells)), TRIALS)
        actions = agent.predict(self._seen(places, np.random.default_rng(0)))
        moves = self._next[places, actions].reshape(TRIALS, -1)
        ours, best = np.zeros((2, len(self._cells)))
        paid, arrives = np.array(self._task.rewards), np.arange(len(ours)) == self._goal
        for _ in range(50):
            ours, best = (np.where(arrives, paid[1], paid[0] + x) for x in (ours, best))
            ours, best = ours[moves].mean(axis=0), best[self._next].max(axis=1)
        worst = 50 * paid[0]
        return float((ours[self._starts].mean() - worst) / (best[self._starts].mean() - worst))


class WholeField(Kuramoto):
    """The Kuramoto-Sivashinsky task of few_steps.py, seen at every point."""

    def __init__(self) -> None:
        super().__init__()
        self.observation_space = Box(-np.inf, np.inf, (self.POINTS,))

    def _observe(self, u: Any) -> Any:
        return u.astype(np.float32)
