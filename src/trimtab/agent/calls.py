"""The general path of the step calls, which serves any valid one and makes every refusal."""

from typing import Any

from trimtab import undo
from trimtab.agent.core import Core
from trimtab.algorithms.base import Algorithm
from trimtab.errors import ContractError, warn
from trimtab.spaces.ramps import ramp_weight, ramped
from trimtab.spaces.spec import Leaves
from trimtab.streams import order
from trimtab.streams.call_checker import Outcome, check_leading
from trimtab.streams.index import Call, check_ids

# Calls with no `update` after which a rank has probably forgotten that it is the caller's job.
_CALLS_BEFORE_REMINDER = 1_000
_UPDATES_BETWEEN_RANGES = 32
"""So that a policy from any rank knows about what all have seen."""


def act(core: Core, obs: Any, ids: Any) -> Any:
    leading, frames, _ = core.checker.observation(obs)
    call, spec = core.acting.streams.call(leading, ids), core.problem.outer.action
    if not call.size:
        return spec.present(spec.zeros(0), leading)
    return spec.present(choose(core, call, core.acting.expect_act(call, frames)), leading)


def choose(core: Core, call: Call, stacks: Leaves) -> Leaves:
    """The actions of streams that have passed their checks."""
    recorder, named = core.acting, call.ids is not None
    plan = core.progress.plan(call.size, "act", ragged=named)
    carry, now = recorder.streams.carry[call.slots], core.progress.now(plan)
    undo.keep_generator(core.rng)
    decision = core.model.act(stacks, carry, "explore", now, core.rng, steady=not named)
    core.progress.adopt(plan)
    recorder.acted(call, *decision, stacks)
    core.trainer.acted(recorder.rows(call), decision.action)
    chosen = decision.action if core.problem.actuator is None else recorder.present(call)
    after_choice(core)
    return chosen


def ramp(core: Core, share: Any, shape: Any, ids: Any) -> Any:
    weight, recorder, spec = ramp_weight(share, shape), core.acting, core.problem.outer.action
    call = order.acting(recorder.streams, ids)
    values = ramped(spec, recorder.previous(call), recorder.present(call), weight)
    return spec.present(values, call.leading)


def observe(core: Core, outcome: Outcome, ids: Any, action: Any, cost: Any) -> None:
    if action is not None:
        check_off_policy(core, "observe(action=...)")
    streams = core.acting.streams
    core.acting.record(*order.read_outcome(core.checker, streams, outcome, ids, action, cost))
    after_step(core)


def add(core: Core, obs: Any, action: Any, outcome: Outcome, ids: Any, cost: Any) -> None:
    check_off_policy(core, "add")
    recorder = core.adding
    leading, frames, _ = core.checker.observation(obs)
    reading, steps = core.checker.outcome(*outcome)
    check_leading("next_obs", reading.leading, leading)
    actions = core.checker.action(action, leading, frames)
    steps = steps._replace(action=actions, cost=core.checker.costs(cost, reading.leading))
    if size := len(steps.reward):
        check_ids(ids, leading)
        core.progress.adopt(core.progress.plan(size, "add", ragged=True))
        if not recorder.streams.index.accepts(leading, ids is not None):
            recorder.abandon()
    call = recorder.streams.call(leading, ids)
    if call.size:
        recorder.resume(call, frames)
        recorder.acted(call, actions, None, None)
    recorder.record(call, steps, reading.lost)
    after_step(core)


def abandon(core: Core, ids: Any) -> None:
    core.acting.abandon(ids)
    if ids is None:
        core.adding.abandon()
    after_choice(core)


def after_choice(core: Core) -> None:
    if core.trainer.waits_for_action and core.auto_update:
        update(core, False)


def after_step(core: Core) -> None:
    if core.auto_update:
        update(core, False)
    elif core.ranks.comm is not None:
        core.calls_without_update += 1
        if core.calls_without_update == _CALLS_BEFORE_REMINDER:
            warn(
                f"rank {core.ranks.rank} has observed {_CALLS_BEFORE_REMINDER:,} times and "
                "never called update(). With a `comm`, nothing is learned until all ranks do."
            )


def update(core: Core, force: bool) -> dict[str, float]:
    core.calls_without_update = _CALLS_BEFORE_REMINDER  # A caller who has once knows that it must.
    if core.ranks.size == 1:  # Most steps end here, and even an empty `with` takes time.
        metrics = core.trainer.update(core.progress.share(), force)
    else:
        with core.ranks.together("update(force=True)" if force else "update"):
            due = core.progress.updates + -core.progress.updates % _UPDATES_BETWEEN_RANGES
            metrics = core.trainer.update(core.progress.share(), force)
            if core.progress.updates > due:
                core.share_ranges()
    if metrics:
        core.metrics = core.metrics | metrics
    return metrics


def on_policy_refusal(algorithm: Algorithm) -> str | None:
    """Why it cannot learn from actions that it did not choose, if it cannot."""
    if algorithm.off_policy:
        return None
    return (
        f"{type(algorithm).__name__} is on-policy, and learns only from the actions that it "
        "chose. Use an off-policy algorithm, such as DQN or SAC."
    )


def check_off_policy(core: Core, what: str) -> None:
    if refusal := on_policy_refusal(core.config.algorithm):
        raise ContractError(f"{what}: {refusal}")
