"""Tests whether a store pairs each observation with the action that was chosen on seeing it.

For each shift, a regression predicts that row's action from what is known anyway, and again with
the change in observation added. The shift's score is the share of the held-out error that the
change removes. What counts as known is chosen so that, in aligned data from a Markov policy and
environment, only shift 0 has anything to gain. docs/logged-data.md has the rules and limits.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from trimtab.data.regression import FEWEST_STEPS, MOST_STEPS, REACH, SHIFTS, Fits, features, is_sure
from trimtab.data.reward_audit import reward_shift
from trimtab.data.ring import Ring
from trimtab.data.store import Store, ring_of
from trimtab.errors import ContractError
from trimtab.spaces.spec import Array

_OBSERVATION_WIDTH, _ACTION_WIDTH = 96, 32
# The share of the actions' variance that must be left by their own row's observation, by that of
# a row nearby, and by everything known. Nearby ones show the actions' effects, so they leave less.
_LEFT_BY_OWN, _LEFT_BY_NEARBY, _LEFT_BY_KNOWN = 0.3, 0.15, 0.02


class _Bar(NamedTuple):
    """What a score must reach: in itself, and as a multiple of every other."""

    least: float
    lead: float


_TO_PASS, _TO_ACCUSE = _Bar(0.05, 2), _Bar(0.2, 8)


@dataclass(frozen=True)
class Audit:
    """What `audit` found.

    Attributes:
        action_shift: 0 if aligned, +1 if row t holds the action of step t + 1, -1 if that of step
            t - 1, and so on. None if the data cannot tell.
        reason: The finding in words.
        scores: For each shift, how well it explains the change in observation, from about 0 to 1.
            Empty if the audit stopped before that.
        reward_shift: As `action_shift`, for the rewards. -1 means that they are one row late.
    """

    action_shift: int | None
    reason: str
    scores: dict[int, float] = field(default_factory=dict)
    reward_shift: int | None = None

    def __str__(self) -> str:
        return self.reason


def audit(store: Store) -> Audit:
    """Find by how many rows, from -2 to +2, a store's actions and its rewards are out of step."""
    if not isinstance(store, Store):
        raise ContractError(
            f"audit: expected a tt.Store, got {type(store).__name__}. "
            "Pass agent.store, or open a file with tt.Store.load."
        )
    ring = ring_of(store)
    actions = _audit_actions(ring, np.random.default_rng(0))
    shift = reward_shift(ring, np.random.default_rng(0))
    if not shift:
        verdict = (
            "follow from their own steps" if shift == 0 else "do not show which step is theirs"
        )
        return replace(actions, reason=f"{actions} The rewards {verdict}.", reward_shift=shift)
    rewards = (
        f"rewards shifted by {shift:+}: row t seems to hold the reward of step t{shift:+}. Either "
        f"the log has them {'late' if shift < 0 else 'early'}, or the environment pays them so."
    )
    reason = f"{actions} Also, {rewards}" if actions.action_shift else rewards
    return replace(actions, reason=reason, reward_shift=shift)


