"""What the functions of a user's algorithm take and return. Each array's first axis is the batch.

An action is a float32 vector: its discrete entries, counted from 0, then its continuous entries.
A continuous entry with two bounds is scaled to [-1, 1].
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from jax import Array

from trimtab.extend.networks import Observation
from trimtab.maths.random import Random


@dataclass(frozen=True)
class Context:
    """What changes from call to call.

    Attributes:
        now: The present value of each `Scheduled` setting.
        random: Its `uniform(shape)`, `normal(shape)` and `gumbel(shape)` are fresh on each draw.
        targets: The target copies of the parts that have one. Empty in `act`.
        choices: As in `Builder`.
    """

    now: Mapping[str, Array]
    random: Random
    targets: Mapping[str, Any]
    choices: tuple[int, ...]


@dataclass(frozen=True)
class Transitions:
    """Replayed steps, whose target is `reward + discount * value(next_obs)`.

    Attributes:
        reward: The discounted sum over up to `n_step` steps.
        discount: γ to the power of those steps, or 0 if the episode terminated or
            `next_obs` has no legal action.
        weight: Each sample's share in the mean loss, up to a common factor. Padding has 0.
    """

    obs: Observation
    action: Array
    reward: Array
    discount: Array
    next_obs: Observation
    weight: Array


@dataclass(frozen=True)
class Rollout:
    """A minibatch of the latest rollout.

    Attributes:
        action, log_probability: As `act` returned them, before any clipping to the bounds.
        advantage: By generalised advantage estimation.
        value: V(obs) when the rollout ended.
        target: The λ-return, which V should move towards.
        weight: As in `Transitions`.
    """

    obs: Observation
    action: Array
    log_probability: Array
    advantage: Array
    value: Array
    target: Array
    weight: Array


@dataclass(frozen=True)
class Loss:
    """One number for each sample, in every array. Trimtab takes the means.

    Attributes:
        value: What is minimised.
        metrics: Reported by `Agent.update`, beside `value` as "loss".
        error: The TD error, which `prioritized` replay needs.
    """

    value: Array
    _: KW_ONLY
    metrics: Mapping[str, Array] = field(default_factory=dict)
    error: Array | None = None
