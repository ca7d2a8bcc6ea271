"""Hindsight replay (Andrychowicz et al., 2017): a step is replayed as if its goal had been one
that its episode went on to achieve."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from trimtab.algorithms.base import Algorithm
from trimtab.data.ring import Ring
from trimtab.errors import ConfigError, ContractError, summary_of
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaves

GoalFunction = Callable[[Any, Any, Any], Any]
"""Of a batch of achieved goals, one of desired goals and an `info`, as in Gymnasium-Robotics."""
_FURTHEST = 100
"""A goal is at most this many steps ahead, since each step is one more look-up."""
_NEAR_THE_EDGE = 0.1
"""The share of steps that rounding may put on the other side of a tolerance."""


class GoalRule(NamedTuple):
    reward: GoalFunction
    terminated: GoalFunction | None = None


def require_goal_tolerance(algorithm: Algorithm, learner: str) -> None:
    """For a `learner` that has no `set_goal_reward`."""
    if getattr(algorithm, "hindsight", 0) and getattr(algorithm, "goal_tolerance", None) is None:
        raise ConfigError(
            f"{learner} takes no function for the reward of other goals. Set `goal_tolerance`.",
            ("algorithm", "hindsight"),
        )


def within(tolerance: float) -> GoalRule:
    """0 within this distance of the goal, and -1 elsewhere."""

    def reward(achieved: Array, desired: Array, _: Any) -> Array:
        gaps = np.subtract(achieved, desired, dtype=float)
        distances = np.sqrt(np.square(gaps).sum(axis=tuple(range(1, gaps.ndim))))
        return np.where(distances <= tolerance, 0.0, -1.0)

    return GoalRule(reward)


class Relabelled(NamedTuple):
    """For the samples that are `chosen`, in their order."""

    chosen: Array
    goals: Array
    reward: Array
    terminated: Array
    successors: Array


def hindsight_for(settings: Any, problem: Problem) -> "Hindsight | None":
    if not settings.hindsight:
        if settings.goal_tolerance is not None:
            raise ConfigError(
                "it has no effect without `hindsight`.", ("algorithm", "goal_tolerance")
            )
        return None
    around = settings.lookahead or settings.steps_before or settings.errors_after
    if problem.goals is None:
        reason = "it needs the leaves achieved_goal and desired_goal, of one shape."
    elif settings.n_step > 1 or settings.sequence or around:
        reason = (
            "it replays single steps, so not with `n_step`, `memory`, `spr_weight` or NSAC's "
            "`recall` and `longest_delay`."
        )
    elif problem.corrects or problem.limits_cost or problem.shared & {*problem.goals}:
        reason = "a `baseline`, a cost or a `shared` goal would not follow the new goal."
    else:
        return Hindsight(problem, settings.hindsight, settings.goal_tolerance)
    raise ConfigError(reason, ("algorithm", "hindsight"))


class Hindsight:
    """`rule` is None until the caller has given one. It is code, so no checkpoint holds it."""

    def __init__(self, problem: Problem, share: float, tolerance: float | None) -> None:
        assert problem.goals is not None
        (self._achieved, self._desired), self._share = problem.goals, share
        self.rule = None if tolerance is None else within(tolerance)

    def ready_rule(self) -> GoalRule:
        if self.rule is None:
            raise ContractError(
                "hindsight needs the reward for other goals. Call "
                "agent.set_goal_reward(env.unwrapped.compute_reward), or set `goal_tolerance`."
            )
        return self.rule

    def relabel(self, ring: Ring, rows: Array, rng: np.random.Generator) -> Relabelled:
        rule, chosen = self.ready_rule(), rng.random(rows.shape) < self._share
        slots = rows[chosen] % ring.capacity
        successors = ring.next[slots]
        frames = ring.observations[self._achieved]
        achieved, goals = ring.gather(
            [frames], np.stack([successors, _later(ring, successors, rng)])
        )[0]
        desired = np.asarray(ring.observations[self._desired].take(slots, axis=0))
        goals = goals.astype(desired.dtype)
        # The rule is also asked about the real goals, and about what each step achieved.
        given = (
            np.concatenate([achieved] * 3),
            np.concatenate([goals, desired, achieved.astype(desired.dtype)]),
        )
        reward, real, best = _asked(rule.reward, *given).astype(float).reshape(3, -1)
        _check(real, ring.reward[slots])
        if rule.terminated is None:  # An end that did not come from reaching the goal stands.
            terminated = ring.terminated[slots] & (real != best)
        else:
            now, before, _ = _asked(rule.terminated, *given).astype(bool).reshape(3, -1)
            terminated = now | (ring.terminated[slots] & ~before)
        return Relabelled(chosen, goals, reward, terminated, successors)

    def with_goals(self, stacks: Leaves, relabelled: Relabelled) -> Leaves:
        stacks[self._desired][relabelled.chosen] = relabelled.goals[:, None]
        return stacks


def _later(ring: Ring, rows: Array, rng: np.random.Generator) -> Array:
    """For each row, itself or a later one of its episode, all as likely."""
    path = [rows]
    while len(path) < _FURTHEST:
        following = ring.next[path[-1] % ring.capacity]
        if following.tobytes() == path[-1].tobytes():  # An episode's last row leads to itself.
            break
        path.append(following)
    table = np.array(path)
    lengths = 1 + (table[1:] != table[:-1]).sum(axis=0)
    later: Array = table[rng.integers(lengths), np.arange(len(rows))]
    return later


def _asked(function: GoalFunction, achieved: Array, desired: Array) -> Array:
    """For the whole batch, or one goal at a time if the function takes no batch."""
    try:
        answers = np.asarray(function(achieved, desired, np.full(len(achieved), {})))
    except Exception:
        answers = None
    try:
        if answers is None or answers.shape != (len(achieved),):
            pairs = zip(achieved, desired, strict=True)
            answers = np.array([function(*pair, {}) for pair in pairs]).reshape(len(achieved))
        if not np.isfinite(answers).all():
            raise ValueError("it gave a value that is not finite")
    except Exception as error:
        reason = f"It gets two goals and an empty `info`, and failed: {summary_of(error)}"
        raise ContractError(f"hindsight cannot use {function!r:.80}. {reason}") from error
    return answers


def _check(computed: Array, stored: Array) -> None:
    wrong = np.abs(computed - stored) > 1e-3 * (np.abs(stored) + np.abs(stored).max(initial=0))
    if np.count_nonzero(wrong) > 1 + _NEAR_THE_EDGE * len(wrong):
        raise ContractError(
            f"hindsight: a step earned {stored[wrong][0]:g}, and the goals' reward gives "
            f"{computed[wrong][0]:g} for it. The reward must follow from the two goals alone."
        )
