"""Answering from a history that the caller supplies, with no stream of the agent's own."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from trimtab.agent.engine import Model
from trimtab.errors import ContractError
from trimtab.spaces.reader import Reading
from trimtab.spaces.spec import Array, Leaves, Shape

Answer = TypeVar("Answer")


class History:
    """Observations whose last leading axis is time if `timed`, and otherwise single frames."""

    def __init__(self, reading: Reading, timed: bool, model: Model, depth: int) -> None:
        if not timed and (model.remembers or depth > 1):
            has = "memory" if model.remembers else f"a stack of {depth} frames"
            raise ContractError(
                f"this agent has {has}, so one observation is not enough. Pass history=True, with "
                "time as the last leading axis, oldest first. Or use agent.policy(), which keeps "
                "the history for you."
            )
        if timed and not (reading.leading and reading.leading[-1]):
            raise ContractError(
                "history=True needs a leading axis for time, with at least one observation on it."
            )
        self.leading: Shape = reading.leading[:-1] if timed else reading.leading
        self._length = reading.leading[-1] if timed else 1
        self._size = math.prod(self.leading)
        self._frames = [x.reshape(self._size, self._length, *x.shape[1:]) for x in reading.arrays]
        self._model, self._depth = model, depth

    def last(self, step: Callable[[Leaves, Array], tuple[Answer, Array | None]]) -> Answer:
        """Run `step` from stacks and carry to answer and carry, and return its last answer."""
        carry = np.zeros((self._size, self._model.carry_size), np.float32)
        for time in range(0 if self._model.remembers else self._length - 1, self._length):
            frames = np.maximum(np.arange(time - self._depth, time) + 1, 0)
            answer, carried = step([leaf[:, frames] for leaf in self._frames], carry)
            carry = carry if carried is None else carried
        return answer
