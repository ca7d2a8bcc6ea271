"""Random numbers inside a compiled call.

On the CPU each `jax.random` draw compiles to a loop of its own, which costs more than a small
network's whole forward pass. A keyed hash of a counter fuses into the arithmetic that uses it.
The key is fresh on every call, from the host's NumPy generator, so no sequence is ever long.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.spaces.spec import Shape


def _mix(bits: Array) -> Array:
    """MurmurHash3's 32-bit finaliser: every input bit reaches every output bit."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


class Random:
    """A source that lives for one trace. Each draw is independent of the ones before it."""

    def __init__(self, key: Array, step: Array | int = 0) -> None:
        """`key` is two integers. `step` tells apart the turns of a compiled loop."""
        # The hash means to overflow, which NumPy's scalars would warn of.
        (first, second), turn = jnp.asarray(key, jnp.uint32), jnp.asarray(step, jnp.uint32)
        self._first = _mix(first ^ _mix(turn + second))
        self._second = _mix(second) + turn
        self._drawn = 0

    def _bits(self, shape: Shape) -> Array:
        size = math.prod(shape)
        counter = jnp.arange(size, dtype=jnp.uint32) + np.uint32(self._drawn % 2**32)
        self._drawn += size
        return _mix(_mix(counter + self._first) ^ self._second).reshape(shape)

    def uniform(self, shape: Shape) -> Array:
        """Strictly between 0 and 1."""
        return ((self._bits(shape) >> 9).astype(jnp.float32) + 0.5) * 2.0**-23

    def normal(self, shape: Shape) -> Array:
        draws = math.sqrt(2) * jax.lax.erf_inv(2 * self.uniform(shape) - 1)
        # Or the compiler would repeat all this arithmetic in each kernel that reads a draw.
        kept: Array = jax.lax.optimization_barrier(draws)  # type: ignore[no-untyped-call]
        return kept

    def gumbel(self, shape: Shape) -> Array:
        return -jnp.log(-jnp.log(self.uniform(shape)))

    def keys(self, count: int) -> Array:
        """JAX keys, for a user's own module."""
        keys: Array = jax.random.wrap_key_data(self._bits((count, 2)), impl="threefry2x32")
        return keys
