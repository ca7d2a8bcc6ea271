"""The trainers of network-based algorithms: a cadence, a source of batches, and gradient steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab import undo
from trimtab.learning.cadence import ReplayCadence, RolloutCadence
from trimtab.learning.model import Trainer, TrainingContext
from trimtab.learning.neural_model import NeuralModel
from trimtab.learning.optimization import Optimization
from trimtab.learning.replay import ReplaySource
from trimtab.learning.rollouts import RolloutSource


class ReplayTrainer(Trainer):
    def __init__(self, model: NeuralModel, context: TrainingContext) -> None:
        self._normalizers, self._context = model.normalizers, context
        self.cadence = ReplayCadence(context.progress)
        self.source = ReplaySource(model.normalizers, context)
        self.optimization = Optimization(
            model.engine, context.progress, context.ranks, errors=self.source.takes_errors
        )
        self.changing = [model.engine, self.optimization]

    def update(self, fresh: int, force: bool) -> dict[str, float]:
        context, source, optimization = self._context, self.source, self.optimization
        if not (rounds := self.cadence.rounds(fresh, force)):
            return {}
        if self._normalizers.active:
            self._normalizers.settle(context.ranks)
        undo.keep_generator(context.rng)
        if not source.refresh():
            return {}
        settings: Any = context.progress.algorithm
        steps = block = settings.gradient_steps
        if steps > 1:
            block = optimization.block_size(steps, settings.batch_size * (2 + settings.lookahead))
        for _ in range(rounds):
            for done in range(0, steps, block):
                count = min(block, steps - done)
                batches, rows = source.draw(block, optimization.turn, self.complete)
                errors = optimization.run(batches, count, context.rng)
                if source.takes_errors and errors is not None:
                    source.take_errors(rows[:count], batches.weight[:count], errors[:count])
        return optimization.take_metrics(self._normalizers.reward_unit)

    def state(self) -> dict[str, Any]:
        return self.optimization.state() | {"emptied_at": self.cadence.emptied_at}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.optimization.restore(state)
        self.cadence.emptied_at = state["emptied_at"]

    def local_state(self) -> dict[str, Any]:
        return self.source.state()

    def restore_local(self, state: Mapping[str, Any] | None) -> None:
        context = self._context
        self.source.restore(state or {})
        if state is None and not any(context.ranks.each(context.ring.head)):
            # Learning from the first few new steps alone would undo the weights.
            self.cadence.emptied_at = context.progress.gathered()


class RolloutTrainer(Trainer):
    def __init__(self, model: NeuralModel, context: TrainingContext) -> None:
        self._normalizers, self._context = model.normalizers, context
        self.cadence = RolloutCadence(context.progress)
        self.source = RolloutSource(model, context)
        self.optimization = Optimization(model.engine, context.progress, context.ranks)
        self.changing = [model.engine, self.optimization, self.cadence, self.source.backlog]

    def update(self, fresh: int, force: bool) -> dict[str, float]:
        if not self.cadence.rounds(fresh, force):
            return {}
        normalizers, ranks, rows = (
            self._normalizers,
            self._context.ranks,
            self.source.backlog.take(),
        )
        if not ranks.sum(np.array([len(rows)]))[0]:
            return {}
        if normalizers.blank:
            # Raw inputs would teach nothing that lasts, and an untrained policy barely sees any.
            normalizers.settle(ranks)
        elif normalizers.returns is not None:
            # Values are computed below, so rewards can take their new scale at once.
            normalizers.returns.settle(ranks)
        undo.keep_generator(self._context.rng)
        rollout, explained = self.source.rollout(rows, self.complete)
        metrics = self._learn(rollout)
        # Only now, so that the policy was trained on the very inputs that it acted on.
        normalizers.settle(ranks)
        return metrics | explained

    def _learn(self, rollout: Any) -> dict[str, float]:
        settings: Any = self._context.progress.algorithm
        (epochs, _, target_kl), optimization, history = settings.passes, self.optimization, []
        epoch = self.source.epochs(rollout, optimization.block_size)
        for _ in range(epochs):
            for batches, count in epoch():
                optimization.run(batches, count, self._context.rng)
            history.append(optimization.take_metrics(self._normalizers.reward_unit))
            if target_kl is not None and history[-1].get("kl", 0.0) > target_kl:
                break
        names = {name: None for metrics in history for name in metrics}
        means = {k: float(np.mean([m[k] for m in history if k in m])) for k in names}
        return means | {"skipped_updates": history[-1]["skipped_updates"]}

    def state(self) -> dict[str, Any]:
        return self.optimization.state() | {"owed": self.cadence.owed}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.optimization.restore(state)
        self.cadence.owed = state["owed"]

    def local_state(self) -> dict[str, Any]:
        return self.source.backlog.state()

    def restore_local(self, state: Mapping[str, Any] | None) -> None:
        self.source.backlog.restore(state)
        if state is None:
            # The unfinished rollout is gone, and so are the steps that the next `update` reports.
            self.cadence.owed = -sum(self._context.ranks.each(self._context.progress.unshared))
