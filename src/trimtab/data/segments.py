"""A ring's steps as unbroken runs, split into a part to learn from and a part that is held out."""

import math

import numpy as np

from trimtab.data.episodes import steps_by_episode
from trimtab.data.ring import Ring
from trimtab.spaces.spec import Array

_HELD_PIECES = 8
"""Held-out steps come from at least this many places, even in a log of one long episode."""


class Segments:
    """Steps in episode order. A window never leaves its run, so it never mixes the two parts."""

    def __init__(self, ring: Ring, rows: Array) -> None:
        self._ring, self.rows = ring, rows
        breaks = ring.next[rows[:-1] % ring.capacity] != rows[1:]
        ends = np.append(np.flatnonzero(breaks) + 1, len(rows))
        self.remaining: Array = np.repeat(ends, np.diff(ends, prepend=0)) - np.arange(len(rows))
        """How many steps its run has from each step on, with that step."""

    def __len__(self) -> int:
        return len(self.rows)

    def steps(self, places: Array, length: int) -> tuple[Array, Array]:
        """The rows of `length` steps from each place, and which are real. The last one repeats."""
        ahead, remaining = np.arange(length), self.remaining[places, None]
        return self.rows[places[:, None] + np.minimum(ahead, remaining - 1)], ahead < remaining

    def after(self, places: Array, ahead: Array) -> Array:
        """The row of the observation 1 or more steps `ahead`, or else of the run's last one."""
        last = self.rows[places + np.minimum(ahead, self.remaining[places]) - 1]
        successors: Array = self._ring.next[last % self._ring.capacity]
        return successors


def usable_steps(ring: Ring, depth: int) -> Segments:
    """The steps that have `depth` frames of history and a true successor.

    That of a terminated step may be a stand-in, or a solver's blow-up.
    """
    rows, _ = steps_by_episode(ring)
    whole = ring.reach(rows, depth) >= ring.oldest
    return Segments(ring, rows[whole & ~ring.terminated[rows % ring.capacity]])


def split(
    ring: Ring, steps: Segments, share: float, rng: np.random.Generator
) -> tuple[Segments, Segments]:
    """Hold out about `share` of two steps or more: whole episodes, or pieces of long ones."""
    wanted = min(math.ceil(share * len(steps)), len(steps) - 1)
    longest = max(1, min(wanted, len(steps) - wanted) // _HELD_PIECES)
    last_of_piece = steps.remaining % longest == 1 % longest
    piece = np.cumsum(last_of_piece) - last_of_piece
    sizes = np.bincount(piece)
    order = rng.permutation(len(sizes))
    taken = np.zeros(len(sizes), bool)
    taken[order] = np.cumsum(sizes[order]) - sizes[order] < wanted
    held = taken[piece]
    return Segments(ring, steps.rows[~held]), Segments(ring, steps.rows[held])
