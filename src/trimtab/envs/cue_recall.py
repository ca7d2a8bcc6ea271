"""A corridor that only an agent with memory can solve."""

from typing import Annotated, Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from pydantic import Field

from trimtab.envs.base import Environment, Options, read_choice
from trimtab.settings import Integer


class CueRecallOptions(Options):
    length: Annotated[Integer, Field(ge=2)] = 10


class CueRecall(Environment):
    """The first observation shows a cue, and the last of `length` actions must repeat it.

    The agent moves on whatever it does, so it cannot keep the cue in its position. An
    observation is the cue (-1 for action 0, +1 for action 1, then 0), the part of the corridor
    that lies behind, and a flag that marks the deciding step.
    """

    def __init__(self, **options: Any) -> None:
        settings = CueRecallOptions(**options)
        super().__init__(settings)
        self.observation_space = Box(np.array([-1, 0, 0], np.float32), np.ones(3, np.float32))
        self.action_space = Discrete(2)
        self._length = settings.length
        self._position = self._answer = 0

    def _start(self) -> None:
        self._position = 0
        self._answer = int(self.np_random.random() < 0.5)

    def _advance(self, action: Any) -> tuple[float, bool]:
        choice = read_choice(action, 2)
        self._position += 1
        if self._position < self._length:
            return 0.0, False
        return 1.0 if choice == self._answer else -1.0, True

    def _observe(self) -> NDArray[np.float32]:
        cue = 2 * self._answer - 1 if self._position == 0 else 0
        deciding = self._position == self._length - 1
        return np.array([cue, self._position / self._length, deciding], np.float32)
