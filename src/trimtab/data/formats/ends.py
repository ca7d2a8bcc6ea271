"""Where the episodes of a flat log end, by the signs that are not flags."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from trimtab.data.columns import map_columns
from trimtab.data.formats.options import plain
from trimtab.errors import ContractError, warn
from trimtab.files.large import Column, blocks
from trimtab.files.limits import whole
from trimtab.spaces.spec import Array

_EPISODE = "ep|eps|episode|traj|trajectory|trial|run|rollout|case|game|seq|sequence|env|sim|stream"
_EVENT = r"first|last|start|end|done|reset|restart|finished|termina\w+|trunc\w*|timeout"
_MARK = re.compile(
    rf"(is_?|new_?|n_?|num_?)?({_EPISODE})s?[_.-]?(id|idx|index|no\.?|nr|num|number|#|len|length"
    rf"|over|{_EVENT})?s?|(is_?|not_?)?({_EVENT})s?(_flag|_float|_step)?|end_of_episode"
)
_TIME_LIMIT = re.compile(r"(is_?|was_?)?(trunc|time_?out|timed_?out|time_?limit).*")
_COUNTER = re.compile(rf"(({_EPISODE})_?)?(t|time|step|time_?step|frame)s?(_?(id|idx|index))?")
_TYPICAL_OF = 101


def jumps(observations: Any, successors: Any, size: int) -> Array:
    """For each row but the last, whether the next row starts anywhere but where it led."""
    expected, got = (
        map_columns(lambda column: list(column.shape[1:]), nest)
        for nest in (observations, successors)
    )
    if expected != got:
        raise ContractError(
            f"next_observations: expected the shapes of observations, {expected}; got {got}."
        )
    if isinstance(observations, dict | tuple):
        keys = observations if isinstance(observations, dict) else range(len(observations))
        found: Array = np.any([jumps(observations[k], successors[k], size) for k in keys], axis=0)
        return found
    found, seen = np.zeros(size - 1, bool), observations[np.arange(1)]
    for run in blocks(size - 1, 4 * seen.nbytes):
        rows = np.arange(run.start, run.stop)
        # No row is read twice, since a step back in a zip file starts it over.
        seen, led_to = np.concatenate([seen[-1:], observations[rows + 1]]), successors[rows]
        found[run] = _differs(seen, led_to).reshape(len(led_to), -1).any(axis=1)
    return found


def _differs(seen: Array, led_to: Array) -> Array:
    """Whether each next observation and the row after it differ by more than rounding."""
    differs: Array = seen[1:] != led_to
    if not (seen.dtype.kind in "fc" and led_to.dtype.kind in "fc" and differs.any()):
        return differs
    # Networks compute in float32, so finer differences are none.
    precision = max(np.finfo(dtype).eps for dtype in (seen.dtype, led_to.dtype, np.float32))
    with np.errstate(invalid="ignore", over="ignore"):
        gap, size = np.abs(seen[1:] - led_to), np.abs(seen[1:])
        motion = _typical(np.abs(led_to - seen[:-1]))
        # A small gap that most rows have comes from how the two arrays were written.
        noise = 10 * _typical(gap)
        noise = np.where(noise <= 0.1 * motion + 1e-5 * _typical(size).max(), noise, 0)
        differs &= ~(gap <= 2 * precision * size + 1e-3 * motion + noise)
    return differs


def _typical(values: Array) -> Array:
    """Each entry's lower median over some of the rows, which a blow-up does not move."""
    ordered = np.sort(values[:: len(values) // _TYPICAL_OF + 1], axis=0)
    return np.asarray(ordered[(len(ordered) - 1) // 2])


def is_mark(name: str) -> bool:
    """Whether a column of this name may label or flag episodes."""
    return _is_named(_MARK, name) or _is_named(_TIME_LIMIT, name)


def is_counter(name: str) -> bool:
    """Whether a column of this name may count each episode's steps."""
    return _is_named(_COUNTER, name)


def _is_named(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.fullmatch(plain(name).rpartition("/")[2]) is not None


def warn_of_unused_marks(
    unused: Iterable[str],
    fetch: Callable[[str, str], Column],
    terminated: Array,
    last: Array,
    *,
    counters: bool,
) -> None:
    """Name each column that, by its name and values, shows ends other than those given."""
    # A flag changes on both sides of its row, whether that is an episode's first or its last.
    near = last | np.roll(last, 1) | np.roll(last, -1)
    for name in unused:
        unseen = mistaken = False
        with suppress(ContractError, KeyError, TypeError, ValueError):  # It need not be readable.
            if is_mark(name):
                values = whole(fetch("episode", name)).ravel()
                if len(values) == len(last):
                    unseen = bool(((values[1:] != values[:-1]) & ~near[:-1]).any())
                    mistaken = _is_named(_TIME_LIMIT, name) and (values[terminated] == 1).any()
                else:  # One entry for each episode, such as its length.
                    unseen = int(last.sum()) < len(values) < len(last)
            elif counters and is_counter(name):
                values = whole(fetch("rewards", name)).reshape(len(last))
                drops = values[1:] < values[:-1]
                restarts = len(np.unique(values[1:][drops])) == 1  # Unlike a temperature, T.
                unseen = restarts and bool((drops & ~last[:-1]).any())
        if mistaken:
            warn(
                f"{name!r} seems to mark time limits and is not used, so they count as "
                'terminations. In `columns`, name it as "truncated", and the flag of all ends as '
                '"done". If it marks none, set "episode" to null there.'
            )
        elif unseen:
            warn(
                f"{name!r} seems to mark episodes and is not used, so they run on into each other. "
                'In `columns`, name a label for each row as "episode", or a flag as "done" or '
                '"episode_starts". If it marks none, set "episode" to null there.'
            )
