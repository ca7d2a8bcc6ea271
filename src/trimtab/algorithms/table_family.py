"""What bandits and tabular algorithms share. All of it is NumPy: none of them loads JAX."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import AfterValidator

from trimtab.algorithms.base import Algorithm, needs_one_choice
from trimtab.errors import ConfigError
from trimtab.schedules import Scheduled, value_at
from trimtab.settings import Count
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array

Tables = dict[str, Array]
"""An algorithm's state. Each array has a row for each state, and learning changes it in place."""
Now = Mapping[str, float]

NO_ACTION = -1
_MOST_CELLS = 10**8
# Steps are ordered a block at a time. A wave narrower than this costs more than a plain loop.
_BLOCK, _LEAST_WAVE = 4096, 64


class Experience(NamedTuple):
    """Steps in the order that they apply. States and actions count from 0."""

    state: Array
    action: Array
    reward: Array
    terminated: Array
    next_state: Array
    next_action: Array
    """`NO_ACTION` where none was chosen, or the algorithm does not wait for it."""
    legal: Array | None
    next_legal: Array | None

    def take(self, index: Array) -> "Experience":
        return Experience._make(None if column is None else column[index] for column in self)


def _check_step_size(setting: Any) -> Any:
    # Every schedule is monotonic.
    if (largest := max(value_at(setting, 0), value_at(setting, 2**62))) > 1:
        raise ConfigError(f"a step over 1 overshoots its target; got {largest}.")
    return setting


StepSize = Annotated[Scheduled, AfterValidator(_check_step_size)]


class TableAlgorithm(Algorithm):
    """Algorithms that keep a row for each observation, and learn from each step once."""

    sized: ClassVar[tuple[str, ...]] = ("buffer_size",)
    waits_for_action: ClassVar[bool] = False
    """Whether a step's target needs the action that is chosen next."""

    buffer_size: Count = 100_000

    @classmethod
    def objection(cls, problem: Problem) -> str | None:
        return needs_one_choice(problem) or _needs_a_small_table(problem)

    @property
    def capacity(self) -> int:
        return self.buffer_size

    def sizes_for(self, streams: int) -> dict[str, Any]:
        return {"buffer_size": max(self.buffer_size, 100 * streams)}

    @abstractmethod
    def new_tables(self, states: int, actions: int) -> Tables: ...

    def action_values(self, tables: Tables, states: Array) -> Array:
        """A copy of the rows whose best entries are the greedy actions."""
        return tables["values"].take(states, axis=0)

    def value(self, tables: Tables, states: Array, legal: Array | None) -> Array:
        return best_value(self.action_values(tables, states), legal)

    @abstractmethod
    def explore(self, tables: Tables, states: Array, now: Now, rng: np.random.Generator) -> Array:
        """Scores whose best legal entry is a draw from the exploring policy, under any mask."""

    @abstractmethod
    def learn(self, tables: Tables, steps: Experience, now: Now) -> Array:
        """Change the tables as if one step at a time, and return each step's error."""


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


def only_legal(scores: Array, legal: Array | None) -> Array:
    return scores if legal is None else np.where(legal, scores, -np.inf)


def best_value(values: Array, legal: Array | None) -> Array:
    """The highest legal value of each row, or 0 where none is legal."""
    best: Array = only_legal(values, legal).max(axis=1)
    return best if legal is None else np.where(legal.any(axis=1), best, 0.0)


def epsilon_greedy(values: Array, epsilon: float, rng: np.random.Generator) -> Array:
    """The values, with each row replaced by noise with probability ε."""
    explores = rng.random(len(values)) < epsilon
    if count := np.count_nonzero(explores):
        values[explores] = rng.random((count, values.shape[1]))
    return values


def apply_in_order(
    steps: Experience,
    reads: Array,
    together: Callable[[Experience], Array],
    one_by_one: Callable[[Experience], list[float]],
) -> Array:
    """Apply steps that each write the row of their state and read that of `reads`.

    Steps that cannot affect one another go to `together`, and the rest to `one_by_one`. The
    result is that of `one_by_one` on them all. Returns each step's error.
    """
    if len(reads) < _LEAST_WAVE:
        return np.array(one_by_one(steps))
    errors = np.empty(len(reads))
    for start in range(0, len(reads), _BLOCK):
        block = slice(start, start + _BLOCK)
        for wave, independent in _waves(steps.state[block], reads[block]):
            rule = together if independent else one_by_one
            errors[start + wave] = rule(steps.take(start + wave))
    return errors


def _waves(writes: Array, reads: Array) -> Iterator[tuple[Array, bool]]:
    """The steps that wait for no earlier one, again and again. Then all that are left."""
    size = len(writes)
    rows, renamed = np.unique(np.concatenate([writes, reads]), return_inverse=True)
    left, writes, reads = np.arange(size), renamed[:size], renamed[size:]
    while len(left):
        first_write, first_read = np.full((2, len(rows)), size)
        np.minimum.at(first_write, writes, left)
        np.minimum.at(first_read, reads, left)
        waits = (np.minimum(first_write, first_read)[writes] < left) | (first_write[reads] < left)
        if len(wave := left[~waits]) < _LEAST_WAVE:
            yield left, False
            return
        yield wave, True
        left, writes, reads = left[waits], writes[waits], reads[waits]


def as_lists(steps: Experience) -> Iterator[Any]:
    """Each step as Python values, on which a loop is several times faster than on NumPy's."""
    absent = [None] * len(steps.state)
    return zip(*[absent if column is None else column.tolist() for column in steps], strict=True)
