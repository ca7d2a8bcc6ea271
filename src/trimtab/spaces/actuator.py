"""From what a learner chooses to what the plant is given, under `baseline` and `max_change`.

The learner works on a problem of its own. Each real entry of its action is a *choice* from -1 to 1,
and its observation ends with the previous action. Whatever an `Actuator` does with a choice is then
a part of the plant, so no algorithm needs to know of it.

A choice asks for an action, and the actuator goes as far towards that as it can. The learner is
told of the choice, and so learns that asking for more than is within reach changes nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trimtab.spaces.spec import Array, Leaf, Leaves, Spec


class Travel(NamedTuple):
    """How one real leaf of the action may move. Each array is float64, in the leaf's shape.

    A choice asks for `origin + radius * choice`. The origin is the baseline's action if there is
    one, or else `centre + follows * previous`. Only an entry without two bounds follows.
    """

    low: Array
    high: Array
    centre: Array
    follows: Array
    radius: Array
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
                if self.baseline and unfamiliar is not None:
                    chosen = np.where(unfamiliar, 0, chosen.T).T
                wanted = self._origin(place, travel, obs) + travel.radius * chosen
                value = np.clip(wanted, *travel.span(obs[self.previous[place]]))
                chosen = value.astype(self.spec.leaves[place].dtype)
            action.append(np.asarray(chosen))
        return action

    def choice(self, obs: Leaves, action: Leaves) -> Leaves:
        """What would have asked for `action`. It is beyond ±1 if no choice could have."""
        choice = []
        for place, (travel, done) in enumerate(zip(self.travels, action, strict=True)):
            if travel is not None:
                radius = np.where(travel.radius > 0, travel.radius, np.inf)
                done = ((done - self._origin(place, travel, obs)) / radius).astype(np.float32)
            choice.append(done)
        return choice

    def _origin(self, place: int, travel: Travel, obs: Leaves) -> Array:
        given = np.asarray(obs[(self.baseline or self.previous)[place]], np.float64)
        given = np.clip(given, travel.low, travel.high)
        return given if self.baseline else travel.centre + travel.follows * given


def nearest_zero(leaf: Leaf) -> Array:
    if leaf.kind == "complex":
        return np.zeros(leaf.shape, leaf.dtype)
    return np.asarray(np.clip(0, leaf.low, leaf.high), leaf.dtype)


def at_rest(action: Spec, rows: int) -> Leaves:
    """The legal action nearest 0, which an episode starts from."""
    return [np.repeat(nearest_zero(leaf)[None], rows, axis=0) for leaf in action.leaves]
