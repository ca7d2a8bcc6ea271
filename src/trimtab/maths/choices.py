"""Choosing among discrete values on the last axis. `legal` is a mask, or None for no mask."""

import math
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.maths.random import Random
from trimtab.maths.shapes import same_shape
from trimtab.spaces.wide import MANY

# Finite, so that 0 · log 0 in an entropy is 0.
_ILLEGAL = float(np.finfo(np.float32).min) / 4
_FEW = 16


def only_legal(scores: Array, legal: Array | None) -> Array:
    if legal is None:
        return scores
    same_shape(scores=scores, legal=legal)
    return jnp.where(legal, scores, _ILLEGAL)


def is_legal(scores: Array) -> Array:
    """Of what `only_legal` gave."""
    return scores != _ILLEGAL


def pick(values: Array, choice: Array) -> Array:
    """values[..., choice]. A masked sum, whose gradient needs no scatter."""
    same_shape(values=values[..., 0], choice=choice)
    chosen = jnp.arange(values.shape[-1], dtype=jnp.int32) == choice.astype(jnp.int32)[..., None]
    return jnp.where(chosen, values, 0.0).sum(axis=-1)


def greedy(scores: Array, legal: Array | None) -> Array:
    """The best legal choice. The lowest index wins a tie."""
    return jnp.argmax(only_legal(scores, legal), axis=-1)


def as_code(choice: Array, scores: Array) -> Array:
    """`choice` as a float, or NaN where the scores overflowed: an argmax would hide that."""
    same_shape(choice=choice, scores=scores[..., 0])
    return jnp.where((scores < jnp.inf).all(axis=-1), choice.astype(scores.dtype), jnp.nan)


def epsilon_greedy(scores: Array, legal: Array | None, epsilon: Array, random: Random) -> Array:
    """Any legal choice with probability ε, and otherwise the best. Ties break at random."""
    scores = only_legal(scores, legal)
    explore = random.uniform((*scores.shape[:-1], 1)) < epsilon
    draws = random.uniform(scores.shape)
    if scores.shape[-1] > _FEW or math.prod(scores.shape[:-1]) < MANY:
        candidates = explore | (scores == scores.max(axis=-1, keepdims=True))
        return greedy(jnp.where(candidates, draws, 0.0), legal)
    # The same, a column at a time: a reduction along a short axis is not vectorised.
    columns = jnp.unstack(scores, axis=-1)
    top, best = reduce(jnp.maximum, columns), jnp.full_like(columns[0], -jnp.inf)
    choice = jnp.zeros(top.shape, jnp.int32)
    for i, column in enumerate(columns):
        draw = jnp.where(explore[..., 0] | (column == top), draws[..., i], 0.0)
        draw = only_legal(draw, None if legal is None else legal[..., i])
        choice, best = jnp.where(draw > best, i, choice), jnp.maximum(best, draw)
    return choice
