"""The value of an action for reaching a goal, where state and goal are both latents."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.maths.latents import unit
from trimtab.maths.random import Random
from trimtab.nets.layers import Dense, LayerNorm, relu

_MOST_NOISE = 0.5
_SWAPPED = 0.2
_SHARPNESS = 5.0


def perturbed_goals(latents: Array, random: Random) -> Array:
    """Unit goals near `[batch, width]` latents. Some go to another sample, which may not reach
    them, so that the values are not learnt on successes alone."""
    noise = _MOST_NOISE * random.uniform((len(latents), 1))
    goals = unit((1 - noise) * unit(latents) + noise * unit(random.normal(latents.shape)))
    swapped = random.uniform((len(latents), 1)) < _SWAPPED
    return jnp.where(swapped, jnp.roll(goals, 1, axis=0), goals)


def goal_distance(latent: Array, goal: Array) -> Array:
    """0 at the goal, and nearly 1 anywhere far from it."""
    return 1 - jnp.exp(-_SHARPNESS * jnp.square(unit(latent) - goal).sum(axis=-1))


class GoalValues(eqx.Module):
    """The goal scales and shifts the state's hidden units (FiLM: Perez et al., 2018)."""

    norm: LayerNorm
    goal: Dense
    film: Dense
    action: Dense
    output: Dense

    def __init__(
        self, latent: int, action: int, width: int, atoms: int, rng: np.random.Generator
    ) -> None:
        self.norm = LayerNorm(width)
        self.goal = Dense(latent, width, math.sqrt(2), rng)
        self.film = Dense(width, 2 * width, 0.5, rng)
        self.action = Dense(action, width, math.sqrt(width) / 2, rng)
        self.output = Dense(width, atoms, 0.1, rng)

    def __call__(self, state: Array, goal: Array, actions: Array) -> Array:
        """Logits `[batch, n, atoms]`, of a projected latent and `[batch, n]` actions' features."""
        wanted = relu(self.goal(goal * math.sqrt(goal.shape[-1])))
        scale, shift = jnp.split(self.film(wanted), 2, axis=-1)
        hidden = self.norm(state) * (1 + scale) + shift
        return self.output(relu(hidden[:, None] + self.action(actions)))
