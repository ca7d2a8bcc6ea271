"""Copies a recorded store into an agent's own."""

from collections.abc import Iterator

import numpy as np

from trimtab.data.ring import Ring
from trimtab.data.store import Store, check_scale, inferred_in, ring_of
from trimtab.data.windows import link_steps
from trimtab.errors import ContractError
from trimtab.learning.progress import Progress
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaves, Spec
from trimtab.streams.call_checker import CallChecker
from trimtab.streams.writer import StepWriter

_BLOCK_BYTES = 2**24


def add_store(
    store: Store,
    ours: Ring,
    problem: Problem,
    checker: CallChecker,
    writer: StepWriter,
    progress: Progress,
) -> None:
    if not isinstance(store, Store):
        raise ContractError(f"add_store: expected a tt.Store, got {type(store).__name__}.")
    theirs = ring_of(store)
    if theirs is ours:
        raise ContractError("add_store: this is the agent's own store.")
    pairs = (ours.observation, theirs.observation), (ours.action, theirs.action)
    for own, other in pairs:
        # An inferred space shows only the values that the log happened to hold.
        compare = _other_shapes if own.label in inferred_in(store) else Spec.mismatch
        if reason := compare(own, other):
            raise ContractError(f"add_store: the store has other spaces than the agent. {reason}.")
    check_scale(store, ours.action.space)
    rows = theirs.completed()
    if not len(rows):
        return
    block = max(1, _BLOCK_BYTES // (theirs.row_bytes + theirs.call_bytes))
    stricter = problem.mask is not None or problem.observation_limits or problem.reward_limit
    if stricter or any(own.space != other.space for own, other in pairs):
        for start in range(0, len(rows), block):
            _check_steps(checker, theirs, rows[start : start + block], start)
    progress.make_room(theirs.head - theirs.oldest)
    if writer.pins:
        ours.pin(ours.head)
    ours.extend(theirs)
    following, preceding = link_steps(theirs, rows), np.full(len(rows), -1)
    preceding[following[following >= 0]] = np.flatnonzero(following >= 0)

    def observations() -> Iterator[Leaves]:
        for start in range(0, len(rows), block):
            frames = theirs.gather(theirs.observations, rows[start : start + block])
            pairs = zip(frames, ours.observations, strict=True)
            yield [leaf.astype(column.dtype, copy=False) for leaf, column in pairs]

    writer.account(observations(), theirs.reward[rows % theirs.capacity], None, preceding)


def _other_shapes(ours: Spec, theirs: Spec) -> str | None:
    if [leaf.path for leaf in ours.leaves] != [leaf.path for leaf in theirs.leaves]:
        return ours.mismatch(theirs)
    for own, other in zip(ours.leaves, theirs.leaves, strict=True):
        if own.shape != other.shape:
            return f"{ours.where(own)}: expected shape {own.shape}, and the log has {other.shape}"
    return None


def _check_steps(checker: CallChecker, ring: Ring, rows: Array, start: int) -> None:
    """Hold the steps to what `add` would accept."""
    *outcome, successors = ring.gather(
        [ring.reward, ring.terminated, ring.truncated, ring.next], rows
    )
    obs, next_obs = (
        ring.observation.nest(ring.gather(ring.observations, part)) for part in (rows, successors)
    )
    try:
        leading, frames, _ = checker.observation(obs, stored=True)
        checker.action(ring.action.nest(ring.gather(ring.actions, rows)), leading, frames)
        checker.outcome(next_obs, *outcome, stored=True)
    except ContractError as error:
        raise ContractError(
            f"add_store: among the store's steps, counted from step {start:,}: {error}"
        ) from None
