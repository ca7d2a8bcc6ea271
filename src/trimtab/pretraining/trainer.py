"""SGI's weights and compiled steps."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.algorithms.learner import Context
from trimtab.algorithms.sgi import SGI, Pretrainer, Windows
from trimtab.encoders import Custom, by_path
from trimtab.engines.xla.devices import compiled, find_device
from trimtab.engines.xla.scalars import Scalars
from trimtab.errors import DivergedError
from trimtab.learning.descent import Descent, State, state_from_names, state_to_names
from trimtab.maths.random import Random
from trimtab.nets.network import Builder
from trimtab.nets.packing import Packing
from trimtab.pretraining.config import PretrainConfig
from trimtab.schedules import value_at
from trimtab.spaces.description import describe_space
from trimtab.spaces.problem import Problem

_PATIENCE = 10
"""Skipped steps in a row that make a `DivergedError`."""


class _Programs:
    """The compiled calls, which hold no weights. Equal runs, such as several seeds, share them."""

    def __init__(self, sgi: SGI, problem: Problem, learner: Pretrainer, device: Any) -> None:
        self._learner = learner
        self.packings = {name: Packing(part.module) for name, part in learner.parts.items()}
        # These two have all that Descent reads of a learner and its settings.
        self.descent = Descent(learner, sgi, self.packings)  # type: ignore[arg-type]
        self.scalars = Scalars(["learning_rate", "turn"])
        self.step = compiled(self._traced_step, device, donate=True)
        self.measure = compiled(self._traced_measure, device)
        spaces = [describe_space(spec.space) for spec in (problem.observation, problem.action)]
        layouts = [packing.layout for packing in self.packings.values()]
        roles = problem.frame_stack, problem.mask
        self._key = device, repr((sgi.to_data() | {"learning_rate": None}, spaces, layouts, roles))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Programs) and self._key == other._key

    def _traced_step(self, state: State, batch: Windows, scalars: Any) -> Any:
        key, now = self.scalars.unpack(scalars)
        turn = now["turn"].astype(jnp.int32)
        gradients, _ = self.descent.gradients(state, batch, now, Random(key), turn)
        state, finite, _ = self.descent.apply(state, gradients, now, turn)
        means = [gradients.metrics[name][0] / gradients.weight for name in self._learner.names]
        return state, jnp.stack([finite.astype(jnp.float32), *means])

    def _traced_measure(self, weights: Any, targets: Any, batch: Windows, scalars: Any) -> Any:
        key, now = self.scalars.unpack(scalars)
        nets, slow = (
            {name: self.packings[name].unpack(packed) for name, packed in group.items()}
            for group in (weights, targets)
        )
        return self._learner.measure(nets, batch, Context(now, Random(key), slow), training=False)


@lru_cache(maxsize=4)
def _first_equal(programs: _Programs) -> _Programs:
    return programs


class Trainer:
    def __init__(self, config: PretrainConfig, problem: Problem, rng: np.random.Generator) -> None:
        self._sgi, self._device = config.sgi, find_device(config.device)
        builder = Builder(problem, config.layers, rng)
        learner = Pretrainer(config.sgi, builder)
        builder.review()
        programs = _Programs(config.sgi, problem, learner, self._device)
        weights = {
            name: programs.packings[name].pack(p.module) for name, p in learner.parts.items()
        }
        learner.parts = {name: part._replace(module=None) for name, part in learner.parts.items()}
        # A user's module may read anything when it is traced, so it shares with no other.
        own = any(isinstance(item, Custom) for item in by_path(config.layers).values())
        self._programs = programs if own else _first_equal(programs)
        self._descent, self._packings = self._programs.descent, self._programs.packings
        self._state = self._place(self._descent.start(weights))
        self.updates = 0
        """Batches so far, skipped ones too."""
        self._skipped = self._streak = 0
        self._names = learner.names
        self._sums = np.zeros(1 + len(self._names))
        """Since the last report: the steps taken, and the sum of each loss."""

    def _place(self, state: State) -> State:
        """Device copies that alias no host array, since they will be donated."""
        return State(*jax.device_put(jax.tree.map(np.array, state), self._device))

    def _pack(self, rng: np.random.Generator) -> Any:
        turn = (self.updates - self._skipped) % self._descent.period
        rate = value_at(self._sgi.learning_rate, self.updates)
        return self._programs.scalars.pack({"learning_rate": rate, "turn": turn}, rng)

    def begin(self, batch: Windows, rng: np.random.Generator) -> Any:
        """Start a step, which an accelerator takes while the next batch is read."""
        self._state, outcome = self._programs.step(self._state, batch, self._pack(rng))
        return outcome

    def finish(self, outcome: Any) -> None:
        outcome = np.asarray(outcome, np.float64)
        self.updates += 1
        if outcome[0]:
            self._sums, self._streak = self._sums + outcome, 0
            return
        self._skipped, self._streak = self._skipped + 1, self._streak + 1
        if self._streak >= _PATIENCE:
            raise DivergedError(
                f"the last {self._streak} losses or gradients were not finite, and were skipped. "
                "Any saved file holds the last good report's weights. Look for huge observations "
                "(normalize_observations), or lower the learning rate."
            )

    def measure(self, batch: Windows, rng: np.random.Generator) -> Any:
        state = self._state
        return self._programs.measure(state.weights, state.targets, batch, self._pack(rng))

    def take_metrics(self) -> dict[str, float]:
        """The means since the last call."""
        (taken, *sums), self._sums = self._sums.tolist(), np.zeros_like(self._sums)
        means = {
            name: total / taken for name, total in zip(self._names, sums, strict=True) if taken
        }
        return {"updates": self.updates, **means, "skipped_updates": self._skipped}

    def state(self) -> dict[str, Any]:
        weights = self._state.weights
        return state_to_names(self._state, self._packings) | {
            "weights": {name: self._packings[name].to_names(weights[name]) for name in weights},
            "counts": {"updates": self.updates, "skipped": self._skipped, "streak": self._streak},
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        packings = self._packings
        weights = {name: packings[name].from_names(saved["weights"][name]) for name in packings}
        self._state = self._place(state_from_names(self._descent.start(weights), saved, packings))
        self.updates, self._skipped, self._streak = (
            saved["counts"][name] for name in ("updates", "skipped", "streak")
        )
