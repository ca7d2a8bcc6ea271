"""A wide batch goes through a small network a block of rows at a time, inside one compiled call.

At 10,000 rows each layer's output is larger than a core's cache, and pushes out everything else:
the step's own Python and NumPy then run at half their speed. A block's outputs stay inside it.
With several threads the blocks go through together instead, which gains more, and draws the same.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from trimtab.engines.xla.program_cache import ProgramCache

_ROWS, _LEAST_BLOCKS = 512, 4
# A larger network's products gain more from several threads than from the cache.
_MOST_WEIGHTS = 2**15


def in_tiles(
    function: Callable[[Any, Array | int], Array], batch: Any, cache: ProgramCache, weights: Any
) -> Array:
    """The rows of `function(batch, 0)`, or of `function(block, number)` for each block."""
    problem, rows = cache.programs.problem, len(jax.tree.leaves(batch)[0])
    count = rows // _ROWS
    if (
        count < _LEAST_BLOCKS
        or cache.device.platform != "cpu"
        or sum(x.size for x in jax.tree.leaves(weights)) > _MOST_WEIGHTS
        # Each block would encode a shared leaf again. A critic with memory runs here too.
        or problem.encoded_once - problem.critic_only
        or (problem.encoded_once and cache.programs.remembers)
    ):
        return function(batch, 0)
    size = -(-rows // count)

    def cut(x: Array) -> Array:
        padded = jnp.pad(x, [(0, count * size - rows)] + [(0, 0)] * (x.ndim - 1))
        return padded.reshape(count, size, *x.shape[1:])

    blocks = jax.tree.map(cut, batch), jnp.arange(count)
    output: Array = (
        jax.lax.map(lambda each: function(*each), blocks)
        if not cache.has_threads(rows)
        else jax.vmap(function)(*blocks)
    )
    return output.reshape(count * size, -1)[:rows]
