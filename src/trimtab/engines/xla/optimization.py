"""Runs gradient steps and keeps their books: state, counts, metrics and divergence."""

from collections.abc import Mapping
from operator import add
from typing import Any

import jax
import numpy as np

from trimtab.algorithms.families import Neural
from trimtab.engines.xla.bundles import Rows
from trimtab.engines.xla.devices import options
from trimtab.engines.xla.networks import Networks
from trimtab.engines.xla.steps import METRICS, GradientSteps, Held
from trimtab.errors import DivergedError
from trimtab.learning.descent import State, state_from_names, state_to_names
from trimtab.learning.engine import TrainingContext
from trimtab.spaces.spec import Array

_PATIENCE = 10
"""Skipped steps in a row that make a `DivergedError`."""
_MOST_BYTES = 2**25
"""The most data that goes into one compiled call of several steps."""


class Optimization:
    def __init__(self, model: Networks, algorithm: Neural, shop: TrainingContext) -> None:
        self._model, self._shop = model, shop
        blueprint, errors = model.blueprint, "priority" in shop.ring.extras
        self._steps: GradientSteps = blueprint.keep(
            (GradientSteps, errors, *options(model.device, "small").items()),
            lambda: GradientSteps(blueprint, errors),
        )
        descent = self._steps.descent
        self._period = min(descent.period, 2**23)
        self._schedules = descent.scheduled if descent.scheduled(0) else None
        # Linear algebra may round differently on another kind of node.
        self._adopt(descent.start(shop.ranks.from_root(jax.device_get(model.weights))))
        self.turn = 0
        """Finite minibatches so far. A skipped one leaves its turn, and all that was due on it (a
        delayed actor step, a target copy), to the next."""
        self._skipped = self._streak = 0
        self._sums: list[float] | None = None
        stacks = (2 + getattr(algorithm, "lookahead", 0)) * model.problem.frame_stack
        # On the CPU, convolutions take several times as long inside a compiled loop.
        self._one_at_a_time = blueprint.convolves and model.device.platform == "cpu"
        self._transition_bytes = stacks * max(model.problem.observation.nbytes, 1)

    def _adopt(self, state: State) -> None:
        self._held: Held = self._model.place(self._steps.hold(state))
        self._model.weights = self._held.weights

    def block_size(self, steps: int, transitions: int) -> int:
        """How many of `steps` minibatches of `transitions` each go into one call."""
        if self._one_at_a_time:
            return 1
        return max(1, min(steps, _MOST_BYTES // (transitions * self._transition_bytes)))

    def run(self, batches: Any, count: int) -> Array | None:
        """Step on the first `count` of stacked minibatches. Returns TD errors for priorities."""
        steps = self._steps
        if self._shop.ranks.size == 1:
            held, tally, errors = steps.several(self._held, batches, self._pack(count))
            self._book(held, tally, count)
            return None if errors is None else np.asarray(errors)
        all_errors: Array = np.zeros_like(batches.weight)
        for i in range(count):
            scalars = self._pack(1)
            batch = jax.tree.map(lambda x, i=i: x[i], batches)
            flat, errors = steps.gradients(self._held, batch, scalars)
            summed = self._shop.ranks.sum(np.asarray(flat))
            held, tally = steps.apply(self._held, summed, scalars)
            self._book(held, tally, 1)
            all_errors[i] = 0 if errors is None else errors
        return all_errors

    def run_rows(self, rows: Rows, count: int) -> None:
        """The same on one process, without priorities."""
        held, tally, _ = self._steps.several_rows(self._held, rows, self._pack(count))
        self._book(held, tally, count)

    def _pack(self, count: int) -> Array:
        progress = self._shop.progress
        now, turn = progress.scheduled(), self.turn % self._period
        if self._schedules is not None:
            now = {**now, **self._schedules(progress.steps)}
        return self._steps.scalars.pack(now, self._shop.rng, turn, count, self._streak)

    def _book(self, held: Held, tally: Any, count: int) -> None:
        self._held, self._model.weights = held, held.weights
        numbers = np.asarray(tally).tolist()
        taken, skipped, self._streak = map(int, numbers[:METRICS])
        self._shop.progress.updates += taken
        self.turn += count - skipped
        self._skipped += skipped
        sums = numbers[METRICS:]
        self._sums = sums if self._sums is None else list(map(add, self._sums, sums))
        if self._streak >= _PATIENCE:
            self._sums = None
            raise DivergedError(
                f"the last {self._streak} losses or gradients were not finite, and were skipped. "
                "The weights are the last good ones. Look for huge rewards or observations "
                "(normalize_rewards, normalize_observations), or lower the learning rate."
            )

    def take_metrics(self) -> dict[str, float]:
        """The means since the last call. Empty if no step ran."""
        sums, self._sums = self._sums, None
        if sums is None:
            return {}
        columns = zip(self._steps.metric_names, sums[::2], sums[1::2], strict=True)
        means = {name: total / weight for name, total, weight in columns if weight}
        scheduled = self._shop.progress.scheduled()
        for name in ("learning_rate", "epsilon"):
            if name in scheduled:
                means[name] = scheduled[name]
        means["skipped_updates"] = float(self._skipped)
        return means

    def state(self) -> dict[str, Any]:
        counts = {"turn": self.turn, "skipped": self._skipped, "streak": self._streak}
        # Views of the device's memory would stop its next donation, so these are copies.
        rest = [np.array(array) for array in self._held.rest]
        return counts | state_to_names(self._steps.state(Held({}, rest)), self._model.packings)

    def restore(self, saved: Mapping[str, Any]) -> None:
        """After the model's own `restore`."""
        start = self._steps.descent.start(jax.device_get(self._model.weights))
        self._adopt(state_from_names(start, saved, self._model.packings))
        self.turn, self._skipped, self._streak = saved["turn"], saved["skipped"], saved["streak"]
