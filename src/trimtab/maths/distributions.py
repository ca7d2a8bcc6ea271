"""The distributions that policies draw from."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.maths.choices import as_code, epsilon_greedy, greedy, is_legal, only_legal, pick
from trimtab.maths.losses import imitation_error
from trimtab.maths.random import Random
from trimtab.maths.shapes import bucket
from trimtab.spaces.actions import ActionCode

LOG_SIGMA_RANGE = (-20.0, 2.0)
_MOST_PADDING = 4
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
        self._entries = Entries(code.counts)
        self._log_probs = list(map(jax.nn.log_softmax, self._entries.split(logits, legal)))

    def sample(self, random: Random) -> Array:
        scores = [log_probs + random.gumbel(log_probs.shape) for log_probs in self._log_probs]
        noise = jnp.exp(self._log_sigma) * random.normal(self._mean.shape)
        return jnp.concatenate([self._entries.best(scores), self._mean + noise], axis=-1)

    def mode(self) -> Array:
        return jnp.concatenate([self._entries.best(self._log_probs), self._mean], axis=-1)

    def log_prob(self, raw: Array) -> Array:
        """A parameter counts only if the choice that was made owns it."""
        choices, reals = raw[..., : self._code.discrete], raw[..., self._code.discrete :]
        density = gaussian_log_density(reals, self._mean, self._log_sigma)
        density = jnp.where(self._used(choices) > 0, density, 0.0)
        return self._entries.total(self._log_probs, choices) + density.sum(-1)

    def imitation_loss(self, action: Array, squashed: Array, sigma: float) -> Array:
        """`squashed` flags the continuous entries that pass through tanh."""
        choices, reals = action[..., : self._code.discrete], action[..., self._code.discrete :]
        mode = jnp.where(squashed, jnp.tanh(self._mean), self._mean)
        errors = self._used(choices) * imitation_error(mode, reals, self._log_sigma, sigma)
        return errors.sum(-1) - self._entries.total(self._log_probs, choices)

    def discrete_entropy(self) -> Array:
        return discrete_entropy(self._log_probs)

    def gaussian_entropy(self) -> Array:
        """Each parameter counts by the chance that it is used."""
        fixed = jax.lax.stop_gradient(self._log_probs)
        chance = self._usage(lambda i, n: jnp.exp(self._entries.one(fixed, i)[..., :n]))
        return (chance * (self._log_sigma + 0.5 + _LOG_ROOT_TWO_PI)).sum(axis=-1)

    def _used(self, choices: Array) -> Array:
        return self._usage(lambda i, n: jax.nn.one_hot(choices[..., i].astype(jnp.int32), n))

    def _usage(self, chances: Callable[[int, int], Array]) -> Array:
        """`chances(i, n)` are those of the `n` values of the discrete entry `i`."""
        usage = jnp.ones_like(self._mean)
        for choice, parameters, matrix in self._code.ownerships:
            chance = chances(choice, len(matrix)).astype(usage.dtype)
            used = jnp.matmul(chance, matrix.astype(np.float32), precision="highest")
            usage = usage.at[..., parameters].set(used)
        return usage


def discrete_entropy(log_probs: list[Array]) -> Array:
    """Of all entries together, which are in groups as `Entries.split` gives them."""
    # An illegal value's log is so large that its gradient could overflow into 0 · inf.
    terms = [(jnp.exp(x) * jnp.maximum(x, -1e4)).sum(axis=(-2, -1)) for x in log_probs]
    return -reduce(jnp.add, terms)


def any_action(legal: Array, counts: tuple[int, ...]) -> Array:
    """Whether a whole action can be made, which takes a legal value for each entry."""
    groups = Entries(counts).split(legal.astype(jnp.float32), None)
    return reduce(jnp.logical_and, [(flags > 0).any(axis=-1).all(axis=-1) for flags in groups])


def random_action(code: ActionCode, rows: int, legal: Array | None, random: Random) -> Array:
    """The codes of uniformly random legal actions."""
    entries = Entries(code.counts)
    choices = entries.best(entries.split(random.uniform((rows, sum(code.counts))), legal))
    reals = 2 * random.uniform((rows, code.continuous)) - 1
    return jnp.concatenate([choices, reals + code.inward if code.inward.any() else reals], axis=-1)


class Entries:
    """The discrete entries of an action in groups, each of which is one array.

    Entries with fewer values than their group's widest are padded with illegal ones. There is one
    group, unless that would be mostly padding: then entries of about the same size go together.
    """

    def __init__(self, counts: tuple[int, ...]) -> None:
        self._counts = np.array(counts, int)
        self._groups = [np.arange(len(counts))]
        if len(counts) * max(counts, default=1) > _MOST_PADDING * sum(counts):
            sizes = np.array([bucket(count) for count in counts])
            self._groups = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]

    def split(self, scores: Array, legal: Array | None) -> list[Array]:
        """From every value of every entry in turn, to `[..., entries, values]` for each group."""
        scores, counts = only_legal(scores, legal), self._counts
        if len(set(counts)) < 2:
            return [scores.reshape(*scores.shape[:-1], len(counts), counts.max(initial=1))]
        arrays = []
        for group in self._groups:
            values, starts = np.arange(counts[group].max()), (counts.cumsum() - counts)[group]
            real = values < counts[group, None]
            padded = scores[..., np.where(real, starts[:, None] + values, 0)]
            arrays.append(only_legal(padded, jnp.broadcast_to(real, padded.shape)))
        return arrays

    def of_groups(self, choices: Array) -> list[Array]:
        """From `[..., entries]`, the entries of each group."""
        return [choices[..., group] for group in self._groups] if self._groups[1:] else [choices]

    def total(self, arrays: list[Array], choices: Array) -> Array:
        """The sum of each entry's chosen value, out of what `split` gave."""
        groups = zip(arrays, self.of_groups(choices), strict=True)
        return reduce(jnp.add, [pick(*group).sum(axis=-1) for group in groups])

    def one(self, arrays: list[Array], entry: int) -> Array:
        """The values of one entry, out of what `split` gave."""
        number = next(i for i, group in enumerate(self._groups) if entry in group)
        return arrays[number][..., self._groups[number].tolist().index(entry), :]

    def best(self, arrays: list[Array]) -> Array:
        """The code of each entry's best value, in the entries' own order."""
        return self.joined([as_code(greedy(x, None), x) for x in arrays])

    def joined(self, groups: list[Array]) -> Array:
        """The reverse of `of_groups`."""
        joined = jnp.concatenate(groups, axis=-1)
        return joined[..., np.argsort(np.concatenate(self._groups))] if self._groups[1:] else joined

    def epsilon_greedy(
        self, scores: Array, legal: Array | None, epsilon: Array, random: Random
    ) -> Array:
        """As `best`, but each entry on its own takes any legal value with probability ε."""
        is_plain, codes = legal is None and len(set(self._counts)) < 2, []
        for x in self.split(scores, legal):
            codes.append(
                as_code(epsilon_greedy(x, None if is_plain else is_legal(x), epsilon, random), x)
            )
        return self.joined(codes)
