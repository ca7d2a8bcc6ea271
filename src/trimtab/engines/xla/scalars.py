"""How a random key crosses into a compiled call: as float32, beside other single numbers."""

import numpy as np

KEY_SIZE = 2
WORD = 2**24
"""float32 holds every integer below this."""


def draw_key(rng: np.random.Generator) -> tuple[int, int]:
    bits: int = rng.bit_generator.random_raw()
    return bits % WORD, bits // WORD % WORD
