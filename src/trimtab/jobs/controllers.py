"""A controller that a command or a config names, as `file.py:NAME` or `module:NAME`."""

import re
from typing import Any

from trimtab.envs.controllers import is_controller
from trimtab.errors import ConfigError


def names_code(text: str) -> bool:
    return re.fullmatch(r"(.+\.py|[\w.]+):[\w.]+", text) is not None


def load_controller(source: str) -> Any:
    """A class is built with no arguments."""
    from trimtab.nets.custom import find

    if not names_code(source):
        raise ConfigError(f"expected a controller as FILE.py:NAME or MODULE:NAME, got {source!r}.")
    found = find(source)
    if not is_controller(controller := found() if isinstance(found, type) else found):
        raise ConfigError(f"{source} is not a function, and has no `predict` method.")
    return controller
