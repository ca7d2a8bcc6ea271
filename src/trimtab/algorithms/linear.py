"""Contextual bandits with a linear model for each arm (Li et al., 2010; Agrawal and Goyal, 2013).

Departure: contexts and rewards are standardised, and a constant is added to each context, so their
units and offsets make no difference. Each arm keeps the moments of its raw steps. The standards are
renewed whenever the steps have doubled, and in between only the arms that were pulled are refitted.
"""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar

import numpy as np

from trimtab.algorithms.base import needs_no_critic_only, needs_one_choice
from trimtab.algorithms.table_family import Now, States, TableAlgorithm, Tables
from trimtab.algorithms.table_steps import MANY, Experience, Ops
from trimtab.settings import FixedByWeights, NonNegative, Positive
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array

_MOST_FEATURES, _MOST_CELLS = 2000, 5 * 10**7
_BY_ARM = ("counts", "means", "scatters", "weights", "inverses")


class LinearBandit(TableAlgorithm):
    """The settings and the rule that both share. Their "states" are rows of features.

    Attributes:
        c: How much it explores, in deviations of an arm's estimate.
        ridge: The weight of the prior that each arm's coefficients are 0, as a number of pulls.
        standardize: If false, contexts and rewards are taken as they are, with no constant term.
    """

    off_policy: ClassVar[bool] = True

    c: NonNegative = 1.0
    ridge: Annotated[Positive, FixedByWeights] = 1.0
    standardize: Annotated[bool, FixedByWeights] = True

    @classmethod
    def objection(cls, problem: Problem) -> str | None:
        if reason := needs_one_choice(problem) or needs_no_critic_only(problem):
            return reason
        if problem.observation.sequences:
            return "needs features of a fixed number, and a Sequence or a Graph has none"
        leaves, arms = problem.observation.leaves, problem.code.counts[0]
        width = problem.frame_stack * sum(leaves[i].features for i in problem.critic_inputs)
        if width > _MOST_FEATURES or arms * width**2 > _MOST_CELLS:
            return (
                f"would need {arms:,} matrices of {width:,} features squared. The limits are "
                f"{_MOST_FEATURES:,} features and {_MOST_CELLS:,} cells"
            )
        return None

    def new_tables(self, states: int, actions: int) -> Tables:
        """`states` counts the features. In moments and standards, the reward follows them."""
        size = states + 1
        return {
            "counts": np.zeros(actions, np.int64),
            "means": np.zeros((actions, size)),
            "scatters": np.zeros((actions, size, size)),
            "weights": np.zeros((actions, size)),
            "inverses": np.tile(np.eye(size) / self.ridge, (actions, 1, 1)),
            "standards": np.array([np.zeros(size), np.full(size, float(not self.standardize))]),
        }

    def _inputs(self, tables: Tables, features: Any) -> Array:
        centre, scale = tables["standards"][:, :-1]
        constant = np.full((*features.shape[:-1], 1), float(self.standardize))
        return np.concatenate([(features - centre) * scale, constant], axis=-1)

    def action_values(self, tables: Tables, states: States) -> Array:
        centre, scale = tables["standards"][:, -1]
        scores = self._inputs(tables, states) @ tables["weights"].T
        values: Array = centre + scores / (scale or np.inf)
        return values

    def explore(self, tables: Tables, states: States, now: Now, rng: np.random.Generator) -> Array:
        x = self._inputs(tables, states)
        variance = np.einsum("a...i,...i->...a", x @ tables["inverses"], x)
        bonus = self.c * np.sqrt(np.maximum(variance, 0))
        scores: Array = x @ tables["weights"].T + bonus * self._deviations(bonus.shape, rng)
        return scores

    @abstractmethod
    def _deviations(self, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        """How far above its estimate each arm is taken to be."""

    def changes(self, tables: Tables, steps: Experience) -> dict[str, Any]:
        if self._renews(tables, len(steps.reward)):
            return dict.fromkeys(tables, slice(None))
        return dict.fromkeys(_BY_ARM, np.unique(steps.action))

    def _renews(self, tables: Tables, fresh: int) -> bool:
        """Also while the rewards are all alike, since the first that differs gives their scale."""
        total = int(tables["counts"].sum())
        has_doubled = (total + fresh).bit_length() > total.bit_length()
        return self.standardize and (has_doubled or not tables["standards"][1, -1])

    def learn(self, tables: Tables, now: Now, ops: Ops, step: Experience) -> Any:
        expected = self.action_values(tables, step.state)[np.arange(len(step.reward)), step.action]
        errors, pulls = step.reward - expected, np.column_stack([step.state, step.reward])
        counts, means, scatters = (tables[name] for name in _BY_ARM[:3])
        renews, arms = self._renews(tables, len(errors)), np.unique(step.action)
        for arm in arms:  # Chan's merging of moments, which a large offset does not spoil.
            rows = pulls[step.action == arm]
            gap, total = rows.mean(axis=0) - means[arm], counts[arm] + len(rows)
            rows -= rows.mean(axis=0)
            scatters[arm] += rows.T @ rows + np.outer(gap, gap) * (counts[arm] * len(rows) / total)
            means[arm] += gap * (len(rows) / total)
            counts[arm] = total
        if renews:
            centre = counts @ means / counts.sum()
            spread = np.einsum("aii->i", scatters) + counts @ np.square(means - centre)
            deviation = np.sqrt(spread / counts.sum())
            varies = deviation > 1e-13 * np.abs(centre)
            tables["standards"][:] = centre, varies / np.where(varies, deviation, 1)
        self._fit(tables, np.flatnonzero(counts) if renews else arms)
        return errors

    def _fit(self, tables: Tables, arms: Array) -> None:
        """Ridge regression: θ = (ridge + Σ x xᵀ)⁻¹ Σ r x."""
        (centre, scale), counts = tables["standards"], tables["counts"][arms, None, None]
        means = (tables["means"][arms] - centre) * scale
        sums = tables["scatters"][arms] * np.outer(scale, scale)
        sums += counts * means[:, None] * means[..., None]
        with_reward = sums[:, -1].copy()
        # The constant takes the reward's place.
        with_reward[:, -1], means[:, -1] = counts[:, 0, 0] * means[:, -1] * self.standardize, 1
        sums[:, -1] = sums[:, :, -1] = counts[:, 0] * means * self.standardize
        tables["inverses"][arms] = inverses = np.linalg.inv(sums + self.ridge * np.eye(len(centre)))
        tables["weights"][arms] = (inverses @ with_reward[..., None])[..., 0]

    def learn_in_order(self, tables: Tables, now: Now, steps: Experience) -> Array:
        errors: Array = self.learn(tables, now, MANY, steps)
        return errors


class LinUCB(LinearBandit):
    """Pulls the arm with the highest xᵀθ + c √(xᵀA⁻¹x): its estimate, and a bonus for doubt."""

    name: ClassVar[str] = "lin_ucb"

    def _deviations(self, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        return 1.0


class LinearThompson(LinearBandit):
    """Draws each arm's reward from N(xᵀθ, c² xᵀA⁻¹x), and pulls the best."""

    name: ClassVar[str] = "linear_thompson"

    def _deviations(self, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        return rng.standard_normal(shape)
