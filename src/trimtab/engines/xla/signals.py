"""Holds signals back while XLA compiles for Trimtab.

A handler that raises there, as Ctrl-C's does, leaves the compiler's thread running on memory that
is then freed. The process would crash before anyone could save.
"""

import signal
import sys
import threading
import traceback
from typing import Any

import jax.monitoring

_COMPILING = "/jax/core/compile/backend_compile_duration"
_handlers: dict[int, Any] = {}
_arrived: list[int] = []


def _concerns_signals(event: str) -> bool:
    return event == _COMPILING and threading.current_thread() is threading.main_thread()


def _hold(event: str, *_: Any, **__: Any) -> None:
    if not _concerns_signals(event):
        return
    callers = (frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe(1)))
    if any(caller.get("__name__", "").startswith("trimtab.") for caller in callers):
        for number in signal.valid_signals():
            if callable(handler := signal.getsignal(number)):
                _handlers.setdefault(number, handler)
                signal.signal(number, lambda number, _: _arrived.append(number))


def _release(event: str, *_: Any, **__: Any) -> None:
    if _concerns_signals(event):
        while _handlers:
            signal.signal(*_handlers.popitem())
        while _arrived:
            signal.raise_signal(_arrived.pop(0))


def hold_signals_while_compiling() -> None:
    if not sys.orig_argv:  # Python is inside a host, whose own handlers it would replace.
        return
    jax.monitoring.register_scalar_listener(_hold)  # JAX tells these when an event begins,
    jax.monitoring.register_event_duration_secs_listener(_release)  # and these when it ends.
