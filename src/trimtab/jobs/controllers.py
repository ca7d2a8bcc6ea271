"""A controller that a command or a config names, as `file.py:NAME` or `module:NAME`."""

from typing import Any

from trimtab.envs.controllers import is_controller
from trimtab.errors import ConfigError
from trimtab.user_code import find, is_source


def load_controller(source: str) -> Any:
    """A class is built with no arguments."""
    if not is_source(source):
        raise ConfigError(f"expected a controller as FILE.py:NAME or MODULE:NAME, got {source!r}.")
    found = find(source)
    if not is_controller(controller := found() if isinstance(found, type) else found):
        raise ConfigError(f"{source} is not a function, and has no `predict` method.")
    return controller
