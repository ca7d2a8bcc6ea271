"""Turns a flat log, in either convention, into the rows of a ring. docs/logged-data.md has both."""

import re
import warnings
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Space

from trimtab.data.columns import (
    columns_in,
    narrowed_space,
    row_counts,
    take_rows,
    tidy,
    widest_space,
)
from trimtab.data.recording import GivenRing
from trimtab.data.ring import Ring
from trimtab.errors import ContractError, warn
from trimtab.files.large import allocate, blocks
from trimtab.spaces.arguments import flatten_flag, read_flag, read_reward
from trimtab.spaces.notation import shape_text
from trimtab.spaces.reader import Reader, Reading
from trimtab.spaces.spec import Array, Leaves, Spec

Convention = Literal["action_follows", "action_precedes"]
_NO_ROWS = np.zeros(0, np.int64)


class _Flags:
    """The episodes of a log, which end at each flagged row and at its last."""

    def __init__(self, terminated: Any, truncated: Any, size: int) -> None:
        self.size = size
        self.terminated = flatten_flag(read_flag(terminated, "terminated"), (size,), "terminated")
        self.truncated = flatten_flag(read_flag(truncated, "truncated"), (size,), "truncated")
        self.flagged = self.terminated | self.truncated
        self.last = np.append(self.flagged[:-1], True)
        self.first = np.append(True, self.flagged[:-1])


class _Layout(NamedTuple):
    """How the rows of a log make steps."""

    steps: Array
    """Whether a row's action and reward are a step's."""
    extended: Array
    """The last rows of episodes whose final observation is in no row."""
    truncated: Array


def ring_from_log(
    observations: Any,
    actions: Any,
    rewards: Any,
    terminated: Any,
    truncated: Any,
    convention: Convention,
    finals: Any,
    observation_space: Space[Any] | None,
    action_space: Space[Any] | None,
) -> Ring:
    follows = _action_follows(convention, finals)
    size = _log_length(rewards)
    observations = tidy(observations, observation_space, {size}, "observations")
    actions = tidy(actions, action_space, {size}, "actions")
    rewards = tidy(list(rewards) if isinstance(rewards, tuple) else rewards, None, (), "rewards")
    flags = _Flags(terminated, truncated, size)
    _check_lengths(observations, actions, flags)
    supplied = _NO_ROWS
    if finals is not None:
        finals, supplied = _match_finals(finals, observation_space, flags)
    layout = _lay_out_following(flags, supplied) if follows else _lay_out_preceding(flags)
    used = layout.steps | ~(flags.first & flags.last)
    _check_used(used, follows)

    # Each used row of the log gets one in the ring, and each extended row the next one too.
    widths = used.astype(np.int64)
    widths[layout.extended] += 1
    places = np.cumsum(widths) - widths
    blown_up = None if follows else flags.terminated
    spec, frames = _read_frames(observations, observation_space, widths, blown_up)
    ends = _read_finals(finals, spec, supplied, flags)
    kept = slice(None) if ends.lost is None else ~ends.lost
    for column, values in zip(frames, ends.arrays, strict=True):
        column[places[supplied][kept] + 1] = values[kept]
    with _only(actions, _stand_ins(layout.steps)) as nest:
        action_spec = _spec_of(nest, action_space, "actions")
        chosen = _read(nest, action_spec)
    with _only(rewards, _stand_ins(layout.steps)) as nest:
        reward = read_reward(nest, (size,))
    if observation_space is None:
        observation_space = narrowed_space(spec, frames, arrays_too=False)
    if action_space is None:
        action_space = narrowed_space(action_spec, chosen.arrays, arrays_too=True)

    spec = Spec(observation_space, "observation")
    frames = [x.astype(leaf.dtype, copy=False) for x, leaf in zip(frames, spec.leaves, strict=True)]
    ring = GivenRing(spec, Spec(action_space, "action"), frames)
    ring.head = ring.capacity
    ring.previous[:] = ring.next[:] = np.arange(ring.capacity)
    columns = [*chosen.arrays, reward, flags.terminated, layout.truncated]
    rows = places[layout.steps] - (not follows)
    _write_steps(ring, rows, [column[layout.steps] for column in columns])
    return ring


