"""Comparing latent states, as self-predictive representations do (Schwarzer et al., 2021)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from trimtab.maths.shapes import same_shape


def unit(x: Array) -> Array:
    """Length 1 on the last axis. Zero stays zero, with a finite gradient."""
    return x * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(axis=-1, keepdims=True), 1e-6))


def standardized(latents: Array, valid: Array) -> Array:
    """Less the mean of the `valid` samples, and over their deviation.

    Left in, a background that all frames share makes every prediction look right.
    """
    share, samples = (valid / jnp.maximum(valid.sum(), 1))[..., None], tuple(range(valid.ndim))
    centred = latents - (share * latents).sum(axis=samples)
    variance = (share * jnp.square(centred)).sum() / latents.shape[-1]
    return centred * jax.lax.rsqrt(variance + 1e-10)


def effective_rank(latents: Any) -> Any:
    """The axes along which `[samples, width]` latents differ, or 0 if all are alike.

    It is (Σλ)² / Σλ², of their variances λ along the principal axes. On the host or when traced.
    """
    centred = latents - latents.mean(axis=0)
    # What is left of equal latents is only rounding.
    variation = (centred**2).sum()
    centred *= (variation > 1e-12 * (latents**2).sum()) / (variation + 1e-30) ** 0.5
    gram = centred @ centred.T if len(latents) < latents.shape[1] else centred.T @ centred
    return (centred**2).sum() ** 2 / ((gram**2).sum() + 1e-12)


def self_predictive(prediction: Array, target: Array, valid: Array) -> Array:
    """2 - 2 cos between `[..., steps, width]` vectors, averaged over the steps.

    A step that is not `valid` counts as 0. No gradient reaches the target.
    """
    same_shape(prediction=prediction, target=target)
    same_shape(steps=prediction[..., 0], valid=valid)
    distance = jnp.square(unit(prediction) - unit(jax.lax.stop_gradient(target))).sum(axis=-1)
    return jnp.where(valid, distance, 0.0).mean(axis=-1)
