"""The order of time in a stream: act, then observe, then act on what was observed."""

from typing import Any

import numpy as np

from trimtab.data.ring import Steps
from trimtab.errors import ContractError
from trimtab.spaces.notation import at_text, first_index
from trimtab.spaces.shared import Shared
from trimtab.spaces.spec import Array, Leaves
from trimtab.streams.call_checker import CallChecker, Outcome
from trimtab.streams.index import Call
from trimtab.streams.streams import ACTED, OPEN, Streams


def check_act(
    streams: Streams, call: Call, obs: Leaves, *, shared_moves: bool = False
) -> tuple[Array | None, list[int]]:
    """Which streams start an episode on `obs`, if any do, and the shared leaves that have moved.

    With `shared_moves`, a shared leaf may have any value.
    """
    phase = streams.phase[call.slots]
    going = phase == OPEN
    count = np.count_nonzero(going)
    if count < call.size and (acted := phase == ACTED).any():
        raise ContractError(
            f"act: {call.name(acted)} has an action that still waits for its outcome. Call "
            "observe first, or abandon() if the simulation was reset. To only ask for an "
            "action, call predict."
        )
    moved = []
    for position, broken in breaks(streams, call, obs, going) if count else ():
        # Other streams move a shared leaf too: by their steps, and by their resets.
        if position not in streams.problem.shared or not (
            shared_moves or count < call.size or streams.has_seen(position, obs[position])
        ):
            raise ContractError(_continuity_error(streams, call, obs, position, broken))
        moved.append(position)
    return ~going if count < call.size else None, moved


def read_outcome(
    checker: CallChecker, streams: Streams, outcome: Outcome, ids: Any, action: Any, cost: Any
) -> tuple[Call, Steps, Array | None]:
    """All checks of an `observe`. Its streams, their steps, and where the final frame is lost."""
    reading, steps = checker.outcome(*outcome)
    costs = checker.costs(cost, reading.leading)
    call = streams.call(reading.leading, ids)
    if np.count_nonzero(idle := streams.phase[call.slots] != ACTED):
        raise ContractError(
            f"observe: {call.name(idle)} has no action that waits for an outcome. Call act "
            "first. An episode's first observation goes to act, not to observe."
        )
    done = [] if action is None else checker.action(action, call.leading, streams.newest(call))
    return call, steps._replace(action=done, cost=costs), reading.lost


def acting(streams: Streams, ids: Any) -> Call:
    """The streams that a `ramp` is about."""
    call = streams.index.known(ids)
    if call is None or (streams.phase[call.slots] != ACTED).any():
        raise ContractError("ramp: there is no present action. Call it between act and observe.")
    return call


def breaks(streams: Streams, call: Call, obs: Leaves, going: Array) -> list[tuple[int, Array]]:
    """Each leaf that is not what some `going` streams were last given, with those streams."""
    found = []
    newest: list[Any] = streams.newest(call)[: len(obs)]
    for position, (last, given) in enumerate(zip(newest, obs, strict=True)):
        differs = last.differs(given[0]) if isinstance(last, Shared) else last != given
        if np.count_nonzero(differs):
            # Mostly these are the few that were reset, so this beats a pass along each row.
            others = np.flatnonzero(differs) // (differs.size // call.size)
            if going[others].any():
                broken = np.zeros(call.size, bool)
                broken[others] = True
                found.append((position, broken & going))
    return found


def _continuity_error(
    streams: Streams, call: Call, obs: Leaves, position: int, broken: Array
) -> str:
    spec, stream = streams.problem.observation, int(np.argmax(broken))
    leaf, given = spec.leaves[position], np.asarray(obs[position][stream])
    last = np.asarray(streams.newest(call)[position][stream])
    index = first_index(last != given)
    return (
        f"act: {call.name(broken)} is in mid-episode, so it must be given the observation that "
        f"observe was just given. {spec.where(leaf)}{at_text(index)} was {last[index]}, and is "
        f"now {given[index]}.\nIf the episode ended, say so in observe, with terminated= or "
        "truncated=. If the simulation was reset, or starts afresh after a load, call "
        "abandon()."
    )
