"""SGI's gradient steps, on the engine that agents use."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from trimtab.agent.assembly import build_engine
from trimtab.algorithms.sgi import SGI, Windows
from trimtab.learning.optimization import Optimization
from trimtab.pretraining.config import PretrainConfig
from trimtab.ranks import Ranks
from trimtab.schedules import value_at
from trimtab.spaces.problem import Problem


class _Clock:
    """With no environment, the rate's schedule counts batches."""

    def __init__(self, sgi: SGI) -> None:
        self._rate, self.steps, self.updates = sgi.learning_rate, 0, 0

    def scheduled(self) -> dict[str, float]:
        return {"learning_rate": value_at(self._rate, self.steps)}


class Trainer:
    def __init__(self, config: PretrainConfig, problem: Problem, rng: np.random.Generator) -> None:
        self.engine = build_engine(config.sgi, problem, config.layers, rng, config.device)
        self._clock = _Clock(config.sgi)
        self._optimization = Optimization(self.engine, self._clock, Ranks())

    @property
    def updates(self) -> int:
        """Batches so far, skipped ones too."""
        return self._optimization.turn + self._optimization.skipped

    def step(self, batch: Windows, rng: np.random.Generator) -> None:
        self._clock.steps = self.updates
        self._optimization.run(jax.tree.map(lambda x: x[None], batch), 1, rng)

    def measure(self, batch: Windows, rng: np.random.Generator) -> Any:
        return self.engine.measure(batch, self._clock.scheduled(), rng)

    def take_metrics(self) -> dict[str, float]:
        """The means since the last call."""
        means, skipped = self._optimization.take_means(), self._optimization.skipped
        return {"updates": self.updates, **means, "skipped_updates": skipped}

    def state(self) -> dict[str, Any]:
        skipped, streak = self._optimization.skipped, self._optimization.streak
        counts = {"updates": self.updates, "skipped": skipped, "streak": streak}
        return self.engine.state() | {"weights": self.engine.weights(), "counts": counts}

    def upgraded(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """The first release's heads had another form. Those of their weights that fit are kept."""
        old, heads = saved["weights"]["heads"], self.engine.weights()["heads"]
        heads |= {k: old[k] for k, x in heads.items() if k in old and old[k].shape == x.shape}
        kept = {group: {"encoder": saved[group]["encoder"]} for group in ("targets", "optimizers")}
        return {**saved, **kept, "weights": saved["weights"] | {"heads": heads}}

    def restore(self, saved: Mapping[str, Any]) -> None:
        counts = saved["counts"]
        self.engine.restore(saved["weights"])
        self._optimization.restore(
            {**saved, **counts, "turn": counts["updates"] - counts["skipped"]}
        )
