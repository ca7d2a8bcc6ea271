"""A value as a histogram, which a critic learns by cross-entropy (Farebrother et al., 2024).

The bins widen with the distance from 0, so small values are resolved beside large ones.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.maths import categorical

BINS = 48
MOST = 20.0
"""A value of larger magnitude counts as this."""

_KNEE = 0.5  # Bins are about equally wide up to here.
_BLUR, _MARGIN = 0.75, 3  # In bins: a target's deviation, and the room for it at each end.

_WIDTH = math.asinh(MOST / _KNEE) / ((BINS - 1) / 2 - _MARGIN)
_PLACES = np.arange(BINS, dtype=np.float32) - (BINS - 1) / 2
# Blurring inflates the mean of a sinh by this factor, which every backup would compound.
_INFLATION = math.exp((_BLUR * _WIDTH) ** 2 / 2)
_CENTRES = (_KNEE * np.sinh(_WIDTH * _PLACES) / _INFLATION).astype(np.float32)


def histogram_of(value: Array) -> Array:
    """Probabilities on a new last axis, whose mean is `value`."""
    place = jnp.arcsinh(jnp.clip(value, -MOST, MOST) / _KNEE) / _WIDTH
    distance = (_PLACES - place[..., None]) / _BLUR
    return jnp.exp(-(distance**2) / 2) / (_BLUR * math.sqrt(math.tau))


def mean_of(logits: Array) -> Array:
    # Without the prior, what is left on the outermost bins would swamp a small value.
    return categorical.expectation(with_prior(logits), _CENTRES)


def with_prior(logits: Array) -> Array:
    return logits - np.abs(_WIDTH * _PLACES)


def cross_entropy(logits: Array, target: Array) -> Array:
    return categorical.cross_entropy(with_prior(logits), jax.lax.stop_gradient(target))
