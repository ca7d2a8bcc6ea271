"""Self-predictive representations (Schwarzer et al., 2021), as a second loss on a Q network.

A transition model rolls the present latent forward under the stored actions. Each result, once
projected, must predict what a moving average of the network makes of the true observation.

Where the encoder is one convolution, the latent is its feature map, and the projection is the
rest of the encoder and the first hidden layer, as in the paper. The features of a pretrained
encoder are projected in the same way. Elsewhere the latent is the last hidden layer, and the
projection is a layer of its own.

Departures: the projections are standardised over the batch, in place of batch norm in the
transition model. No latent is rescaled, so Q is the same function with and without this loss.
"""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from trimtab.algorithms.interface import Builder, Future, Network
from trimtab.errors import ConfigError
from trimtab.maths.latents import self_predictive, standardized, unit
from trimtab.nets.layers import Dense
from trimtab.nets.transition import TransitionModel, transition_for


class SelfPrediction(eqx.Module):
    """The weights of a loss on predicting a network's own latent states, to put in a `Part`.

    Give that part and the network's an `average`, and define the algorithm's `lookahead`.
    """

    transition: TransitionModel
    projection: Dense | None
    prediction: Dense

    def __init__(self, network: Network, build: Builder) -> None:
        inner, code, rng = network._network, build.problem.code, build.rng
        encoder, hidden = inner.encoder, inner.hidden
        if inner.has_encoder_latent:
            transition, self.projection = transition_for(encoder, code, rng), None
            width = len(hidden.layers[0].bias) if hidden.layers else encoder.size
        elif jax.tree.leaves((encoder, hidden)):
            width = hidden.size
            transition = TransitionModel((width,), code, rng)
            self.projection = Dense(width, width, 1.0, rng)
        else:
            reason = "with no `hidden` layer and no `encoder`, there is no latent to learn."
            raise ConfigError(reason, ("algorithm", "spr_weight"))
        pretrained = partial(build._builder.pretrained, encoder)
        self.transition = pretrained("transition", transition)
        self.prediction = pretrained("prediction", Dense(width, width, 1.0, rng))

    def loss(
        self,
        network: Network,
        latent: Array,
        future: Future,
        averages: tuple[Network, "SelfPrediction"],
    ) -> tuple[Array, Array]:
        """For each sample: the loss, and the cosine between its target and another sample's.

        A cosine near 1 means that the latent states have collapsed.

        Args:
            network: The network that these weights were made for.
            latent: What `network.encode` made of the batch's `obs`.
            future: The batch's `future`.
            averages: The moving averages of `network` and of these weights, which give the targets.
        """
        slow_network, slow = averages
        rolled = self._project(network, self.transition.unroll(latent, future.action))
        target = slow._project(slow_network, slow_network.encode(future.obs)[1])
        first = unit(target[:, 0])
        similarity = (first * jnp.roll(first, 1, axis=0)).sum(axis=-1)
        rolled, target = (standardized(x, future.valid) for x in (rolled, target))
        return self_predictive(self.prediction(rolled), target, future.valid), similarity

    def _project(self, network: Network, latent: Array) -> Array:
        if self.projection is not None:
            return self.projection(latent)
        features, layers = network._network.encoder.finish(latent), network._network.hidden.layers
        return layers[0](features) if layers else features
