"""Everything that Trimtab raises or warns."""

import contextlib
import difflib
import inspect
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

# The package's own context managers run under a frame of contextlib.
_OUR_FILES = (f"{Path(__file__).parent}{os.sep}", contextlib.__file__)


class TrimtabError(Exception):
    """The base of every error that Trimtab raises on purpose."""


class ContractError(TrimtabError, ValueError):
    """A call's data or timing is wrong. The call changed nothing."""


class ConfigError(TrimtabError, ValueError):
    """A setting is unknown, is invalid, or cannot work with the others.

    `path` holds the keys that lead to the setting, so that a file reader can find its line.
    """

    def __init__(self, reason: str, path: tuple[str | int, ...] = ()) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {reason}" if path else reason)
        self.reason = reason
        self.path = path

    def under(self, *keys: str | int) -> "ConfigError":
        """The same error, seen from a section that holds this one's."""
        return ConfigError(self.reason, (*keys, *self.path))


class CheckpointError(TrimtabError):
    """A checkpoint cannot be written or read."""


class DivergedError(TrimtabError):
    """Losses or gradients keep coming out non-finite. The last good weights are intact."""


class TrimtabWarning(UserWarning):
    """Something is accepted, but is probably not what the caller meant."""


def warn(message: str) -> None:
    """Warn at the first caller outside the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_OUR_FILES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TrimtabWarning, stacklevel=level)


def reason_of(error: BaseException) -> str:
    """Another library's error as the end of a sentence, without the number of an `OSError`."""
    return str(getattr(error, "strerror", None) or error).rstrip(".")


def nearest(name: object, valid: Iterable[object]) -> str | None:
    """The valid name that `name` misspells, or gives the initials of, as `lr` does."""
    given, names = str(name).lower(), {str(each).lower(): str(each) for each in valid}
    initials = (key for key in names if "".join(word[:1] for word in key.split("_")) == given)
    found = difflib.get_close_matches(given, names, n=1) or [key for key in initials if "_" in key]
    return names[found[0]] if found else None


def suggest(name: object, valid: Iterable[object]) -> str:
    """A sentence that gives the valid name nearest to `name`, or else all of them."""
    names = [str(candidate) for candidate in valid]
    if (near := nearest(name, names)) is not None:
        return f"Did you mean {near!r}?"
    return f"Choose from: {', '.join(names)}."
