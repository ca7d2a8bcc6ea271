"""The trainer of an on-policy algorithm: a cadence, a rollout, and epochs of gradient steps."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from trimtab import undo
from trimtab.data.ring import Ring
from trimtab.errors import ContractError
from trimtab.learning.cadence import RolloutCadence
from trimtab.learning.engine import Now
from trimtab.learning.guidance import IMITATING
from trimtab.learning.model import Listener, TrainingContext
from trimtab.learning.neural_model import NeuralModel
from trimtab.learning.neural_trainer import NO_WHOLE_STEP, NeuralTrainer
from trimtab.learning.rollouts import RolloutSource

Round = Generator[float, None, dict[str, float]]
"""Yields the share of its work that is done, and returns its metrics."""


class RolloutTrainer(NeuralTrainer):
    def __init__(self, model: NeuralModel, context: TrainingContext) -> None:
        super().__init__(model, context, errors=False)
        self.cadence = RolloutCadence(context.progress)
        self.source = RolloutSource(model, context)
        self.changing = [model.engine, self.optimization, self.cadence, self.source.backlog]

    def update(self, fresh: int, force: bool) -> dict[str, float]:
        if not self.cadence.rounds(fresh, force):
            return {}
        pieces = self.round()
        try:
            while True:
                next(pieces)
        except StopIteration as end:
            metrics: dict[str, float] = end.value
            return metrics

    def round(self) -> Round:
        """Learn from all new steps. Between its pieces, more may be stored for the next round."""
        normalizers, ranks = self._normalizers, self._context.ranks
        rows = self.source.backlog.take()
        if not ranks.sum(np.array([len(rows)]))[0]:
            return {}
        if normalizers.blank:
            # Raw inputs would teach nothing that lasts, and an untrained policy barely sees any.
            normalizers.settle(ranks)
        elif normalizers.returns is not None:
            # Values are computed below, so rewards can take their new scale at once.
            normalizers.returns.settle(ranks)
        self._move_price(0)
        undo.keep_generator(self._context.rng)
        rollout, explained = self.source.rollout(rows, self.complete)
        metrics = yield from self._learn(rollout)
        # Only now, so that the policy was trained on the very inputs that it acted on.
        normalizers.settle(ranks)
        return metrics | explained

    def learn_from(
        self, log: Ring, updates: int, *, imitating: bool, listen: Listener
    ) -> dict[str, float]:
        source, rows = RolloutSource(self._model, replace(self._context, ring=log)), log.completed()
        rows = rows[log.reach(rows, self._context.problem.frame_stack) >= log.oldest]
        if not any(self._context.ranks.each(len(rows))):
            raise ContractError(NO_WHOLE_STEP)

        def passes() -> Iterator[tuple[Any, int]]:
            while True:  # V's targets rest on V, so each pass has its own.
                rollout, _ = source.rollout(rows, None)
                yield from source.epochs(rollout, self.optimization.block_size)()

        def run(most: int, now: Now) -> int:
            batches, count = next(blocks)
            self.optimization.run(batches, count := min(count, most), self._context.rng, now)
            return count

        blocks = passes()
        self._model.engine.guide("log")
        # The steps of an unfinished rollout were chosen by a policy that will be gone.
        self.source.backlog.take()
        self.cadence.owed = 0
        try:
            return self._offline(run, updates, IMITATING, listen)
        finally:  # A call that diverges is not undone.
            self._model.engine.guide(None)

    def _learn(self, rollout: Any) -> Round:
        settings: Any = self._context.progress.algorithm
        (epochs, _, target_kl), optimization, history = settings.passes, self.optimization, []
        epoch = self.source.epochs(rollout, optimization.block_size)
        learned, total = 0.0, epochs * max(float(rollout.weight.sum()), 1.0)
        for _ in range(epochs):
            for batches, count in epoch():
                yield learned / total
                optimization.run(batches, count, self._context.rng)
                learned += float(batches.weight[:count].sum())
            history.append(self._metrics())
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
