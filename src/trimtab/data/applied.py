"""Between a ring of what the plant was given, and one of what a learner chose. See `Actuator`."""

from trimtab.data.ring import Ring
from trimtab.data.store import Store
from trimtab.spaces.actuator import at_rest
from trimtab.spaces.problem import Problem


def as_chosen(ring: Ring, problem: Problem) -> Ring:
    """A log as the learner of `problem` would have stored it."""
    if (actuator := problem.actuator) is None:
        return ring
    steps = ring.completed() % ring.capacity
    previous = at_rest(actuator.spec, ring.capacity)
    for column, actions in zip(previous, ring.actions, strict=True):
        column[ring.next[steps] % ring.capacity] = actions[steps]
    choices = actuator.choice([*ring.observations, *previous], ring.actions)
    return ring.recast(problem.observation, problem.action, previous, choices)


class AppliedStore(Store):
    """An agent's store as its user knows it: with the actions that the plant was given."""

    def __init__(self, source: Ring, problem: Problem) -> None:
        self._source, self._problem, self._as_of = source, problem, (-1, -1)
        self._inferred = ()

    @property
    def _ring(self) -> Ring:  # type: ignore[override]
        source, outer = self._source, self._problem.outer
        if self._as_of != (source.head, source.layout):
            # The action of a step is the previous action of its successor.
            successors = source.next[: source.head] % source.capacity
            actions = outer.action.zeros(source.capacity)
            previous = source.observations[len(outer.observation.leaves) :]
            for column, values in zip(actions, previous, strict=True):
                column[: source.head] = values[successors]
            self._view = source.recast(outer.observation, outer.action, [], actions)
            self._as_of, self._starts = (source.head, source.layout), {}
        return self._view
