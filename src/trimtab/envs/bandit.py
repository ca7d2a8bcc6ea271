"""The k-armed Gaussian bandit of Sutton and Barto's testbed (2018, section 2.3)."""

from typing import Annotated, Any, Self

import numpy as np
from gymnasium.spaces import Discrete
from pydantic import Field, model_validator

from trimtab.envs.base import Environment, Options, read_choice
from trimtab.errors import ConfigError
from trimtab.settings import Count, Natural, NonNegative, Real

# An arbitrary key. Without it, noise or an agent with the same seed would draw the means again.
_MEANS_STREAM = (2_718_281,)


class BanditOptions(Options):
    arms: Count = 10
    means_seed: Natural = 0
    means: Annotated[tuple[Real, ...], Field(min_length=1)] | None = None
    noise: NonNegative = 1.0

    @model_validator(mode="after")
    def _check_means(self) -> Self:
        if self.means is not None:
            if "means_seed" in self.model_fields_set:
                raise ConfigError("give `means` or `means_seed`, not both.")
            if "arms" in self.model_fields_set and self.arms != len(self.means):
                raise ConfigError(f"expected {self.arms} means, got {len(self.means)}.", ("means",))
        return self


class Bandit(Environment):
    """Each pull is a whole episode, and pays the arm's mean plus Gaussian noise.

    The means follow from the options alone, and `reset(seed=...)` seeds only the noise. So
    training, evaluation and every copy in a vector environment face the same bandit.
    """

    def __init__(self, **options: Any) -> None:
        settings = BanditOptions(**options)
        super().__init__(settings)
        if settings.means is None:
            seeds = np.random.SeedSequence(settings.means_seed, spawn_key=_MEANS_STREAM)
            self._means = np.random.default_rng(seeds).standard_normal(settings.arms)
        else:
            self._means = np.array(settings.means)
        self._noise = settings.noise
        self.observation_space = Discrete(1)
        self.action_space = Discrete(len(self._means))

    @property
    def means(self) -> tuple[float, ...]:
        """Each arm's expected reward."""
        return tuple(self._means.tolist())

    @property
    def best_arm(self) -> int:
        """The arm with the highest mean; the first, if several share it."""
        return int(self._means.argmax())

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._running = True  # There is no state to reset, so pulls may follow one another.
        return super().step(action)

    def _start(self) -> None:
        pass

    def _advance(self, action: Any) -> tuple[float, bool]:
        mean = self._means.item(read_choice(action, len(self._means)))
        return mean + self._noise * self.np_random.standard_normal(), True

    def _observe(self) -> int:
        return 0
