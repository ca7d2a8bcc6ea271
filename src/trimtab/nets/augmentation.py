"""Random shifts and changes of intensity (Kostrikov et al., 2020), on the convolved leaves."""

import jax
import jax.numpy as jnp
from jax import Array

from trimtab.errors import ConfigError
from trimtab.maths.random import Random
from trimtab.nets import inputs
from trimtab.nets.encoders import Convolutional, Encoder, Grid
from trimtab.nets.inputs import Observation
from trimtab.nets.shared import whole


def grids_of(encoder: Encoder) -> list[Grid]:
    """The leaves that are convolved. Layout is declared, so no others are known to be grids."""
    return [branch.grid for branch in encoder.branches if isinstance(branch, Convolutional)]


def check_augmentation(encoder: Encoder, shift: int, intensity: float) -> None:
    grids = grids_of(encoder)
    if shift and not grids:
        reason = "it moves convolved leaves, and there are none. Declare one in `encoder`."
        raise ConfigError(reason, ("algorithm", "shift"))
    if intensity and all(grid.leaf.kind == "categorical" for grid in grids):
        reason = "it scales convolved leaves of numbers, and there are none. See `encoder`."
        raise ConfigError(reason, ("algorithm", "intensity"))
    check_shift(shift, grids, ("algorithm", "shift"))


def check_shift(shift: int, grids: list[Grid], setting: tuple[str, ...]) -> None:
    for grid in grids:
        if shift >= max(grid.sites):
            reason = f"a shift of {shift} can move all of a grid of {grid.sites} away."
            raise ConfigError(reason, setting)


def augment(
    obs: Observation, encoder: Encoder, random: Random, *, shift: int, intensity: float
) -> Observation:
    """Move each sample by up to `shift` sites along each axis, and scale it.

    The factor is `1 + intensity * clip(N(0, 1), -2, 2)`, and categories are not scaled. A sample's
    frames and grids all get the same draw, so they stay in register.
    """
    grids = grids_of(encoder)
    if not grids or not (shift or intensity):
        return obs
    leading = inputs.leading_shape(grids[0].leaf, obs[grids[0].position])
    draws = random.uniform((max(len(grid.sites) for grid in grids), *leading))
    offsets = jnp.minimum((draws * (2 * shift + 1)).astype(jnp.int32), 2 * shift) - shift
    factor = 1 + intensity * jnp.clip(random.normal(leading), -2, 2)
    changed = list(obs)
    for grid in grids:
        x = whole(obs[grid.position])
        if shift:
            x = shifted(x, grid, offsets)
        if intensity and grid.leaf.kind != "categorical":
            x = inputs.features(grid.leaf, x) * jnp.expand_dims(factor, range(factor.ndim, x.ndim))
        changed[grid.position] = x
    return tuple(changed)


def shifted(x: Array, grid: Grid, offsets: Array) -> Array:
    """Site `i` shows site `i + offsets[axis]`. An edge repeats, and a periodic axis wraps."""
    leading = offsets.shape[1:]
    axes = list(zip(grid.spatial, grid.sites, grid.periodic, strict=True))

    def one(sample: Array, offset: Array) -> Array:
        for i, (axis, size, wraps) in enumerate(axes):
            source = jnp.arange(size) + offset[i]
            sample = jnp.take(sample, source, axis=1 + axis, mode="wrap" if wraps else "clip")
        return sample

    samples = x.reshape(-1, *x.shape[len(leading) :])
    return jax.vmap(one, (0, 1))(samples, offsets.reshape(len(offsets), -1)).reshape(x.shape)
