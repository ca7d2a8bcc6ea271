"""What bandits and tabular algorithms share. All of it is NumPy: none of them loads JAX."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from trimtab.algorithms.base import Algorithm, needs_no_critic_only, needs_one_choice
from trimtab.algorithms.table_steps import MANY, Experience, Ops, apply_in_order
from trimtab.settings import Count
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array

Tables = dict[str, Array]
"""An algorithm's state. Each array has a row for each state, and learning changes it in place."""
Now = Mapping[str, float]
States = int | Array
"""One state, whose row has no leading axis, or many."""

_MOST_CELLS = 10**8


class TableAlgorithm(Algorithm):
    """Algorithms that keep a row for each observation, and learn from each step once.

    Attributes:
        buffer_size: The rows of recent episodes that `agent.store` keeps.
    """

    sized: ClassVar[tuple[str, ...]] = ("buffer_size",)

    buffer_size: Count = 100_000

    @classmethod
    def objection(cls, problem: Problem) -> str | None:
        return (
            needs_one_choice(problem)
            or needs_no_critic_only(problem)
            or _needs_a_small_table(problem)
        )

    @property
    def capacity(self) -> int:
        return self.buffer_size

    def sizes_for(self, streams: int) -> dict[str, Any]:
        return {"buffer_size": max(self.buffer_size, 100 * streams)}

    @abstractmethod
    def new_tables(self, states: int, actions: int) -> Tables: ...

    def action_values(self, tables: Tables, states: States) -> Array:
        """A copy of the rows whose best entries are the greedy actions."""
        return tables["values"].take(states, axis=0)

    def value(self, tables: Tables, states: Array, legal: Array | None) -> Array:
        best: Array = MANY.best_and_mean(self.action_values(tables, states), legal)[0]
        return best

    @abstractmethod
    def explore(self, tables: Tables, states: States, now: Now, rng: np.random.Generator) -> Array:
        """Scores whose best legal entry is a draw from the exploring policy, under any mask."""

    @abstractmethod
    def learn(self, tables: Tables, now: Now, ops: Ops, step: Experience) -> Any:
        """The learning rule, for one step or for many that are independent. Returns the error."""

    def learn_in_order(self, tables: Tables, now: Now, steps: Experience) -> Array:
        """Change the tables as if one step at a time, and return each step's error."""
        return apply_in_order(partial(self.learn, tables, now), steps, self.reads(steps))

    def changes(self, tables: Tables, steps: Experience) -> dict[str, Any]:
        """The rows of each table that learning from these steps may write."""
        return dict.fromkeys(tables, np.unique(steps.state))

    def reads(self, steps: Experience) -> Any:
        """The state whose row each step's target comes from."""
        return steps.state


def _needs_a_small_table(problem: Problem) -> str | None:
    spec = problem.observation
    leaves = [spec.leaves[position] for position in problem.critic_inputs]
    for leaf in leaves:
        if not leaf.discrete:
            whole = leaf.dtype.kind in "biu"
            return (
                f"keeps a row for each discrete observation, and {spec.where(leaf)} is {leaf.space}"
                + (". Declare whole numbers as Discrete or MultiDiscrete" if whole else "")
            )
    # In logarithms, since an image has more states than a float can count.
    digits: float = problem.frame_stack * sum(np.log10(leaf.counts).sum() for leaf in leaves)
    digits += math.log10(problem.code.counts[0])
    if digits > math.log10(_MOST_CELLS) + 1e-9:
        stack = f"stack of {problem.frame_stack} " if problem.frame_stack > 1 else ""
        return (
            f"would need a table of {10 ** (digits % 1):.1f}e{int(digits)} cells, one for each "
            f"action and {stack}observation{'s' * bool(stack)}. The limit is {_MOST_CELLS:,}"
        )
    return None


def epsilon_greedy(table: Array, states: States, epsilon: float, rng: np.random.Generator) -> Array:
    """The states' rows, each replaced by noise with probability ε."""
    if isinstance(states, int):
        row: Array = table[states]
        return rng.random(len(row)) if rng.random() < epsilon else row
    rows, explores = table.take(states, axis=0), rng.random(len(states)) < epsilon
    if count := np.count_nonzero(explores):
        rows[explores] = rng.random((count, table.shape[1]))
    return rows
