"""Observations and actions as a table takes them, or as a linear bandit does."""

import math
from operator import mul

import numpy as np

from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaf, Leaves


class Choices:
    """Numbers the actions from 0, and reads the mask."""

    def __init__(self, problem: Problem) -> None:
        self.actions, self._mask = problem.code.counts[0], problem.mask
        self._choice = next(i for i, leaf in enumerate(problem.action.leaves) if leaf.size)
        self._first_action = int(problem.action.leaves[self._choice].low.item())

    def legal(self, stacks: Leaves) -> Array | None:
        """The newest frame's mask, if there is one."""
        if self._mask is None:
            return None
        return np.asarray(stacks[self._mask])[:, -1].reshape(-1, self.actions).astype(bool)

    def action(self, action: Leaves) -> Array:
        return action[self._choice].reshape(-1).astype(np.int64) - self._first_action


class Numbering(Choices):
    """Numbers frame stacks from 0 too.

    A stack's digits are its frames, oldest first; within a frame its leaves; and within a leaf
    its elements, in C order. The mask is no part of the number.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        leaves = {i: problem.observation.leaves[i] for i in problem.critic_inputs}
        frame = [int(count) for leaf in leaves.values() for count in leaf.counts]
        self.sizes = tuple(frame * problem.frame_stack)
        self.states = math.prod(self.sizes)
        strides = self.states // np.cumprod(self.sizes, dtype=np.int64)
        strides = strides.reshape(problem.frame_stack, len(frame))
        self.digits: list[tuple[int, Array, Array]] = []
        """For each leaf: its position, its lowest values, and what each value counts for."""
        for position, leaf in leaves.items():
            own, strides = strides[:, : leaf.size], strides[:, leaf.size :]
            low = np.tile(leaf.low.ravel(), problem.frame_stack)
            self.digits.append((position, low.astype(np.int64), own.ravel()))
        self._first_state: int = sum(
            sum(map(mul, low.tolist(), strides.tolist())) for _, low, strides in self.digits
        )
        self._strides = [(position, strides.tolist()) for position, _, strides in self.digits]

    def state(self, stacks: Leaves) -> Array:
        state = np.zeros(len(stacks[0]), np.int64)
        for position, low, strides in self.digits:
            digits = np.asarray(stacks[position], np.int64).reshape(len(state), len(low))
            state += (digits - low) @ strides
        return state

    # The same for one row of each array, as Python values.

    def state_at(self, stacks: Leaves, row: int) -> int:
        state = -self._first_state
        for position, strides in self._strides:
            if len(strides) == 1:
                state += stacks[position].item(row) * strides[0]
            else:
                state += sum(map(mul, stacks[position][row].ravel().tolist(), strides))
        return state

    def legal_at(self, stacks: Leaves, row: int) -> list[int] | None:
        if self._mask is None:
            return None
        flags: list[int] = stacks[self._mask][row].ravel().tolist()
        return flags[-self.actions :]

    def action_at(self, action: Leaves, row: int) -> int:
        value: int = action[self._choice].item(row)
        return value - self._first_action


class Features(Choices):
    """The leaves in order, each with its frames side by side. `states` counts the features."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._leaves = {i: problem.observation.leaves[i] for i in problem.critic_inputs}
        self.states = problem.frame_stack * sum(leaf.features for leaf in self._leaves.values())

    def state(self, stacks: Leaves) -> Array:
        parts = [_features(leaf, np.asarray(stacks[i])) for i, leaf in self._leaves.items()]
        return np.concatenate([np.zeros((len(stacks[0]), 0)), *parts], axis=1, dtype=np.float64)


def _features(leaf: Leaf, stack: Array) -> Array:
    rows, frames = stack.shape[:2]
    flat = stack.reshape(rows, frames, leaf.size)
    if leaf.kind == "complex":
        flat = np.stack([flat.real, flat.imag], axis=-1)
    elif leaf.kind == "categorical":
        places = flat - leaf.low.ravel() + (leaf.counts.cumsum() - leaf.counts)
        np.put_along_axis(flat := np.zeros((rows, frames, leaf.features)), places, 1, axis=-1)
    return flat.reshape(rows, frames * leaf.features)
