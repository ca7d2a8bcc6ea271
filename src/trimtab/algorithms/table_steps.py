"""A table's learning rule is written once, and runs on one step or on many.

One step is Python numbers, on which a rule is ten times faster than on arrays of length 1. Many
are arrays. Arithmetic and indexing mean the same for both, and `Ops` has the rest.
"""

import math
from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from trimtab.spaces.spec import Array

NO_ACTION = -1
# Steps are ordered a block at a time. A wave narrower than this costs more than a plain loop.
_BLOCK, _LEAST_WAVE = 4096, 64


class Experience(NamedTuple):
    """One step, or arrays of steps in the order that they apply. Everything counts from 0."""

    state: Any
    action: Any
    reward: Any
    terminated: Any
    next_state: Any
    next_action: Any
    """`NO_ACTION` where none was chosen, or the algorithm does not wait for it."""
    legal: Any
    """A flag for each action, or None without a mask."""
    next_legal: Any

    def take(self, index: Array) -> "Experience":
        return Experience._make(None if column is None else column[index] for column in self)

    def each(self) -> Iterator["Experience"]:
        absent = [None] * len(self.state)
        columns = [absent if column is None else column.tolist() for column in self]
        return map(Experience, *columns)


class _One:
    """The operations of `_Many`, on the Python numbers of one step."""

    cell = staticmethod(np.ndarray.item)

    def where(self, condition: Any, chosen: Any, otherwise: Any) -> Any:
        return chosen if condition else otherwise

    def best_and_mean(self, rows: Array, legal: Any) -> tuple[Any, Any]:
        row = rows.tolist() if legal is None else list(compress(rows.tolist(), legal))
        return (max(row), sum(row) / len(row)) if row else (0.0, 0.0)

    def softmax(self, rows: Array, legal: Any, total: Any) -> Any:
        row = _legal_list(rows, legal)
        top = max(row)
        weights = [math.exp(score - top) for score in row]
        scale = total / sum(weights)
        return [scale * weight for weight in weights]

    def add(self, table: Array, cells: tuple[Any, Any], amounts: Any) -> None:
        table[cells] += amounts

    def later_hits(self, table: Array, cells: tuple[Any, Any]) -> Any:
        return 0

    def choose(self, scores: Array, legal: Any, rng: np.random.Generator | None) -> Any:
        row = scores.tolist() if legal is None else _legal_list(scores, legal)
        top = max(row)
        if rng is None or row.count(top) == 1:
            return row.index(top)
        draws = zip(row, rng.random(len(row)).tolist(), strict=True)
        row = [draw if score == top else -1.0 for score, draw in draws]
        return row.index(max(row))


class _Many:
    """What a rule needs beside arithmetic and indexing, on the arrays of many steps."""

    def cell(self, table: Array, state: Any, action: Any) -> Any:
        return table[state, action]

    def where(self, condition: Any, chosen: Any, otherwise: Any) -> Any:
        return np.where(condition, chosen, otherwise)

    def best_and_mean(self, rows: Array, legal: Any) -> tuple[Any, Any]:
        """Of each row's legal entries. Both are 0 where there are none."""
        if legal is None:
            return rows.max(axis=1), rows.mean(axis=1)
        count = legal.sum(axis=1)
        best = np.where(count, _legal_array(rows, legal).max(axis=1), 0.0)
        return best, rows.sum(axis=1, where=legal) / np.maximum(count, 1)

    def softmax(self, rows: Array, legal: Any, total: Any) -> Any:
        """`total`, shared out over each row's legal entries in proportion to their exponentials."""
        scores = _legal_array(rows, legal)
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        return (total / weights.sum(axis=1))[:, None] * weights

    def add(self, table: Array, cells: tuple[Any, Any], amounts: Any) -> None:
        """A cell that is named several times gets each amount."""
        np.add.at(table.reshape(-1), np.ravel_multi_index(cells, table.shape), amounts)

    def later_hits(self, table: Array, cells: tuple[Any, Any]) -> Any:
        """For each step, how many after it name the same cell."""
        flat = np.ravel_multi_index(cells, table.shape)
        order = flat.argsort(kind="stable")
        ordered, later = flat[order], np.empty_like(flat)
        later[order] = ordered.searchsorted(ordered, "right") - 1 - np.arange(len(flat))
        return later

    def choose(self, scores: Array, legal: Any, rng: np.random.Generator | None) -> Any:
        """The best legal entry of each row. Ties break at random, or else to the lowest."""
        scores = _legal_array(scores, legal)
        if rng is not None:
            best = scores == scores.max(axis=1, keepdims=True)
            if np.count_nonzero(best) > len(best):
                scores = np.where(best, rng.random(best.shape), -1.0)
        return scores.argmax(axis=1)


Ops = _One | _Many
ONE, MANY = _One(), _Many()


def _legal_list(row: Array, legal: list[int] | None) -> list[float]:
    scores: list[float] = row.tolist()
    if legal is None:
        return scores
    return [score if flag else -math.inf for score, flag in zip(scores, legal, strict=True)]


def _legal_array(rows: Array, legal: Array | None) -> Array:
    return rows if legal is None else np.where(legal, rows, -np.inf)


def apply_in_order(
    rule: Callable[[Ops, Experience], Any], steps: Experience, reads: Array
) -> Array:
    """Apply steps that each write the row of their state and read that of `reads`.

    Steps that cannot affect one another go to the rule together, and the rest one by one. The
    result is that of one by one for them all. Returns each step's error.
    """
    if len(reads) < _LEAST_WAVE:
        return _one_by_one(rule, steps)
    errors = np.empty(len(reads))
    for start in range(0, len(reads), _BLOCK):
        block = slice(start, start + _BLOCK)
        for wave, independent in _waves(steps.state[block], reads[block]):
            taken = steps.take(start + wave)
            errors[start + wave] = rule(MANY, taken) if independent else _one_by_one(rule, taken)
    return errors


def _one_by_one(rule: Callable[[Ops, Experience], Any], steps: Experience) -> Array:
    return np.array([rule(ONE, step) for step in steps.each()])


def _waves(writes: Array, reads: Array) -> Iterator[tuple[Array, bool]]:
    """The steps that wait for no earlier one, again and again. Then all that are left."""
    size = len(writes)
    rows, renamed = np.unique(np.concatenate([writes, reads]), return_inverse=True)
    left, writes, reads = np.arange(size), renamed[:size], renamed[size:]
    while len(left):
        first_write, first_read = np.full((2, len(rows)), size)
        np.minimum.at(first_write, writes, left)
        np.minimum.at(first_read, reads, left)
        waits = (np.minimum(first_write, first_read)[writes] < left) | (first_write[reads] < left)
        if len(wave := left[~waits]) < _LEAST_WAVE:
            yield left, False
            return
        yield wave, True
        left, writes, reads = left[waits], writes[waits], reads[waits]
