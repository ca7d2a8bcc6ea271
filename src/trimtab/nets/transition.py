"""A learned step from one latent state to the next (Schwarzer et al., 2021).

Departures: the action is added after the first layer, which differs from constant input planes
only at a grid's edge; layer norm stands in for batch norm, so samples stay independent; and the
result is added to the latent, where the paper scales both to [0, 1].
"""

import math
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.nets.encoders import Convolution, Encoder
from trimtab.nets.layers import Dense, LayerNorm, relu
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.spec import Shape

_FIRST_CHANGE = 0.1


def action_features(action: Array, counts: tuple[int, ...]) -> Array:
    """From an action's code: each discrete entry one-hot, then the continuous entries."""
    entries = np.repeat(np.arange(len(counts)), counts)
    values = np.array([value for count in counts for value in range(count)], np.float32)
    # One entry needs no gather.
    flags = ((action[..., :1] if len(counts) == 1 else action[..., entries]) == values).astype(
        jnp.float32
    )
    return jnp.concatenate([flags, action[..., len(counts) :]], axis=-1)


class TransitionModel(eqx.Module):
    """Two convolutions on a latent of `[*sites, channels]`, or two dense layers on a vector.

    It gives the latent's change, so its results are on the encoder's own scale, whatever that is.
    """

    first: Dense | Convolution
    action: Dense
    norm: LayerNorm
    second: Dense | Convolution
    counts: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        latent_shape: Shape,
        code: ActionCode,
        rng: np.random.Generator,
        periodic: Sequence[bool] | None = None,
    ) -> None:
        *sites, width = latent_shape

        def layer() -> Dense | Convolution:
            if not sites:
                return Dense(width, width, math.sqrt(2), rng)
            return Convolution((width, width), 3, 1, periodic or [False] * len(sites), True, rng)

        self.first, self.second, self.norm = layer(), layer(), LayerNorm(width)
        # Orthogonal rows have length 1: this gain lets an action weigh as much as the latent.
        self.action = Dense(code.width, width, math.sqrt(width) / 2, rng)
        self.counts = code.counts

    def __call__(self, latent: Array, action: Array) -> Array:
        """`latent` and the action's code have one leading axis."""
        push = self.action(action_features(action, self.counts))
        hidden = self.first(latent) + jnp.expand_dims(push, range(1, latent.ndim - 1))
        return latent + _FIRST_CHANGE * self.second(self.norm(relu(hidden)))

    def unroll(self, latent: Array, actions: Array) -> Array:
        """The latent after each of `[batch, steps]` actions: `[batch, steps, *latent_shape]`."""
        latents = []
        for step in range(actions.shape[1]):
            latent = self(latent, actions[:, step])
            latents.append(latent)
        return jnp.stack(latents, axis=1)


def transition_for(encoder: Encoder, code: ActionCode, rng: np.random.Generator) -> TransitionModel:
    periodic = None if encoder.convolution is None else encoder.convolution.grid.periodic
    return TransitionModel(encoder.latent_shape, code, rng, periodic)
