"""A policy over any bounded action, in the form that an actor needs to climb a critic."""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.maths.distributions import (
    Entries,
    discrete_entropy,
    gaussian_log_density,
    log_tanh_slope,
)
from trimtab.maths.losses import imitation_error
from trimtab.maths.random import Random
from trimtab.spaces.actions import ActionCode

_MOST_LISTED, _DRAWS = 8, 4
_LEAST_LOG_SIGMA, _MOST_LOG_SIGMA = -5.0, 1.0


def outputs_for(code: ActionCode) -> int:
    """The logits of the discrete entries, the means of the others, and then their spreads."""
    return sum(code.counts) + 2 * code.continuous


def used_reals(code: ActionCode, choices: Array) -> Array:
    """1 for each continuous entry, but 0 for a parameter of a choice that was not made."""
    used = jnp.ones((*choices.shape[:-1], code.continuous), jnp.float32)
    for choice, parameters, matrix in code.ownerships:
        owned = jnp.asarray(matrix, jnp.float32)[choices[..., choice].astype(jnp.int32)]
        used = used.at[..., parameters].set(owned)
    return used


def action_features(code: ActionCode, action: Array) -> Array:
    """What a critic sees of an action: a flag for each discrete value, then the reals in use."""
    if not code.discrete:
        return action
    choices, reals = jnp.split(action, [code.discrete], axis=-1)
    entry = np.repeat(np.arange(code.discrete), code.counts)
    flags = choices[..., entry] == np.concatenate([np.arange(n) for n in code.counts])
    return jnp.concatenate([flags.astype(jnp.float32), reals * used_reals(code, choices)], axis=-1)


class Candidates(NamedTuple):
    """Actions on a new first axis, over which a weighted sum estimates a mean under the policy.

    Attributes:
        weight: Its gradient is that of the choices. The reals have theirs in `action`.
        entropy: That of the reals in use.
        reals: How many are in use.
    """

    action: Array
    weight: Array
    entropy: Array
    reals: Array


class SoftPolicy:
    """Independent categoricals, and Gaussians that pass through tanh."""

    def __init__(
        self, code: ActionCode, outputs: Array, legal: Array | None, first_sigma: float = 1.0
    ) -> None:
        flags = sum(code.counts)
        logits, self._mean, spread = jnp.split(outputs, [flags, flags + code.continuous], axis=-1)
        self._code, self._entries = code, Entries(code.counts)
        self._log_probs = list(map(jax.nn.log_softmax, self._entries.split(logits, legal)))
        self._even = list(map(jax.nn.log_softmax, self._entries.split(0 * logits, legal)))
        # Limits that leave a gradient. An output of 0 is the first σ.
        first = math.log(first_sigma)
        odds = (first - _LEAST_LOG_SIGMA) / (_MOST_LOG_SIGMA - first)
        share = jax.nn.sigmoid(spread + math.log(odds))
        self._log_sigma = _LEAST_LOG_SIGMA + (_MOST_LOG_SIGMA - _LEAST_LOG_SIGMA) * share

    def mode(self) -> Array:
        return jnp.concatenate([self._entries.best(self._log_probs), jnp.tanh(self._mean)], axis=-1)

    def draw(self, noise: Array) -> Array:
        """From standard normal noise: a value for each logit, then for each continuous entry."""
        for_choices, for_reals = jnp.split(noise, [sum(self._code.counts)], axis=-1)
        reals = jnp.tanh(self._mean + jnp.exp(self._log_sigma) * for_reals)
        uniform = jnp.clip(jax.scipy.special.ndtr(for_choices), 1e-7, 1 - 1e-7)
        return jnp.concatenate([self._choices(-jnp.log(-jnp.log(uniform))), reals], axis=-1)

    def _choices(self, gumbel: Array) -> Array:
        groups = zip(self._log_probs, self._entries.split(gumbel, None), strict=True)
        return self._entries.best([log_probs + noise for log_probs, noise in groups])

    def candidates(self, random: Random) -> Candidates:
        """Every combination of choices if they are few, or a few draws. All share the reals."""
        code, rows = self._code, len(self._mean)
        if math.prod(code.counts) <= _MOST_LISTED:
            listed = np.array(list(itertools.product(*map(range, code.counts))), np.float32)
            choices = jnp.broadcast_to(listed[:, None], (len(listed), rows, code.discrete))
            weight = jnp.exp(jax.vmap(self._log_probability)(choices))
        else:
            choices = jax.vmap(self._choices)(random.gumbel((_DRAWS, rows, sum(code.counts))))
            score = jax.vmap(self._log_probability)(choices)
            weight = jnp.exp(score - jax.lax.stop_gradient(score)) / _DRAWS
        raw = self._mean + jnp.exp(self._log_sigma) * random.normal(self._mean.shape)
        surprise = log_tanh_slope(raw) - gaussian_log_density(raw, self._mean, self._log_sigma)
        reals = jnp.broadcast_to(jnp.tanh(raw), (len(choices), *raw.shape))
        action, used = jnp.concatenate([choices, reals], axis=-1), used_reals(code, choices)
        return Candidates(action, weight, (used * surprise).sum(axis=-1), used.sum(axis=-1))

    def imitation_loss(self, action: Array, sigma: float) -> Array:
        choices, reals = jnp.split(action, [self._code.discrete], axis=-1)
        errors = imitation_error(
            jnp.tanh(self._mean), jnp.clip(reals, -1, 1), self._log_sigma, sigma
        )
        used = used_reals(self._code, choices)
        return (used * errors).sum(axis=-1) - self._log_probability(choices)

    def _log_probability(self, choices: Array) -> Array:
        return self._entries.total(self._log_probs, choices)

    def choice_entropy(self) -> tuple[Array, Array]:
        """That of the discrete entries, and the most that it can be under the mask."""
        return discrete_entropy(self._log_probs), discrete_entropy(self._even)
