"""Finds out whether some code compiles anything."""

from contextlib import contextmanager

import jax


@contextmanager
def compilations():
    """Traces are among them. Either engine makes those, even where a cache holds the result."""
    seen = []

    def listen(event, duration, **details):
        if "/compile/" in event:
            seen.append((event, details))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
