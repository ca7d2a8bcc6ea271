"""What every built-in environment shares: checked options and actions, call order and rendering."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from trimtab.errors import ConfigError, ContractError, suggest, warn
from trimtab.settings import Settings


class Options(Settings):
    """The keyword arguments of `gymnasium.make`. An environment with more derives from this."""

    render_mode: str | None = None


class Environment(gymnasium.Env[Any, Any], ABC):
    """Gymnasium's interface over `_start`, `_advance` and `_observe`.

    No environment truncates itself: step limits are registered, so that `gymnasium.make` can
    change them.
    """

    def __init__(self, options: Options) -> None:
        mode, modes = options.render_mode, self.metadata["render_modes"]
        if mode is not None and mode not in modes:
            cure = suggest(mode, modes) if modes else "It has nothing to render."
            raise ConfigError(
                f"{type(self).__name__} has no mode {mode!r}. {cure}", ("render_mode",)
            )
        self.render_mode = mode
        self._running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if options:
            raise ConfigError(
                f"{type(self).__name__}.reset takes no options, got {options!r}. "
                "Options go to gymnasium.make."
            )
        super().reset(seed=seed)
        self._start()
        self._running = True
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise ContractError("step: no episode is running. Call reset() to start one.")
        reward, terminated = self._advance(action)
        self._running = not terminated
        return self._observe(), reward, terminated, False, {}

    def render(self) -> Any:
        if self.render_mode is None:
            warn("render() returns None, since no render_mode was given to gymnasium.make.")
            return None
        return self._draw()

    @abstractmethod
    def _start(self) -> None:
        """Draw an episode's first state."""

    @abstractmethod
    def _advance(self, action: Any) -> tuple[float, bool]:
        """Check the action, and only then apply it. Returns the reward and `terminated`."""

    @abstractmethod
    def _observe(self) -> Any:
        """A fresh observation of the state."""

    def _draw(self) -> Any:
        """The state in `render_mode`, for an environment that declares render modes."""
        return None


# These run on every step, and take a small part of the time of `Space.contains`.


def read_choice(action: Any, count: int, where: str = "action") -> int:
    """An integer below `count`."""
    try:
        choice = operator.index(action)
    except TypeError:
        choice = -1
    if not 0 <= choice < count:
        raise ContractError(f"{where}: expected an integer from 0 to {count - 1}, got {action!r}.")
    return choice


def read_number(action: Any, where: str = "action") -> float:
    """A finite number, bare or with shape `(1,)`."""
    try:
        array = np.asarray(action)
    except ValueError:  # A ragged list.
        array = np.empty(0)
    if array.size == 1 and array.ndim <= 1 and array.dtype.kind in "fiu":
        number = float(array.item())
        if math.isfinite(number):
            return number
    raise ContractError(f"{where}: expected one finite number, of shape (1,), got {action!r}.")


def read_parameterized(
    action: Any, ranges: Sequence[tuple[float, float] | None]
) -> tuple[int, float]:
    """The choice, and its one parameter clipped to its range (0 where it has none)."""
    try:
        raw_choice, parameters = action
        fits = isinstance(parameters, tuple | list | np.ndarray) and len(parameters) == len(ranges)
    except (TypeError, ValueError):
        fits = False
    if not fits:
        raise ContractError(
            f"action: expected (choice, (parameters of each of the {len(ranges)} choices)), "
            f"got {action!r}."
        )
    choice = read_choice(raw_choice, len(ranges), "action[0]")
    bounds = ranges[choice]
    if bounds is None:
        return choice, 0.0
    number = read_number(parameters[choice], f"action[1][{choice}]")
    low, high = bounds
    return choice, low if number < low else high if number > high else number
