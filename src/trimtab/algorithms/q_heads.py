"""What a Q network's outputs mean: one value for each action, or a distribution of returns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from trimtab.algorithms.interface import Loss
from trimtab.maths import categorical
from trimtab.maths.losses import huber, squared_error, td_target


class Backup(NamedTuple):
    """What followed an action. Here an action is a flag for each value of each of its entries."""

    reward: Array
    discount: Array
    next_outputs: Array
    next_action: Array


def mean_of(values: Array, action: Array, entries: int) -> Array:
    """An action's Q is the mean of its entries' values (Seyde et al., 2023)."""
    return jnp.where(action, values, 0.0).sum(axis=-1) / entries


class ScalarHead(NamedTuple):
    dueling: bool
    huber_delta: float | None
    entries: int = 1

    def size(self, actions: int) -> int:
        return actions + self.dueling

    def q(self, outputs: Array) -> Array:
        if not self.dueling:
            return outputs
        value, advantage = outputs[..., :1], outputs[..., 1:]
        return value + advantage - advantage.mean(axis=-1, keepdims=True)

    def loss(self, outputs: Array, action: Array, backup: Backup) -> Loss:
        next_value = mean_of(self.q(backup.next_outputs), backup.next_action, self.entries)
        target = td_target(backup.reward, backup.discount, next_value)
        taken, delta = mean_of(self.q(outputs), action, self.entries), self.huber_delta
        loss = huber(taken, target, delta) if delta else squared_error(taken, target) / 2
        return Loss(loss, metrics={"q": taken}, error=jnp.abs(taken - target))


class CategoricalHead(NamedTuple):
    """The outputs are a run of logits for each action, after the value's run if it is dueling."""

    dueling: bool
    atoms: categorical.Support

    def size(self, actions: int) -> int:
        return (actions + self.dueling) * len(self.atoms)

    def _logits(self, outputs: Array) -> Array:
        *leading, width = outputs.shape
        runs = outputs.reshape(*leading, width // len(self.atoms), len(self.atoms))
        return categorical.dueling(runs[..., :1, :], runs[..., 1:, :]) if self.dueling else runs

    def _logits_of(self, outputs: Array, action: Array) -> Array:
        return jnp.where(action[..., None], self._logits(outputs), 0.0).sum(axis=-2)

    def q(self, outputs: Array) -> Array:
        return categorical.expectation(self._logits(outputs), self.atoms)

    def loss(self, outputs: Array, action: Array, backup: Backup) -> Loss:
        reward, discount, atoms = backup.reward, backup.discount, self.atoms
        following = jax.nn.softmax(self._logits_of(backup.next_outputs, backup.next_action))
        target = categorical.project(following, reward, discount, atoms)
        logits = self._logits_of(outputs, action)
        loss = categorical.divergence(logits, target)
        moved = reward[..., None] + discount[..., None] * atoms
        outside = jnp.where((moved < atoms[0]) | (moved > atoms[-1]), following, 0.0).sum(axis=-1)
        q = categorical.expectation(logits, atoms)
        return Loss(loss, metrics={"q": q, "out_of_range": outside}, error=loss)
