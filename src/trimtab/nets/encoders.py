"""From the leaves of an observation to one vector of features."""

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab import encoders as settings
from trimtab.errors import ConfigError
from trimtab.maths.random import Random
from trimtab.nets import inputs
from trimtab.nets.inputs import Observation
from trimtab.nets.layers import ACTIVATIONS, Dense, Hidden, Weight, initial_matrix
from trimtab.nets.packing import Paced
from trimtab.nets.shared import encode_once
from trimtab.spaces.spec import Leaf, Shape


class Branch(Paced):
    """Encodes some leaves of the observation as `size` features."""

    positions: tuple[int, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)
    learning_rate: Any = eqx.field(static=True, default=None, kw_only=True)

    @abstractmethod
    def __call__(self, obs: Observation, random: Random | None) -> Array: ...

    def with_rate(self, learning_rate: Any) -> Self:
        paced = copy.copy(self)
        object.__setattr__(paced, "learning_rate", learning_rate)  # tree_at skips static fields.
        return paced


def with_encoder_rate(tree: Any, learning_rate: Any) -> Any:
    """Its networks' branches learn at this rate, unless they have their own."""

    def paced(node: Any) -> Any:
        is_free = isinstance(node, Branch) and node.learning_rate is None
        return node.with_rate(learning_rate) if is_free else node

    return jax.tree.map(paced, tree, is_leaf=lambda node: isinstance(node, Branch))


class Encoder(eqx.Module):
    """Branches side by side."""

    branches: tuple[Branch, ...]
    first: Leaf = eqx.field(static=True)
    has_heads: bool = eqx.field(static=True, default=False)
    """Whether it was pretrained, and what was learned on top of it came with it."""

    @property
    def size(self) -> int:
        return sum(branch.size for branch in self.branches)

    @property
    def convolution(self) -> "Convolutional | None":
        """Its only branch, if that makes a feature map."""
        alone = self.branches[0] if len(self.branches) == 1 else None
        return alone if isinstance(alone, Convolutional) else None

    @property
    def latent_shape(self) -> Shape:
        return (self.size,) if self.convolution is None else self.convolution.latent_shape

    def latent(self, obs: Observation, random: Random | None = None) -> Array:
        """The feature map of its `convolution`, or else its features."""
        return self(obs, random) if self.convolution is None else self.convolution.latent(obs)

    def finish(self, latent: Array) -> Array:
        """The features, from the `latent`."""
        return latent if self.convolution is None else self.convolution.finish(latent)

    def __call__(self, obs: Observation, random: Random | None = None) -> Array:
        if not self.branches:
            return jnp.zeros((*inputs.leading_shape(self.first, obs[0]), 0), jnp.float32)
        features = [encode_once(branch, branch.positions, obs, random) for branch in self.branches]
        return jnp.concatenate(features, axis=-1)


class Flat(Branch):
    """Leaves flattened and joined, then hidden layers, which may be none."""

    hidden: Hidden
    leaves: tuple[tuple[int, Leaf], ...] = eqx.field(static=True)

    def __init__(
        self,
        leaves: Sequence[tuple[int, Leaf]],
        frames: int,
        mlp: settings.MLP,
        rng: np.random.Generator,
    ) -> None:
        self.leaves, self.positions = tuple(leaves), tuple(position for position, _ in leaves)
        width = frames * sum(leaf.features for _, leaf in leaves)
        self.hidden = Hidden(width, mlp.hidden, mlp.activation, rng)
        self.size = self.hidden.size

    def __call__(self, obs: Observation, random: Random | None) -> Array:
        arrays = [obs[position] for position in self.positions]
        return self.hidden(inputs.joined_features([leaf for _, leaf in self.leaves], arrays))


class Grid(eqx.Module):
    """Lays one leaf out as `[..., *sites, channels]`."""

    position: int = eqx.field(static=True)
    leaf: Leaf = eqx.field(static=True)
    spatial: tuple[int, ...] = eqx.field(static=True)
    sites: Shape = eqx.field(static=True)
    channels: int = eqx.field(static=True)
    periodic: tuple[bool, ...] = eqx.field(static=True)

    def __init__(
        self,
        position: int,
        leaf: Leaf,
        frames: int,
        channel_axis: int | None,
        periodic: Sequence[bool] = (False,),
    ) -> None:
        rank = len(leaf.shape)
        if channel_axis is not None and not -rank <= channel_axis < rank:
            reason = f"a leaf of shape {leaf.shape} has no axis {channel_axis}."
            raise ConfigError(reason, ("channel_axis",))
        self.position, self.leaf = position, leaf
        self.spatial = tuple(
            axis for axis in range(rank) if channel_axis is None or axis != channel_axis % rank
        )
        self.sites = tuple(leaf.shape[axis] for axis in self.spatial)
        if not leaf.size:
            raise ConfigError(f"a leaf of shape {leaf.shape} has no sites.")
        self.channels = frames * math.prod(inputs.feature_shape(leaf)) // math.prod(self.sites)
        if len(periodic) not in (1, len(self.sites)):
            reason = f"expected one flag, or one for each of the {len(self.sites)} spatial axes."
            raise ConfigError(reason, ("periodic",))
        self.periodic = (tuple(periodic) * len(self.sites))[: len(self.sites)]

    def check_convolvable(self) -> None:
        if not 1 <= len(self.sites) <= 3:
            other = set(range(len(self.leaf.shape))).difference(self.spatial)
            raise ConfigError(
                f"a convolution needs 1, 2 or 3 spatial axes, and shape {self.leaf.shape} with "
                f"channel_axis={min(other, default=None)} has {len(self.sites)}."
            )

    def __call__(self, obs: Observation) -> Array:
        leading = inputs.leading_shape(self.leaf, obs[self.position])
        x, start = inputs.features(self.leaf, obs[self.position]), len(leading)
        sources = [start + 1 + axis for axis in self.spatial]
        x = jnp.moveaxis(x, sources, range(start, start + len(sources)))
        return x.reshape(*leading, *self.sites, self.channels)


