"""Checks and stores many steps of all streams at once, just as so many step calls would."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from trimtab.data.ring import Steps
from trimtab.errors import ContractError
from trimtab.learning.model import NON_FINITE_OUTPUT, Block
from trimtab.learning.progress import Plan, Progress
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array, Leaves
from trimtab.streams.call_checker import CallChecker
from trimtab.streams.index import Call
from trimtab.streams.recorder import Recorder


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

    def __init__(
        self, problem: Problem, checker: CallChecker, recorder: Recorder, progress: Progress
    ) -> None:
        self._problem, self._checker, self._progress = problem, checker, progress
        self._recorder, self._streams = recorder, recorder.streams
        self._carry = slice(problem.code.size, problem.code.size + self._streams.carry.shape[1])
        self._notes = slice(self._carry.stop, None)

    def open(self, obs: Any, ids: Array | None) -> Opening:
        streams = self._streams
        leading, frames, _ = self._checker.observation(obs)
        call = streams.call(leading, ids)
        stacks = self._recorder.expect_act(call, frames)
        plan = self._progress.plan(call.size, "act", ragged=False)
        return Opening(call, stacks, streams.carry[call.slots], plan, self._progress.now(plan))

    def record(self, opening: Opening, block: Block, last: int) -> None:
        """Store all of the block or none. Of its last step, only the first `last` streams count."""
        call, final = opening.call, len(block.reward) - 1
        try:
            earlier = self._check(block, slice(final), call.size, restarts=True) if final else None
            decision, steps, lost, _ = self._check(block, final, last, restarts=False)
        except ContractError as error:
            raise self._first_refusal(block, last) or error from None
        self._progress.adopt(opening.plan)
        if earlier is not None:
            self._recorder.expect_act(call, self._write(call, earlier))
        # The last step goes the usual way, and so leaves every stream as `observe` would.
        if last < call.size:
            call = call._replace(slots=call.only(np.arange(call.size) < last), size=last)
        self._recorder.acted(call, steps.action, decision[:, self._carry], decision[:, self._notes])
        self._recorder.record(call, steps, lost)

    def _check(self, block: Block, when: slice | int, width: int, *, restarts: bool) -> _Checked:
        checker, spec, part = self._checker, self._problem.observation, (when, slice(width))
        decision = block.decision[part].reshape(-1, block.decision.shape[-1])
        if not np.isfinite(decision).all():
            raise ContractError(NON_FINITE_OUTPUT)
        reading, steps = checker.outcome(
            spec.nest([leaf[part] for leaf in block.next_obs]),
            block.reward[part],
            block.terminated[part],
            block.truncated[part],
        )
        for leaf, values in zip(self._problem.action.leaves, block.action, strict=True):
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
                steps = self._progress.steps
                return ContractError(
                    f"after {steps + time * width:,} steps: {error}\n"
                    f"The block that began after {steps:,} steps was left out as a whole."
                )
        return None

    def _write(self, call: Call, checked: _Checked) -> Leaves:
        """Store whole steps of all streams, and return the observations that come next."""
        decision, steps, lost, firsts = checked
        shown = [frames.copy() for frames in steps.next_obs]
        if firsts is not None:
            for frames, first in zip(shown, firsts, strict=True):
                frames[steps.terminated | steps.truncated] = first
        carry, notes = decision[:, self._carry], decision[:, self._notes]
        earlier = [frames[: -call.size] for frames in shown]
        self._recorder.writer.write(call, steps, lost, carry, notes, earlier)
        return [frames[-call.size :] for frames in shown]
