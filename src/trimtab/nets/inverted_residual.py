"""SGI's encoder (Schwarzer et al., 2021): groups of inverted residual blocks.

Departure: each sample is normalised over its own sites and channels, where the paper uses batch
normalisation. So the encoder has no state, and an action never depends on the rest of its batch.
"""

import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab import encoders as settings
from trimtab.nets.encoders import Convolution, Convolutional, Grid
from trimtab.nets.layers import Dense, LayerNorm, Weight, relu

_KERNEL = 3


class Depthwise(eqx.Module):
    """Each channel convolved alone. A sum of shifted slices fuses into one loop, where XLA's
    grouped convolution and its gradient are very slow on a CPU."""

    weight: Weight
    stride: int = eqx.field(static=True)
    periodic: tuple[bool, ...] = eqx.field(static=True)

    def __init__(
        self, channels: int, stride: int, periodic: tuple[bool, ...], rng: np.random.Generator
    ) -> None:
        taps = _KERNEL ** len(periodic)
        self.weight = rng.normal(0, math.sqrt(2 / taps), (taps, channels)).astype(np.float32)
        self.stride, self.periodic = stride, periodic

    def __call__(self, x: Array) -> Array:
        sites = x.shape[1:-1]
        for axis, wraps in enumerate(self.periodic, start=1):
            margins = [(_KERNEL // 2,) * 2 if other == axis else (0, 0) for other in range(x.ndim)]
            x = jnp.pad(x, margins, mode="wrap" if wraps else "constant")
        strides = (1, *[self.stride] * len(sites), 1)
        total = jnp.zeros((), x.dtype)
        for tap, offset in enumerate(itertools.product(range(_KERNEL), repeat=len(sites))):
            stop = (len(x), *np.add(offset, sites), x.shape[-1])
            total += self.weight[tap] * jax.lax.slice(x, (0, *offset, 0), stop, strides)
        return total


class Block(eqx.Module):
    """Widen each site, mix neighbours channel by channel, narrow again, and add the input."""

    widen: Dense
    mix: Depthwise
    narrow: Dense
    norms: tuple[LayerNorm, LayerNorm, LayerNorm]
    shortcut: Convolution | None

    def __init__(
        self,
        channels: tuple[int, int],
        expansion: int,
        stride: int,
        periodic: tuple[bool, ...],
        rng: np.random.Generator,
    ) -> None:
        inputs, outputs = channels
        wide = expansion * inputs
        self.widen = Dense(inputs, wide, math.sqrt(2), rng)
        self.mix = Depthwise(wide, stride, periodic, rng)
        self.narrow = Dense(wide, outputs, 1.0, rng)
        # The last scale starts at zero, so that a deep stack starts as its shortcuts alone.
        self.norms = LayerNorm(wide), LayerNorm(wide), LayerNorm(outputs, 0.0)
        reshapes = stride > 1 or inputs != outputs
        self.shortcut = (
            Convolution(channels, stride, stride, periodic, True, rng) if reshapes else None
        )

    def __call__(self, x: Array) -> Array:
        sample = tuple(range(1, x.ndim))
        y = relu(self.norms[0](self.widen(x), sample))
        y = relu(self.norms[1](self.mix(y), sample))
        y = self.norms[2](self.narrow(y), sample)
        return y + (x if self.shortcut is None else self.shortcut(x))


class Residual(Convolutional):
    blocks: tuple[Block, ...]
    dense: Dense | None

    def __init__(self, grid: Grid, residual: settings.Residual, rng: np.random.Generator) -> None:
        grid.check_convolvable()
        sites, channels, blocks = grid.sites, grid.channels, []
        strides = residual.stride * len(residual.channels)
        for width, first in zip(residual.channels, strides, strict=False):
            for stride in (first, *[1] * (residual.blocks - 1)):
                pair, channels = (channels, width), width
                blocks.append(Block(pair, residual.expansion, stride, grid.periodic, rng))
            sites = tuple(-(-size // first) for size in sites)
        flat, features = channels * math.prod(sites), residual.features
        self.grid, self.positions, self.blocks = grid, (grid.position,), tuple(blocks)
        self.dense = Dense(flat, features, math.sqrt(2), rng) if features else None
        self.latent_shape, self.size = (*sites, channels), features or flat

    def _convolve(self, x: Array) -> Array:
        for block in self.blocks:
            x = block(x)
        return x

    def finish(self, latent: Array) -> Array:
        x = self._flattened(latent)
        return x if self.dense is None else relu(self.dense(x))
