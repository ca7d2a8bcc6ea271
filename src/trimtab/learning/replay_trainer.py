"""The trainer of an off-policy algorithm: a cadence, sources of batches, and gradient steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from trimtab import undo
from trimtab.data.ring import Ring
from trimtab.errors import ContractError
from trimtab.learning.cadence import ReplayCadence
from trimtab.learning.cost_price import averaging_share
from trimtab.learning.descent import AVERAGING
from trimtab.learning.engine import Now
from trimtab.learning.guidance import FITTING, IMITATING, fading
from trimtab.learning.hindsight import hindsight_for
from trimtab.learning.model import Listener, TrainingContext
from trimtab.learning.neural_model import NeuralModel
from trimtab.learning.neural_trainer import NO_WHOLE_STEP, NeuralTrainer
from trimtab.learning.replay import ReplaySource
from trimtab.spaces.shared import joined

_OFFLINE_BLOCK = 16
_UPDATES_FOR_A_PRICE = 100


class ReplayTrainer(NeuralTrainer):
    def __init__(self, model: NeuralModel, context: TrainingContext) -> None:
        self.cadence = ReplayCadence(context.progress)
        self.hindsight = hindsight_for(context.progress.algorithm, context.problem)
        self.source = ReplaySource(model.normalizers, context, self.hindsight)
        super().__init__(model, context, errors=self.source.takes_errors)
        self._log: tuple[ReplaySource, float] | None = None
        self.changing = [self, model.engine, self.optimization]

    def replay(self, log: Ring, share: float) -> None:
        self._log = self.source_of(log), share

    def source_of(self, log: Ring) -> ReplaySource:
        return ReplaySource(self._normalizers, replace(self._context, ring=log), self.hindsight)

    def update(self, fresh: int, force: bool) -> dict[str, float]:
        if self.hindsight:  # Now, and not only once the warm-up's steps have been paid for.
            self.hindsight.ready_rule()
        if not (rounds := self.cadence.rounds(fresh, force)):
            return {}
        settings: Any = self._context.progress.algorithm
        return self.learn(rounds, settings.gradient_steps)

    def learn(self, rounds: int, steps: int) -> dict[str, float]:
        """Take so many gradient steps in each round, whether they are due or not."""
        context, progress = self._context, self._context.progress
        if self._normalizers.active:
            self._normalizers.settle(context.ranks)
        undo.keep_generator(context.rng)
        if not (parts := self._parts()):
            return {}
        self._move_price(_UPDATES_FOR_A_PRICE)
        now = progress.scheduled()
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
        if not source.refresh():
            raise ContractError(NO_WHOLE_STEP)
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
