"""The batches as the host builds them, which `Programs` turns into those of the interface.

`Transitions` have the same form in both, but for bare leaves in place of each `Observation`.
"""

from typing import NamedTuple

from jax import Array

from trimtab.algorithms.interface import Future, Later, Past, Transitions
from trimtab.nets.inputs import Observation
from trimtab.nets.network import Memory

__all__ = ["Future", "Later", "Past", "Rollout", "Sequences", "Transitions"]


class Sequences(NamedTuple):
    """Replayed runs of steps, `[batch, time]`.

    `obs` and `memory` start `burn_in` steps before the rest and end after it. `bootstrap` is the
    position in them of each step's next observation.
    """

    obs: Observation
    memory: Memory
    action: Array
    reward: Array
    discount: Array
    bootstrap: Array
    weight: Array


class Rollout(NamedTuple):
    """On-policy steps: `[batch]`, or `[batch, time]` with memory."""

    obs: Observation
    memory: Memory
    action: Array
    notes: Array
    advantage: Array
    value: Array
    target: Array
    weight: Array
