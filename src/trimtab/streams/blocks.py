"""Checks and stores many steps of all streams at once, just as so many step calls would."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from trimtab.agent.calls import record
from trimtab.agent.core import Core
from trimtab.data.ring import Steps
from trimtab.errors import ContractError
from trimtab.learning.model import NON_FINITE_OUTPUT, Block
from trimtab.learning.progress import Plan
from trimtab.maths.returns import discounted_sums
from trimtab.spaces.spec import Array, Leaves
from trimtab.streams.index import Call
from trimtab.streams.streams import CLOSED


class Opening(NamedTuple):
    """Where a block starts from."""

    call: Call
    stacks: Leaves
    carry: Array
    plan: Plan | None
    now: Mapping[str, float]


class _Checked(NamedTuple):
    """Some steps of a block in the agent's own dtypes, with time and streams on one axis."""

    decision: Array
    steps: Steps
    lost: Array | None
    firsts: Leaves | None
    """The first observations that follow the episodes which end here, if there are any."""


class BlockRecorder:
    """`open` and `record` are to a block what `act` and `observe` are to a step."""

    def __init__(self, core: Core) -> None:
        self._core, self._recorder, self._streams = core, core.acting, core.acting.streams
        start = core.problem.code.size
        self._carry = slice(start, start + core.model.carry_size)
        self._notes = slice(self._carry.stop, None)

    def open(self, obs: Any, ids: Array | None) -> Opening:
        core, streams = self._core, self._streams
        leading, frames, _ = core.checker.observation(obs)
        call = streams.call(leading, ids)
        stacks = self._recorder.expect_act(call, frames)
        plan = core.progress.plan(call.size, "act", ragged=False)
        return Opening(call, stacks, streams.carry[call.slots], plan, core.progress.now(plan))

    def record(self, opening: Opening, block: Block, last: int) -> None:
        """Store all of the block or none. Of its last step, only the first `last` streams count."""
        core, call, final = self._core, opening.call, len(block.reward) - 1
        try:
            earlier = self._check(block, slice(final), call.size, restarts=True) if final else None
            decision, steps, lost, _ = self._check(block, final, last, restarts=False)
        except ContractError as error:
            raise self._first_refusal(block, last) or error from None
        core.progress.adopt(opening.plan)
        if earlier is not None:
            self._recorder.expect_act(call, self._record_many(call, earlier))
        # The last step goes the usual way, and so leaves every stream as `observe` would.
        if last < call.size:
            call = call._replace(slots=call.only(np.arange(call.size) < last), size=last)
        self._recorder.acted(call, steps.action, decision[:, self._carry], decision[:, self._notes])
        record(core, self._recorder, call, steps, lost)

    # Checks

    def _check(self, block: Block, when: slice | int, width: int, *, restarts: bool) -> _Checked:
        checker, spec, part = (
            self._core.checker,
            self._core.problem.observation,
            (when, slice(width)),
        )
        decision = block.decision[part].reshape(-1, block.decision.shape[-1])
        if not np.isfinite(decision).all():
            raise ContractError(NON_FINITE_OUTPUT)
        reading, steps = checker.outcome(
            spec.nest([leaf[part] for leaf in block.next_obs]),
            block.reward[part],
            block.terminated[part],
            block.truncated[part],
        )
        for leaf, values in zip(self._core.problem.action.leaves, block.action, strict=True):
            action = values[part].reshape(len(decision), *leaf.shape)
            if action.dtype != leaf.dtype:
                action = action.astype(leaf.dtype)
                if leaf.dtype.kind == "f":  # Rounding to float32 may have moved a bound.
                    action = np.clip(action, leaf.low, leaf.high)
            steps.action.append(action)
        firsts = None
        if restarts and (ended := steps.terminated | steps.truncated).any():
            ended = ended.reshape(reading.leading)
            firsts = checker.observation(spec.nest([x[part][ended] for x in block.shown])).arrays
        return _Checked(decision, steps, reading.lost, firsts)

    def _first_refusal(self, block: Block, last: int) -> ContractError | None:
        """One bad value spoils all that follows it, so the first is the one to name."""
        length, width = block.reward.shape
        for time in range(length):
            final = time == length - 1
            try:
                self._check(block, time, last if final else width, restarts=not final)
            except ContractError as error:
                reason = str(error).replace("call observe with", "return")
                steps = self._core.progress.steps
                return ContractError(
                    f"after {steps + time * width:,} steps: {reason}\n"
                    f"The block that began after {steps:,} steps was left out as a whole."
                )
        return None

    # Rows

    def _record_many(self, call: Call, checked: _Checked) -> Leaves:
        """Store whole steps of all streams, and return the observations that come next."""
        core, streams, width = self._core, self._streams, call.size
        decision, steps, lost, firsts = checked
        ended, size = steps.terminated | steps.truncated, len(decision)
        # What each step was chosen on, and at the end what the next one will be.
        seen = [np.concatenate(x) for x in zip(streams.newest(call), steps.next_obs, strict=True)]
        if firsts is not None:
            for frames, first in zip(seen, firsts, strict=True):
                frames[width:][ended] = first
        obs = [frames[:size] for frames in seen]
        if lost is not None:
            for final, frames in zip(steps.next_obs, obs, strict=True):
                final[lost] = frames[lost]
        starts = np.concatenate([np.zeros(width, bool), ended[:-width]])

        tables, normalizers = streams.tables, core.model.normalizers
        normalizers.see(obs)
        if normalizers.returns is not None:
            gamma, rewards = core.progress.algorithm.discount, steps.reward.copy()
            rewards[:width] += gamma * tables["return"][call.slots]
            before = np.where(starts, -1, np.maximum(np.arange(size) - width, -1))
            normalizers.returns.add(returns := discounted_sums(rewards, before, gamma))
            tables["return"][call.slots] = returns[-width:]

        rows, successors = self._write_observations(call, obs, steps.next_obs, starts)
        core.ring.complete(rows, steps, successors)
        core.ring.annotate(rows, "notes", decision[:, self._notes])
        core.ring.annotate(successors, "memory", decision[:, self._carry])
        core.progress.count(size)

        for start in range(max(size - core.problem.frame_stack * width, 0), size, width):
            step = slice(start, start + width)
            streams.start(call, [frames[step] for frames in obs], starts[step])
            streams.push(call, [frames[step] for frames in steps.next_obs])
        streams.hold(call, streams.stacks(call), decision[-width:, self._carry])
        tables["row"][call.slots], tables["stepped"][call.slots] = successors[-width:], True
        streams.phase[call.only(ended[-width:])] = CLOSED
        return [frames[size:] for frames in seen]

    def _write_observations(
        self, call: Call, obs: Leaves, next_obs: Leaves, starts: Array
    ) -> tuple[Array, Array]:
        """Each step's row and its successor's.

        They come in the order of step calls: at each step any first rows, and then the successors.
        """
        ring, width = self._core.ring, call.size
        rows = self._recorder.linked_rows(call)
        written = np.ones((len(starts) // width, 2, width), bool)
        written[:, 0] = starts.reshape(-1, width)
        places = np.cumsum(written).reshape(written.shape) - 1
        first, following = places[:, 0].ravel()[starts], places[:, 1].ravel()
        successors = ring.head + following
        rows = np.concatenate([rows, successors[:-width]])
        rows[starts] = ring.head + first

        def merged(at_starts: Array, at_successors: Array) -> Array:
            values = np.empty((following[-1] + 1, *at_starts.shape[1:]), at_starts.dtype)
            values[first], values[following] = at_starts[starts], at_successors
            return values

        ring.begin(list(map(merged, obs, next_obs)), merged(rows, rows))
        return rows, successors
