"""One-step temporal-difference control (Sutton and Barto, 2018, sections 6.4 to 6.6).

Q(s, a) ← Q(s, a) + α δ, where δ = r + γ · (the value of the next state) − Q(s, a). The three
algorithms differ only in that value. It is 0 after termination, and where no action is legal.
"""

from functools import partial
from itertools import compress
from typing import Any, ClassVar

import numpy as np

from trimtab.algorithms.table_family import (
    NO_ACTION,
    Experience,
    Now,
    StepSize,
    TableAlgorithm,
    Tables,
    apply_in_order,
    as_lists,
    best_value,
    epsilon_greedy,
)
from trimtab.schedules import ScheduledProbability, value_at
from trimtab.settings import Fraction, Real
from trimtab.spaces.spec import Array


class TemporalDifference(TableAlgorithm):
    greedy_target: ClassVar[bool] = False
    """Whether it values the greedy policy, and not the ε-greedy one that it follows."""

    learning_rate: StepSize = 0.1
    gamma: Fraction = 0.99
    epsilon: ScheduledProbability = 0.1
    initial_value: Real = 0.0

    @property
    def discount(self) -> float:
        return self.gamma

    def at(self, steps: int) -> dict[str, float]:
        return {
            "learning_rate": value_at(self.learning_rate, steps),
            "epsilon": value_at(self.epsilon, steps),
        }

    def new_tables(self, states: int, actions: int) -> Tables:
        return {"values": np.full((states, actions), self.initial_value)}

    def explore(self, tables: Tables, states: Array, now: Now, rng: np.random.Generator) -> Array:
        return epsilon_greedy(self.action_values(tables, states), now["epsilon"], rng)

    def learn(self, tables: Tables, steps: Experience, now: Now) -> Array:
        epsilon = 0.0 if self.greedy_target else now["epsilon"]
        terms = tables["values"], now["learning_rate"], self.gamma, epsilon
        reads = np.where(steps.terminated, steps.state, steps.next_state)
        return apply_in_order(
            steps, reads, partial(_together, *terms), partial(_one_by_one, *terms)
        )


class QLearning(TemporalDifference):
    """Q-learning: the next state is worth its best legal action.

    Attributes:
        epsilon: The chance of a random legal action.
        initial_value: What every cell starts at. A high one drives exploration.
        buffer_size: The rows of recent episodes that `agent.store` keeps.
    """

    name: ClassVar[str] = "q_learning"
    off_policy: ClassVar[bool] = True
    greedy_target: ClassVar[bool] = True


class Sarsa(TemporalDifference):
    """SARSA: the next state is worth the action really chosen there. Settings as `QLearning`.

    A step is learned from in the next `act`. Where an episode is cut off, no action follows,
    and the ε-greedy expectation stands in.
    """

    name: ClassVar[str] = "sarsa"
    off_policy: ClassVar[bool] = False
    waits_for_action: ClassVar[bool] = True


class ExpectedSarsa(TemporalDifference):
    """Expected SARSA: the next state is worth its ε-greedy expectation. Settings as `QLearning`."""

    name: ClassVar[str] = "expected_sarsa"
    off_policy: ClassVar[bool] = True


def _one_by_one(
    table: Array, rate: float, gamma: float, epsilon: float, steps: Experience
) -> list[float]:
    cells: Any = table.reshape(-1).data
    width, errors = table.shape[1], []
    for state, action, reward, terminated, next_state, next_action, _, legal in as_lists(steps):
        first, future = next_state * width, 0.0
        if next_action != NO_ACTION:
            future = cells[first + next_action]
        elif not terminated:
            row = cells[first : first + width].tolist()
            if row := row if legal is None else list(compress(row, legal)):
                future = (1 - epsilon) * max(row) + epsilon * (sum(row) / len(row))
        error = reward + gamma * future - cells[state * width + action]
        cells[state * width + action] += rate * error
        errors.append(error)
    return errors


def _together(table: Array, rate: float, gamma: float, epsilon: float, steps: Experience) -> Array:
    rows, legal = table[steps.next_state], steps.next_legal
    if legal is None:
        mean = rows.mean(axis=1)
    else:
        mean = rows.sum(axis=1, where=legal) / np.maximum(legal.sum(axis=1), 1)
    expected = (1 - epsilon) * best_value(rows, legal) + epsilon * mean
    future = np.where(
        steps.next_action != NO_ACTION,
        table[steps.next_state, steps.next_action],
        np.where(steps.terminated, 0.0, expected),
    )
    errors: Array = steps.reward + gamma * future - table[steps.state, steps.action]
    table[steps.state, steps.action] += rate * errors
    return errors
