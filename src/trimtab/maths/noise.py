"""Exploration noise that is correlated in time, as pink noise is (Eberhard et al., 2023).

It is the sum of three equal parts: white noise, and two autoregressions whose time constants are
4 to 1. So it needs no episode length, and each draw on its own is still standard normal.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.maths.random import Random

_SPEEDS = np.array([[4.0], [1.0]], np.float32)


def noise_state_size(entries: int) -> int:
    return len(_SPEEDS) * entries


def correlated_normal(state: Array, steps: Array, random: Random) -> tuple[Array, Array]:
    """The next draw, `[batch, entries]`, and the next state. A state of zeros starts afresh.

    `steps` is the longer time constant. With 0 the noise is white.
    """
    slow = state.reshape(len(state), len(_SPEEDS), state.shape[1] // len(_SPEEDS))
    kept = jnp.where(slow == 0, 0.0, jnp.exp(-_SPEEDS / jnp.maximum(steps, 1e-3)))
    fresh = random.normal((len(state), len(_SPEEDS) + 1, slow.shape[-1]))
    slow = kept * slow + jnp.sqrt(1 - kept**2) * fresh[:, 1:]
    total = fresh[:, 0] + slow.sum(axis=1)
    return total / math.sqrt(len(_SPEEDS) + 1), slow.reshape(state.shape)
