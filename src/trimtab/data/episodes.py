"""A ring's steps, an episode at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from trimtab.data.pool import Runs
from trimtab.data.ring import Ring
from trimtab.data.windows import episode_order, link_steps
from trimtab.spaces.shared import Shared
from trimtab.spaces.spec import Array


@dataclass(frozen=True, eq=False)
class Episode:
    """T steps as the environment saw them. `observations` has T + 1 entries, the others T."""

    observations: Any
    actions: Any
    rewards: Array
    terminations: Array
    truncations: Array

    def __len__(self) -> int:
        return len(self.rewards)


def steps_by_episode(ring: Ring) -> tuple[Array, Array]:
    """The rows of all steps, episode after episode, and the place of each episode's last."""
    rows = ring.completed()
    following = link_steps(ring, rows)
    order = episode_order(rows, following)
    return rows[order], np.flatnonzero(following[order] < 0)


def episodes_in(ring: Ring) -> Iterator[Episode]:
    rows, last = steps_by_episode(ring)
    columns: list[Any] = ring.observations
    held = np.arange(ring.oldest, ring.head) % ring.capacity if ring.shared else rows
    readers = [Runs(x, held).take if isinstance(x, Shared) else x.__getitem__ for x in columns]
    for steps in np.split(rows, last + 1)[:-1]:
        outcome = ring.gather([ring.reward, ring.terminated, ring.truncated], steps)
        frames = np.append(steps, ring.next[steps[-1] % ring.capacity]) % ring.capacity
        yield Episode(
            ring.observation.nest([np.asarray(read(frames)) for read in readers]),
            ring.action.nest(ring.gather(ring.actions, steps)),
            *outcome,
        )
