"""Multi-armed bandits (Sutton and Barto, 2018, chapter 2), one for each observation.

A bandit learns from the reward alone: the next observation and the flags play no part.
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
from trimtab.algorithms.table_steps import MANY, Experience, Ops
from trimtab.schedules import Scheduled, ScheduledProbability, StepSize
from trimtab.settings import NonNegative, Positive, Real
from trimtab.spaces.spec import Array


class Averaging(TableAlgorithm):
    """Bandits that keep each arm's average reward, and how often it was pulled."""

    off_policy: ClassVar[bool] = True

    def new_tables(self, states: int, actions: int) -> Tables:
        shape = states, actions
        return {"values": np.zeros(shape), "counts": np.zeros(shape, np.int64)}

    def learn(self, tables: Tables, now: Now, ops: Ops, step: Experience) -> Any:
        """Q ← Q + step · (r − Q). That is linear, so any run of pulls has a closed form."""
        values, counts, cell = tables["values"], tables["counts"], (step.state, step.action)
        error = step.reward - ops.cell(values, *cell)
        ops.add(counts, cell, 1)
        if (rate := now.get("learning_rate")) is None:
            ops.add(values, cell, error / ops.cell(counts, *cell))
        else:
            ops.add(values, cell, error * rate * (1 - rate) ** ops.later_hits(values, cell))
        return error

    def learn_in_order(self, tables: Tables, now: Now, steps: Experience) -> Array:
        errors: Array = self.learn(tables, now, MANY, steps)
        return errors


class Tracking(Averaging):
    """Those whose averages may favour recent rewards.

    Attributes:
        learning_rate: A step size, for arms that drift. None is the sample average.
        initial_value: What every estimate starts at. A high one drives exploration.
    """

    learning_rate: StepSize | None = None
    initial_value: Real = 0.0

    def new_tables(self, states: int, actions: int) -> Tables:
        tables = super().new_tables(states, actions)
        tables["values"] += self.initial_value
        return tables


class EpsilonGreedy(Tracking):
    """Pulls the arm with the best estimate, or with probability `epsilon` any legal arm.

    Attributes:
        epsilon: The chance of a random legal arm.
    """

    name: ClassVar[str] = "epsilon_greedy"

    epsilon: ScheduledProbability = 0.1

    def explore(self, tables: Tables, states: States, now: Now, rng: np.random.Generator) -> Array:
        return epsilon_greedy(tables["values"], states, now["epsilon"], rng)


class UCB(Tracking):
    """UCB1: pulls untried arms first, and then the arm with the highest Q + c √(ln t / n).

    n counts the arm's pulls, and t those of its bandit, this one included.

    Attributes:
        c: The weight of the bonus for an arm that was seldom pulled.
    """

    name: ClassVar[str] = "ucb"

    c: NonNegative = 2.0

    def explore(self, tables: Tables, states: States, now: Now, rng: np.random.Generator) -> Array:
        counts = tables["counts"].take(states, axis=0)
        time = counts.sum(axis=-1, keepdims=True) + 1
        bonus = self.c * np.sqrt(np.log(time) / np.maximum(counts, 1))
        return np.where(counts, self.action_values(tables, states) + bonus, np.inf)


class Thompson(Averaging):
    """Gaussian Thompson sampling: draws each arm's mean from its posterior, and pulls the best.

    Attributes:
        prior_mean, prior_sigma: What is believed of an arm's mean before its first pull.
        noise_sigma: The standard deviation of a reward about its arm's mean.
    """

    name: ClassVar[str] = "thompson"

    prior_mean: Real = 0.0
    prior_sigma: Positive = 1.0
    noise_sigma: Positive = 1.0

    def _posterior(self, tables: Tables, states: States) -> tuple[Array, Array]:
        counts, average = (tables[name].take(states, axis=0) for name in ("counts", "values"))
        # The prior weighs as much as this many pulls.
        prior = (self.noise_sigma / self.prior_sigma) ** 2
        pulls = counts + prior
        mean = self.prior_mean + counts / pulls * (average - self.prior_mean)
        return mean, self.noise_sigma / np.sqrt(pulls)

    def action_values(self, tables: Tables, states: States) -> Array:
        return self._posterior(tables, states)[0]

    def explore(self, tables: Tables, states: States, now: Now, rng: np.random.Generator) -> Array:
        mean, sigma = self._posterior(tables, states)
        return mean + sigma * rng.standard_normal(mean.shape)


class GradientBandit(TableAlgorithm):
    """Pulls by a softmax π of preferences H, and learns H ← H + α (r − baseline) (1[a] − π).

    Attributes:
        learning_rate: The step size α, a number or a schedule.
        baseline: Subtract the mean of the bandit's earlier rewards. The first is its own.
    """

    name: ClassVar[str] = "gradient_bandit"
    off_policy: ClassVar[bool] = False

    learning_rate: Scheduled = 0.1
    baseline: bool = True

    def new_tables(self, states: int, actions: int) -> Tables:
        return {
            "preferences": np.zeros((states, actions)),
            "mean_reward": np.zeros(states),
            "counts": np.zeros(states, np.int64),
        }

    def action_values(self, tables: Tables, states: States) -> Array:
        return tables["preferences"].take(states, axis=0)

    def value(self, tables: Tables, states: Array, legal: Array | None) -> Array:
        return tables["mean_reward"].take(states)

    def explore(self, tables: Tables, states: States, now: Now, rng: np.random.Generator) -> Array:
        # The best of any subset, after Gumbel noise, is a draw from that subset's softmax.
        preferences = self.action_values(tables, states)
        return preferences + rng.gumbel(size=preferences.shape)

    def learn(self, tables: Tables, now: Now, ops: Ops, step: Experience) -> Any:
        preferences, means, counts = tables["preferences"], tables["mean_reward"], tables["counts"]
        state, reward = step.state, step.reward
        mean, count = means[state], counts[state]
        error = reward - ops.where(count, mean, reward) if self.baseline else reward
        means[state], counts[state] = mean + (reward - mean) / (count + 1), count + 1
        change = now["learning_rate"] * error
        preferences[state] -= ops.softmax(preferences[state], step.legal, change)
        preferences[state, step.action] += change
        return error
