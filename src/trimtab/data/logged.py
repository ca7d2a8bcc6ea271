"""Turns a flat log, in either convention, into the rows of a ring. docs/logged-data.md has both."""

import re
import warnings
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Space

from trimtab.data.columns import columns_in, narrowed_space, take_rows, tidy, widest_space
from trimtab.data.recording import GivenRing
from trimtab.data.ring import Ring
from trimtab.errors import ContractError, warn
from trimtab.files.large import allocate, blocks
from trimtab.spaces.arguments import flatten_flag, read_cost, read_flag, read_reward
from trimtab.spaces.notation import shape_text
from trimtab.spaces.reader import Reader, Reading
from trimtab.spaces.spec import Array, Leaves, Spec

Convention = Literal["action_follows", "action_precedes"]
# Beside its values, a row that is being read takes about this much in indices and masks.
_BYTES_PER_ROW_READ = 256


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
    """Whether a row is the last of an episode whose final observation is in no row."""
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
    supplied: Array | None = None,
    costs: Any = None,
) -> Ring:
    """`supplied` are the rows that `finals` follow, if their number is not to tell that."""
    follows = _action_follows(convention, finals)
    size = _log_length(rewards)
    observations = tidy(observations, observation_space, {size}, "observations")
    actions = tidy(actions, action_space, {size}, "actions")
    rewards = _tidy_numbers(rewards, "rewards")
    flags = _Flags(terminated, truncated, size)
    _check_lengths(observations, actions, flags)
    if finals is None:
        supplied = np.zeros(0, np.int64)
    elif supplied is None:
        finals, supplied = _match_finals(finals, observation_space, flags)
    layout = _lay_out_following(flags, supplied) if follows else _lay_out_preceding(flags)
    used = layout.steps | ~(flags.first & flags.last)
    _check_used(used, follows)

    # Each used row of the log gets one in the ring, and each extended row the next one too.
    widths = used.astype(np.int8) + layout.extended
    blown_up = None if follows else flags.terminated
    spec, frames = _read_frames(observations, observation_space, widths, blown_up)
    ends = _read_finals(finals, spec, supplied, flags)
    kept = slice(None) if ends.lost is None else ~ends.lost
    places = np.cumsum(widths, dtype=np.min_scalar_type(2 * size))[layout.extended] - 1
    final_rows = places[np.searchsorted(np.flatnonzero(layout.extended), supplied)]
    for column, values in zip(frames, ends.arrays, strict=True):
        column[final_rows[kept]] = values[kept]
    # A step is in the row of the observation before it. No episode's last row holds one.
    is_step = np.repeat(~flags.last | layout.extended, widths)
    is_step[places] = False
    action_spec, outcome = _read_steps(actions, rewards, action_space, layout.steps, is_step)
    if observation_space is None:
        observation_space = narrowed_space(spec, frames, slice(None), arrays_too=False)
    if action_space is None:
        action_space = narrowed_space(action_spec, outcome[:-1], is_step, arrays_too=True)

    specs = Spec(observation_space, "observation"), Spec(action_space, "action")
    dtypes = [leaf.dtype for spec in specs for leaf in spec.leaves] + [np.float64]
    columns = [x.astype(t, copy=False) for x, t in zip(frames + outcome, dtypes, strict=True)]
    for flag in (flags.terminated, layout.truncated):
        columns.append(np.zeros_like(is_step))
        columns[-1][is_step] = flag[layout.steps]
    cost_column = None if costs is None else _read_costs(costs, layout.steps, is_step)
    _warn_of_odd_flags(flags)
    del flags, layout, widths, used  # The links are about to take their room.
    return _linked(GivenRing(*specs, columns, costs=cost_column), is_step)


def _linked(ring: Ring, is_step: Array) -> Ring:
    """A full ring, in which each step leads to the row after it."""
    ring.head = ring.capacity
    for run in blocks(ring.capacity, _BYTES_PER_ROW_READ):
        ring.previous[run] = ring.next[run] = np.arange(run.start, run.stop)
    ring.next += is_step
    ring.previous[1:] -= is_step[:-1]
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


def _tidy_numbers(column: Any, name: str) -> Any:
    return tidy(list(column) if isinstance(column, tuple) else column, None, (), name)


def _log_length(rewards: Any) -> int:
    listed = isinstance(rewards, Sized) and not hasattr(rewards, "shape")
    shape: Any = (len(rewards),) if listed else getattr(rewards, "shape", None) or ()
    if len(shape) != 1:
        raise ContractError(
            f"rewards: expected one number for each row, got shape {shape_text(shape)}."
            " Lay the episodes of several streams end to end."
        )
    if not shape[0]:
        raise ContractError("rewards: the log has no rows.")
    return int(shape[0])


def _check_lengths(observations: Any, actions: Any, flags: _Flags) -> None:
    frames = columns_in(observations, "observations")
    for where, column in (frames | columns_in(actions, "actions")).items():
        if (count := len(column)) != flags.size:
            extra = count - flags.size if where in frames else 0
            with_finals = extra in (1, np.count_nonzero(flags.last))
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
    counts = {key: len(x) for key, x in columns_in(finals, "final_observations").items()}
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
    return _Layout(steps, extended, flags.truncated | np.roll(handed, -1))


def _lay_out_preceding(flags: _Flags) -> _Layout:
    if (stepless := flags.first & flags.terminated).any():
        row = int(stepless.argmax())
        raise ContractError(
            f"terminated: episode {np.count_nonzero(flags.first[:row])} ends on its first row, "
            f'row {row}, so it has 1 observation for 1 step. With "action_precedes" an episode '
            "starts with a row for the reset, and has one more row than steps."
        )
    return _Layout(~flags.first, np.zeros(flags.size, bool), flags.truncated)


