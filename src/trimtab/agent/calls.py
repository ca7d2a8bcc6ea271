"""The general path of the step calls, which serves any valid one and makes every refusal."""

from typing import Any

from trimtab import undo
from trimtab.agent.core import Core
from trimtab.data.store import Store
from trimtab.errors import ContractError, warn
from trimtab.streams.add_store import add_store as copy_store
from trimtab.streams.call_checker import check_leading
from trimtab.streams.index import check_ids

# Calls with no `update` after which a rank has probably forgotten that it is the caller's job.
_CALLS_BEFORE_REMINDER = 1_000


def act(core: Core, obs: Any, ids: Any) -> Any:
    recorder, streams = core.acting, core.acting.streams
    leading, frames, _ = core.checker.observation(obs)
    call = streams.call(leading, ids)
    if not call.size:
        return core.problem.action.present(core.problem.action.zeros(0), leading)
    stacks = recorder.expect_act(call, frames)
    plan = core.progress.plan(call.size, "act", ragged=ids is not None)
    carry, now = streams.carry[call.slots], core.progress.now(plan)
    undo.keep_generator(core.rng)
    decision = core.model.act(stacks, carry, "explore", now, core.rng, steady=ids is None)
    core.progress.adopt(plan)
    recorder.acted(call, *decision, stacks)
    core.trainer.acted(recorder.rows(call), decision.action)
    action = core.problem.action.present(decision.action, leading)
    after_choice(core)
    return action


def observe(
    core: Core, obs: Any, reward: Any, terminated: Any, truncated: Any, ids: Any, action: Any
) -> None:
    reading, steps = core.checker.outcome(obs, reward, terminated, truncated)
    call = core.acting.streams.call(reading.leading, ids)
    core.acting.expect_outcome(call)
    if action is not None:
        check_off_policy(core, "observe(action=...)")
        seen = core.acting.streams.newest(call)
        steps = steps._replace(action=core.checker.action(action, call.leading, seen))
    core.acting.record(call, steps, reading.lost)
    after_step(core)


def add(core: Core, obs: Any, action: Any, outcome: tuple[Any, Any, Any, Any], ids: Any) -> None:
    """`outcome` is what `observe` would be given."""
    check_off_policy(core, "add")
    recorder = core.adding
    leading, frames, _ = core.checker.observation(obs)
    reading, steps = core.checker.outcome(*outcome)
    check_leading("next_obs", reading.leading, leading)
    actions = core.checker.action(action, leading, frames)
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


def add_store(core: Core, store: Store) -> None:
    check_off_policy(core, "add_store")
    copy_store(store, core.ring, core.problem, core.checker, core.adding.writer, core.progress)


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
            metrics = core.trainer.update(core.progress.share(), force)
    if metrics:
        core.metrics = core.metrics | metrics
    return metrics


def check_off_policy(core: Core, what: str) -> None:
    if not (algorithm := core.config.algorithm).off_policy:
        raise ContractError(
            f"{what}: {type(algorithm).__name__} is on-policy, and learns only from the "
            "actions that it chose. Use an off-policy algorithm, such as DQN or SAC."
        )
