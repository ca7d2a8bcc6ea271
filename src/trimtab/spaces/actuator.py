"""From what a learner chooses to what the plant is given, under `baseline` and `max_change`.

The learner works on a problem of its own. Each real entry of its action is a *choice* from -1 to 1,
and its observation ends with the previous action. Whatever an `Actuator` does with a choice is then
a part of the plant, so no algorithm needs to know of it.

With a baseline, a choice is a correction. Without one, it is a place in the span that the actuator
can reach in this step. docs/limits.md says why.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple

from trimtab.errors import ConfigError
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaf, Leaves, Spec, children

PREVIOUS = "<previous action>"
"""Where the previous action's leaves lie in the learner's observation."""
USUAL_RESIDUAL_SCALE = 0.3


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


class Actuator:
    """`obs` is always the learner's: the newest frames, with any leading axes."""

    def __init__(
        self,
        outer: Problem,
        baseline: str | None,
        residual_scale: float | None,
        max_change: Any,
    ) -> None:
        self.outer, leaves = outer, outer.action.leaves
        self.baseline = () if baseline is None else _find_baseline(outer, baseline)
        """For each leaf of the action, the position of the controller's in the observation."""
        self.residual_scale = residual_scale or USUAL_RESIDUAL_SCALE
        self.limits_change = max_change is not None
        first = len(outer.observation.leaves)
        self.previous = tuple(range(first, first + len(leaves)))
        changes = list(_max_changes(outer, max_change)) if self.limits_change else None
        self.travels = [
            self._travel(leaf, changes and changes[place]) for place, leaf in enumerate(leaves)
        ]
        """None for a discrete leaf, which is left as it was chosen."""

    def _travel(self, leaf: Leaf, max_change: Any) -> Travel | None:
        if leaf.discrete:
            return None
        kind = np.finfo(leaf.dtype)
        low, high = (np.clip(x, kind.min, kind.max).astype(float) for x in (leaf.low, leaf.high))
        correction = self.residual_scale * (high - low) / 2 if self.baseline else None
        return Travel(low, high, correction, max_change, 2 * float(kind.eps))

    def learners_problem(self) -> Problem:
        outer, inner = self.outer, copy.copy(self.outer)
        inner.actuator, inner.observation = self, copy.copy(outer.observation)
        inner.observation.leaves += tuple(
            replace(leaf, path=(PREVIOUS, *leaf.path)) for leaf in outer.action.leaves
        )
        inner.action = Spec(_choices(outer.action.space), "action")
        inner.code = ActionCode(inner.action)
        if self.limits_change:
            inner.actor_inputs += self.previous
            inner.critic_inputs += self.previous
        return inner

    def action(self, obs: Leaves, choice: Leaves, unfamiliar: Array | None = None) -> Leaves:
        """What the plant is given. A baseline gets no correction where `obs` is `unfamiliar`."""
        action = []
        for place, (travel, chosen) in enumerate(zip(self.travels, choice, strict=True)):
            if travel is not None:
                centre, radius = self._scale(place, travel, obs)
                if self.baseline and unfamiliar is not None:
                    chosen = np.where(unfamiliar, 0, chosen.T).T
                value = np.clip(centre + radius * chosen, *travel.span(obs[self.previous[place]]))
                chosen = value.astype(self.outer.action.leaves[place].dtype)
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


def with_rest(problem: Problem, obs: Leaves) -> Leaves:
    """A flat batch of the caller's observations as the learner has them at an episode's start."""
    return [*obs, *at_rest(problem.outer.action, len(obs[0]))] if problem.actuator else obs


def _is_real(leaf: Leaf) -> bool:
    return leaf.kind == "box" and leaf.dtype.kind == "f"


def _choices(space: Any) -> Space[Any]:
    if (members := children(space)) is None:
        return Box(-1, 1, space.shape) if isinstance(space, Box) else space
    inner = [(key, _choices(member)) for key, member in members]
    return Dict(inner) if isinstance(space, Dict) else Tuple([member for _, member in inner])


def _find_baseline(problem: Problem, name: str) -> tuple[int, ...]:
    observation, action = problem.observation, problem.action
    positions = problem.select(name, "baseline")
    given = [observation.leaves[position] for position in positions]
    inner = [leaf.name.removeprefix(name).removeprefix("/") for leaf in given]
    if not all(map(_is_real, action.leaves)):
        reason = (
            f"a correction needs actions that are real numbers, and these are {action.space}. "
            "To start from a controller that makes discrete choices, imitate its log."
        )
    elif where := problem.code.first_unbounded():
        reason = f"a correction is a share of the action's range, and {where} has no two bounds."
    elif problem.critic_only.intersection(positions):
        reason = "the policy needs the controller's action, so it cannot be critic-only."
    elif inner != [leaf.name for leaf in action.leaves] or not all(
        ours.kind == "box" and ours.shape == theirs.shape
        for ours, theirs in zip(given, action.leaves, strict=True)
    ):
        found = ", ".join(f"{observation.where(leaf)} is {leaf.space}" for leaf in given)
        reason = f"it must have the form of the action, {action.space}, and {found}."
    else:
        return tuple(positions)
    raise ConfigError(reason, ("baseline",))


def _max_changes(problem: Problem, given: Any) -> Iterator[Array | None]:
    """For each leaf of the action."""
    spec = problem.action
    reals = [leaf for leaf in spec.leaves if not leaf.discrete]
    if not reals or not all(map(_is_real, reals)) or problem.code.ownerships:
        raise ConfigError(
            f"it limits a Box of real numbers, alone or in a Dict or Tuple; got {spec.space}.",
            ("max_change",),
        )
    by_leaf = _by_leaf(spec, reals, given)
    for leaf in spec.leaves:
        if leaf.discrete:
            yield None
            continue
        limit = np.asarray(by_leaf[leaf], np.float64)
        if limit.shape not in ((), leaf.shape, (leaf.size,)):
            reason = f"expected one number, or shape {leaf.shape} as {spec.where(leaf)} has"
            raise ConfigError(f"{reason}; got shape {limit.shape}.", ("max_change",))
        limit = np.resize(limit, leaf.shape)
        if (limit < 8 * np.finfo(leaf.dtype).eps * np.abs(nearest_zero(leaf))).any():
            reason = f"{spec.where(leaf)} is {leaf.dtype}, which cannot make so small a move."
            raise ConfigError(reason, ("max_change",))
        yield limit


def _by_leaf(spec: Spec, reals: Sequence[Leaf], given: Any) -> dict[Leaf, Any]:
    if not isinstance(given, dict):
        if len(reals) == 1 or not np.ndim(given):
            return dict.fromkeys(reals, given)
        reason = f"give one number, or a dict with the keys {[leaf.name for leaf in reals]}."
        raise ConfigError(f"the action has several leaves, so {reason}", ("max_change",))
    found: dict[Leaf, Any] = {}
    # The shortest paths come first, so that a leaf's own limit overrules its branch's.
    for name in sorted(given, key=len):
        try:
            under = [spec.leaves[position] for position in spec.select(name)]
        except ConfigError as error:
            raise error.under("max_change") from None
        if all(leaf.discrete for leaf in under):
            raise ConfigError("a discrete action has no size of change.", ("max_change", name))
        found |= dict.fromkeys(under, given[name])
    if missing := [leaf for leaf in reals if leaf not in found]:
        reason = f"{spec.where(missing[0])} has none. To leave it free, give its whole range."
        raise ConfigError(reason, ("max_change",))
    return found
