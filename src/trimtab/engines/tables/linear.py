"""The model of a linear bandit, which has features where a table has the number of a row."""

import numpy as np

from trimtab.engines.tables.tables import Choices, TableModel
from trimtab.errors import ContractError
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaf, Leaves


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


class LinearModel(TableModel):
    numbers_states = False

    def _numbering(self) -> Features:
        return Features(self.problem)

    def table(self) -> Array:
        raise ContractError("table: a linear bandit has none. Ask it with action_values().")
