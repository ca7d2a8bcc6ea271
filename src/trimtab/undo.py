"""Makes a call happen as a whole or not at all, wherever an exception or a signal cuts into it.

Code that is about to change an agent's state first says so here. If the call then fails, the old
values are put back, newest first. Outside a call nothing is noted.
"""

import copy
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from trimtab.errors import ContractError, DivergedError

Result = TypeVar("Result")
Change = tuple[Any, Any, Any]
"""An object; the name of an attribute, or else an index; and the value that was there."""


class _Running(threading.local):
    calls: "Calls | None" = None


_running = _Running()


def note(target: Any, key: Any, old: Any) -> None:
    """`old` is what `target` holds under `key`, and must not change with it."""
    if (calls := _running.calls) is not None and calls.changes is not None:
        calls.changes.append((target, key, old))


def note_once(target: Any, name: str, old: Any) -> None:
    """As `note`, for a large value of which only the call's first is worth holding on to."""
    if (calls := _running.calls) is not None and calls.changes is not None:
        for noted, key, _ in calls.changes:
            if noted is target and key == name:
                return
        calls.changes.append((target, name, old))


def keep(target: object, **reset: Any) -> None:
    """Before attributes of `target` are set. Undoing also sets those in `reset`, as for a cache."""
    note(target, "__dict__", vars(target) | reset)


def keep_items(array: Any, index: Any) -> None:
    """Before `array[index]` is written."""
    if _running.calls is not None:
        note(array, index, array[index].copy())


def keep_generator(rng: np.random.Generator) -> None:
    """Before it is drawn from."""
    note(rng.bit_generator, "state", rng.bit_generator.state)


class Calls:
    """Runs the calls that change one object. Threads take turns."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.changes: list[Change] | None = None
        """Of the call that is under way."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Calls, ()

    def run(self, call: Callable[..., Result], *arguments: Any) -> Result:
        """`call(*arguments)`, undone if it raises. A call that finds divergence still counts."""
        with self._lock:
            if self.changes is not None and self._is_interrupted():
                raise ContractError(
                    "this call was made inside another of the same agent, as from a signal "
                    "handler. Only save() may be. Let the handler set a flag that the loop tests."
                )
            outer = _running.calls
            try:
                _running.calls, self.changes = self, []
                result = call(*arguments)
                self.changes = None
                return result
            except DivergedError:
                self.changes = None
                raise
            except BaseException:
                self._undo()
                raise
            finally:
                _running.calls = outer

    def read(self, reader: Callable[..., Result], *arguments: Any) -> Result:
        """`reader(*arguments)`, on the state between calls, even from a signal handler."""
        with self._lock:
            if self.changes is None or not self._is_interrupted():
                return reader(*arguments)
            redo = [(target, key, _get(target, key)) for target, key, _ in self.changes]
            try:
                _apply(self.changes)
                return reader(*arguments)
            finally:
                _apply(redo)

    def _is_interrupted(self) -> bool:
        """Whether a call is really under way. If not, its undoing was cut short, and ends here."""
        frame, depth = inspect.currentframe(), 0
        while frame is not None:
            depth += frame.f_code in _ENTRIES and frame.f_locals["self"] is self
            frame = frame.f_back
        if depth < 2:
            self._undo()
        return depth > 1

    def _undo(self) -> None:
        _apply(self.changes or [])
        self.changes = None


_ENTRIES = Calls.run.__code__, Calls.read.__code__


def _get(target: Any, key: Any) -> Any:
    if isinstance(key, str):
        return dict(vars(target)) if key == "__dict__" else getattr(target, key)
    value = target[key]
    return value.tobytes() if isinstance(value, memoryview) else copy.copy(value)


def _apply(changes: list[Change]) -> None:
    for target, key, value in reversed(changes):
        if isinstance(key, str):
            setattr(target, key, dict(value) if key == "__dict__" else value)
        else:
            target[key] = value
