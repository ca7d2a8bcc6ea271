"""What a store holds, in words: its leaves, their ranges, and its episodes."""

from collections.abc import Iterator

import numpy as np

from trimtab.data.episodes import steps_by_episode
from trimtab.data.ring import Ring
from trimtab.files.large import blocks
from trimtab.spaces.spec import Array, Leaf


class Summary:
    """`lines` are pairs of a label and a text. `non_finite` counts such values in all columns."""

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self.non_finite = 0
        steps, last = steps_by_episode(ring)
        self.lines = [("steps", f"{len(steps):,}")]
        if len(steps):
            self.lines += [*self._episodes(steps, last), *self._leaves(steps)]
            self.lines.append(("non-finite", f"{self.non_finite:,}" if self.non_finite else "none"))

    def _episodes(self, steps: Array, last: Array) -> Iterator[tuple[str, str]]:
        ring = self._ring
        reward, terminated, truncated = ring.gather(
            [ring.reward, ring.terminated, ring.truncated], steps
        )
        lengths = np.diff(last, prepend=-1)
        died, cut = terminated[last].sum(), (truncated & ~terminated)[last].sum()
        ends = f"{died:,} terminated, {cut:,} truncated, {len(last) - died - cut:,} unfinished"
        yield "episodes", f"{len(last):,}: {ends}"
        yield "length", _spread(lengths)
        yield "return", _spread(np.add.reduceat(reward, last - lengths + 1))
        yield "reward", _spread(reward)
        self.non_finite += int(np.count_nonzero(~np.isfinite(reward)))

    def _leaves(self, steps: Array) -> Iterator[tuple[str, str]]:
        ring = self._ring
        frames = np.arange(ring.oldest, ring.head)
        for spec, columns, rows in (
            (ring.observation, ring.observations, frames),
            (ring.action, ring.actions, steps),
        ):
            for leaf, column in zip(spec.leaves, columns, strict=True):
                facts = [f"{leaf.dtype} {leaf.shape}", *self._values(leaf, column, rows)]
                yield spec.label, (f"{leaf.name}: " if leaf.path else "") + ", ".join(facts)

    def _values(self, leaf: Leaf, column: Array, rows: Array) -> Iterator[str]:
        if not leaf.size:
            return
        low, high = np.full(leaf.shape, np.inf), np.full(leaf.shape, -np.inf)
        outside = broken = 0
        for run in blocks(len(rows), column[:1].nbytes):
            [values] = self._ring.gather([column], rows[run])
            values = np.abs(values) if leaf.kind == "complex" else values
            low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
            broken += int(np.count_nonzero(~np.isfinite(values)))
            outside += int(np.count_nonzero((values < leaf.low) | (values > leaf.high)))
        self.non_finite += broken
        yield f"{'magnitude ' * (leaf.kind == 'complex')}from {low.min():.4g} to {high.max():.4g}"
        if constant := np.count_nonzero(low == high):
            yield "constant" if constant == leaf.size else f"{constant:,} of {leaf.size:,} constant"
        if outside:
            yield f"{outside:,} outside the space's bounds"
        if broken:
            yield f"{broken:,} not finite"


def _spread(values: Array) -> str:
    return f"from {values.min():,.6g} to {values.max():,.6g}, mean {values.mean():,.6g}"
