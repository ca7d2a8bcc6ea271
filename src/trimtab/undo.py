"""Makes a call happen as a whole or not at all, wherever an exception or a signal cuts into it.

A call starts by copying the attributes of the few objects that nearly every call changes. Code
that is about to change anything else, such as rows of an array, first says so here. If the call
fails, the old values are put back, newest first. Outside a call nothing is noted.
"""

import copy
import inspect
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from trimtab.errors import ContractError, DivergedError

Result = TypeVar("Result")
Change = tuple[Any, Any, Any]
"""An object; a name, `vars` for all attributes, or an index; and the value that was there."""


class _Running(threading.local):
    changes: list[Change] | None = None


_running = _Running()


def note(target: Any, key: Any, old: Any) -> None:
    """`old` is what `target` holds under `key`, and must not change with it."""
    if (changes := _running.changes) is not None:
        changes.append((target, key, old))


def keep(target: object) -> None:
    """Before attributes of `target` are set."""
    note(target, vars, dict(vars(target)))


def keep_items(array: Any, index: Any) -> None:
    """Before `array[index]` is written."""
    if (changes := _running.changes) is not None:
        changes.append((array, index, array[index].copy()))


def keep_generator(rng: np.random.Generator) -> None:
    """Before it is drawn from."""
    if (changes := _running.changes) is not None:
        changes.append((bits := rng.bit_generator, "state", bits.state))


class Calls:
    """Runs the calls that change one agent. Threads take turns.

    Args:
        objects: Those whose attributes are copied at the start of each call.
        forget: These drop whatever was derived from items that have now been put back.
    """

    def __init__(self, objects: Iterable[object], *forget: Callable[[], None]) -> None:
        self._dicts, self._forget = [vars(each) for each in objects], forget
        self.lock = threading.RLock()
        self.changes: list[Change] | None = None
        """Of the call that is under way."""

    @property
    def _attributes(self) -> list[dict[str, Any]]:
        return list(map(dict.copy, self._dicts))

    @_attributes.setter
    def _attributes(self, saved: list[dict[str, Any]]) -> None:
        for attributes, old in zip(self._dicts, saved, strict=True):
            attributes.update(old)

    def run(self, call: Callable[..., Result], *arguments: Any) -> Result:
        """`call(*arguments)`, undone if it raises. A call that finds divergence still counts."""
        with self.lock:
            if self.changes is not None and self._is_interrupted():
                raise ContractError(
                    "this call was made inside another of the same agent, as from a signal "
                    "handler. Only save() may be. Let the handler set a flag that the loop tests."
                )
            outer = _running.changes
            try:
                saved = list(map(dict.copy, self._dicts))
                _running.changes = self.changes = [(self, "_attributes", saved)]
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
                _running.changes = outer

    def read(self, reader: Callable[..., Result], *arguments: Any) -> Result:
        """`reader(*arguments)`, on the state between calls, even from a signal handler."""
        with self.lock:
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
        _apply(changes := self.changes or [])
        for forget in self._forget if len(changes) > 1 else ():
            forget()
        self.changes = None


_ENTRIES = Calls.run.__code__, Calls.read.__code__


def _get(target: Any, key: Any) -> Any:
    if key is vars:
        return dict(vars(target))
    if isinstance(key, str):
        return getattr(target, key)
    value = target[key]
    return value.tobytes() if isinstance(value, memoryview) else copy.copy(value)


def _apply(changes: list[Change]) -> None:
    for target, key, value in reversed(changes):
        if key is vars:
            vars(target).update(value)
        elif isinstance(key, str):
            setattr(target, key, value)
        else:
            target[key] = value
