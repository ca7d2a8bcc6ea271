"""The range of each real entry of the observations that an agent has learned from."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from trimtab.spaces.notation import at_text, first_index
from trimtab.spaces.problem import Problem
from trimtab.spaces.reader import Reading
from trimtab.spaces.spec import Array, Leaves, Spec
from trimtab.spaces.wide import extremes, is_wide

_MARGIN = 0.5
"""A value is unfamiliar if it lies further outside the range than this share of its width."""
_ROUNDING = 1e-6


class Ranges(NamedTuple):
    """By the position of a leaf, its lowest values and then its highest. Never changed in place."""

    by_leaf: Mapping[int, Array]

    @classmethod
    def empty(cls, problem: Problem) -> Self:
        """For what a policy sees. A pixel that was always dark says nothing when it lights up."""
        outer = problem.outer
        left_out = {*outer.images, *outer.counted_by}
        leaves = {
            i: outer.observation.leaves[i] for i in outer.normalized(True) if i not in left_out
        }
        return cls(
            {
                position: np.multiply.outer([np.inf, -np.inf], np.ones(leaf.shape))
                for position, leaf in leaves.items()
                if position in outer.actor_inputs and leaf.kind == "box" and leaf.size
            }
        )

    def including(self, values: Mapping[int, Array]) -> "Ranges":
        """`values` have a leading axis that is not empty."""
        by_leaf = dict(self.by_leaf)
        for position, batch in values.items():
            low, high = by_leaf[position]
            if is_wide(batch, low.size):
                batch = extremes(batch, low.size).reshape(-1, *low.shape)
            ends = np.minimum(low, batch.min(axis=0)), np.maximum(high, batch.max(axis=0))
            by_leaf[position] = np.array(ends, np.float64)
        return Ranges(by_leaf)

    def joined(self, others: Iterable["Ranges"]) -> "Ranges":
        ranges = self
        for other in others:
            ranges = ranges.including(other.known())
        return ranges

    def known(self) -> dict[int, Array]:
        """Nothing until a step has been seen."""
        return {i: ends for i, ends in self.by_leaf.items() if (ends[0] <= ends[1]).all()}

    def limits(self) -> dict[int, Array]:
        """The lowest and highest values that count as familiar."""
        limits, largest = {}, np.finfo(np.float64).max
        for position, (low, high) in self.known().items():
            with np.errstate(over="ignore"):
                margin = _MARGIN * (high - low) + _ROUNDING * np.maximum(abs(low), abs(high))
                limits[position] = np.clip([low - margin, high + margin], -largest, largest)
        return limits

    def first_beyond(self, spec: Spec, reading: Reading) -> str:
        """The first value that is unfamiliar, as a message tells of it."""
        for position, (low, high) in self.limits().items():
            leaf = spec.leaves[position]
            values = np.asarray(reading.arrays[position]).reshape(reading.leading + leaf.shape)
            if (far := (values < low) | (values > high)).any():
                index = first_index(far)
                ends = self.by_leaf[position].astype(leaf.dtype)
                low, high = (end[index[len(reading.leading) :]] for end in ends)
                found = f"{spec.where(leaf)}{at_text(index)} is {values[index]!s}"
                return f"{found}, and in training it was from {low!s} to {high!s}"
        raise AssertionError("every value is familiar")

    def state(self) -> dict[str, Any]:
        return {str(position): ends for position, ends in self.by_leaf.items()}

    def restored(self, state: Mapping[str, Any]) -> "Ranges":
        """A file of the first release has none."""
        return Ranges({i: state.get(str(i), ends) for i, ends in self.by_leaf.items()})


def beyond(limits: Mapping[int, Array], obs: Leaves) -> Array:
    """For each of a flat batch, whether any of its values is beyond the `limits`."""
    flags = np.zeros(len(obs[0]), bool)
    for position, (low, high) in limits.items():
        values = np.asarray(obs[position])
        flags |= ((values < low) | (values > high)).any(axis=tuple(range(1, values.ndim)))
    return flags
