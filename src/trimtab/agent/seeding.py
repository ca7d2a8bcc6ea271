"""Copies a recorded store into an agent's own."""

import numpy as np

from trimtab.agent.core import Core
from trimtab.data.store import Store, ring_of
from trimtab.data.windows import link_steps
from trimtab.errors import ContractError
from trimtab.maths.returns import discounted_sums

_BLOCK_BYTES = 2**24


def add_store(core: Core, store: Store) -> None:
    if not isinstance(store, Store):
        raise ContractError(f"add_store: expected a tt.Store, got {type(store).__name__}.")
    ours, theirs = core.ring, ring_of(store)
    if theirs is ours:
        raise ContractError("add_store: this is the agent's own store.")
    if reason := ours.observation.mismatch(theirs.observation) or ours.action.mismatch(
        theirs.action
    ):
        raise ContractError(f"add_store: the store has other spaces than the agent. {reason}.")
    rows = theirs.completed()
    if not len(rows):
        return
    core.progress.seed(theirs.head - theirs.oldest, len(rows))
    if core.acting.pins:
        ours.pin(ours.head)
    ours.extend(theirs)
    normalizers = core.model.normalizers
    block = max(1, _BLOCK_BYTES // theirs.row_bytes)
    for start in range(0, len(rows) if normalizers.leaves else 1, block):
        normalizers.see(theirs.gather(theirs.observations, rows[start : start + block]))
    if normalizers.returns is not None:
        following, preceding = link_steps(theirs, rows), np.full(len(rows), -1)
        preceding[following[following >= 0]] = np.flatnonzero(following >= 0)
        reward, gamma = (
            theirs.reward[rows % theirs.capacity],
            getattr(core.config.algorithm, "gamma", 0),
        )
        normalizers.returns.add(discounted_sums(reward, preceding, gamma))
