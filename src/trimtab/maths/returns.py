"""Returns and advantages over linked steps, so that streams may be ragged."""

import numpy as np

from trimtab.maths.shapes import same_shape
from trimtab.spaces.spec import Array


def n_step_return(
    reward: Array, terminated: Array, valid: Array, gamma: float
) -> tuple[Array, Array]:
    """The discounted sum of a window's rewards, and the discount on the value that follows.

    Time is the last axis, and `valid` is false once the episode or the data has ended. After m
    valid steps the discount is γ^m, or 0 if the last of them terminated.
    """
    same_shape(reward=reward, terminated=terminated, valid=valid)
    total = np.where(valid, reward, 0.0) @ gamma ** np.arange(reward.shape[-1])
    alive = ~(terminated & valid).any(axis=-1)
    return total, alive * gamma ** valid.sum(axis=-1)


def generalized_advantage(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    following: Array,
    gamma: float,
    gae_lambda: float,
) -> Array:
    """A_t = δ_t + γλ A_{t+1}, with δ_t = r_t + γ V_{t+1} - V_t (Schulman et al., 2016).

    Steps may come in any order: `following[t]` is the position of the same episode's next step,
    or -1 where the episode or the data ends.
    """
    same_shape(
        reward=reward, value=value, next_value=next_value, terminated=terminated, links=following
    )
    error = reward + gamma * np.where(terminated, 0.0, next_value) - value
    return discounted_sums(error, following, gamma * gae_lambda)


def discounted_sums(terms: Array, links: Array, discount: float) -> Array:
    """S_t = x_t + discount · S_{links[t]}, where a link of -1 ends the sum."""
    weight = np.where(links < 0, 0.0, discount)
    # Each pass doubles the number of terms summed, so 1,024 steps take ten passes.
    while weight.any():
        terms = terms + np.where(weight > 0, weight * terms[links], 0.0)
        weight, links = weight * weight[links], links[links]
    return terms