class SiteMLP(Branch):
    grid: Grid
    hidden: Hidden

    def __init__(self, grid: Grid, mlp: settings.SiteMLP, rng: np.random.Generator) -> None:
        self.grid, self.hidden = grid, Hidden(grid.channels, mlp.hidden, mlp.activation, rng)
        self.positions, self.size = (grid.position,), self.hidden.size

    def __call__(self, obs: Observation, random: Random | None) -> Array:
        sites = tuple(range(-1 - len(self.grid.sites), -1))
        return self.hidden(self.grid(obs)).mean(axis=sites)


class Convolution(eqx.Module):
    """One layer, on `[batch, *sites, channels]`."""

    weight: Weight
    bias: Weight
    stride: int = eqx.field(static=True)
    wrap: tuple[tuple[int, int], ...] = eqx.field(static=True)
    zeros: tuple[tuple[int, int], ...] = eqx.field(static=True)

    def __init__(
        self,
        channels: tuple[int, int],
        kernel: int,
        stride: int,
        periodic: Sequence[bool],
        pad: bool,
        rng: np.random.Generator,
    ) -> None:
        window = (kernel,) * len(periodic)
        matrix = initial_matrix(rng, math.prod(window) * channels[0], channels[1], math.sqrt(2))
        self.weight = matrix.reshape(*window, *channels)
        self.bias = np.zeros(channels[1], np.float32)
        self.stride = stride
        margin = ((kernel - 1) // 2, kernel // 2)
        self.wrap = tuple(margin if wraps else (0, 0) for wraps in periodic)
        self.zeros = tuple(margin if pad and not wraps else (0, 0) for wraps in periodic)

    def output_sites(self, sites: Shape) -> Shape:
        return tuple(
            (size + sum(wrap) + sum(zeros) - self.weight.shape[0]) // self.stride + 1
            for size, wrap, zeros in zip(sites, self.wrap, self.zeros, strict=True)
        )

    def __call__(self, x: Array) -> Array:
        axes = "XYZ"[: len(self.wrap)]
        y: Array = self.bias + jax.lax.conv_general_dilated(
            jnp.pad(x, ((0, 0), *self.wrap, (0, 0)), mode="wrap"),
            self.weight,
            (self.stride,) * len(axes),
            self.zeros,
            dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
            precision="highest",
        )
        return y


class Convolutional(Branch):
    """A branch that makes a feature map, its latent, and then features of that."""

    grid: Grid
    latent_shape: Shape = eqx.field(static=True)

    @abstractmethod
    def _convolve(self, x: Array) -> Array:
        """From `[batch, *sites, channels]` to `[batch, *latent_shape]`."""

    @abstractmethod
    def finish(self, latent: Array) -> Array: ...

    def latent(self, obs: Observation) -> Array:
        x = self.grid(obs)
        leading = x.shape[: -len(self.latent_shape)]
        x = self._convolve(x.reshape(math.prod(leading), *x.shape[len(leading) :]))
        return x.reshape(*leading, *self.latent_shape)

    def _flattened(self, latent: Array) -> Array:
        leading = latent.shape[: -len(self.latent_shape)]
        return latent.reshape(*leading, math.prod(self.latent_shape))

    def __call__(self, obs: Observation, random: Random | None) -> Array:
        return self.finish(self.latent(obs))


class Conv(Convolutional):
    layers: tuple[Convolution, ...]
    dense: Dense | None
    activation: str = eqx.field(static=True)
    pool: str = eqx.field(static=True)

    def __init__(self, grid: Grid, conv: settings.Conv, rng: np.random.Generator) -> None:
        sites, channels, depth = grid.sites, grid.channels, len(conv.channels)
        grid.check_convolvable()
        layers: list[Convolution] = []
        for width, kernel, stride in zip(
            conv.channels, conv.kernel * depth, conv.stride * depth, strict=False
        ):
            layer = Convolution(
                (channels, width), kernel, stride, grid.periodic, conv.padding == "same", rng
            )
            if min(layer.output_sites(sites)) < 1:
                reason = f"layer {len(layers) + 1} has a kernel of {kernel} on a grid of {sites}."
                raise ConfigError(reason, ("kernel",))
            layers.append(layer)
            sites, channels = layer.output_sites(sites), width
        pooled = channels * (math.prod(sites) if conv.pool == "flatten" else 1)
        self.grid, self.positions, self.layers = grid, (grid.position,), tuple(layers)
        self.dense = Dense(pooled, conv.features, math.sqrt(2), rng) if conv.features else None
        self.activation, self.pool = conv.activation, conv.pool
        self.latent_shape, self.size = (*sites, channels), conv.features or pooled

    def _convolve(self, x: Array) -> Array:
        for layer in self.layers:
            x = ACTIVATIONS[self.activation](layer(x))
        return x

    def finish(self, latent: Array) -> Array:
        sites = tuple(range(-len(self.latent_shape), -1))
        x = latent.mean(axis=sites) if self.pool == "mean" else self._flattened(latent)
        return x if self.dense is None else ACTIVATIONS[self.activation](self.dense(x))
