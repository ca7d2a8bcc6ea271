"""The distributions that policies draw from."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.maths.choices import as_code, greedy, only_legal, pick
from trimtab.maths.random import Random
from trimtab.spaces.actions import ActionCode

LOG_SIGMA_RANGE = (-20.0, 2.0)
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def gaussian_log_density(x: Array, mean: Array, log_sigma: Array) -> Array:
    """Of each entry on its own."""
    return -0.5 * jnp.square((x - mean) * jnp.exp(-log_sigma)) - log_sigma - _LOG_ROOT_TWO_PI


def log_tanh_slope(x: Array) -> Array:
    """log(1 - tanh² x), in a form that stays finite for large x."""
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))


class SquashedMixture(NamedTuple):
    """tanh of a mixture of diagonal Gaussians. Means are `[..., components, entries]`."""

    log_weight: Array
    mean: Array
    log_sigma: Array

    def draw_each(self, random: Random) -> tuple[Array, Array]:
        """One differentiable draw from each component, and its log density under the mixture."""
        noise = random.normal(self.mean.shape)
        raw = self.mean + jnp.exp(self.log_sigma) * noise
        if self.mean.shape[-2] == 1:
            density = (-0.5 * noise**2 - self.log_sigma - _LOG_ROOT_TWO_PI).sum(axis=-1)
        else:
            under_each = gaussian_log_density(
                raw[..., None, :], self.mean[..., None, :, :], self.log_sigma[..., None, :, :]
            ).sum(axis=-1)
            density = jax.nn.logsumexp(self.log_weight[..., None, :] + under_each, axis=-1)
        return jnp.tanh(raw), density - log_tanh_slope(raw).sum(axis=-1)

    def sample(self, random: Random) -> Array:
        raw = self.mean + jnp.exp(self.log_sigma) * random.normal(self.mean.shape)
        return jnp.tanh(self._best(raw, self.log_weight + random.gumbel(self.log_weight.shape)))

    def mode(self) -> Array:
        """The centre of the heaviest component."""
        return jnp.tanh(self._best(self.mean, self.log_weight))

    @staticmethod
    def _best(values: Array, scores: Array) -> Array:
        if scores.shape[-1] == 1:
            return values[..., 0, :]
        best = jnp.argmax(scores, axis=-1)[..., None, None]
        return jnp.take_along_axis(values, best, axis=-2)[..., 0, :]


class ActionDistribution:
    """Independent categoricals and Gaussians over the entries of any action's code.

    `logits` and `legal` list every value of every discrete entry in turn. Draws are raw: their
    continuous entries are neither clipped nor squashed.
    """

    def __init__(
        self, code: ActionCode, logits: Array, legal: Array | None, mean: Array, log_sigma: Array
    ) -> None:
        self._code = code
        self._mean = mean
        self._log_sigma = jnp.broadcast_to(log_sigma, mean.shape)
        self._log_probs = jax.nn.log_softmax(_by_entry(only_legal(logits, legal), code.counts))

    def sample(self, random: Random) -> Array:
        scores = self._log_probs + random.gumbel(self._log_probs.shape)
        noise = jnp.exp(self._log_sigma) * random.normal(self._mean.shape)
        return _join(scores, self._mean + noise)

    def mode(self) -> Array:
        return _join(self._log_probs, self._mean)

    def log_prob(self, raw: Array) -> Array:
        """A parameter counts only if the choice that was made owns it."""
        choices, reals = raw[..., : self._code.discrete], raw[..., self._code.discrete :]
        density = gaussian_log_density(reals, self._mean, self._log_sigma)
        used = self._usage(jax.nn.one_hot(choices.astype(jnp.int32), self._log_probs.shape[-1]))
        density = jnp.where(used > 0, density, 0.0)
        return pick(self._log_probs, choices).sum(axis=-1) + density.sum(axis=-1)

    def discrete_entropy(self) -> Array:
        # An illegal value's log is so large that its gradient could overflow into 0 · inf.
        bounded = jnp.maximum(self._log_probs, -1e4)
        return -(jnp.exp(self._log_probs) * bounded).sum(axis=(-2, -1))

    def gaussian_entropy(self) -> Array:
        """Each parameter counts by the chance that it is used."""
        chance = self._usage(jax.lax.stop_gradient(jnp.exp(self._log_probs)))
        return (chance * (self._log_sigma + 0.5 + _LOG_ROOT_TWO_PI)).sum(axis=-1)

    def _usage(self, probabilities: Array) -> Array:
        usage = jnp.ones_like(self._mean)
        for choice, parameters, matrix in self._code.ownerships:
            chances = probabilities[..., choice, : len(matrix)].astype(usage.dtype)
            usage = usage.at[..., parameters].set(chances @ matrix.astype(np.float32))
        return usage


def any_action(legal: Array, counts: tuple[int, ...]) -> Array:
    """Whether a whole action can be made, which takes a legal value for each entry."""
    return (_by_entry(legal.astype(jnp.float32), counts) > 0).any(axis=-1).all(axis=-1)


def _by_entry(logits: Array, counts: tuple[int, ...]) -> Array:
    """`[..., entries, values]`, where entries with fewer values are padded with illegal ones."""
    widest = max(counts, default=1)
    if all(count == widest for count in counts):
        return logits.reshape(*logits.shape[:-1], len(counts), widest)
    sizes = np.array(counts)[:, None]
    real = np.arange(widest) < sizes
    padded = logits[..., np.where(real, sizes.cumsum(axis=0) - sizes + np.arange(widest), 0)]
    return only_legal(padded, jnp.broadcast_to(real, padded.shape))


def _join(scores: Array, reals: Array) -> Array:
    return jnp.concatenate([as_code(greedy(scores, None), scores), reals], axis=-1)
