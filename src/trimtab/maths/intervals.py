"""What a few seeds can tell (Agarwal et al., 2021). Equal scores give equal figures."""

from collections.abc import Callable
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from trimtab.spaces.spec import Array

_RESAMPLES = 10_000
LEVEL = 0.05


class Interval(NamedTuple):
    """An estimate, and the middle 95% of its bootstrap."""

    value: float
    low: float
    high: float


def bootstrap(statistic: Callable[..., Array], *samples: Array) -> Interval:
    """`statistic` works along the last axis. Each sample is drawn from on its own."""
    rng = np.random.default_rng(0)
    drawn = [rng.choice(np.sort(x), (_RESAMPLES, len(x))) for x in samples]
    low, high = np.quantile(statistic(*drawn), [LEVEL / 2, 1 - LEVEL / 2])
    return Interval(float(statistic(*samples)), float(low), float(high))


def interquartile_mean(scores: Array) -> Array:
    """The mean without the lowest and the highest quarter, each rounded down to whole runs."""
    cut = (count := scores.shape[-1]) // 4
    return np.asarray(np.sort(scores)[..., cut : count - cut].mean(axis=-1))


def chance_to_beat(ours: Array, theirs: Array) -> Array:
    """That a run of ours scores more than one of theirs. A tie counts a half."""
    wins = sum(np.sign(ours[..., [i]] - theirs).sum(axis=-1) for i in range(ours.shape[-1]))
    return np.asarray(0.5 + wins / (2 * ours.shape[-1] * theirs.shape[-1]))


def p_value(ours: Array, theirs: Array) -> float:
    """Mann and Whitney's, two-sided, by relabelling the runs: in every way, if those are few."""
    both, count = np.concatenate([ours, theirs]), len(ours)
    ranks = np.sign(both[:, None] - both).sum(axis=1)
    if comb(len(both), count) <= _RESAMPLES:
        labelled = np.array(list(combinations(ranks, count)))
    else:
        shuffled = np.random.default_rng(0).permuted(np.tile(ranks, (_RESAMPLES, 1)), axis=1)
        labelled = np.vstack([ranks, shuffled])[:, :count]
    return float(np.mean(np.abs(labelled.sum(axis=1)) >= abs(ranks[:count].sum())))


def least_p_value(ours: int, theirs: int) -> float:
    """What so many runs give if all of one side beat all of the other, with no ties."""
    return 2 / comb(ours + theirs, ours)
