"""Has an engine take gradient steps, and keeps their books: counts, metrics and divergence."""

from collections.abc import Mapping
from operator import add
from typing import Any, Protocol

import jax
import numpy as np

from trimtab.errors import DivergedError
from trimtab.learning.engine import Engine, Now, Tally
from trimtab.ranks import Ranks
from trimtab.spaces.spec import Array

_PATIENCE = 10
"""Skipped steps in a row that make a `DivergedError`."""
_MOST_BYTES = 2**25
"""The most data that goes into one call of several steps."""
_TURNS_BETWEEN_COPIES = 1_000
"""Unlike processors round differently, so this often all ranks take the first one's state."""


class Clock(Protocol):
    """What schedules follow, and where the optimiser's steps are counted."""

    steps: int
    updates: int

    def scheduled(self) -> Now: ...


class Optimization:
    def __init__(self, engine: Engine, clock: Clock, ranks: Ranks, *, errors: bool = False) -> None:
        self._engine, self._clock, self._ranks, self._errors = engine, clock, ranks, errors
        descent = engine.programs.descent
        self._own_rates = descent.scheduled if descent.scheduled(0) else None
        self.turn = 0
        """Finite minibatches so far. A skipped one leaves its turn, and all that was due on it (a
        delayed actor step, a target copy), to the next."""
        self.skipped = self.streak = 0
        self.singly = engine.prefers_single_steps
        """Whether each call of the engine takes one step."""
        self._sums: list[float] | None = None
        # Linear algebra may round differently on another kind of node.
        engine.restore(ranks.from_root(engine.weights()), {})

    def block_size(self, steps: int, observations: int) -> int:
        """How many of `steps` minibatches, each with so many `observations`, go into one call."""
        if self.singly:
            return 1
        problem = self._engine.programs.problem
        size = observations * problem.frame_stack * max(problem.observation.nbytes, 1)
        return max(1, min(steps, _MOST_BYTES // size))

    def run(
        self, batches: Any, count: int, rng: np.random.Generator, now: Now | None = None
    ) -> Array | None:
        """Step on the first `count` of stacked minibatches. Returns TD errors for priorities."""
        engine, now = self._engine, now or self._clock.scheduled()
        if self._own_rates is not None:
            now = {**now, **self._own_rates(self._clock.steps)}
        if self._ranks.size == 1:
            tally = engine.update(batches, count, now, self.turn, rng, self._errors)
            self._book(tally, count)
            return tally.errors
        all_errors: Array = np.zeros_like(batches.weight)
        for i in range(count):
            batch = jax.tree.map(lambda x, i=i: x[i], batches)
            sums, errors = engine.gradients(batch, now, self.turn, rng)
            self._book(engine.apply(self._ranks.sum(sums), now, self.turn), 1)
            all_errors[i] = 0 if errors is None else errors
            if self.turn % _TURNS_BETWEEN_COPIES == 0:
                engine.restore(*self._ranks.from_root((engine.weights(), engine.state())))
        return all_errors

    def _book(self, tally: Tally, count: int) -> None:
        taken, skipped, streak, sums, _ = tally
        self._clock.updates += taken
        self.turn += count - skipped
        self.skipped += skipped
        self.streak = self.streak + count if skipped == count else streak
        self._sums = sums if self._sums is None else list(map(add, self._sums, sums))
        if self.streak >= _PATIENCE:
            self._sums = None
            raise DivergedError(
                f"the last {self.streak} losses or gradients were not finite, and were skipped. "
                "The weights are the last good ones. Look for huge rewards or observations "
                "(normalize_rewards, normalize_observations), or lower the learning rate."
            )

    def take_means(self) -> dict[str, float]:
        """Of each metric, since the last call."""
        sums, self._sums, means = self._sums, None, {}
        if sums is not None:
            for i, name in enumerate(self._engine.metric_names):
                if weight := sums[2 * i + 1]:
                    means[name] = sums[2 * i] / weight
        return means

    def take_metrics(self, reward_unit: float) -> dict[str, float]:
        """What an agent reports: the means, with values in the user's units, and the rates."""
        means, scheduled = self.take_means(), self._clock.scheduled()
        if reward_unit != 1:
            for name in self._engine.programs.value_metrics & means.keys():
                means[name] *= reward_unit
        for name in ("learning_rate", "epsilon"):
            if name in scheduled:
                means[name] = scheduled[name]
        means["skipped_updates"] = float(self.skipped)
        return means

    def state(self) -> dict[str, Any]:
        counts = {"turn": self.turn, "skipped": self.skipped, "streak": self.streak}
        return counts | self._engine.state()

    def restore(self, saved: Mapping[str, Any]) -> None:
        """After the weights."""
        self._engine.restore(self._engine.weights(), saved)
        self.turn, self.skipped, self.streak = saved["turn"], saved["skipped"], saved["streak"]
