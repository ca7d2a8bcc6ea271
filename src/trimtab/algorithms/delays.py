"""Credit for what an action does later, by a path that the observation does not show.

A one-step critic sees an action's effect only through the next observation. What it misses turns
up later, as TD errors that the action foretells. A small network learns to foretell them, one
output for each delay, and their sum is the part of the advantage that the critic lacks.

Long sums of rewards would find the same, but they add the noise of every later step, and they
value the policy that gathered the data. Here a delay counts only while its forecasts come true on
steps that the network never learns from. Where the observation hides nothing, none counts.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.algorithms.interface import Later, Network, Observation
from trimtab.nets.layers import Weight

_FIRST_SIZE = 0.02
_MOST_SIZES = 5.0
"""A larger error is cut to this many times the usual one, so that no single event decides."""
_LEAST_AGREEMENT = 0.15
"""A delay gains trust while forecast and error agree by more than this, from -1 to 1."""
_PACE = 5.0
"""The size and the trust move this many times as fast as a weight."""


class Delays(eqx.Module):
    """Attributes:
    log_size: Follows the logarithm of the usual TD error, which is the network's unit.
    trust: For each delay, how much its forecast counts.
    """

    network: Network
    log_size: Weight
    trust: Weight

    def __init__(self, network: Network) -> None:
        self.network, self.trust = network, np.zeros(network.size, np.float32)
        self.log_size = np.array(math.log(_FIRST_SIZE) / _PACE, np.float32)

    def projected(self) -> "Delays":
        kept = self.network.projected(), jnp.clip(self.trust, 0, 1 / _PACE)
        delays: Delays = eqx.tree_at(lambda d: (d.network, d.trust), self, kept)
        return delays

    @property
    def shares(self) -> Array:
        """The trust in each delay, from 0 to 1."""
        return jnp.asarray(_PACE * self.trust)

    def credit(self, forecasts: Array) -> Array:
        """What the network's outputs add to the value of an action."""
        return jnp.exp(_PACE * self.log_size) * (forecasts * self.shares).sum(axis=-1)

    def loss(self, obs: Observation, action: Array, later: Later, usual: Array) -> Array:
        """`usual` are the forecasts for the policy's own actions, where `action` was taken."""
        log_size, forecasts = _PACE * self.log_size, self.network(obs, action)
        sizes = later.error * jnp.exp(-log_size)
        size_loss = jnp.where(later.error != 0, jnp.abs(sizes) + log_size, 0.0)
        errors = jax.lax.stop_gradient(jnp.clip(sizes, -_MOST_SIZES, _MOST_SIZES))
        # Only what the action changes in a forecast is tested, since only that moves the actor.
        product = jax.lax.stop_gradient(forecasts - usual) * errors
        doubt = self.trust * (_LEAST_AGREEMENT * jnp.abs(product) - product)
        fit = jnp.square(forecasts - errors)
        return (size_loss + jnp.where(later.held_out[:, None], doubt, fit)).mean(axis=-1)
