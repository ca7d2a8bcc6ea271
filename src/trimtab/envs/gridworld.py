"""A world of floor, walls, pits and goals, with Sutton and Barto's cliff walk as one case."""

from numbers import Number
from typing import Annotated, Any, Literal, Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import BeforeValidator, model_validator

from trimtab.envs.base import Environment, Options, read_choice
from trimtab.envs.canvas import AMBER, BLUE, GREEN, GREY, INK, PAPER, RED, Canvas, Image
from trimtab.envs.grid import FLOOR, GOAL, PIT, START, WALL, Grid, grid_from_cells, grid_from_map
from trimtab.errors import ConfigError, warn
from trimtab.settings import ANY_CASE, Count, Fraction, Integer, Real

_COLOURS = {FLOOR: PAPER, WALL: INK, PIT: RED, GOAL: GREEN, START: AMBER}
_AGENT_COLOUR, _AGENT_SYMBOL = BLUE, "@"


def _as_list(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def _as_pair(value: Any) -> Any:
    value = _as_list(value)
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ConfigError(f"expected a pair, with the row first, got {value!r}.")
    return tuple(value)


def _as_size(value: Any) -> Any:
    return (value, value) if isinstance(value, Number) else _as_pair(value)


def _as_cells(value: Any) -> Any:
    value = _as_list(value)
    is_one_cell = isinstance(value, tuple | list) and value and isinstance(value[0], Number)
    return (value,) if is_one_cell else value


_Cell = Annotated[tuple[Integer, Integer], BeforeValidator(_as_pair)]
_Cells = Annotated[tuple[_Cell, ...], BeforeValidator(_as_cells)]


class GridWorldOptions(Options):
    map: Any = None
    size: Annotated[tuple[Count, Count], BeforeValidator(_as_size)] = (5, 5)
    start: _Cell = (0, 0)
    random_start: bool = False
    goals: _Cells | None = None
    pits: _Cells = ()
    walls: _Cells = ()
    step_reward: Real = -1.0
    pit_reward: Real = -100.0
    goal_reward: Real = 0.0
    on_pit: Annotated[Literal["end", "restart"], ANY_CASE] = "end"
    slip: Fraction = 0.0
    observation: Annotated[Literal["index", "one_hot", "pixels"], ANY_CASE] = "index"
    cell_size: Count = 4

    @model_validator(mode="after")
    def _refuse_unused(self) -> Self:
        given = self.model_fields_set
        for option in ("size", "start", "goals", "pits", "walls"):
            if self.map is not None and option in given:
                raise ConfigError("cannot be combined with a `map`, which settles it.", (option,))
        if "cell_size" in given and self.observation != "pixels":
            raise ConfigError('applies only with observation="pixels".', ("cell_size",))
        return self

    def grid(self) -> Grid:
        if self.map is not None:
            return grid_from_map(self.map)
        far_corner = (self.size[0] - 1, self.size[1] - 1)
        if self.goals is None and far_corner in (self.start, *self.pits, *self.walls):
            raise ConfigError(
                f"the default goal, the bottom right cell {far_corner}, is taken. "
                "Say where the goals are, or give [] for none.",
                ("goals",),
            )
        goals = (far_corner,) if self.goals is None else self.goals
        cells = {"start": (self.start,), "goals": goals, "pits": self.pits, "walls": self.walls}
        return grid_from_cells(self.size, cells)


class GridWorld(Environment):
    """Move up (0), right (1), down (2) or left (3). A move earns the reward of the cell it enters.

    With probability `slip` a move goes to one side or the other of the direction chosen.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, **options: Any) -> None:
        self._options = settings = GridWorldOptions(**options)
        super().__init__(settings)
        self._grid = grid = settings.grid()
        if grid.goals_are_cut_off():
            warn("no goal of this GridWorld can be reached: walls or pits cut off the start.")
        self._cell = grid.start
        self._starts = grid.open_cells() if settings.random_start else []
        self._height, self._width = grid.shape
        self.action_space = Discrete(4)
        if settings.observation == "index":
            self.observation_space = Discrete(self._height * self._width)
        elif settings.observation == "one_hot":
            self.observation_space = Box(0.0, 1.0, (self._height * self._width,))
        else:
            self._background = self._tiles(settings.cell_size)
            self.observation_space = Box(0, 255, self._background.shape, np.uint8)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self._grid.shape

    @property
    def position(self) -> tuple[int, int]:
        """The agent's row and column."""
        return self._cell

    def _start(self) -> None:
        self._cell = self._grid.start
        if self._options.random_start:
            self._cell = self._starts[self.np_random.integers(len(self._starts))]

    def _advance(self, action: Any) -> tuple[float, bool]:
        options, grid = self._options, self._grid
        direction = read_choice(action, 4)
        if options.slip and (draw := self.np_random.random()) < options.slip:
            direction = (direction + (1 if draw < options.slip / 2 else -1)) % 4
        row, column = self._cell = grid.neighbour(self._cell, direction)
        entered = grid.rows[row][column]
        if entered == GOAL:
            return options.goal_reward, True
        if entered != PIT:
            return options.step_reward, False
        if options.on_pit == "restart":
            self._cell = grid.start
        return options.pit_reward, options.on_pit == "end"

    def _observe(self) -> Any:
        row, column = self._cell
        index = row * self._width + column
        if self._options.observation == "index":
            return index
        if self._options.observation == "one_hot":
            one_hot = np.zeros(self._height * self._width, np.float32)
            one_hot[index] = 1.0
            return one_hot
        size = self._options.cell_size
        image = self._background.copy()
        image[row * size : (row + 1) * size, column * size : (column + 1) * size] = _AGENT_COLOUR
        return image

    def _tiles(self, size: int) -> Image:
        """The grid without the agent, `size` pixels to a cell."""
        colours = np.array([[_COLOURS[cell] for cell in row] for row in self._grid.rows], np.uint8)
        return colours.repeat(size, axis=0).repeat(size, axis=1)

    def _draw(self) -> str | Image:
        row, column = self._cell
        if self.render_mode == "ansi":
            rows = list(self._grid.rows)
            rows[row] = rows[row][:column] + _AGENT_SYMBOL + rows[row][column + 1 :]
            return "\n".join(rows) + "\n"
        size = min(32, max(4, 1024 // max(self.shape)))  # Large grids get smaller cells.
        canvas = Canvas((0, -self._height), (self._width, 0), scale=size)
        canvas.image[...] = self._tiles(size)
        canvas.image[size::size] = canvas.image[:, size::size] = GREY
        canvas.disc((column + 0.5, -row - 0.5), 0.34, _AGENT_COLOUR)
        return canvas.image
