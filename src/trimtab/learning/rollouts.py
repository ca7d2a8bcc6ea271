"""The source of an on-policy algorithm: every step not yet learned from, in minibatches."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from trimtab.algorithms.batches import Rollout
from trimtab.data.windows import episode_order, link_steps, priced
from trimtab.learning.backlog import Backlog
from trimtab.learning.model import Completer, TrainingContext
from trimtab.learning.neural_model import NeuralModel
from trimtab.maths.returns import generalized_advantage
from trimtab.maths.shapes import bucket
from trimtab.nets.network import Memory
from trimtab.spaces.spec import Array

_LEAST_PIECE = 512


class RolloutSource:
    def __init__(self, model: NeuralModel, context: TrainingContext) -> None:
        self._model, self._context, self._ring = model, context, context.ring
        self.backlog = Backlog(context.ring, context.problem.frame_stack)

    @property
    def _settings(self) -> Any:
        return self._context.progress.algorithm

    def rollout(self, rows: Array, complete: Completer | None) -> tuple[Any, dict[str, float]]:
        """The steps of `rows` with their advantages, and how well the critic foresaw them."""
        following = link_steps(self._ring, rows)
        rollout, explained = self._with_advantages(rows, following, complete)
        if (length := self._settings.sequence) is not None:
            rollout = _in_sequences(rollout, episode_order(rows, following), following, length)
        return rollout, explained

    def _with_advantages(
        self, rows: Array, following: Array, complete: Completer | None
    ) -> tuple[Any, dict[str, float]]:
        ring, model, settings = self._ring, self._model, self._settings
        terminated, successors = ring.gather([ring.terminated, ring.next], rows)
        reward = priced(ring, rows % ring.capacity, model.normalizers.price)
        tails = (following < 0) & ~terminated
        frames = np.concatenate([rows, successors[tails]])
        stacks = ring.stacks(frames, model.problem.frame_stack)
        if complete is not None:
            complete([stack[len(rows) :] for stack in stacks])
        obs = model.normalizers.inputs(stacks)
        memory: Any = np.zeros((len(frames), 0), np.float32)
        if model.remembers:
            memory = ring.extras["memory"][frames % ring.capacity]
        values = self._values(obs, memory)
        value, next_value = values[: len(rows)], values[following]
        next_value[tails] = values[len(rows) :]
        advantage = generalized_advantage(
            model.normalizers.rewards(reward),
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
            return self._model.engine.ask("value", obs, memory)[0]
        values = np.empty(size, np.float32)
        for start in (*range(0, size - piece, piece), size - piece):
            rows = slice(start, start + piece)
            values[rows], _ = self._model.engine.ask(
                "value", tuple(x[rows] for x in obs), memory[rows]
            )
        return values

    def _mean_and_variance(self, samples: Array) -> tuple[Array, Array]:
        """Of each row, over all ranks."""
        total = self._context.ranks.sum
        sums = total(np.append(samples.sum(axis=1), samples.shape[1]))
        mean = sums[:-1] / sums[-1]
        return mean, total(np.square(samples - mean[:, None]).sum(axis=1)) / sums[-1]

    def epochs(
        self, rollout: Any, block_size: Callable[[int, int], int]
    ) -> Callable[[], Iterator[tuple[Any, int]]]:
        """A function that shuffles the rollout into stacks of minibatches, each with its count."""
        settings, ranks = self._settings, self._context.ranks
        _, batch_size, _ = settings.passes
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
            block = block_size(-(-usual // per_batch), 2 * per_batch * length)

        def epoch() -> Iterator[tuple[Any, int]]:
            # Dealt like cards, from where the rank before left off, so that no minibatch is short.
            dealt = np.full(width * count, -1)
            dealt[:units] = self._context.rng.permutation(units)
            hands = np.roll(dealt.reshape(width, count).T, earlier, axis=0)
            for start in range(0, count, block):
                chosen = hands[np.minimum(np.arange(start, start + block), count - 1)]
                yield _take(rollout, chosen), min(block, count - start)

        return epoch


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