def _action_follows(convention: Any, finals: Any) -> bool:
    if not isinstance(convention, str) or convention not in ("action_follows", "action_precedes"):
        raise ContractError(
            'convention: expected "action_follows" (row t holds the action chosen on seeing '
            'observation t) or "action_precedes" (row t holds the action and reward that led to '
            f"observation t), got {convention!r}."
        )
    if convention == "action_precedes" and finals is not None:
        raise ContractError(
            'final_observations: with "action_precedes", the last row of each episode already '
            "holds its final observation. Leave this out, or check the convention."
        )
    return convention == "action_follows"


def _log_length(rewards: Any) -> int:
    shape: Any = getattr(rewards, "shape", (len(rewards),) if isinstance(rewards, Sized) else ())
    if len(shape) != 1:
        raise ContractError(
            f"rewards: expected one number for each row, got shape {shape_text(shape)}."
            " Lay the episodes of several streams end to end."
        )
    if not shape[0]:
        raise ContractError("rewards: the log has no rows.")
    return int(shape[0])


def _check_lengths(observations: Any, actions: Any, flags: _Flags) -> None:
    frames = row_counts(observations, "observations")
    for where, count in (frames | row_counts(actions, "actions")).items():
        if count != flags.size:
            with_finals = where in frames and count == flags.size + np.count_nonzero(flags.last)
            cure = " Move each episode's last to final_observations=." if with_finals else ""
            raise ContractError(
                f"{where}: has {count:,} rows, and rewards has {flags.size:,}. "
                f"All arrays need the same length.{cure}"
            )


def _match_finals(finals: Any, space: Space[Any] | None, flags: _Flags) -> tuple[Any, Array]:
    """The final observations that count, and the row that each follows."""
    ended, episodes = np.flatnonzero(flags.flagged), np.flatnonzero(flags.last)
    lengths = {flags.size, len(ended), len(episodes)}
    finals = tidy(finals, space, lengths, "final_observations")
    counts = row_counts(finals, "final_observations")
    if len(found := set(counts.values())) != 1:
        raise ContractError(f"final_observations: its arrays need one length, got {counts}.")
    if (count := found.pop()) == flags.size:
        return take_rows(finals, ended), ended
    if count not in lengths:
        raise ContractError(
            f"final_observations: has {count:,} entries. Expected one for each of the "
            f"{len(ended):,} episodes that end, terminated ones too (those may be None), or one "
            f"for each of the {flags.size:,} rows."
        )
    return take_rows(finals, np.arange(count)), episodes[:count]


def _lay_out_following(flags: _Flags, supplied: Array) -> _Layout:
    extended = flags.terminated.copy()
    extended[supplied] = True
    steps = ~flags.last | extended
    # A row that only supplies the final observation hands its flag to the step before it.
    handed = flags.truncated & ~steps & ~flags.first
    return _Layout(steps, np.flatnonzero(extended), flags.truncated | np.roll(handed, -1))


def _lay_out_preceding(flags: _Flags) -> _Layout:
    if (stepless := flags.first & flags.terminated).any():
        row = int(stepless.argmax())
        raise ContractError(
            f"terminated: episode {np.count_nonzero(flags.first[:row])} ends on its first row, "
            f'row {row}, so it has 1 observation for 1 step. With "action_precedes" an episode '
            "starts with a row for the reset, and has one more row than steps."
        )
    return _Layout(~flags.first, _NO_ROWS, flags.truncated)


def _check_used(used: Array, follows: bool) -> None:
    """An episode of one row and no final observation has no step. Many are a sign of a mistake."""
    cure = "If the rows of several streams alternate, sort them by stream."
    if follows:
        cure += " If each row is a transition of its own, give its final observation."
    if not used.any():
        raise ContractError(
            "the log holds no whole step, since each episode has one row and no final "
            f"observation. {cure}"
        )
    if (unused := np.count_nonzero(~used)) > len(used) / 2:
        warn(
            f"{unused:,} of the log's {len(used):,} rows are left out, since each is an episode "
            f"with no whole step. {cure}"
        )