def _check_used(used: Array, follows: bool) -> None:
    """An episode of one row and no final observation has no step."""
    cure = "If the rows of several streams alternate, sort them by stream."
    if follows:
        cure += " If each row is a transition of its own, give its final observation."
    if not used.any():
        raise ContractError(
            "the log holds no whole step, since each episode has one row and no final "
            f"observation. {cure}"
        )
    if unused := np.count_nonzero(~used):
        warn(
            f"{unused:,} of the log's {len(used):,} rows {'are' if unused > 1 else 'is'} left "
            f"out, from row {used.argmin():,} on: an episode of one row has no whole step. {cure}"
        )


def _warn_of_odd_flags(flags: _Flags) -> None:
    """Two uses of `terminated` that other tools' logs have, and that mean something else here."""
    died, cut = flags.terminated, flags.truncated
    if np.count_nonzero(cut) > 1 and died[cut].all():
        warn(
            "every truncated row is terminated too, and counts as a termination. If `terminated` "
            "marks all ends, as Stable-Baselines3's `dones` does, pass `dones & ~timeouts` for it, "
            'or name it as "done" in `columns`.'
        )
    again, later = died[1:][died[:-1]], died[1:][~died[:-1]]
    # Episodes of one step are natural where any step is as likely to be the last.
    count = np.count_nonzero(again)
    if count > 1 and (died & ~flags.first).any() and again.mean() > 1.25 * later.mean():
        warn(
            f"{count:,} terminated rows come right after another, and each is an episode of one "
            "step. If the flag marks a goal that the episode goes on from, as in D4RL's AntMaze, "
            'leave it out: terminated=False, or columns={"terminated": None} for a file.'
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


def _spec_of(nest: Any, space: Space[Any] | None, used: Array, label: str) -> Spec:
    if space is None:
        rows = _stand_ins(used) if _is_listed(nest) else np.array([used.argmax()])
        with _only(nest, rows) as sample:
            space = widest_space(sample, label)
    return Spec(space, label)


def _is_listed(nest: Any) -> bool:
    return any(isinstance(column, list) for column in columns_in(nest).values())


def _runs(nest: Any, spec: Spec, used: Array) -> Iterator[tuple[slice, Array]]:
    """Blocks of the log, each with the rows to read for it. Lists are read at once."""
    for run in blocks(len(used), 0 if _is_listed(nest) else spec.nbytes + _BYTES_PER_ROW_READ):
        if used[run].any():
            yield run, run.start + _stand_ins(used[run])


def _read_frames(
    nest: Any, space: Space[Any] | None, widths: Array, excused: Array | None
) -> tuple[Spec, Leaves]:
    """The ring's observations: each row of the log `widths` times."""
    spec = _spec_of(nest, space, used := widths > 0, "observations")
    reader, frames, head = Reader(spec), allocate(spec, int(widths.sum())), 0
    for run, rows in _runs(nest, spec, used):
        with _only(nest, rows) as part:
            reading = _read(part, spec, reader, None if excused is None else excused[run])
        source = np.repeat(np.arange(len(rows)), widths[run])
        for column, values in zip(frames, reading.arrays, strict=True):
            values.take(source, axis=0, out=column[head : head + len(source)], mode="clip")
            if reading.lost is not None:  # It repeats the one before it, as in a live run.
                lost = head + np.flatnonzero(reading.lost[source])
                column[lost] = column[lost - 1]
        head += len(source)
    return spec, frames


def _read_steps(
    actions: Any, rewards: Any, space: Space[Any] | None, used: Array, is_step: Array
) -> tuple[Spec, Leaves]:
    """The ring's actions and then its rewards: the log's `used` rows, in those of `is_step`."""
    spec = _spec_of(actions, space, used, "actions")
    reader, columns = Reader(spec), [*allocate(spec, len(is_step)), np.zeros(len(is_step))]
    head = 0
    for run, rows in _runs((actions, rewards), spec, used):
        with _only((actions, rewards), rows) as (action, reward):
            arrays = [*_read(action, spec, reader).arrays, read_reward(reward, rows.shape)]
        # At most one final observation lies between two steps.
        count = np.count_nonzero(used[run])
        places = head + np.flatnonzero(is_step[head : head + 2 * count])[:count]
        for column, values in zip(columns, arrays, strict=True):
            column[places] = values.compress(used[run], axis=0)
        head = int(places[-1]) + 1
    return spec, columns


def _read_costs(costs: Any, used: Array, is_step: Array) -> Array:
    """As the ring holds them. They are paired with the rows as the rewards are."""
    if len(costs := _tidy_numbers(costs, "costs")) != len(used):
        raise ContractError(
            f"costs: expected one number for each of the {len(used):,} rows, got {len(costs):,}."
        )
    column = np.zeros((len(is_step), 1), np.float32)
    with _only(costs, _stand_ins(used)) as given:
        column[is_step, 0] = read_cost(given, used.shape, "costs")[used]
    return column


def _read(nest: Any, spec: Spec, reader: Reader, excused: Array | None = None) -> Reading:
    try:
        reading = reader.read(nest, excused)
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
    spec = Spec(spec.space, "final_observations")
    ends = _read(finals, spec, Reader(spec), np.array(True))
    if ends.lost is not None and (broken := ends.lost & ~flags.terminated[supplied]).any():
        episode = int(broken.argmax())
        steps = supplied[episode] - np.flatnonzero(flags.first)[episode] + 1
        raise ContractError(
            f"final_observations: that of episode {episode}, which ends at row {supplied[episode]},"
            f" is None or not finite. The episode has {steps:,} observations for {steps:,} steps, "
            f"and needs {steps + 1:,} since it did not terminate."
        )
    return ends
