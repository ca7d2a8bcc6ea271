"""Feeds an off-policy algorithm: decides what is due, draws steps, and builds batches."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab.algorithms.families import Replay
from trimtab.algorithms.learner import Future, Sequences, Transitions
from trimtab.data.priorities import Priorities
from trimtab.data.starts import Starts
from trimtab.data.windows import n_step
from trimtab.engines.xla.networks import Networks
from trimtab.engines.xla.optimization import Optimization
from trimtab.learning.engine import Trainer, TrainingContext
from trimtab.learning.transition_cache import TransitionCache
from trimtab.maths.shapes import bucket
from trimtab.nets.network import Memory
from trimtab.schedules import value_at
from trimtab.spaces.spec import Array

# Keeps a step whose error is 0 from never being drawn again.
_LEAST_ERROR = 1e-6


class ReplayTrainer(Trainer):
    def __init__(self, model: Networks, algorithm: Replay, shop: TrainingContext) -> None:
        self._model, self._shop, self._ring = model, shop, shop.ring
        self._optimization = Optimization(model, algorithm, shop)
        depth = shop.problem.frame_stack + algorithm.lead_in
        self._starts = Starts(shop.ring, depth)
        self._priorities = Priorities(shop.ring, depth) if algorithm.prioritized else None
        self._emptied_at = 0
        self._ready = None
        if self._draws_are_plain(algorithm):
            self._ready = TransitionCache(shop.ring, self._starts, self._unweighted)

    def _draws_are_plain(self, algorithm: Replay) -> bool:
        """Whether all steps weigh the same, and each looks the same whenever it is drawn."""
        problem = self._shop.problem
        weighted = algorithm.prioritized or self._shop.ranks.size > 1
        grows = algorithm.window > 1 or algorithm.lookahead or algorithm.sequence
        # A team fills in its critics' leaves later.
        changes = self._model.normalizers.named() or problem.critic_only
        return not (weighted or grows or changes or problem.shared)

    @property
    def _settings(self) -> Replay:
        return self._shop.progress.algorithm  # type: ignore[return-value]

    def update(self, fresh: int, force: bool) -> dict[str, float]:
        """A round is due at each multiple of `train_every`, from `learning_starts` on."""
        settings, progress = self._settings, self._shop.progress
        self._model.normalizers.settle(self._shop.ranks)
        steps, every = progress.steps, settings.train_every
        first = self._emptied_at + settings.learning_starts - progress.seeded
        rounds = steps // every - max(steps - fresh, first - 1) // every
        if (rounds < 1 and not force) or not any(masses := self._masses()):
            return {}
        block = self._optimization.block_size(settings.gradient_steps, settings.batch_size)
        for _ in range(max(rounds, 1)):
            for done in range(0, settings.gradient_steps, block):
                self._learn(block, min(block, settings.gradient_steps - done), masses)
        return self._optimization.take_metrics()

    def due_in(self) -> int:
        """The transitions until a round is next due."""
        settings, progress = self._settings, self._shop.progress
        first = self._emptied_at + settings.learning_starts - progress.seeded
        rounds = -(-max(first, progress.steps + 1) // settings.train_every)
        return rounds * settings.train_every - progress.steps

    def _masses(self) -> list[float]:
        """How much there is to draw from on each rank."""
        if self._priorities is not None:
            mass = self._priorities.refresh()
        else:
            self._starts.refresh()
            mass = len(self._starts)
        ranks = self._shop.ranks
        if ranks.size == 1:
            return [mass]
        return list(ranks.sum(mass * (np.arange(ranks.size) == ranks.rank).astype(float)))

    def _learn(self, block: int, count: int, masses: list[float]) -> None:
        settings, rng = self._settings, self._shop.rng
        if self._ready is not None and self._ready.suits(settings.train_every):
            rows = self._starts.draw((block, settings.batch_size), rng)
            self._optimization.run_rows(self._ready.take(rows), count)
            return
        weight = self._shares(block, masses)
        if not masses[self._shop.ranks.rank]:
            rows = np.zeros(weight.shape, np.int64)
        elif self._priorities is None:
            rows = self._starts.draw(weight.shape, rng)
        else:
            rows, priority = (
                x.reshape(weight.shape) for x in self._priorities.draw(weight.size, rng)
            )
            # Gradients are divided by the sum of the weights, so these need no normalising.
            beta = value_at(settings.priority_beta, self._shop.progress.steps)
            weight = weight * priority**-beta
        batch = (self._sequences if settings.sequence else self._transitions)(rows, weight)
        errors = self._optimization.run(batch, count)
        if self._priorities is not None and errors is not None:
            if settings.sequence:
                errors = np.where(batch.weight > 0, errors, 0.0).max(axis=-1)
            used = weight[:count] > 0
            priorities = (errors[:count][used] + _LEAST_ERROR) ** settings.priority_alpha
            self._priorities.update(rows[:count][used], priorities)

    def _shares(self, block: int, masses: list[float]) -> Array:
        """`[block, width]`: 1 for each draw that falls to this rank, and 0 for padding."""
        settings, ranks = self._settings, self._shop.ranks
        draws = -(-settings.batch_size // (settings.sequence or 1))
        if ranks.size == 1:
            return np.ones((block, draws), np.float32)
        # Every rank deals the same hand, so the batch is drawn as if from one joined store.
        dealer = np.random.default_rng([self._shop.seed, self._optimization.turn])
        ours = dealer.multinomial(draws, np.divide(masses, sum(masses)), block)[:, ranks.rank]
        # Room for three deviations over the mean makes new shapes rare. Sizes rise in quarters,
        # since a power of two would undo the saving from twice the ranks.
        share = masses[ranks.rank] / sum(masses)
        needed = max(int(ours.max()), int(draws * share + 3 * (draws * share * (1 - share)) ** 0.5))
        step = max(bucket(needed) // 8, 8)
        width = min(max(-(-needed // step), 1) * step, draws)
        return (np.arange(width) < ours[:, None]).astype(np.float32)

    def _inputs(self, rows: Array, *, bootstrap: bool = False) -> Any:
        stacks = self._ring.stacks(rows, self._shop.problem.frame_stack)
        if bootstrap and self.complete is not None:
            self.complete([stack.reshape(rows.size, *stack.shape[rows.ndim :]) for stack in stacks])
        return self._model.normalizers.inputs(stacks)

    def _steps(self, rows: Array) -> tuple[Any, Any, Any, Array, Array]:
        """Action, reward and discount for the networks; then where and how far on to bootstrap."""
        ring, settings = self._ring, self._settings
        reward, discount, bootstrap, ahead = n_step(ring, rows, settings.n_step, settings.gamma)
        action = self._shop.problem.code.encode(ring.gather(ring.actions, rows))
        reward = reward / self._model.normalizers.reward_unit
        return action, reward.astype(np.float32), discount.astype(np.float32), bootstrap, ahead

    def _transitions(self, rows: Array, weight: Any) -> Transitions:
        action, reward, discount, bootstrap, _ = self._steps(rows)
        next_obs = self._inputs(bootstrap, bootstrap=True)
        future = self._future(rows) if self._settings.lookahead else None
        return Transitions(self._inputs(rows), action, reward, discount, next_obs, weight, future)

    def _unweighted(self, rows: Array) -> Transitions:
        return self._transitions(rows, np.ones(rows.shape, np.float32))

    def _future(self, rows: Array) -> Future:
        ring = self._ring
        path = ring.future(rows, self._settings.lookahead)
        before, after = path[..., :-1], path[..., 1:]
        # A terminated episode's final observation is never used, so that step does not count.
        counts = (after != before) & ~ring.terminated[before % ring.capacity]
        valid: Any = np.logical_and.accumulate(counts, axis=-1)
        steps, reached = (np.where(valid, x, rows[..., None]) for x in (before, after))
        action: Any = self._shop.problem.code.encode(ring.gather(ring.actions, steps))
        return Future(self._inputs(reached), action, valid)

    def _sequences(self, rows: Array, weight: Any) -> Sequences:
        ring, settings = self._ring, self._settings
        length, lead_in = settings.sequence or 1, settings.lead_in
        path = ring.future(rows, length + settings.n_step)
        is_step = path[..., 1:] != path[..., :-1]
        steps = np.maximum.accumulate(np.where(is_step, path[..., :-1], 0), axis=-1)
        action, reward, discount, _, ahead = self._steps(steps[..., :length])
        # As in `n_step`, the row before a terminated episode's final observation stands in for it.
        frames = np.where(ring.terminated[steps % ring.capacity], steps, path[..., :-1])
        frames = np.concatenate([ring.history(rows, lead_in + 1)[..., :-1], frames], axis=-1)
        restart: Any = np.diff(frames, axis=-1, prepend=frames[..., :1]) == 0
        stored: Any = ring.extras["memory"][frames % ring.capacity]
        bootstrap: Any = (lead_in + np.arange(length) + ahead).astype(np.int32)
        return Sequences(
            self._inputs(frames),
            Memory(stored, restart),
            action,
            reward,
            discount,
            bootstrap,
            weight[..., None] * is_step[..., :length],
        )

    def state(self) -> dict[str, Any]:
        return self._optimization.state() | {"emptied_at": self._emptied_at}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._optimization.restore(state)
        self._emptied_at = state["emptied_at"]

    def local_state(self) -> dict[str, Any]:
        return {} if self._priorities is None else {"highest_priority": self._priorities.highest}

    def restore_local(self, state: Mapping[str, Any] | None) -> None:
        ranks, progress = self._shop.ranks, self._shop.progress
        if self._priorities is not None:
            stored = float(self._ring.extras["priority"].max(initial=1.0))
            self._priorities.highest = (state or {}).get("highest_priority", stored)
        if state is None and not any(ranks.each(self._ring.head)):
            # Learning from the first few new steps alone would undo the weights.
            self._emptied_at = progress.gathered()
