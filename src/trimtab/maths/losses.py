"""Per-sample losses and targets. None of them broadcasts or averages."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from trimtab.maths import bounds
from trimtab.maths.choices import only_legal, pick
from trimtab.maths.shapes import same_shape

_MARGIN = 0.02


def squared_error(prediction: Array, target: Array) -> Array:
    same_shape(prediction=prediction, target=target)
    return jnp.square(prediction - target)


def huber(prediction: Array, target: Array, delta: float) -> Array:
    """Half the squared error up to `delta`, and linear beyond."""
    same_shape(prediction=prediction, target=target)
    error = jnp.abs(prediction - target)
    inner = bounds.lesser(error, delta)
    return inner * (error - inner / 2)


def expectile_error(prediction: Array, target: Array, expectile: float) -> Array:
    """The squared error, weighted by `expectile` where the target is higher, else by the rest."""
    weight = jnp.where(target > prediction, expectile, 1 - expectile)
    return weight * squared_error(prediction, target)


def imitation_error(mode: Array, action: Array, log_sigma: Array, sigma: float) -> Array:
    """For each real entry: the greedy one moves to the action, and its spread to `sigma`.

    A spread that fitted the log would be 0 for a controller's, and then nothing would be explored.
    """
    return squared_error(mode, action) + sigma**2 * jnp.square(log_sigma - math.log(sigma))


def choice_error(q: Array, legal: Array | None, choice: Array) -> Array:
    """A cross-entropy that makes `choice` the best by a margin, which is small beside a return."""
    return -_MARGIN * pick(jax.nn.log_softmax(only_legal(q / _MARGIN, legal)), choice)


def td_target(reward: Array, discount: Array, next_value: Array) -> Array:
    """r + discount · V', where the discount already holds γ^n and termination."""
    same_shape(reward=reward, discount=discount, next_value=next_value)
    return reward + discount * next_value


def clipped_surrogate(ratio: Array, advantage: Array, clip: Array | float) -> Array:
    """-min(ρA, clip(ρ, 1 - ε, 1 + ε) A), from Schulman et al. (2017)."""
    same_shape(ratio=ratio, advantage=advantage)
    return -bounds.lesser(ratio * advantage, bounds.clip(ratio, 1 - clip, 1 + clip) * advantage)


def clipped_value_error(value: Array, old_value: Array, target: Array, clip: float) -> Array:
    """The squared error, with no gain from moving further than `clip` from the old value."""
    same_shape(value=value, old_value=old_value)
    held = old_value + jnp.clip(value - old_value, -clip, clip)
    return jnp.maximum(squared_error(value, target), squared_error(held, target))
