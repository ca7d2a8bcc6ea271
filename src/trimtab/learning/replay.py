"""The source of an off-policy algorithm: draws steps from the store, and builds batches."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab import undo
from trimtab.algorithms.batches import Future, Later, Past, Sequences, Transitions
from trimtab.data.priorities import Priorities
from trimtab.data.starts import Starts
from trimtab.data.windows import later_values, n_step, steps_before
from trimtab.learning.hindsight import Hindsight, Relabelled
from trimtab.learning.model import Completer, TrainingContext
from trimtab.learning.normalizers import Normalizers
from trimtab.learning.transition_cache import TransitionCache
from trimtab.maths.shapes import bucket
from trimtab.nets.network import Memory
from trimtab.schedules import value_at
from trimtab.spaces.spec import Array

# Keeps a step whose error is 0 from never being drawn again.
_LEAST_ERROR = 1e-6
# Rows are held out in runs, since a step is much like its neighbours.
_RUN, _ONE_RUN_IN = 50, 4


class ReplaySource:
    def __init__(
        self, normalizers: Normalizers, context: TrainingContext, hindsight: Hindsight | None = None
    ) -> None:
        self._hindsight = hindsight
        self._normalizers, self._context, self._ring = normalizers, context, context.ring
        settings = self._settings
        self.prioritized: bool = settings.prioritized
        self.takes_errors: bool = self.prioritized or settings.keeps_errors
        depth = context.problem.frame_stack + settings.lead_in
        self._starts = Starts(context.ring, depth)
        self._priorities = Priorities(context.ring, depth) if self.prioritized else None
        self._masses: list[float] = []
        self._cache = None
        if self._draws_are_plain():
            self._cache = TransitionCache(context.ring, self._starts, self.unweighted)

    @property
    def _settings(self) -> Any:
        return self._context.progress.algorithm

    @property
    def _summed(self) -> int:
        return int(self._settings.rewards_summed(self._context.progress.steps))

    def _draws_are_plain(self) -> bool:
        """Whether all steps weigh the same, and each looks the same whenever it is drawn."""
        problem, settings = self._context.problem, self._settings
        weighted = self.prioritized or self._context.ranks.size > 1
        grows = settings.window > 1 or settings.lookahead or settings.sequence
        grows = grows or settings.steps_before or settings.errors_after
        # A team fills in its critics' leaves later.
        changes = self._normalizers.named() or self._normalizers.costs or problem.critic_only
        return not (weighted or grows or changes or problem.shared or self._hindsight)

    def refresh(self) -> bool:
        """Catch up with the store. Returns whether any rank has steps to draw. Collective."""
        if self._priorities is not None:
            mass = self._priorities.refresh()
        else:
            self._starts.refresh()
            mass = len(self._starts)
        ranks, self._masses = self._context.ranks, [mass]
        if ranks.size > 1:
            self._masses = list(ranks.sum(float(mass) * (np.arange(ranks.size) == ranks.rank)))
        return any(self._masses)

    @property
    def draws(self) -> int:
        """The steps or sequences in a whole minibatch."""
        return int(-(-self._settings.batch_size // (self._settings.sequence or 1)))

    def draw(
        self, block: int, turn: int, complete: Completer | None, draws: int | None = None
    ) -> tuple[Any, Array]:
        """`block` stacked minibatches, or parts of them, and the rows that they start from."""
        settings: Any = self._context.progress.algorithm
        rng = self._context.rng
        if draws is None and self._cache is not None and self._cache.suits(settings.train_every):
            return self._cache.draw((block, settings.batch_size), rng)
        weight = self._shares(block, turn, draws or self.draws)
        if not self._masses[self._context.ranks.rank]:
            rows = np.zeros(weight.shape, np.int64)
        elif self._priorities is None:
            rows = self._starts.draw(weight.shape, rng)
        else:
            rows, priority = (
                x.reshape(weight.shape) for x in self._priorities.draw(weight.size, rng)
            )
            # Gradients are divided by the sum of the weights, so these need no normalising.
            beta = value_at(settings.priority_beta, self._context.progress.steps)
            weight = weight * priority**-beta
        if settings.sequence:
            return self._sequences(rows, weight), rows
        return self._transitions(rows, weight, complete), rows

    def take_errors(self, rows: Array, weight: Array, errors: Array) -> None:
        """After a step on the samples of `rows`."""
        used = (weight > 0) & np.isfinite(errors)
        if self._settings.keeps_errors:
            column, slots = self._ring.extras["error"], rows[used] % self._ring.capacity
            undo.keep_items(column, slots)
            column[slots, 0] = errors[used]
        if self.prioritized:
            self._reprioritize(rows, used, np.abs(errors))

    def _reprioritize(self, rows: Array, used: Array, errors: Array) -> None:
        """A sequence counts by its largest error."""
        assert self._priorities is not None
        if self._settings.sequence:
            errors, used = np.where(used, errors, 0.0).max(axis=-1), used[..., 0]
        priorities = (errors[used] + _LEAST_ERROR) ** self._settings.priority_alpha
        self._priorities.update(rows[used], priorities)

    def _shares(self, block: int, turn: int, draws: int) -> Array:
        """`[block, width]`: 1 for each draw that falls to this rank, and 0 for padding."""
        ranks, masses = self._context.ranks, self._masses
        if ranks.size == 1:
            return np.ones((block, draws), np.float32)
        # Every rank deals the same hand, so the batch is drawn as if from one joined store.
        dealer = np.random.default_rng([self._context.seed, turn])
        ours = dealer.multinomial(draws, np.divide(masses, sum(masses)), block)[:, ranks.rank]
        # Room for three deviations over the mean makes new shapes rare. Sizes rise in quarters,
        # since a power of two would undo the saving from twice the ranks.
        share = masses[ranks.rank] / sum(masses)
        needed = max(int(ours.max()), int(draws * share + 3 * (draws * share * (1 - share)) ** 0.5))
        step = max(bucket(needed) // 8, 8)
        width = min(max(-(-needed // step), 1) * step, draws)
        return (np.arange(width) < ours[:, None]).astype(np.float32)

    def _inputs(
        self, rows: Array, complete: Completer | None = None, new: Relabelled | None = None
    ) -> Any:
        stacks = self._ring.stacks(rows, self._context.problem.frame_stack)
        if self._hindsight and new:
            stacks = self._hindsight.with_goals(stacks, new)
        if complete is not None:
            complete([stack.reshape(rows.size, *stack.shape[rows.ndim :]) for stack in stacks])
        return self._normalizers.inputs(stacks)

    def _steps(self, rows: Array) -> tuple[Any, Any, Any, Array, Array]:
        """Action, reward and discount for the networks; then where and how far on to bootstrap."""
        ring, gamma, price = self._ring, self._settings.gamma, self._normalizers.price
        reward, discount, bootstrap, ahead = n_step(ring, rows, self._summed, gamma, price)
        action = self._context.problem.code.encode(ring.gather(ring.actions, rows))
        reward = self._normalizers.rewards(reward)
        return action, reward.astype(np.float32), discount.astype(np.float32), bootstrap, ahead

    def _transitions(self, rows: Array, weight: Any, complete: Completer | None) -> Transitions:
        action, reward, discount, bootstrap, _ = self._steps(rows)
        settings, around, new = self._settings, dict[str, Any](), None
        if self._hindsight and self._ring.head:
            new = self._hindsight.relabel(self._ring, rows, self._context.rng)
            reward[new.chosen] = self._normalizers.rewards(new.reward)
            discount[new.chosen] = settings.gamma * ~new.terminated
            bootstrap[new.chosen] = np.where(new.terminated, rows[new.chosen], new.successors)
        next_obs = self._inputs(bootstrap, complete, new)
        if settings.lookahead:
            around["future"] = self._future(rows)
        if settings.steps_before:
            around["past"], around["next_past"] = self._pasts(np.stack([rows, bootstrap]))
        if settings.errors_after:
            around["later"] = self._later(rows)
        return Transitions(
            self._inputs(rows, None, new), action, reward, discount, next_obs, weight, **around
        )

    def _pasts(self, rows: Array) -> list[Past]:
        ring = self._ring
        steps, valid = steps_before(ring, rows, self._settings.steps_before)
        *action, reward = ring.gather([*ring.actions, ring.reward], steps)
        code = self._context.problem.code.encode(action)
        reward = self._normalizers.rewards(reward).astype(np.float32)
        return [Past(*each) for each in zip(code, reward, valid, strict=True)]

    def _later(self, rows: Array) -> Later:
        """A row with no step is never drawn, so its error is 0."""
        settings = self._settings
        errors = later_values(self._ring, self._ring.extras["error"], rows, settings.errors_after)
        delays = np.arange(1, settings.errors_after + 1, dtype=np.float32)
        discounts = settings.gamma**delays * (delays % self._summed == 0)
        held_out: Any = rows // _RUN % _ONE_RUN_IN == 0
        return Later(errors * discounts, held_out)

    def unweighted(self, rows: Array) -> Transitions:
        return self._transitions(rows, np.ones(rows.shape, np.float32), None)

    def _future(self, rows: Array) -> Future:
        ring = self._ring
        path = ring.future(rows, self._settings.lookahead)
        before, after = path[..., :-1], path[..., 1:]
        # A terminated episode's final observation is never used, so that step does not count.
        counts = (after != before) & ~ring.terminated[before % ring.capacity]
        valid: Any = np.logical_and.accumulate(counts, axis=-1)
        steps, reached = (np.where(valid, x, rows[..., None]) for x in (before, after))
        action: Any = self._context.problem.code.encode(ring.gather(ring.actions, steps))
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
        return {} if self._priorities is None else {"highest_priority": self._priorities.highest}

    def restore(self, state: Mapping[str, Any]) -> None:
        if self._priorities is not None:
            stored = float(self._ring.extras["priority"].max(initial=1.0))
            self._priorities.highest = state.get("highest_priority", stored)
