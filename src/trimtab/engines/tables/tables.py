"""The model of a bandit or a tabular algorithm: a row of numbers for each observation."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from trimtab.algorithms.base import Mode, Question
from trimtab.algorithms.linear import LinearBandit
from trimtab.algorithms.table_family import TableAlgorithm
from trimtab.algorithms.table_steps import MANY, ONE
from trimtab.config.config import Config
from trimtab.engines.tables.numbering import Features, Numbering
from trimtab.errors import ConfigError, ContractError
from trimtab.learning.model import Decision, Model
from trimtab.learning.normalizers import Normalizers
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaves


class TableModel(Model):
    """A linear bandit has features where the others have the number of a row."""

    engine_name = "tables"

    def __init__(self, algorithm: TableAlgorithm, problem: Problem, config: Config) -> None:
        _refuse_network_options(config)
        self.algorithm, self.problem = algorithm, problem
        self.numbers_states = not isinstance(algorithm, LinearBandit)
        self.numbering: Any = Numbering(problem) if self.numbers_states else Features(problem)
        self.tables = algorithm.new_tables(self.numbering.states, self.numbering.actions)
        self.normalizers = Normalizers(problem, observations=False, rewards=False)
        self._decoded: dict[int, Leaves] = {}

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
        numbering = self.numbering
        one = len(carry) == 1 and self.numbers_states and not self.problem.shared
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
        if not self.numbers_states:
            raise ContractError("table: a linear bandit has none. Ask it with action_values().")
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
