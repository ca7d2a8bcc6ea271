"""One-step temporal-difference control (Sutton and Barto, 2018, sections 6.4 to 6.6).

Q(s, a) ← Q(s, a) + α δ, where δ = r + γ · (the value of the next state) − Q(s, a). The three
algorithms differ only in that value. It is 0 after termination, and where no action is legal.
"""

from typing import Any, ClassVar

import numpy as np

from trimtab.algorithms.table_family import (
    Now,
    States,
    TableAlgorithm,
    Tables,
    epsilon_greedy,
)
from trimtab.algorithms.table_steps import NO_ACTION, Experience, Ops
from trimtab.schedules import ScheduledProbability, StepSize
from trimtab.settings import Fraction, Real
from trimtab.spaces.spec import Array


class TemporalDifference(TableAlgorithm):
    """The settings and the rule that the three share.

    Attributes:
        learning_rate: The step size α, a number or a schedule.
        gamma: The discount for each step.
        epsilon: The chance of a random legal action.
        initial_value: What every cell starts at. A high one drives exploration.
    """

    greedy_target: ClassVar[bool] = False
    """Whether it values the greedy policy, and not the ε-greedy one that it follows."""

    learning_rate: StepSize = 0.1
    gamma: Fraction = 0.99
    epsilon: ScheduledProbability = 0.1
    initial_value: Real = 0.0

    @property
    def discount(self) -> float:
        return self.gamma

    def new_tables(self, states: int, actions: int) -> Tables:
        return {"values": np.full((states, actions), self.initial_value)}

    def explore(self, tables: Tables, states: States, now: Now, rng: np.random.Generator) -> Array:
        return epsilon_greedy(tables["values"], states, now["epsilon"], rng)

    def learn(self, tables: Tables, now: Now, ops: Ops, step: Experience) -> Any:
        state, action, reward, terminated, next_state, next_action, _, next_legal = step
        values, epsilon = tables["values"], 0.0 if self.greedy_target else now["epsilon"]
        best, mean = ops.best_and_mean(values[next_state], next_legal)
        future = ops.where(terminated, 0.0, (1 - epsilon) * best + epsilon * mean)
        if self.waits_for_action:
            taken = ops.cell(values, next_state, next_action)
            future = ops.where(next_action == NO_ACTION, future, taken)
        value = ops.cell(values, state, action)
        error = reward + self.gamma * future - value
        values[state, action] = value + now["learning_rate"] * error
        return error

    def reads(self, steps: Experience) -> Any:
        return np.where(steps.terminated, steps.state, steps.next_state)


class QLearning(TemporalDifference):
    """Q-learning: the next state is worth its best legal action."""

    name: ClassVar[str] = "q_learning"
    off_policy: ClassVar[bool] = True
    greedy_target: ClassVar[bool] = True


class Sarsa(TemporalDifference):
    """SARSA: the next state is worth the action really chosen there.

    A step is learned from in the next `act`. Where an episode is cut off, no action follows,
    and the ε-greedy expectation stands in.
    """

    name: ClassVar[str] = "sarsa"
    off_policy: ClassVar[bool] = False
    waits_for_action: ClassVar[bool] = True


class ExpectedSarsa(TemporalDifference):
    """Expected SARSA: the next state is worth its ε-greedy expectation."""

    name: ClassVar[str] = "expected_sarsa"
    off_policy: ClassVar[bool] = True
