"""Runs of consecutive steps, read from the ring."""

from typing import NamedTuple

import numpy as np

from trimtab.data.ring import COST, Ring
from trimtab.maths.returns import n_step_return
from trimtab.spaces.spec import Array


class NStep(NamedTuple):
    reward: Array
    discount: Array
    bootstrap: Array
    """The row whose value the discount applies to."""
    ahead: Array
    """How many steps on that row is."""


def priced(ring: Ring, slots: Array, price: float) -> Array:
    """The rewards, less the price of the costs."""
    reward: Array = ring.reward[slots]
    return reward - price * ring.extras[COST][slots, 0].astype(float) if price else reward


def n_step(ring: Ring, rows: Array, n: int, gamma: float, price: float = 0.0) -> NStep:
    """Up to `n` steps from each row, which must hold a step. Their costs count at `price`.

    A terminated episode's final observation may be huge, and 0 · inf is NaN. So the row before
    it stands in, under a discount of 0.
    """
    if n == 1:
        slots = rows % ring.capacity
        alive = ~ring.terminated[slots]
        reward = priced(ring, slots, price)
        return NStep(reward, alive * gamma, np.where(alive, ring.next[slots], rows), alive)
    path = ring.future(rows, n)
    valid = path[..., 1:] != path[..., :-1]
    slots = path[..., :-1] % ring.capacity
    reward, terminated = priced(ring, slots, price), ring.terminated[slots]
    total, discount = n_step_return(reward, terminated, valid, gamma)
    ahead = (valid & ~terminated).sum(axis=-1)
    return NStep(total, discount, np.take_along_axis(path, ahead[..., None], -1)[..., 0], ahead)


def steps_before(ring: Ring, rows: Array, count: int) -> tuple[Array, Array]:
    """The rows of the `count` steps that led to each row, oldest first, and which of them exist."""
    path = ring.history(rows, count + 1)
    linked = (path[..., :-1] < path[..., 1:]) & (path[..., :-1] >= ring.oldest)
    # Beyond a row that was overwritten, the links are another episode's.
    valid = np.logical_and.accumulate(linked[..., ::-1], axis=-1)[..., ::-1]
    return np.where(valid, path[..., :-1], rows[..., None]), valid


def later_values(ring: Ring, column: Array, rows: Array, count: int) -> Array:
    """`column` at the `count` rows after each. An episode's last row is repeated."""
    path = np.empty((count, *rows.shape), np.int64)
    # NumPy wraps an index by subtracting again and again, so it must not be many laps long.
    laps = ring.oldest - ring.oldest % ring.capacity
    for step in path:
        rows = ring.next.take(rows - laps if laps else rows, out=step, mode="wrap")
    values: Array = np.moveaxis(column.take(path - laps, mode="wrap"), 0, -1)
    return values


def link_steps(ring: Ring, rows: Array) -> Array:
    """For each step in `rows`, the position in `rows` of its episode's next step, or -1."""
    if not len(rows):
        return rows
    order = np.argsort(rows)
    successors = ring.next[rows % ring.capacity]
    found = order[np.minimum(np.searchsorted(rows, successors, sorter=order), len(rows) - 1)]
    return np.where(rows[found] == successors, found, -1)


def episode_order(rows: Array, following: Array) -> Array:
    """The order that lays steps out episode by episode, oldest episode first."""
    first = np.arange(len(rows))
    first[following[following >= 0]] = np.flatnonzero(following >= 0)
    # Each pass doubles the distance that a step sees back.
    while not np.array_equal(further := first[first], first):
        first = further
    return np.lexsort((rows, rows[first]))
