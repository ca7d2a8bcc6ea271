"""The last few actions and rewards as a critic's inputs, which a plant with dead time needs."""

import jax.numpy as jnp
from jax import Array

from trimtab.algorithms.interface import Past
from trimtab.maths.random import Random
from trimtab.maths.soft_policy import action_features
from trimtab.spaces.actions import ActionCode

_UNTOLD = 0.1
_PAST_WEIGHT = 0.5
_STEPS_IN_A_RETURN = 100


def recalled_size(code: ActionCode, steps: int) -> int:
    return steps * (code.width + 1) + 2 if steps else 0


def untold(code: ActionCode, steps: int, rows: int) -> Array:
    """What stands for a past that is not known."""
    return jnp.zeros((rows, recalled_size(code, steps)), jnp.float32)


def recalled(code: ActionCode, past: Past | None, rows: int) -> Array:
    """The last input is always 1, so that zeros mean "not told"."""
    if past is None:
        return jnp.zeros((rows, 0), jnp.float32)
    rewards = jnp.arcsinh(_STEPS_IN_A_RETURN * past.reward)[..., None]
    steps = jnp.concatenate([action_features(code, past.action), rewards], axis=-1)
    steps = jnp.where(past.valid[..., None], steps, 0.0).reshape(rows, -1)
    missing = 1 - past.valid.mean(axis=-1, keepdims=True, dtype=jnp.float32)
    return _PAST_WEIGHT * jnp.concatenate([steps, missing, jnp.ones_like(missing)], axis=-1)


def mostly_told(steps: int, rows: int, random: Random) -> Array:
    """`[rows, 1]`. A few samples are not told their past, so that a critic can value any state."""
    return random.uniform((rows, 1)) >= (_UNTOLD if steps else 0)
