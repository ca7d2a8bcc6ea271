"""The model of a bandit or a tabular algorithm: a row of numbers for each observation."""

import copy
import math
from collections.abc import Mapping
from operator import mul
from typing import Any, Self

import numpy as np

from trimtab.algorithms.base import Mode, Question
from trimtab.algorithms.table_family import TableAlgorithm
from trimtab.algorithms.table_steps import MANY, ONE
from trimtab.config.config import Config
from trimtab.errors import ConfigError
from trimtab.learning.model import Decision, Model
from trimtab.learning.normalizers import Normalizers
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaves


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


class TableModel(Model):
    engine_name, numbers_states = "tables", True

    def __init__(self, algorithm: TableAlgorithm, problem: Problem, config: Config) -> None:
        _refuse_network_options(config)
        self.algorithm, self.problem = algorithm, problem
        self.numbering = self._numbering()
        self.tables = algorithm.new_tables(self.numbering.states, self.numbering.actions)
        self.normalizers = Normalizers(problem, observations=False, rewards=False)
        self._decoded: dict[int, Leaves] = {}

    def _numbering(self) -> Any:
        return Numbering(self.problem)

    def act(
        self,
        stacks: Leaves,
        carry: Array,
        mode: Mode,
        now: Mapping[str, float],
        rng: np.random.Generator,
        *,
        steady: bool = False,
    ) -> Decision:
        numbering, one = (
            self.numbering,
            len(carry) == 1 and self.numbers_states and not self.problem.shared,
        )
        states = numbering.state_at(stacks, 0) if one else numbering.state(stacks)
        if mode == "greedy":
            scores = self.algorithm.action_values(self.tables, states)
        else:
            scores = self.algorithm.explore(self.tables, states, now, rng)
        ties = rng if mode == "explore" else None
        if one:
            return Decision(
                self._decode_one(ONE.choose(scores, numbering.legal_at(stacks, 0), ties))
            )
        choices = MANY.choose(scores, numbering.legal(stacks), ties)
        return Decision(self.problem.code.decode(choices[:, None]))

    def _decode_one(self, choice: int) -> Leaves:
        if (action := self._decoded.get(choice)) is None:
            action = self._decoded[choice] = self.problem.code.decode(np.array([[choice]]))
        return list(map(np.ndarray.copy, action))

    def ask(
        self, question: Question, stacks: Leaves, carry: Array, action: Leaves | None = None
    ) -> tuple[Array, Array]:
        states = self.numbering.state(stacks)
        if question == "value":
            return self.algorithm.value(self.tables, states, self.numbering.legal(stacks)), carry
        values = self.algorithm.action_values(self.tables, states)
        if action is not None:
            values = values[np.arange(len(states)), self.numbering.action(action)]
        return values, carry

    def table(self) -> Array:
        """A copy of every observation's action values: `[*observation sizes, actions]`."""
        values = self.algorithm.action_values(self.tables, np.arange(self.numbering.states))
        return values.reshape(*self.numbering.sizes, self.numbering.actions)

    def frozen(self) -> Self:
        frozen = copy.copy(self)
        frozen.tables = {name: table.copy() for name, table in self.tables.items()}
        return frozen

    def state(self) -> dict[str, Any]:
        return dict(self.tables)

    def restore(self, state: Mapping[str, Any]) -> None:
        for name, table in self.tables.items():
            if name not in state or state[name].shape != table.shape:
                raise ValueError(f"it has no table of {name} with the shape {table.shape}")
        for name, table in self.tables.items():
            table[...] = state[name]


def _refuse_network_options(config: Config) -> None:
    on_cpu = config.device in (None, "cpu", "cpu:0")
    objections = {
        "encoder": (config.encoder is not None, "has no network to encode for"),
        "normalize_observations": (config.normalize_observations, "has no networks to scale for"),
        "normalize_rewards": (config.normalize_rewards, "keeps its table in units of reward"),
        "engine": (config.engine != "auto", "has no networks to run"),
        "device": (not on_cpu, f"runs in NumPy on the CPU, and not on {config.device!r}"),
    }
    for option, (given, reason) in objections.items():
        if given:
            name = type(config.algorithm).__name__
            raise ConfigError(f"{name} {reason}. Leave this out.", (option,))
