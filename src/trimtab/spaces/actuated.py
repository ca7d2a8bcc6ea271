"""From a user's problem, `baseline` and `max_change`, to the problem that the learner works on."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from trimtab.errors import ConfigError
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.actuator import Actuator, Travel, nearest_zero
from trimtab.spaces.padded import replaced
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaf, Spec

USUAL_RESIDUAL_SCALE = 0.3
_PREVIOUS = "<previous action>"


def actuated(
    outer: Problem, baseline: str | None, residual_scale: float | None, max_change: Any
) -> Problem:
    leaves, first = outer.action.leaves, len(outer.observation.leaves)
    positions = () if baseline is None else _find_baseline(outer, baseline)
    scale = residual_scale or USUAL_RESIDUAL_SCALE
    changes = [None] * len(leaves) if max_change is None else _max_changes(outer, max_change)
    travels = [
        None if leaf.discrete else _travel(leaf, scale if positions else None, change)
        for leaf, change in zip(leaves, changes, strict=True)
    ]
    previous, limited = tuple(range(first, first + len(leaves))), max_change is not None

    inner = copy.copy(outer)
    inner.declared = outer
    inner.actuator = Actuator(outer.action, travels, positions, previous, scale, limited)
    inner.observation = copy.copy(outer.observation)
    inner.observation.leaves += tuple(replace(x, path=(_PREVIOUS, *x.path)) for x in leaves)
    inner.action = Spec(replaced(outer.action.space, _as_choice), "action")
    inner.code = ActionCode(inner.action)
    if limited:
        inner.actor_inputs += previous
        inner.critic_inputs += previous
    return inner


def _travel(leaf: Leaf, residual_scale: float | None, max_change: Array | None) -> Travel:
    kind = np.finfo(leaf.dtype)
    low, high = (np.clip(x, kind.min, kind.max).astype(float) for x in (leaf.low, leaf.high))
    bounded = ActionCode(Spec(leaf.space, "action")).bounded.reshape(leaf.shape)
    least, most = np.where(bounded, low, 0.0), np.where(bounded, high, 0.0)
    radius = (residual_scale or 1.0) * (most - least) / 2
    if max_change is not None:
        radius = np.where(bounded, radius, max_change)
    rounding = 2 * float(kind.eps)
    return Travel(low, high, (least + most) / 2, 1.0 * ~bounded, radius, max_change, rounding)


def _is_real(leaf: Leaf) -> bool:
    return leaf.kind == "box" and leaf.dtype.kind == "f"


def _as_choice(_path: str, part: Space[Any]) -> Box | None:
    return Box(-1, 1, part.shape) if isinstance(part, Box) else None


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
