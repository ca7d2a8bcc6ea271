"""Self-predictive representations (Schwarzer et al., 2021), as a second loss on a Q network.

A transition model rolls the present latent forward under the stored actions. Each result, once
projected, must predict what a moving average of the network makes of the true observation.

Where the encoder is one convolution, the latent is its feature map, and the projection is the
rest of the encoder and the first hidden layer, as in the paper. Elsewhere the latent is the last
hidden layer, and the projection is a layer of its own.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from trimtab.algorithms.batches import Future
from trimtab.algorithms.interface import Builder
from trimtab.errors import ConfigError
from trimtab.maths.latents import rescale, self_predictive, unit
from trimtab.maths.random import Random
from trimtab.nets.encoders import Convolutional
from trimtab.nets.inputs import Observation
from trimtab.nets.layers import Dense
from trimtab.nets.network import Network
from trimtab.nets.transition import TransitionModel


def _convolution(network: Network) -> Convolutional | None:
    """The encoder's only branch, if it has a feature map."""
    branches = network.encoder.branches
    return branches[0] if len(branches) == 1 and isinstance(branches[0], Convolutional) else None


def encode(network: Network, obs: Observation, random: Random | None) -> tuple[Array, Array]:
    """The latent and the encoder's features, from one pass that both losses can share."""
    if (branch := _convolution(network)) is not None:
        latent = branch.latent(obs)
        return latent, branch.finish(latent)
    features = network.encoder(obs, random)
    return network.hidden(features), features


class Predictor(eqx.Module):
    """The weights that only this loss needs."""

    transition: TransitionModel
    projection: Dense | None
    prediction: Dense

    def __init__(self, network: Network, build: Builder) -> None:
        code, rng, layers = build.problem.code, build.rng, network.hidden.layers
        if (branch := _convolution(network)) is not None:
            periodic = branch.grid.periodic
            self.transition = TransitionModel(branch.latent_shape, code, rng, periodic)
            width = len(layers[0].bias) if layers else branch.size
            self.projection = None
        elif jax.tree.leaves((network.encoder, layers)):
            width = network.hidden.size
            self.transition = TransitionModel((width,), code, rng)
            self.projection = Dense(width, width, 1.0, rng)
        else:
            reason = "with no `hidden` layer and no `encoder`, there is no latent to learn."
            raise ConfigError(reason, ("algorithm", "spr_weight"))
        self.prediction = Dense(width, width, 1.0, rng)

    def project(self, network: Network, latent: Array) -> Array:
        if (branch := _convolution(network)) is None:
            assert self.projection is not None
            return self.projection(latent)
        features = branch.finish(latent)
        return network.hidden.layers[0](features) if network.hidden.layers else features


def prediction_loss(
    online: tuple[Network, Predictor],
    average: tuple[Network, Predictor],
    latent: Array,
    future: Future,
) -> tuple[Array, Array]:
    """For each sample: the loss, and the cosine between its target and another sample's."""
    (network, predictor), (slow_network, slow_predictor) = online, average
    rolled = predictor.transition.unroll(rescale(latent, latent.ndim - 1), future.action)
    predicted = predictor.prediction(predictor.project(network, rolled))
    target = slow_predictor.project(slow_network, encode(slow_network, future.obs, None)[0])
    first = unit(target[:, 0])
    similarity = (first * jnp.roll(first, 1, axis=0)).sum(axis=-1)
    return self_predictive(predicted, target, future.valid), similarity
