"""The trainers of network-based algorithms: a cadence, a source of batches, and gradient steps."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from trimtab import undo
from trimtab.data.ring import Ring
from trimtab.learning.cadence import ReplayCadence, RolloutCadence
from trimtab.learning.cost_price import averaging_share
from trimtab.learning.descent import AVERAGING
from trimtab.learning.engine import Now
from trimtab.learning.guidance import FITTING, IMITATING, Guidance, fading
from trimtab.learning.model import Listener, Trainer, TrainingContext
from trimtab.learning.neural_model import NeuralModel
from trimtab.learning.optimization import Optimization
from trimtab.learning.replay import ReplaySource
from trimtab.learning.rollouts import RolloutSource
from trimtab.spaces.shared import joined

_OFFLINE_BLOCK, _OFFLINE_REPORTS = 16, 20
_IMITATION_RATE = 3e-3
_UPDATES_FOR_A_PRICE = 100


class _NeuralTrainer(Trainer):
    def __init__(self, model: NeuralModel, context: TrainingContext, *, errors: bool) -> None:
        self._model, self._normalizers, self._context = model, model.normalizers, context
        self.optimization = Optimization(
            model.engine, context.progress, context.ranks, errors=errors
        )

    def _metrics(self) -> dict[str, float]:
        costs, unit = self._normalizers.costs, self._normalizers.reward_unit
        return self.optimization.take_metrics(unit) | (costs.metrics if costs else {})

    def _move_price(self, patience: int) -> None:
        if (costs := self._normalizers.costs) is not None:
            costs.move(self._context.ranks, self._context.progress.updates, patience)

    def _offline(
        self, run: Callable[[int, Now], int], updates: int, guidance: Guidance, listen: Listener
    ) -> dict[str, float]:
        """`run` takes at most so many steps, and says how many. The rates fall evenly to 0."""
        progress, problem, done = self._context.progress, self._context.problem, 0
        progress.guide(progress.updates)
        now, metrics = {**progress.scheduled(), AVERAGING: 1.0}, dict[str, float]()
        rates = {name: rate for name, rate in now.items() if name.endswith("learning_rate")}
        settings: Any = progress.algorithm
        usual = settings.learning_rate == type(settings).model_fields["learning_rate"].default
        # A default rate is made for the noisy gradients of rewards, and a copy can bear more.
        if guidance is IMITATING and usual and not problem.images:
            rates["learning_rate"] = max(rates["learning_rate"], _IMITATION_RATE)
        while done < updates:
            left = {name: rate * (1 - done / updates) for name, rate in rates.items()}
            before, done = done, done + run(updates - done, now | left | guidance.now)
            if before * _OFFLINE_REPORTS // updates < done * _OFFLINE_REPORTS // updates:
                listen(done, updates, metrics := self._metrics() | left)
        progress.guide(progress.updates)
        return metrics


class ReplayTrainer(_NeuralTrainer):
    def __init__(self, model: NeuralModel, context: TrainingContext) -> None:
        self.cadence = ReplayCadence(context.progress)
        self.source = ReplaySource(model.normalizers, context)
        super().__init__(model, context, errors=self.source.takes_errors)
        self._log: tuple[ReplaySource, float] | None = None
        self.changing = [self, model.engine, self.optimization]

    def replay(self, log: Ring, share: float) -> None:
        self._log = self.source_of(log), share

    def source_of(self, log: Ring) -> ReplaySource:
        return ReplaySource(self._normalizers, replace(self._context, ring=log))

    def update(self, fresh: int, force: bool) -> dict[str, float]:
        context, progress = self._context, self._context.progress
        if not (rounds := self.cadence.rounds(fresh, force)):
            return {}
        if self._normalizers.active:
            self._normalizers.settle(context.ranks)
        undo.keep_generator(context.rng)
        if not (parts := self._parts()):
            return {}
        self._move_price(_UPDATES_FOR_A_PRICE)
        settings: Any = progress.algorithm
        now, steps = progress.scheduled(), settings.gradient_steps
        block = steps if steps == 1 else self._block_size(steps)
        if self._normalizers.costs is not None:
            online = progress.updates - (progress.guided_from or 0)
            now = {**now, AVERAGING: averaging_share(online)}
        if (since := progress.guided_from) is not None:
            self._anchor()
            now = {**now, **fading(progress.updates - since).now}
        for _ in range(rounds):
            for done in range(0, steps, block):
                self._step(parts, block, min(block, steps - done), now)
        return self._metrics()

    def learn_from(
        self, log: Ring, updates: int, *, imitating: bool, listen: Listener
    ) -> dict[str, float]:
        settings: Any = self._context.progress.algorithm
        source = self.source_of(log)
        source.refresh()
        self._model.engine.guide("log" if imitating or not settings._stays_in_data else None)
        block = self._block_size(_OFFLINE_BLOCK)

        def run(most: int, now: Now) -> int:
            self._step([(source, source.draws)], block, count := min(block, most), now)
            return count

        return self._offline(run, updates, IMITATING if imitating else FITTING, listen)

    def _anchor(self) -> None:
        settings: Any = self._context.progress.algorithm
        self._model.engine.guide(None if settings._stays_in_data else "anchor")

    def _block_size(self, steps: int) -> int:
        settings: Any = self._context.progress.algorithm
        return self.optimization.block_size(steps, settings.batch_size * (2 + settings.lookahead))

    def _parts(self) -> list[tuple[ReplaySource, int | None]]:
        """The sources that have steps, and what each gives to a minibatch, if not the whole."""
        ours, has_steps = self.source, self.source.refresh()
        if self._log is None or not self._log[0].refresh():
            return [(ours, None)] if has_steps else []
        log, share = self._log
        logged = max(round(share * ours.draws), 1) if has_steps else ours.draws
        return [(x, draws) for x, draws in ((ours, ours.draws - logged), (log, logged)) if draws]

    def _step(
        self,
        parts: Sequence[tuple[ReplaySource, int | None]],
        block: int,
        count: int,
        now: Now,
    ) -> None:
        turn = self.optimization.turn
        drawn = [source.draw(block, turn, self.complete, draws) for source, draws in parts]
        batches = drawn[0][0]
        if len(drawn) > 1:
            batches = jax.tree.map(partial(joined, axis=1), batches, drawn[1][0])
        errors = self.optimization.run(batches, count, self._context.rng, now)
        if errors is None or not self.source.takes_errors:
            return
        for (source, _), (batch, rows) in zip(parts, drawn, strict=True):
            own, errors = errors[:count, : rows.shape[1]], errors[:, rows.shape[1] :]
            source.take_errors(rows[:count], batch.weight[:count], own)

    def state(self) -> dict[str, Any]:
        return self.optimization.state() | {"emptied_at": self.cadence.emptied_at}

    def restore(self, state: Mapping[str, Any]) -> None:
        if "anchors" in state:
            self._anchor()
        self.optimization.restore(state)
        self.cadence.emptied_at = state["emptied_at"]

    def local_state(self) -> dict[str, Any]:
        return self.source.state() | ({"log": self._log[0].state()} if self._log else {})

    def restore_local(self, state: Mapping[str, Any] | None) -> None:
        context = self._context
        self.source.restore(state or {})
        if self._log is not None:
            self._log[0].restore((state or {}).get("log", {}))
        if state is None and not any(context.ranks.each(context.ring.head or bool(self._log))):
            # Learning from the first few new steps alone would undo the weights.
            self.cadence.emptied_at = context.progress.gathered()


class RolloutTrainer(_NeuralTrainer):
    def __init__(self, model: NeuralModel, context: TrainingContext) -> None:
        super().__init__(model, context, errors=False)
        self.cadence = RolloutCadence(context.progress)
        self.source = RolloutSource(model, context)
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
        self._move_price(0)
        undo.keep_generator(self._context.rng)
        rollout, explained = self.source.rollout(rows, self.complete)
        metrics = self._learn(rollout)
        # Only now, so that the policy was trained on the very inputs that it acted on.
        normalizers.settle(ranks)
        return metrics | explained

    def learn_from(
        self, log: Ring, updates: int, *, imitating: bool, listen: Listener
    ) -> dict[str, float]:
        source, rows = RolloutSource(self._model, replace(self._context, ring=log)), log.completed()
        rows = rows[log.reach(rows, self._context.problem.frame_stack) >= log.oldest]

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

    def _learn(self, rollout: Any) -> dict[str, float]:
        settings: Any = self._context.progress.algorithm
        (epochs, _, target_kl), optimization, history = settings.passes, self.optimization, []
        epoch = self.source.epochs(rollout, optimization.block_size)
        for _ in range(epochs):
            for batches, count in epoch():
                optimization.run(batches, count, self._context.rng)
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
