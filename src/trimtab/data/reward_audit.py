"""Tests whether each reward is in the row of the step that earned it.

For each shift, a regression predicts the reward from one step nearby: its two observations, its
action and its flags. Neighbouring steps share an observation, and so may explain a reward equally
well. They share none across the end of an episode, so the rows there are evidence of their own.
"""

import numpy as np

from trimtab.data.episodes import steps_by_episode
from trimtab.data.regression import FEWEST_STEPS, MOST_STEPS, SHIFTS, Fits, features, is_sure
from trimtab.data.ring import Ring
from trimtab.spaces.spec import Array

_OBSERVATION_WIDTH, _ACTION_WIDTH = 48, 32
_LEAD, _LEAD_AT_ENDS = 1.6, 10
"""How many times smaller one step's error must be than another's: overall, or at an end."""
_FEWEST_ENDS, _MOST_ENDS = 4, 300


def reward_shift(ring: Ring, rng: np.random.Generator) -> int | None:
    """-1 if row t holds the reward of step t - 1, and so on. None if the data cannot tell."""
    rows, last = steps_by_episode(ring)
    if len(rows) < FEWEST_STEPS:
        return None
    ends = rng.permutation(last)[:_MOST_ENDS]
    sample = rng.choice(len(rows), min(len(rows), MOST_STEPS), replace=False)
    places = np.unique(np.concatenate([sample, ends, ends + 1]))
    places = places[(places + min(SHIFTS) >= 0) & (places + max(SHIFTS) < len(rows))]
    nearby = places + np.array(SHIFTS)[:, None]
    episode = dict(zip(SHIFTS, np.searchsorted(last, nearby), strict=True))
    slots = rows[nearby] % ring.capacity
    reward = ring.reward[rows[places] % ring.capacity, None]
    if not np.ptp(reward):
        return None
    reward = (reward - reward.mean()) / reward.std()
    fits = Fits(len(places), rng)
    inputs = dict(zip(SHIFTS, _describe(ring, slots, fits), strict=True))
    errors = {shift: fits.all_errors([inputs[shift]], reward) for shift in SHIFTS}

    def leads(one: int, other: int) -> bool:
        ours, theirs = errors[one][fits.held], errors[other][fits.held]
        return bool(_LEAD * ours.mean() < theirs.mean() and is_sure(theirs**0.5 - ours**0.5))

    def leads_at_ends(one: int, other: int) -> bool:
        ours, theirs = (errors[shift][episode[one] != episode[other]] for shift in (one, other))
        wins, losses = (
            np.sum(b > _LEAD_AT_ENDS * a + 0.05) for a, b in [(ours, theirs), (theirs, ours)]
        )
        return bool(wins >= max(_FEWEST_ENDS, 3 * losses) and errors[one].mean() < 0.25)

    # A log of each step's previous reward has nothing to put in an episode's first row.
    later = episode[0] == episode[-1]
    as_good = later.any() and np.median(errors[-1][later]) <= 2 * np.median(errors[0][later])
    if as_good and _starts_blank(ring, rows, last):
        return -1
    # Of two shifts that do about as well, the smaller is the likelier.
    best = min(
        SHIFTS, key=lambda shift: (errors[shift][fits.held].mean() + 1e-4) * 1.2 ** abs(shift)
    )
    if best == 0:
        return 0 if leads(0, -1) or leads_at_ends(0, -1) else None
    # Any sure effect of the row's own step speaks for the log, as with a cost on changes of action.
    saved = errors[best][fits.held] - fits.errors([inputs[best], inputs[0]], reward)
    vouched = is_sure(saved) and saved.mean() > 0.02 * errors[0][fits.held].mean()
    return best if leads_at_ends(best, 0) or (leads(best, 0) and not vouched) else None


def _describe(ring: Ring, slots: Array, fits: Fits) -> list[Array]:
    """For each shift, functions of its step, with products, since costs are often squares."""
    count = slots.shape[1]
    frames = np.stack([slots, ring.next[slots] % ring.capacity])
    seen = features(
        ring.observation, ring.observations, frames, min(_OBSERVATION_WIDTH, count // 32)
    )
    done = features(ring.action, ring.actions, slots, _ACTION_WIDTH)
    steps = np.concatenate([*seen, done], axis=-1)
    flags = np.stack([ring.terminated[slots], ring.truncated[slots]], axis=-1)
    left, right = np.triu_indices(steps.shape[-1])
    if len(left) > min(count // 10, 200):
        left = right = np.arange(steps.shape[-1])
    return [
        np.hstack([fits.bent(step), step[:, left] * step[:, right], flag])
        for step, flag in zip(steps, flags, strict=True)
    ]


def _starts_blank(ring: Ring, rows: Array, last: Array) -> bool:
    """Whether episodes that start in different places earn exactly 0 at first, and only then."""
    firsts = rows[np.append(0, last[:-1] + 1)]
    zeros = np.count_nonzero(ring.reward[rows % ring.capacity] == 0)
    if len(firsts) < _FEWEST_ENDS or zeros > 1.5 * len(firsts):
        return False
    reward, *frames = ring.gather([ring.reward, *ring.observations], firsts[:_MOST_ENDS])
    return not reward.any() and any((leaf != leaf[0]).any() for leaf in frames)
