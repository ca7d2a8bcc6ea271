"""Multi-armed bandits (Sutton and Barto, 2018, chapter 2), one for each observation.

A bandit learns from the reward alone: the next observation and the flags play no part.
"""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

from trimtab.algorithms.table_family import (
    Experience,
    Now,
    StepSize,
    TableAlgorithm,
    Tables,
    apply_in_order,
    as_lists,
    epsilon_greedy,
    only_legal,
)
from trimtab.schedules import Scheduled, ScheduledProbability, value_at
from trimtab.settings import NonNegative, Positive, Real
from trimtab.spaces.spec import Array


class Averaging(TableAlgorithm):
    """Bandits that keep each arm's average reward, and how often it was pulled."""

    off_policy: ClassVar[bool] = True

    def new_tables(self, states: int, actions: int) -> Tables:
        shape = states, actions
        return {"values": np.zeros(shape), "counts": np.zeros(shape, np.int64)}

    def learn(self, tables: Tables, steps: Experience, now: Now) -> Array:
        """Q ← Q + step · (r − Q). That is linear, so any run of pulls has a closed form."""
        cells = steps.state * tables["values"].shape[1] + steps.action
        values, counts = tables["values"].reshape(-1), tables["counts"].reshape(-1)
        errors: Array = steps.reward - values[cells]
        np.add.at(counts, cells, 1)
        if (rate := now.get("learning_rate")) is None:
            np.add.at(values, cells, errors / counts[cells])
        else:
            np.add.at(values, cells, errors * rate * (1 - rate) ** _later_hits(cells))
        return errors


def _later_hits(cells: Array) -> Array:
    """For each entry, how many after it name the same cell."""
    order = cells.argsort(kind="stable")
    ordered, later = cells[order], np.empty_like(cells)
    later[order] = ordered.searchsorted(ordered, "right") - 1 - np.arange(len(cells))
    return later


class Tracking(Averaging):
    """Those whose averages may favour recent rewards."""

    learning_rate: StepSize | None = None
    initial_value: Real = 0.0

    def at(self, steps: int) -> dict[str, float]:
        rate = self.learning_rate
        return {} if rate is None else {"learning_rate": value_at(rate, steps)}

    def new_tables(self, states: int, actions: int) -> Tables:
        tables = super().new_tables(states, actions)
        tables["values"] += self.initial_value
        return tables


class EpsilonGreedy(Tracking):
    """Pulls the arm with the best estimate, or with probability `epsilon` any legal arm.

    Attributes:
        learning_rate: A step size, for arms that drift. By default, the sample average.
        initial_value: What every estimate starts at. A high one drives exploration.
        buffer_size: The rows of recent episodes that `agent.store` keeps.
    """

    name: ClassVar[str] = "epsilon_greedy"

    epsilon: ScheduledProbability = 0.1

    def at(self, steps: int) -> dict[str, float]:
        return super().at(steps) | {"epsilon": value_at(self.epsilon, steps)}

    def explore(self, tables: Tables, states: Array, now: Now, rng: np.random.Generator) -> Array:
        return epsilon_greedy(self.action_values(tables, states), now["epsilon"], rng)


class UCB(Tracking):
    """UCB1: pulls untried arms first, and then the arm with the highest Q + c √(ln t / n).

    n counts the arm's pulls, and t those of its bandit, this one included. The other settings
    are `EpsilonGreedy`'s.
    """

    name: ClassVar[str] = "ucb"

    c: NonNegative = 2.0

    def explore(self, tables: Tables, states: Array, now: Now, rng: np.random.Generator) -> Array:
        counts = tables["counts"].take(states, axis=0)
        time = counts.sum(axis=1, keepdims=True) + 1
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

    def _posterior(self, tables: Tables, states: Array) -> tuple[Array, Array]:
        counts, average = (tables[name].take(states, axis=0) for name in ("counts", "values"))
        # The prior weighs as much as this many pulls.
        prior = (self.noise_sigma / self.prior_sigma) ** 2
        pulls = counts + prior
        mean = self.prior_mean + counts / pulls * (average - self.prior_mean)
        return mean, self.noise_sigma / np.sqrt(pulls)

    def action_values(self, tables: Tables, states: Array) -> Array:
        return self._posterior(tables, states)[0]

    def explore(self, tables: Tables, states: Array, now: Now, rng: np.random.Generator) -> Array:
        mean, sigma = self._posterior(tables, states)
        return mean + sigma * rng.standard_normal(mean.shape)


class GradientBandit(TableAlgorithm):
    """Pulls by a softmax π of preferences H, and learns H ← H + α (r − baseline) (1[a] − π).

    Attributes:
        baseline: Subtract the mean of the bandit's earlier rewards. The first is its own.
    """

    name: ClassVar[str] = "gradient_bandit"
    off_policy: ClassVar[bool] = False

    learning_rate: Scheduled = 0.1
    baseline: bool = True

    def at(self, steps: int) -> dict[str, float]:
        return {"learning_rate": value_at(self.learning_rate, steps)}

    def new_tables(self, states: int, actions: int) -> Tables:
        return {
            "preferences": np.zeros((states, actions)),
            "mean_reward": np.zeros(states),
            "counts": np.zeros(states, np.int64),
        }

    def action_values(self, tables: Tables, states: Array) -> Array:
        return tables["preferences"].take(states, axis=0)

    def value(self, tables: Tables, states: Array, legal: Array | None) -> Array:
        return tables["mean_reward"].take(states)

    def explore(self, tables: Tables, states: Array, now: Now, rng: np.random.Generator) -> Array:
        # The best of any subset, after Gumbel noise, is a draw from that subset's softmax.
        preferences = self.action_values(tables, states)
        return preferences + rng.gumbel(size=preferences.shape)

    def learn(self, tables: Tables, steps: Experience, now: Now) -> Array:
        terms = tables, now["learning_rate"], self.baseline
        return apply_in_order(
            steps, steps.state, partial(_climb_together, *terms), partial(_climb_one_by_one, *terms)
        )


def _climb_one_by_one(
    tables: Tables, rate: float, baseline: bool, steps: Experience
) -> list[float]:
    flat: list[Any] = [tables[k].reshape(-1).data for k in ("preferences", "mean_reward", "counts")]
    cells, means, counts = flat
    width, errors = tables["preferences"].shape[1], []
    for state, action, reward, *_, legal, _ in as_lists(steps):
        error = reward - (means[state] if counts[state] else reward) * baseline
        counts[state] += 1
        means[state] += (reward - means[state]) / counts[state]
        first = state * width
        arms = [first + arm for arm in range(width) if legal is None or legal[arm]]
        top = max([cells[arm] for arm in arms])
        weights = [math.exp(cells[arm] - top) for arm in arms]
        scale = rate * error / sum(weights)
        for arm, weight in zip(arms, weights, strict=True):
            cells[arm] -= scale * weight
        cells[first + action] += rate * error
        errors.append(error)
    return errors


def _climb_together(tables: Tables, rate: float, baseline: bool, steps: Experience) -> Array:
    preferences, means, counts = (tables[k] for k in ("preferences", "mean_reward", "counts"))
    state, reward = steps.state, steps.reward
    errors: Array = reward - np.where(counts[state], means[state], reward) * baseline
    counts[state] += 1
    means[state] += (reward - means[state]) / counts[state]
    scores = only_legal(preferences[state], steps.legal)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    preferences[state] -= (rate * errors / weights.sum(axis=1))[:, None] * weights
    preferences[state, steps.action] += rate * errors
    return errors
