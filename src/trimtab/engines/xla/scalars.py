"""How a random key crosses into a compiled call: as float32, beside other single numbers."""

from typing import Any

import numpy as np

KEY_SIZE = 2
WORD = 2**24
"""float32 holds every integer below this."""


def draw_key(rng: np.random.Generator) -> tuple[int, int]:
    return key_of(rng.bit_generator.random_raw())


def key_of(bits: Any) -> tuple[Any, Any]:
    return bits % WORD, bits // WORD % WORD


def put_back(rng: np.random.Generator, keys: int) -> None:
    """Take back the drawing of so many keys."""
    bits: Any = rng.bit_generator
    state = bits.state
    # Moving the generator also drops the half of a word that it may be holding.
    bits.state = state | {"state": bits.advance(-keys).state["state"]}
