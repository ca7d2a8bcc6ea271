"""The audit's small models, which are fitted on some steps and judged on the others."""

import numpy as np

from trimtab.files.large import blocks
from trimtab.spaces.spec import Array, Leaf, Leaves, Spec

REACH = 2
SHIFTS = range(-REACH, REACH + 1)
FEWEST_STEPS, MOST_STEPS = 200, 5000
_STANDARD_ERRORS = 4
_MOST_CLASSES = 1024
_SAMPLES_FOR_COMPONENTS = 400
_RIDGE = 1e-4
_NEIGHBOURS, _QUERIES = 5, 500


def features(spec: Spec, columns: Leaves, slots: Array, width: int) -> Array:
    """At most `width` centred numbers for each slot: the values, or their principal components."""
    distinct, places = np.unique(slots, return_inverse=True)

    def numbers(rows: Array) -> list[Array]:
        return [
            _numbers(leaf, np.asarray(column[rows]))  # A shared leaf's rows are not yet an array.
            for leaf, column in zip(spec.leaves, columns, strict=True)
        ]

    row_bytes = sum(part.nbytes for part in numbers(distinct[:1]))
    small = row_bytes <= 8 * width
    sample = numbers(
        distinct if small else distinct[:: len(distinct) // _SAMPLES_FOR_COMPONENTS + 1]
    )
    varies = np.concatenate([np.ptp(part, axis=0) > 0 for part in sample])
    # Scaling would let a rare class, or a pixel that seldom changes, outweigh all else.
    scale = np.concatenate(
        [
            np.full(part.shape[1], spread.max(initial=0)) if _has_one_scale(leaf) else spread
            for leaf, part in zip(spec.leaves, sample, strict=True)
            for spread in [part.std(axis=0)]
        ]
    )
    varies &= scale > 0
    centre, scale = np.hstack(sample).mean(axis=0)[varies], scale[varies]

    def standard(parts: list[Array]) -> Array:
        values: Array = (np.hstack(parts)[:, varies] - centre) / scale
        return values

    axes = _principal_axes(standard(sample), width) if len(scale) > width else np.eye(len(scale))
    parts = [standard(numbers(distinct[run])) @ axes for run in blocks(len(distinct), row_bytes)]
    return np.concatenate(parts)[places.reshape(slots.shape)]


def _has_one_scale(leaf: Leaf) -> bool:
    return leaf.discrete or (leaf.dtype == np.uint8 and len(leaf.shape) > 1)


def _numbers(leaf: Leaf, values: Array) -> Array:
    values = values.reshape(len(values), leaf.size)
    if leaf.kind == "complex":
        values = np.hstack([values.real, values.imag])
    elif leaf.kind == "categorical" and (counts := leaf.counts).sum(dtype=float) <= _MOST_CLASSES:
        hot = np.zeros((len(values), counts.sum()))
        classes = values.astype(np.int64) - leaf.low.ravel().astype(np.int64)
        np.put_along_axis(hot, classes + np.cumsum(counts) - counts, 1, axis=1)
        return hot
    return values.astype(np.float64)


def _principal_axes(sample: Array, width: int) -> Array:
    energies, mixes = np.linalg.eigh(sample @ sample.T)
    kept = np.flatnonzero(energies > 1e-9 * energies[-1])[-width:]
    axes: Array = sample.T @ (mixes[:, kept] / np.sqrt(energies[kept]))
    return axes


def is_sure(saved: Array) -> bool:
    """Whether the error saved on each held-out step is, on average, beyond doubt."""
    return bool(saved.mean() > _STANDARD_ERRORS * saved.std() / np.sqrt(len(saved)))


class Fits:
    """Holds out a third of `count` steps, in runs, since steps that are close in time are alike."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self.held = np.arange(count) * 30 // count % 3 == 1
        self._bends = min(96, count // 20)
        self._rng = rng

    def spread(self, target: Array) -> float:
        """The held-out error of always guessing the mean."""
        return float(np.square(target[self.held] - target[~self.held].mean(axis=0)).sum(1).mean())

    def bent(self, inputs: Array) -> Array:
        """`inputs` and random smooth functions of them, so that a linear fit can follow a curve."""
        weights = self._rng.normal(size=(inputs.shape[1], self._bends))
        size = np.sqrt(inputs.var(axis=0).sum()) or 1.0
        return np.hstack(
            [inputs, np.tanh(inputs @ weights * (2 / size) + self._rng.normal(size=self._bends))]
        )

    def errors(self, inputs: list[Array], target: Array) -> Array:
        """The squared error of a ridge regression on each held-out step."""
        errors: Array = self.all_errors(inputs, target)[self.held]
        return errors

    def all_errors(self, inputs: list[Array], target: Array) -> Array:
        x = np.hstack(inputs)
        x = (x - x[~self.held].mean(axis=0)) / np.maximum(x.std(axis=0), 1e-9)
        known, wanted = x[~self.held], target[~self.held]
        gram = known.T @ known + _RIDGE * len(known) * np.eye(x.shape[1])
        guess = wanted.mean(axis=0) + x @ np.linalg.solve(gram, known.T @ wanted)
        guess = guess.clip(wanted.min(axis=0), wanted.max(axis=0))
        errors: Array = np.square(guess - target).sum(axis=1)
        return errors

    def neighbour_error(self, inputs: Array, target: Array) -> float:
        """The held-out error of the nearest steps' mean, which can follow a sharp rule."""
        asked = np.flatnonzero(self.held)
        asked = asked[:: len(asked) // _QUERIES + 1]
        known = inputs[~self.held]
        distances = np.square(known).sum(axis=1) - 2 * inputs[asked] @ known.T
        nearest = np.argpartition(distances, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
        guess = target[~self.held][nearest].mean(axis=1)
        return float(np.square(guess - target[asked]).sum(axis=1).mean())
