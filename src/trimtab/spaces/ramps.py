"""An actuator's way from one action to the next, for the solver's steps in between."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, Literal

import numpy as np

from trimtab.errors import ContractError, suggest
from trimtab.spaces.spec import Leaves, Spec

RampShape = Literal["linear", "smooth", "cosine"]


def _smooth(share: float) -> float:
    """g(x) / (g(x) + g(1 - x)) with g(x) = exp(-1/x). Every derivative is 0 at both ends."""
    return (1 + math.tanh((1 / (1 - share) - 1 / share) / 2)) / 2 if 0 < share < 1 else share


_SHAPES: dict[str, Callable[[float], float]] = {
    "linear": float,
    "smooth": _smooth,
    "cosine": lambda share: (1 - math.cos(math.pi * share)) / 2,
}
# A sum of a solver's time steps may miss the end of the interval by its rounding.
_SLACK = 1e-6


def ramp_weight(share: Any, shape: Any) -> float:
    """How much of the move has been made at `share` of the interval."""
    if not isinstance(shape, str) or shape not in _SHAPES:
        raise ContractError(f"shape: there is no ramp {shape!r}. {suggest(str(shape), _SHAPES)}")
    share = share.item() if isinstance(share, np.ndarray) and not share.ndim else share
    if not isinstance(share, Real) or not -_SLACK <= float(share) <= 1 + _SLACK:
        raise ContractError(f"share: expected one number from 0 to 1, got {share!r:.80}.")
    return _SHAPES[shape](min(max(float(share), 0.0), 1.0))


def ramped(spec: Spec, previous: Leaves, present: Leaves, weight: float) -> Leaves:
    """Whole numbers and discrete choices have no way between, so they change at once."""
    values = []
    for leaf, before, after in zip(spec.leaves, previous, present, strict=True):
        value = after
        if leaf.dtype.kind in "fc" and weight < 1:
            start = before.astype(np.result_type(leaf.dtype, np.float64))
            value = start + weight * (after - start)
        values.append(value.astype(leaf.dtype))
    return values
