"""Encoders of sets and graphs. Neither the order of the items nor the padding changes a feature."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab import encoders as settings
from trimtab.maths.random import Random
from trimtab.nets import inputs
from trimtab.nets.encoders import Branch
from trimtab.nets.inputs import Observation
from trimtab.nets.layers import ACTIVATIONS, Dense, Hidden
from trimtab.spaces.spec import Items, Leaf


class _Items(eqx.Module):
    """Lays a padded sequence out as `[frames of all samples, items, features]`."""

    count: int = eqx.field(static=True)
    most: int = eqx.field(static=True)
    leaves: tuple[tuple[int, Leaf], ...] = eqx.field(static=True)

    def __init__(self, items: Items, leaves: Sequence[Leaf], links: int | None = None) -> None:
        self.count, self.most = items.count, leaves[items.positions[0]].shape[0]
        self.leaves = tuple((at, leaves[at]) for at in items.positions if at != links)

    @property
    def width(self) -> int:
        return sum(_item_width(leaf) for _, leaf in self.leaves)

    def __call__(self, obs: Observation) -> tuple[Array, Array]:
        """The features, and a flag for each item that is real."""
        real = (jnp.arange(self.most) < obs[self.count].reshape(-1, 1))[..., None]
        parts = [
            inputs.features(leaf, obs[at]).reshape(len(real), self.most, _item_width(leaf))
            for at, leaf in self.leaves
        ]
        return jnp.where(real, jnp.concatenate([real[..., :0], *parts], axis=-1), 0.0), real


def _item_width(leaf: Leaf) -> int:
    return math.prod(inputs.feature_shape(leaf)[1:])


def _pooled(x: Array, real: Array, counts: Array) -> Array:
    """The mean and the maximum over the items, and how many they are. `counts` gives the shape."""
    count = real.sum(axis=1, dtype=jnp.float32)
    mean = jnp.where(real, x, 0.0).sum(axis=1) / jnp.maximum(count, 1)
    most = jnp.where(count > 0, jnp.where(real, x, -jnp.inf).max(axis=1), 0.0)
    features = jnp.concatenate([mean, most, jnp.log1p(count)], axis=-1)
    return features.reshape(*counts.shape[:-1], counts.shape[-1] * features.shape[-1])


class SetEncoder(Branch):
    """One MLP for each item, and then pooling (Zaheer et al., 2017)."""

    items: _Items
    hidden: Hidden

    def __init__(
        self,
        items: Items,
        leaves: Sequence[Leaf],
        frames: int,
        mlp: settings.MLP,
        rng: np.random.Generator,
    ) -> None:
        self.items, self.positions = _Items(items, leaves), (items.count, *items.positions)
        self.hidden = Hidden(self.items.width, mlp.hidden, mlp.activation, rng)
        self.size = frames * (2 * self.hidden.size + 1)

    def __call__(self, obs: Observation, random: Random | None) -> Array:
        x, real = self.items(obs)
        return _pooled(self.hidden(x), real, obs[self.items.count])


class GraphEncoder(Branch):
    """Each layer passes messages both ways along the edges (Gilmer et al., 2017). Then pooling."""

    nodes: _Items
    edges: _Items
    messages: tuple[Dense, ...]
    updates: tuple[Dense, ...]
    links: int = eqx.field(static=True)
    activation: str = eqx.field(static=True)

    def __init__(
        self,
        edges: Items,
        nodes: Items,
        leaves: Sequence[Leaf],
        frames: int,
        mlp: settings.MLP,
        rng: np.random.Generator,
    ) -> None:
        self.links, self.activation = edges.positions[0], mlp.activation
        self.nodes, self.edges = _Items(nodes, leaves), _Items(edges, leaves, self.links)
        self.positions = (edges.count, *edges.positions, nodes.count, *nodes.positions)
        sizes, extra = (self.nodes.width, *mlp.hidden), self.edges.width
        layers = list(zip(sizes, mlp.hidden, strict=False))
        self.messages = tuple(
            Dense(2 * before + extra, 2 * after, 2**0.5, rng) for before, after in layers
        )
        self.updates = tuple(
            Dense(before + after + 2, after, 2**0.5, rng) for before, after in layers
        )
        self.size = frames * (2 * sizes[-1] + 1)

    def __call__(self, obs: Observation, random: Random | None) -> Array:
        (x, is_node), (values, is_edge) = self.nodes(obs), self.edges(obs)
        graphs, most, activation = len(x), self.nodes.most, ACTIVATIONS[self.activation]
        links = obs[self.links].reshape(graphs, self.edges.most, 2).astype(jnp.int32)
        count = obs[self.nodes.count].reshape(-1, 1, 1)
        is_edge &= ((links >= 0) & (links < count)).all(axis=-1, keepdims=True)
        # The nodes of all graphs are numbered in one run, so that one sum serves them all.
        ends = jnp.where(is_edge, links, 0) + most * jnp.arange(graphs)[:, None, None]

        def received(sent: Array) -> Array:
            """`sent` is `[graphs, edges, 2, width]`: for each edge, what goes to each end."""
            flat = jax.lax.collapse(jnp.where(is_edge[..., None], sent, 0.0), 0, 3)
            sums = jax.ops.segment_sum(flat, ends.ravel(), graphs * most)
            return sums.reshape(graphs, most, sent.shape[-1])

        degrees = received(jnp.broadcast_to(jnp.eye(2, dtype=jnp.float32), (*ends.shape, 2)))
        for message, update in zip(self.messages, self.updates, strict=True):
            both = jax.lax.collapse(jax.lax.collapse(x, 0, 2)[ends], 2)
            sent = activation(message(jnp.concatenate([both, values], axis=-1)))
            total = received(sent.reshape(*ends.shape, sent.shape[-1] // 2))
            mean = total / jnp.maximum(degrees.sum(-1, keepdims=True), 1)
            x = activation(update(jnp.concatenate([x, mean, jnp.log1p(degrees)], axis=-1)))
        return _pooled(x, is_node, obs[self.nodes.count])
