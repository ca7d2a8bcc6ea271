"""Learned, factorised noise on a network's hidden and output layers (Fortunato et al., 2018).

The noise is kept apart from the network, which is therefore its own noiseless mean. Departure:
each sample gets its own draw, so that the streams of one call explore independently.
"""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.errors import ConfigError
from trimtab.maths.random import Random
from trimtab.nets.layers import Dense, Weight
from trimtab.nets.network import Network


class Spread(eqx.Module):
    """The σ of each weight of one dense layer."""

    weight: Weight
    bias: Weight

    def __init__(self, layer: Dense, sigma: float) -> None:
        scale = sigma / math.sqrt(max(len(layer.weight), 1))
        self.weight = np.full(layer.weight.shape, scale, np.float32)
        self.bias = np.full(layer.bias.shape, scale, np.float32)


class _NoisyDense(eqx.Module):
    """`x @ (W + σ_W * outer(a, b)) + bias + σ_bias * b`, without ever forming that matrix."""

    mean: Dense
    spread: Spread
    random: Random = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        y = self.mean(x)
        a, b = (_signed_root(self.random.normal(side.shape)) for side in (x, y))
        product = jnp.matmul(x * a, self.spread.weight, precision="highest")
        noise: Array = b * (product + self.spread.bias)
        return y + noise


def _signed_root(x: Array) -> Array:
    return jnp.sign(x) * jnp.sqrt(jnp.abs(x))


def _layers(network: Network) -> list[Dense]:
    if network.output is None:
        reason = "noise needs a network with `outputs`, which is not a module of your own."
        raise ConfigError(reason, ("algorithm",))
    return [*network.hidden.layers, network.output]


def noise_for(network: Network, sigma: float) -> tuple[Spread, ...]:
    return tuple(Spread(layer, sigma) for layer in _layers(network))


def with_noise(network: Network, noise: tuple[Spread, ...], random: Random) -> Network:
    """The network, drawing fresh noise each time that it is called."""
    pairs = zip(_layers(network), noise, strict=True)
    *hidden, output = (_NoisyDense(layer, spread, random) for layer, spread in pairs)
    noisy: Network = eqx.tree_at(
        lambda net: (net.hidden.layers, net.output), network, (tuple(hidden), output)
    )
    return noisy
