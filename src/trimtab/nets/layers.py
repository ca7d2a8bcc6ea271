"""Dense layers and stacks of them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.maths.random import Random

Weight = Any
"""A NumPy array when a layer is built, and a traced one inside a compiled call."""

NORM_EPSILON = 1e-5
_FIRST_BIAS = 0.5


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Its slope at 0 is 1. Biases start at 0, so on an input of zeros, as from a flow at rest,
    every unit sits there, and with JAX's slope of 0 no hidden layer would ever learn."""
    return jnp.maximum(x, 0)


relu.defjvps(lambda change, _, x: jax.lax.select(x >= 0, change, jnp.zeros_like(change)))

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": relu,
    "tanh": jnp.tanh,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "leaky_relu": jax.nn.leaky_relu,
}


def initial_matrix(rng: np.random.Generator, rows: int, columns: int, gain: float) -> Weight:
    """Orthogonal (Saxe et al., 2014), times `gain`."""
    long, short = max(rows, columns), min(rows, columns)
    matrix = rng.standard_normal((long, short), np.float32)
    if long * short > 2**20:
        # Long Gaussian vectors are nearly orthogonal already, and QR would take many seconds.
        matrix /= math.sqrt(long)
    elif short:
        matrix, triangle = np.linalg.qr(matrix)
        matrix = matrix * np.sign(np.diagonal(triangle))
    return np.ascontiguousarray(gain * (matrix if rows >= columns else matrix.T), np.float32)


class Dense(eqx.Module):
    weight: Weight
    bias: Weight

    def __init__(self, inputs: int, outputs: int, gain: float, rng: np.random.Generator) -> None:
        self.weight = initial_matrix(rng, inputs, outputs, gain)
        self.bias = np.zeros(outputs, np.float32)

    def __call__(self, x: Array) -> Array:
        # Full precision: a GPU would otherwise round the inputs to ten bits.
        product = partial(jnp.matmul, precision="highest")
        # This adds the bias. Written so, its gradient is a product too, which beats a sum of rows.
        ones = jnp.ones((*x.shape[:-1], 1), jnp.float32)
        y: Array = product(x, self.weight) + product(ones, self.bias[None])
        return y


class LayerNorm(eqx.Module):
    scale: Weight
    shift: Weight

    def __init__(self, size: int, scale: float = 1.0) -> None:
        self.scale, self.shift = np.full(size, scale, np.float32), np.zeros(size, np.float32)

    def __call__(self, x: Array, axes: tuple[int, ...] = (-1,)) -> Array:
        centred = x - x.mean(axes, keepdims=True)
        variance = jnp.square(centred).mean(axes, keepdims=True)
        y: Array = centred * jax.lax.rsqrt(variance + NORM_EPSILON) * self.scale + self.shift
        return y


class Hidden(eqx.Module):
    """Hidden layers: dense, dropout, layer norm, activation. Dropout needs `random`."""

    layers: tuple[Dense, ...]
    norms: tuple[LayerNorm, ...]
    activation: str = eqx.field(static=True)
    dropout: float = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        widths: Sequence[int],
        activation: str,
        rng: np.random.Generator,
        *,
        layer_norm: bool = False,
        dropout: float = 0.0,
    ) -> None:
        sizes = (inputs, *widths)
        self.layers = tuple(Dense(*pair, math.sqrt(2), rng) for pair in pairwise(sizes))
        self.norms = tuple(LayerNorm(width) for width in widths if layer_norm)
        self.activation, self.dropout, self.size = activation, dropout, sizes[-1]

    def projected(self) -> "Hidden":
        """With each unit's weights of length 1. Under layer norm longer ones only learn slower."""
        xp: Any = np if all(isinstance(x.weight, np.ndarray) for x in self.layers) else jnp
        weights = [x.weight / xp.sqrt((x.weight**2).sum(axis=0) + 1e-12) for x in self.layers]
        hidden: Hidden = eqx.tree_at(lambda h: [x.weight for x in h.layers], self, weights)
        return hidden

    def normalized(self, rng: np.random.Generator) -> "Hidden":
        """As a normalised network starts. With no bias, layer norm would erase an input's size."""
        if not self.layers:
            return self
        bias = _FIRST_BIAS * rng.standard_normal(len(self.layers[0].bias), np.float32)
        hidden: Hidden = eqx.tree_at(lambda h: h.layers[0].bias, self.projected(), bias)
        return hidden

    def __call__(self, x: Array, random: Random | None = None) -> Array:
        for depth, layer in enumerate(self.layers):
            x = layer(x)
            if self.dropout and random is not None:
                x = jnp.where(random.uniform(x.shape) < self.dropout, 0.0, x / (1 - self.dropout))
            if self.norms:
                x = self.norms[depth](x)
            x = ACTIVATIONS[self.activation](x)
        return x
