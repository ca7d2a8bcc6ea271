"""What every built-in environment shares: checked options, call order and render modes."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium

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
