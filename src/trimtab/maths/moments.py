"""Running mean and variance in float64 (Chan, Golub and LeVeque, 1979)."""

from typing import Any, NamedTuple

import numpy as np

from trimtab.spaces.spec import Array, Shape
from trimtab.spaces.wide import LongRows, along_a_row, is_wide


class Moments(NamedTuple):
    """`spread` is the sum of squared distances from the mean."""

    samples: int
    mean: Array
    spread: Array

    @property
    def variance(self) -> Array:
        return self.spread / max(self.samples, 1)


def no_moments(shape: Shape) -> Moments:
    return Moments(0, np.zeros(shape), np.zeros(shape))


def moments_of(batch: Array) -> Moments:
    """The moments along the first axis, which must not be empty."""
    if len(batch) == 1:
        return Moments(1, batch[0].astype(np.float64), np.zeros(batch.shape[1:]))
    if is_wide(batch, size := batch.size // len(batch)):
        long = LongRows(batch, size)
        mean = long.total() / len(batch)
        long.rows -= along_a_row(mean)
        long.rows *= long.rows
        return Moments(len(batch), *(x.reshape(batch.shape[1:]) for x in (mean, long.total())))
    mean = batch.mean(axis=0, dtype=np.float64)
    return Moments(len(batch), mean, np.square(batch - mean).sum(axis=0))


def moments_of_repeats(values: Array, counts: Array) -> Moments:
    """The moments of a batch that holds each of `values` as often as `counts` says."""
    samples = int(counts.sum())
    if len(values) == 1:
        return moments_of(values)._replace(samples=samples)
    # About the first value, so that an entry that never varies has exactly no spread.
    first = values[0].astype(np.float64)
    mean = first + np.tensordot(counts / samples, values - first, 1)
    return Moments(samples, mean, np.tensordot(counts, np.square(values - mean), 1))


def merge(first: Moments, second: Moments) -> Moments:
    if not first.samples or not second.samples:
        return first if first.samples else second
    samples = first.samples + second.samples
    share, gap = second.samples / samples, second.mean - first.mean
    spread = first.spread + second.spread + gap * gap * (first.samples * share)
    return Moments(samples, first.mean + gap * share, spread)


def over_ranks(moments: Moments, ranks: Any) -> Moments:
    """Of the samples of all ranks. Collective."""
    if ranks.size == 1:
        return moments
    samples, mean, spread = moments
    sums = ranks.sum(np.append(samples * mean, samples))
    total = sums[:-1].reshape(mean.shape) / max(sums[-1], 1)
    spread = ranks.sum(np.asarray(spread + samples * np.square(mean - total)))
    return Moments(int(sums[-1]), total, spread)
