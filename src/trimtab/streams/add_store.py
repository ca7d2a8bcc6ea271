"""Copies a recorded store into an agent's own."""

import numpy as np

from trimtab.agent.calls import check_off_policy
from trimtab.agent.core import Core
from trimtab.data.ring import Ring
from trimtab.data.store import Store, inferred_in, ring_of
from trimtab.data.windows import link_steps
from trimtab.errors import ContractError
from trimtab.maths.returns import discounted_sums
from trimtab.spaces.spec import Array, Spec

_BLOCK_BYTES = 2**24


def add_store(core: Core, store: Store) -> None:
    check_off_policy(core, "add_store")
    if not isinstance(store, Store):
        raise ContractError(f"add_store: expected a tt.Store, got {type(store).__name__}.")
    ours, theirs = core.ring, ring_of(store)
    if theirs is ours:
        raise ContractError("add_store: this is the agent's own store.")
    pairs = (ours.observation, theirs.observation), (ours.action, theirs.action)
    for own, other in pairs:
        # An inferred space shows only the values that the log happened to hold.
        compare = _other_shapes if own.label in inferred_in(store) else Spec.mismatch
        if reason := compare(own, other):
            raise ContractError(f"add_store: the store has other spaces than the agent. {reason}.")
    rows = theirs.completed()
    if not len(rows):
        return
    block = max(1, _BLOCK_BYTES // (theirs.row_bytes + theirs.call_bytes))
    problem = core.problem
    stricter = problem.mask is not None or problem.observation_limits or problem.reward_limit
    if stricter or any(own.space != other.space for own, other in pairs):
        for start in range(0, len(rows), block):
            _check_steps(core, theirs, rows[start : start + block], start)
    core.progress.seed(theirs.head - theirs.oldest, len(rows))
    if core.acting.pins:
        ours.pin(ours.head)
    ours.extend(theirs)
    normalizers = core.model.normalizers
    for start in range(0, len(rows) if normalizers.leaves else 1, block):
        frames = theirs.gather(theirs.observations, rows[start : start + block])
        normalizers.see(
            [x.astype(y.dtype, copy=False) for x, y in zip(frames, ours.observations, strict=True)]
        )
    if normalizers.returns is not None:
        following, preceding = link_steps(theirs, rows), np.full(len(rows), -1)
        preceding[following[following >= 0]] = np.flatnonzero(following >= 0)
        reward, gamma = theirs.reward[rows % theirs.capacity], core.config.algorithm.discount
        normalizers.returns.add(discounted_sums(reward, preceding, gamma))


def _other_shapes(ours: Spec, theirs: Spec) -> str | None:
    if [leaf.path for leaf in ours.leaves] != [leaf.path for leaf in theirs.leaves]:
        return ours.mismatch(theirs)
    for own, other in zip(ours.leaves, theirs.leaves, strict=True):
        if own.shape != other.shape:
            return f"{ours.where(own)}: expected shape {own.shape}, and the log has {other.shape}"
    return None


def _check_steps(core: Core, ring: Ring, rows: Array, start: int) -> None:
    """Hold the steps to what `add` would accept."""
    *outcome, successors = ring.gather(
        [ring.reward, ring.terminated, ring.truncated, ring.next], rows
    )
    obs, next_obs = (
        ring.observation.nest(ring.gather(ring.observations, part)) for part in (rows, successors)
    )
    try:
        leading, frames, _ = core.checker.observation(obs, stored=True)
        core.checker.action(ring.action.nest(ring.gather(ring.actions, rows)), leading, frames)
        core.checker.outcome(next_obs, *outcome, stored=True)
    except ContractError as error:
        raise ContractError(
            f"add_store: among the store's steps, counted from step {start:,}: {error}"
        ) from None