def _stand_ins(used: Array) -> Array:
    """Each row if it is used, or else a used one nearby, so that the rows keep their count."""
    return np.maximum.accumulate(np.where(used, np.arange(len(used)), used.argmax()))


@contextmanager
def _only(nest: Any, rows: Array) -> Iterator[Any]:
    """These rows of the log. Whatever is said about them counts the log's own rows."""

    def renumbered(message: object) -> str:
        pattern = r"(?:(?<=\bat \[)|(?<=\brecord \[))\d+"
        return re.sub(pattern, lambda found: str(rows[int(found[0])]), str(message))

    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield take_rows(nest, rows)
    except ContractError as error:
        raise ContractError(renumbered(error)) from None
    for warning in caught or ():
        warn(renumbered(warning.message))


def _spec_of(nest: Any, space: Space[Any] | None, label: str) -> Spec:
    return Spec(widest_space(nest, label) if space is None else space, label)


def _read_frames(
    nest: Any, space: Space[Any] | None, widths: Array, excused: Array | None
) -> tuple[Spec, Leaves]:
    """The ring's observations: each row of the log `widths` times, read a block at a time."""
    rows = _stand_ins(widths > 0)
    listed = any(isinstance(column, list) for column in columns_in(nest))
    with _only(nest, rows if listed else rows[:1]) as sample:
        spec = _spec_of(sample, space, "observations")
    reader, frames, head = Reader(spec), allocate(spec, int(widths.sum())), 0
    for run in blocks(len(rows), 0 if listed else spec.nbytes):
        if not widths[run].any():
            continue
        with _only(nest, run.start + _stand_ins(widths[run] > 0)) as part:
            reading = _read(part, spec, None if excused is None else excused[run], reader)
        source = np.repeat(np.arange(run.stop - run.start), widths[run])
        for column, values in zip(frames, reading.arrays, strict=True):
            values.take(source, axis=0, out=column[head : head + len(source)], mode="clip")
            if reading.lost is not None:  # It repeats the one before it, as in a live run.
                lost = head + np.flatnonzero(reading.lost[source])
                column[lost] = column[lost - 1]
        head += len(source)
    return spec, frames


def _read(
    nest: Any, spec: Spec, excused: Array | None = None, reader: Reader | None = None
) -> Reading:
    try:
        reading = (reader or Reader(spec)).read(nest, excused)
    except ContractError as error:
        # That advice is for a live loop.
        raise ContractError(str(error).partition(" If the simulation blew up")[0]) from None
    if len(reading.leading) != 1:
        raise ContractError(
            f"{spec.label}: expected one leading axis, for rows, before the shapes of "
            f"{spec.space}; got {shape_text(reading.leading)}."
        )
    return reading


def _read_finals(finals: Any, spec: Spec, supplied: Array, flags: _Flags) -> Reading:
    if not len(supplied):
        return Reading((0,), spec.zeros(0))
    ends = _read(finals, Spec(spec.space, "final_observations"), np.array(True))
    if ends.lost is not None and (broken := ends.lost & ~flags.terminated[supplied]).any():
        episode = int(broken.argmax())
        steps = supplied[episode] - np.flatnonzero(flags.first)[episode] + 1
        raise ContractError(
            f"final_observations: that of episode {episode}, which ends at row {supplied[episode]},"
            f" is None or not finite. The episode has {steps:,} observations for {steps:,} steps, "
            f"and needs {steps + 1:,} since it did not terminate."
        )
    return ends


def _write_steps(ring: Ring, rows: Array, values: Leaves) -> None:
    columns = [*ring.actions, ring.reward, ring.terminated, ring.truncated]
    for column, value in zip(columns, values, strict=True):
        column[rows] = value
    ring.next[rows], ring.previous[rows + 1] = rows + 1, rows
