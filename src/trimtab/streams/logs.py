"""Holds a recorded store to an agent's spaces, and counts its steps."""

from collections.abc import Iterator

import numpy as np

from trimtab.data.applied import as_chosen
from trimtab.data.ring import COST, Ring
from trimtab.data.store import Store, check_scale, inferred_in, ring_of
from trimtab.data.windows import link_steps
from trimtab.errors import ContractError
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaves, Spec
from trimtab.streams.call_checker import CallChecker
from trimtab.streams.writer import StepWriter

_BLOCK_BYTES = 2**24


def checked_ring(store: Store, problem: Problem, checker: CallChecker, call: str) -> Ring:
    """The store's rows as the learner would have written them. An error names the `call`."""
    if not isinstance(store, Store):
        raise ContractError(f"{call}: expected a tt.Store, got {type(store).__name__}.")
    theirs, outer = ring_of(store), problem.outer
    pairs = (outer.observation, theirs.observation), (outer.action, theirs.action)
    for own, other in pairs:
        # An inferred space shows only the values that the log happened to hold.
        compare = _other_shapes if own.label in inferred_in(store) else Spec.mismatch
        if reason := compare(own, other):
            raise ContractError(f"{call}: the store has other spaces than the agent. {reason}.")
    check_scale(store, outer.action.space)
    stricter = problem.mask is not None or problem.observation_limits or problem.reward_limit
    if stricter or any(own.space != other.space for own, other in pairs):
        start = 0
        for rows in _in_blocks(theirs, theirs.completed()):
            try:
                _check_steps(checker, theirs, rows)
            except ContractError as error:
                raise ContractError(
                    f"{call}: among the store's steps, counted from step {start:,}: {error}"
                ) from None
            start += len(rows)
    return as_chosen(theirs, problem)


def check_costs(theirs: Ring, ours: Ring, call: str) -> None:
    if COST in ours.extras and COST not in theirs.extras:
        raise ContractError(
            f"{call}: the agent has a cost_limit, and the store has no costs. Load it with "
            'columns={"costs": ...}, or give costs= to from_arrays.'
        )


def account(theirs: Ring, ours: Ring, writer: StepWriter) -> int:
    """Feed the normalisers with their steps, in our dtypes. Returns how many there are."""
    rows = theirs.completed()
    following, preceding = link_steps(theirs, rows), np.full(len(rows), -1)
    preceding[following[following >= 0]] = np.flatnonzero(following >= 0)

    def observations() -> Iterator[Leaves]:
        for block in _in_blocks(theirs, rows):
            pairs = zip(theirs.gather(theirs.observations, block), ours.observations, strict=True)
            yield [leaf.astype(column.dtype, copy=False) for leaf, column in pairs]

    writer.account(observations(), theirs.reward[rows % theirs.capacity], None, preceding)
    return len(rows)


def _in_blocks(ring: Ring, rows: Array) -> Iterator[Array]:
    size = max(1, _BLOCK_BYTES // (ring.row_bytes + ring.call_bytes))
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _other_shapes(ours: Spec, theirs: Spec) -> str | None:
    if [leaf.path for leaf in ours.leaves] != [leaf.path for leaf in theirs.leaves]:
        return ours.mismatch(theirs)
    for own, other in zip(ours.leaves, theirs.leaves, strict=True):
        if own.shape != other.shape:
            return f"{ours.where(own)}: expected shape {own.shape}, and the log has {other.shape}"
    return None


def _check_steps(checker: CallChecker, ring: Ring, rows: Array) -> None:
    """Hold the steps to what `add` would accept."""
    *outcome, successors = ring.gather(
        [ring.reward, ring.terminated, ring.truncated, ring.next], rows
    )
    obs, next_obs = (
        ring.observation.nest(ring.gather(ring.observations, part)) for part in (rows, successors)
    )
    leading, frames, _ = checker.observation(obs, stored=True)
    checker.action(ring.action.nest(ring.gather(ring.actions, rows)), leading, frames)
    checker.outcome(next_obs, *outcome, stored=True)
