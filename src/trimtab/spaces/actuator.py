"""From what a learner chooses to what the plant is given, under `baseline` and `max_change`.

The learner works on a problem of its own. Each real entry of its action is a *choice* from -1 to 1,
and its observation ends with the previous action. Whatever an `Actuator` does with a choice is then
a part of the plant, so no algorithm needs to know of it.

With a baseline, a choice is a correction. Without one, it is a place in the span that the actuator
can reach in this step. docs/limits.md says why.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trimtab.spaces.spec import Array, Leaf, Leaves, Spec


class Travel(NamedTuple):
    """How one real leaf of the action may move. Each array is float64, in the leaf's shape."""

    low: Array
    high: Array
    correction: Array | None
    max_change: Array | None
    rounding: float
    """A step is cut by this share of the value, so that rounding never takes it past the limit."""

    def span(self, previous: Array) -> tuple[Array, Array]:
        """The lowest and the highest value that it can reach next."""
        if self.max_change is None:
            return self.low, self.high
        previous = np.clip(previous.astype(np.float64), self.low, self.high)
        step = np.maximum(self.max_change - self.rounding * (np.abs(previous) + self.max_change), 0)
        return np.maximum(previous - step, self.low), np.minimum(previous + step, self.high)


class Actuator(NamedTuple):
    """`obs` is always the learner's: the newest frames, with any leading axes.

    Attributes:
        travels: For each leaf of the action. None for a discrete one, which stays as it was chosen.
        baseline, previous: For each, the position in `obs` of the controller's, and the last one's.
    """

    spec: Spec
    travels: Sequence[Travel | None]
    baseline: Sequence[int]
    previous: Sequence[int]
    residual_scale: float
    limits_change: bool

    def action(self, obs: Leaves, choice: Leaves, unfamiliar: Array | None = None) -> Leaves:
        """What the plant is given. A baseline gets no correction where `obs` is `unfamiliar`."""
        action = []
        for place, (travel, chosen) in enumerate(zip(self.travels, choice, strict=True)):
            if travel is not None:
                centre, radius = self._scale(place, travel, obs)
                if self.baseline and unfamiliar is not None:
                    chosen = np.where(unfamiliar, 0, chosen.T).T
                value = np.clip(centre + radius * chosen, *travel.span(obs[self.previous[place]]))
                chosen = value.astype(self.spec.leaves[place].dtype)
            action.append(np.asarray(chosen))
        return action

    def choice(self, obs: Leaves, action: Leaves) -> Leaves:
        """What would have asked for `action`. It is beyond ±1 if that was out of reach."""
        choice = []
        for place, (travel, done) in enumerate(zip(self.travels, action, strict=True)):
            if travel is not None:
                centre, radius = self._scale(place, travel, obs)
                done = ((done - centre) / np.where(radius > 0, radius, np.inf)).astype(np.float32)
            choice.append(done)
        return choice

    def _scale(self, place: int, travel: Travel, obs: Leaves) -> tuple[Array, Array]:
        """A choice asks for `centre + radius * choice`."""
        previous = obs[self.previous[place]]
        if travel.correction is not None:
            given = np.asarray(obs[self.baseline[place]], np.float64).reshape(previous.shape)
            return np.clip(given, travel.low, travel.high), travel.correction
        low, high = travel.span(previous)
        return (low + high) / 2, (high - low) / 2


def nearest_zero(leaf: Leaf) -> Array:
    if leaf.kind == "complex":
        return np.zeros(leaf.shape, leaf.dtype)
    return np.asarray(np.clip(0, leaf.low, leaf.high), leaf.dtype)


def at_rest(action: Spec, rows: int) -> Leaves:
    """The legal action nearest 0, which an episode starts from."""
    return [np.repeat(nearest_zero(leaf)[None], rows, axis=0) for leaf in action.leaves]
