"""Feeds an on-policy algorithm: every step not yet learned from, in shuffled minibatches."""

from collections.abc import Mapping
from typing import Any, cast

import jax
import numpy as np

from trimtab.algorithms.families import Rollouts
from trimtab.algorithms.learner import Rollout
from trimtab.data.windows import episode_order, link_steps
from trimtab.engines.xla.networks import Networks
from trimtab.engines.xla.optimization import Optimization
from trimtab.learning.engine import Trainer, TrainingContext
from trimtab.maths.returns import generalized_advantage
from trimtab.maths.shapes import bucket
from trimtab.nets.network import Memory
from trimtab.spaces.spec import Array

_LEAST_PIECE = 512


class RolloutTrainer(Trainer):
    def __init__(self, model: Networks, algorithm: Rollouts, shop: TrainingContext) -> None:
        self._model, self._shop, self._ring = model, shop, shop.ring
        self._optimization = Optimization(model, algorithm, shop)
        self._consumed = 0
        self._owed = 0

    @property
    def _settings(self) -> Rollouts:
        return cast(Rollouts, self._shop.progress.algorithm)

    def update(self, fresh: int, force: bool) -> dict[str, float]:
        self._owed += fresh
        if self._owed < self._settings.rollout_size and not force:
            return {}
        self._owed = 0 if force else self._owed % self._settings.rollout_size
        rows = self._ring.completed(self._consumed)
        self._consumed = self._ring.head
        self._ring.release()
        if not self._shop.ranks.sum(np.array([len(rows)]))[0]:
            return {}
        normalizers = self._model.normalizers
        if normalizers.returns is not None:
            # Values are computed below, so rewards can take their new scale at once.
            normalizers.returns.settle(self._shop.ranks)
        following = link_steps(self._ring, rows)
        rollout, explained = self._rollout(rows, following)
        if (length := self._settings.sequence) is not None:
            rollout = _in_sequences(rollout, episode_order(rows, following), following, length)
        metrics = self._learn(rollout)
        # Only now, so that the policy was trained on the very inputs that it acted on.
        normalizers.settle(self._shop.ranks)
        return metrics | explained

    def due_in(self) -> int:
        """The transitions until the rollout is whole."""
        return max(self._settings.rollout_size - self._owed - self._shop.progress.unshared, 1)

    def _rollout(self, rows: Array, following: Array) -> tuple[Any, dict[str, float]]:
        ring, model, settings = self._ring, self._model, self._settings
        reward, terminated, successors = ring.gather(
            [ring.reward, ring.terminated, ring.next], rows
        )
        tails = (following < 0) & ~terminated
        frames = np.concatenate([rows, successors[tails]])
        stacks = ring.stacks(frames, model.problem.frame_stack)
        if self.complete is not None:
            self.complete([stack[len(rows) :] for stack in stacks])
        obs = model.normalizers.inputs(stacks)
        memory: Any = np.zeros((len(frames), 0), np.float32)
        if model.remembers:
            memory = ring.extras["memory"][frames % ring.capacity]
        values = self._values(obs, memory)
        value, next_value = values[: len(rows)], values[following]
        next_value[tails] = values[len(rows) :]
        advantage = generalized_advantage(
            reward / model.normalizers.reward_unit,
            value,
            next_value,
            terminated,
            following,
            settings.gamma,
            settings.gae_lambda,
        )
        target = value + advantage
        mean, variance = self._mean_and_variance(np.stack([advantage, target]))
        if settings.normalize_advantages and variance[0] > 0:
            advantage = (advantage - mean[0]) / (np.sqrt(variance[0]) + 1e-8)
        with np.errstate(over="ignore"):  # Such a step is skipped and counted, like any other.
            columns = [x.astype(np.float32) for x in (advantage, value, target, np.ones(len(rows)))]
        arrays: list[Any] = [
            tuple(leaf[: len(rows)] for leaf in obs),
            Memory(memory[: len(rows)]),
            model.problem.code.encode(ring.gather(ring.actions, rows)),
            ring.extras["notes"][rows % ring.capacity],
            *columns,
        ]
        explained = (
            {"explained_variance": float(1 - variance[0] / variance[1])} if variance[1] else {}
        )
        return Rollout(*arrays), explained

    def _values(self, obs: Any, memory: Array) -> Array:
        """In equal pieces. A rollout and its tails are often just over a power of two, so padding
        the whole would double the work."""
        size = len(memory)
        piece = max(bucket(size) // 16, _LEAST_PIECE)
        if size <= piece or self._model.problem.encoded_once:
            return self._model.answer("value", obs, memory)[0]
        values = np.empty(size, np.float32)
        for start in (*range(0, size - piece, piece), size - piece):
            rows = slice(start, start + piece)
            values[rows], _ = self._model.answer("value", tuple(x[rows] for x in obs), memory[rows])
        return values

    def _mean_and_variance(self, samples: Array) -> tuple[Array, Array]:
        """Of each row, over all ranks."""
        total = self._shop.ranks.sum
        sums = total(np.append(samples.sum(axis=1), samples.shape[1]))
        mean = sums[:-1] / sums[-1]
        return mean, total(np.square(samples - mean[:, None]).sum(axis=1)) / sums[-1]

    def _learn(self, rollout: Any) -> dict[str, float]:
        settings, ranks = self._settings, self._shop.ranks
        epochs, batch_size, target_kl = settings.passes
        length, units = settings.sequence or 1, len(rollout.weight)
        if not units:
            rollout = jax.tree.map(lambda x: np.zeros((1, *x.shape[1:]), x.dtype), rollout)
        count, width, block, earlier = 1, bucket(units), 1, 0
        if batch_size is not None:
            per_batch = -(-batch_size // length)
            by_rank = ranks.sum(units * (np.arange(ranks.size) == ranks.rank))
            count, earlier = -(-int(by_rank.sum()) // per_batch), int(by_rank[: ranks.rank].sum())
            # The shapes follow from the settings where they can, so a ragged rollout adds none.
            usual = -(-settings.rollout_size // length)
            width = min(
                per_batch, bucket(max(-(-units // count), min(per_batch, usual) // ranks.size))
            )
            block = self._optimization.block_size(-(-usual // per_batch), per_batch * length)
        history = []
        for _ in range(epochs):
            # Dealt like cards, from where the rank before left off, so that no minibatch is short.
            dealt = np.full(width * count, -1)
            dealt[:units] = self._shop.rng.permutation(units)
            hands = np.roll(dealt.reshape(width, count).T, earlier, axis=0)
            for start in range(0, count, block):
                chosen = hands[np.minimum(np.arange(start, start + block), count - 1)]
                self._optimization.run(_take(rollout, chosen), min(block, count - start))
            history.append(self._optimization.take_metrics())
            if target_kl is not None and history[-1].get("kl", 0.0) > target_kl:
                break
        names = {name: None for metrics in history for name in metrics}
        means = {k: float(np.mean([m[k] for m in history if k in m])) for k in names}
        return means | {"skipped_updates": history[-1]["skipped_updates"]}

    def state(self) -> dict[str, Any]:
        return self._optimization.state() | {"owed": self._owed}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._optimization.restore(state)
        self._owed = state["owed"]

    def local_state(self) -> dict[str, Any]:
        return {"consumed": self._consumed}

    def restore_local(self, state: Mapping[str, Any] | None) -> None:
        if state is not None:
            self._consumed = state["consumed"]
            return
        self._consumed = self._ring.head
        # The unfinished rollout is gone, and so are the steps that the next `update` reports.
        self._owed = -sum(self._shop.ranks.each(self._shop.progress.unshared))


def _take(rollout: Any, chosen: Array) -> Any:
    """The entries at `chosen`, where -1 is padding: a real entry with no weight."""
    taken = jax.tree.map(lambda x: x.take(chosen, axis=0), rollout)
    taken.weight[chosen < 0] = 0
    return taken


def _in_sequences(rollout: Any, order: Array, following: Array, length: int) -> Any:
    """Lay the episodes end to end and cut them into sequences, so that only the last is padded."""
    padded = np.full(-(-len(order) // length) * length, -1)
    padded[: len(order)] = order
    chosen = padded.reshape(-1, length)
    restart = np.ones(chosen.shape, bool)
    restart[:, 1:] = following[chosen[:, :-1]] != chosen[:, 1:]
    sequences = _take(rollout, chosen)
    return sequences._replace(memory=sequences.memory._replace(restart=restart))
