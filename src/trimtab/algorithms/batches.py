"""The batches that losses are given."""

from typing import NamedTuple

from jax import Array

from trimtab.nets.inputs import Observation
from trimtab.nets.network import Memory


class Future(NamedTuple):
    """The steps from a replayed one on, `[batch, lookahead]`: `action[:, k]` leads to `obs[:, k]`.

    `valid` is false from the episode's end on, where the rest is only filling. The final
    observation of a truncated episode counts, and that of a terminated one does not.
    """

    obs: Observation
    action: Array
    valid: Array


class Transitions(NamedTuple):
    """Replayed steps: the target is `reward + discount * value(next_obs)`."""

    obs: Observation
    action: Array
    reward: Array
    discount: Array
    next_obs: Observation
    weight: Array
    future: Future | None = None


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
