"""What a network-based algorithm supplies: its networks, and pure functions of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from trimtab.algorithms.base import Mode
from trimtab.errors import ContractError
from trimtab.maths.random import Random
from trimtab.nets.inputs import Observation

Nets = Mapping[str, Any]
"""Modules by the names of their parts."""


class Context(NamedTuple):
    now: Mapping[str, Array]
    """The current value of each scheduled setting."""
    random: Random
    targets: Nets
    averages: Nets = MappingProxyType({})


class Part(NamedTuple):
    """Weights with an optimiser of their own."""

    module: Any
    rate: str = "learning_rate"
    """The scheduled setting that is its learning rate."""
    acts: bool = False
    """Whether a deployed policy needs it."""
    tau: float | None = None
    """If set, it has a target copy, which moves this share of the way to it..."""
    target_every: int = 1
    """...once in this many gradient steps."""
    average: float | None = None
    """If set, it has a second slow copy, which moves this share of the way at every step."""


class Loss(NamedTuple):
    """Every array has the shape of the batch's `weight`. The caller averages."""

    value: Array
    metrics: Mapping[str, Array]
    error: Array | None = None
    """The size of the TD error, for prioritised replay."""


class Objective(NamedTuple):
    """A loss, which is differentiated in `parts` alone, once in `every` gradient steps."""

    parts: tuple[str, ...]
    loss: Callable[[Nets, Any, Context], Loss]
    every: int = 1


class Choice(NamedTuple):
    code: Array
    """The action: see `ActionCode`."""
    carry: Array
    """The stream's state for its next step: memory, or correlated noise."""
    notes: Array | None = None
    """Stored with the step, and back in the batch."""


class Learner(ABC):
    """Every function takes a flat batch. `carry` starts each episode as zeros."""

    parts: dict[str, Part]
    objectives: tuple[Objective, ...]
    carry_size = 0
    notes_size = 0

    @abstractmethod
    def act(
        self, nets: Nets, obs: Observation, carry: Array, mode: Mode, context: Context
    ) -> Choice:
        """Only `explore` gets the parts that a deployed policy lacks."""

    @abstractmethod
    def value(self, nets: Nets, obs: Observation, carry: Array) -> tuple[Array, Array]:
        """V(s), or Q of the greedy action, and the new carry."""

    def q_value(
        self, nets: Nets, obs: Observation, carry: Array, action: Array
    ) -> tuple[Array, Array]:
        """Q(s, a), and the new carry."""
        raise ContractError("this algorithm learns V(s), not Q(s, a). Call value(obs) alone.")

    def action_values(self, nets: Nets, obs: Observation, carry: Array) -> tuple[Array, Array]:
        """Q of each discrete choice, and the new carry."""
        raise ContractError("this algorithm has no Q-value for each discrete choice. Use value().")


def with_warm_up(code: Array, mode: Mode, context: Context) -> Array:
    """Continuous actions are uniform until learning starts."""
    if mode != "explore":
        return code
    return jnp.where(context.now["warm_up"] > 0, 2 * context.random.uniform(code.shape) - 1, code)
