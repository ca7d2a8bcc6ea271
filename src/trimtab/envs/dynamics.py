"""Environments as pure array functions, which run under NumPy and JAX alike."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from trimtab.errors import ContractError

Array = Any
"""An array of any library that has `__array_namespace__`, a JAX tracer included."""


class Dynamics(NamedTuple):
    """An environment without its step limit. Each function takes any leading axes."""

    state_size: int
    reset: Callable[[Array], Array]
    """`state_size` draws from U[0, 1), on the last axis, to a first state."""
    step: Callable[[Array, Array], tuple[Array, Array, Array]]
    """A state and an action to the next state, the reward and `terminated`."""
    observe: Callable[[Array], Array]
    """A state to its float32 observation."""


class Floats:
    """The array functions that the equations use, for Python floats.

    With it one environment runs the same equations as a batch, without NumPy's cost per call.
    """

    sin = staticmethod(math.sin)
    cos = staticmethod(math.cos)

    @staticmethod
    def clip(value: float, low: float, high: float) -> float:
        return low if value < low else high if value > high else value


def check_size(array: Array, size: int, name: str) -> None:
    if array.shape[-1:] != (size,):
        raise ContractError(f"{name}: expected shape (..., {size}), got {array.shape}.")


def components(array: Array, size: int, name: str) -> list[Array]:
    """The `size` numbers on the last axis, each with the leading shape."""
    check_size(array, size, name)
    return [array[..., index] for index in range(size)]


def action_for(state: Array, action: Array, shape: tuple[int, ...]) -> Array:
    """`action` in the state's dtype, checked so that nothing broadcasts."""
    action = state.__array_namespace__().asarray(action, dtype=state.dtype)
    expected = (*state.shape[:-1], *shape)
    if action.shape != expected:
        raise ContractError(
            f"action: expected shape {expected} for states of shape {state.shape}, "
            f"got {action.shape}."
        )
    return action