def _audit_actions(ring: Ring, rng: np.random.Generator) -> Audit:
    windows = _windows(ring, rng)
    if (count := len(windows)) < FEWEST_STEPS:
        return _undecided(
            f"it takes {FEWEST_STEPS} steps that have {REACH} more on each side in their "
            f"episode, and there are {count}"
        )
    slots = windows.T % ring.capacity
    seen = features(ring.observation, ring.observations, slots, min(_OBSERVATION_WIDTH, count // 8))
    done = features(ring.action, ring.actions, slots, _ACTION_WIDTH)
    for name, values in (("action", done), ("observation", seen)):
        if not values.shape[-1]:
            return _undecided(f"the {name} never changes")
    fits = Fits(count, rng)
    if _follows_from_observation(fits, seen, done[REACH]):
        return _undecided(
            "the actions hardly vary given the observation, as with a deterministic policy, so "
            "cause and effect look alike. Add steps with random actions, and leave out any part "
            "of the observation that holds the last action"
        )
    return _verdict({shift: _score(fits, seen, done, shift) for shift in SHIFTS})


def _windows(ring: Ring, rng: np.random.Generator) -> Array:
    """The rows of runs of five steps in one episode, oldest run first."""
    rows = ring.completed()
    if len(rows) > 20 * MOST_STEPS:
        rows = rng.choice(rows, 20 * MOST_STEPS, replace=False)
    paths = ring.future(np.sort(rows), 2 * REACH + 1)
    paths = paths[paths[:, -1] != paths[:, -2], :-1]
    kept: Array = paths[np.sort(rng.permutation(len(paths))[:MOST_STEPS])]
    return kept


def _follows_from_observation(fits: Fits, seen: Array, action: Array) -> bool:
    """A deterministic policy's action follows from one observation, whichever row that is in."""
    variance = fits.spread(action)
    for place, obs in enumerate(seen):
        left = min(fits.errors([fits.bent(obs)], action).mean(), fits.neighbour_error(obs, action))
        if left <= variance * (_LEFT_BY_OWN if place == REACH else _LEFT_BY_NEARBY):
            return True
    return False


def _score(fits: Fits, seen: Array, done: Array, shift: int) -> tuple[float, bool]:
    """The share of the error that the middle step's change removes, and if that is beyond doubt."""
    place = REACH - shift
    before, after = seen[REACH], seen[REACH + 1]
    # A later action may have been chosen on seeing `after`, so that alone must earn it nothing.
    # Nor may a sticky policy's action earn anything by being like its neighbours. But later
    # actions can give the change away, and must not take the aligned action's credit.
    others = [done[row] for row in range(len(done) if shift < 0 else REACH + 1) if row != place]
    known = [fits.bent(after if shift < 0 else before), *others]
    without = fits.errors(known, done[place])
    if without.mean() <= _LEFT_BY_KNOWN * fits.spread(done[place]) or not without.any():
        return 0.0, False
    saved = without - fits.errors([*known, after - before], done[place])
    return float(saved.mean() / without.mean()), is_sure(saved)


def _verdict(results: dict[int, tuple[float, bool]]) -> Audit:
    scores = {shift: score for shift, (score, _) in results.items()}
    best, second, *_ = sorted(scores, key=scores.__getitem__, reverse=True)
    bar = _TO_ACCUSE if best else _TO_PASS
    if scores[best] < _TO_PASS.least or not results[best][1]:
        return _undecided("no shift of the actions clearly explains the change", scores)
    # Any sure effect of the row's own action speaks for the log, however small it is.
    vouched = best != 0 and results[0][1]
    if vouched or scores[best] < bar.lead * scores[second]:
        second = 0 if vouched else second
        return _undecided(
            f"the shifts {best} and {second} both explain some of the change, as they can "
            "when the observation leaves out part of the state or the policy has memory",
            scores,
        )
    if scores[best] < bar.least:
        faint = f"only a shift of {best:+} explains any of the change, but too little to be sure"
        return _undecided(f"{faint}. Check the log's convention", scores)
    if best == 0:
        return Audit(0, "aligned: each action explains the change that follows it.", scores)
    steps = "1 step" if abs(best) == 1 else f"{abs(best)} steps"
    if best > 0:
        causes = (
            'Either the log is misaligned, as when an "action_follows" log is read as '
            f'"action_precedes", or there is an actuator delay of {steps}.'
        )
    else:
        causes = (
            'Either the log is misaligned, as when an "action_precedes" log is read as '
            '"action_follows", or it records actions after an actuator delay of '
            f"{steps} that the observations do not share."
        )
    reason = f"shifted by {best:+}: row t seems to hold the action of step t{best:+}. {causes}"
    return Audit(best, reason, scores)


def _undecided(why: str, scores: dict[int, float] | None = None) -> Audit:
    return Audit(None, f"cannot tell: {why}.", scores or {})
