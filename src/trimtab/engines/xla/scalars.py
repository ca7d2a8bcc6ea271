"""How a random key and single numbers cross into a compiled call: as float32, in one array."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from trimtab.spaces.spec import Array

KEY_SIZE = 2
WORD = 2**24
"""float32 holds every integer below this."""


def draw_key(rng: np.random.Generator) -> tuple[int, int]:
    bits: int = rng.bit_generator.random_raw()
    return bits % WORD, bits // WORD % WORD


class Scalars:
    """A fresh random key, some named settings, and then counters."""

    def __init__(self, names: Sequence[str], counters: Sequence[str] = ()) -> None:
        self._names, self._counters = tuple(names), tuple(counters)

    def pack(self, values: Mapping[str, float], rng: np.random.Generator, *counters: int) -> Array:
        named = map(values.__getitem__, self._names)
        return np.array((*draw_key(rng), *named, *counters), np.float32)

    def unpack(self, packed: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        names = self._names + self._counters
        return packed[:KEY_SIZE], {name: packed[KEY_SIZE + i] for i, name in enumerate(names)}
