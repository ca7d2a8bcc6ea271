"""Between a ring of what the plant was given, and one of what a learner chose. See `Actuator`."""

import numpy as np

from trimtab.data.ring import Ring
from trimtab.data.store import Store
from trimtab.spaces.actuator import Actuator, at_rest
from trimtab.spaces.problem import Problem


def as_chosen(ring: Ring, problem: Problem) -> Ring:
    """A log as the learner of `problem` would have stored it."""
    if (actuator := problem.actuator) is None:
        return ring
    steps = ring.completed() % ring.capacity
    previous = at_rest(actuator.outer.action, ring.capacity)
    for column, actions in zip(previous, ring.actions, strict=True):
        column[ring.next[steps] % ring.capacity] = actions[steps]
    choices = actuator.choice([*ring.observations, *previous], ring.actions)
    return ring.recast(problem.observation, problem.action, previous, choices)


class AppliedStore(Store):
    """An agent's store as its user knows it: with the actions that the plant was given."""

    def __init__(self, source: Ring, actuator: Actuator) -> None:
        self._source, self._actuator, self._as_of = source, actuator, (-1, -1)
        self._inferred = ()

    @property
    def _ring(self) -> Ring:  # type: ignore[override]
        source, outer = self._source, self._actuator.outer
        if self._as_of != (source.head, source.layout):
            # The action of a step is the previous action of its successor.
            successors = source.next[: source.head] % source.capacity
            actions = outer.action.zeros(source.capacity)
            for column, position in zip(actions, self._actuator.previous, strict=True):
                column[: source.head] = np.take(source.observations[position], successors, axis=0)
            self._view = source.recast(outer.observation, outer.action, [], actions)
            self._as_of, self._starts = (source.head, source.layout), {}
        return self._view
