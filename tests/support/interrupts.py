"""Cut into a call at each of its lines in turn."""

import itertools
import re
import sys
from pathlib import Path

import jax
import numpy as np

import trimtab as tt

_PACKAGE = str(Path(tt.__file__).parent)


class Cut(BaseException):
    """Stands for a KeyboardInterrupt, which would end the test run if it got out."""


def _traced(call, on_line):
    def in_frame(frame, event, _):
        if event == "line":
            on_line(frame)
        return in_frame

    def on_call(frame, *_):
        return in_frame if frame.f_code.co_filename.startswith(_PACKAGE) else None

    earlier = sys.gettrace()
    sys.settrace(on_call)
    try:
        call()
    finally:
        sys.settrace(earlier)


def first_runs(call, within=""):
    """The numbers at which each line of the package runs for the first time, and the last.

    `within` is a pattern that the line's file must match.
    """
    places = []
    _traced(call, lambda frame: places.append((frame.f_code, frame.f_lineno)))
    last = {place: number for number, place in enumerate(places)}
    first = {place: number for number, place in reversed(list(enumerate(places)))}
    numbers = sorted({*first.values(), *last.values()})
    return [number for number in numbers if re.search(within, places[number][0].co_filename)]


def at_line(number, call, handler):
    """Run `handler` before the package's line of this number. Returns whether there was one."""
    count = itertools.count()
    _traced(call, lambda _: next(count) == number and handler())
    return next(count) > number


def cut_at(number, call, error=Cut):
    """Whether the call was long enough to be cut there."""
    raised = []

    def fail():
        raised.append(error("cut"))
        raise raised[0]

    try:
        return at_line(number, call, fail)
    except BaseException:
        if not raised:
            raise
        return True


def fingerprint(core):
    """All the state that means anything: not what lies in unused rows, or in closed streams."""
    ring, local = core.ring, core.local_state(True)
    rows, steps = np.arange(ring.oldest, ring.head), ring.completed()
    extras = [column for name, column in ring.extras.items() if name != "notes"]
    outcome = [*ring.actions, ring.reward, ring.terminated, ring.truncated, *ring.extras.values()]
    local["store"] = [
        [local["store"][name] for name in ("capacity", "oldest", "head", "pinned")],
        ring.gather([*ring.observations, ring.previous, ring.next, *extras], rows),
        ring.gather(outcome, steps),
    ]
    for name in ("acting", "adding"):
        streams = getattr(core, name).streams
        going, acted = np.flatnonzero(streams.phase), np.flatnonzero(streams.phase == 2)
        local[name] = [local[name]["roster"], going, [np.asarray(x[going]) for x in streams.frames]]
        for key, table in streams.tables.items():
            if not key.startswith("frames"):
                pending = key.startswith(("action", "next_carry", "notes"))
                local[name].append(table[acted if pending else going])
    leaves, tree = jax.tree.flatten([core.state(), local])
    return str(tree), [x.tobytes() if hasattr(x, "tobytes") else x for x in leaves]
