"""Everything that Trimtab raises or warns."""

import contextlib
import difflib
import inspect
import itertools
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

# The package's own context managers run under a frame of contextlib.
_OUR_FILES = (f"{Path(__file__).parent}{os.sep}", contextlib.__file__)
# Words that other libraries add to the same names, as in `hidden_sizes` and `n_epochs`.
_FILLERS = {"n", "num", "total", "use", "size", "sizes", "dims", "layers", "space", "fn", "name"}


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
    """Losses or gradients keep coming out non-finite, or pretraining has collapsed.

    The last good weights are intact.
    """


class ConnectError(TrimtabError):
    """No server has answered in time, or the one that did cannot serve this client."""


class FinishedError(TrimtabError):
    """The served run has all its steps, so it gives no more actions."""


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


def summary_of(error: BaseException) -> str:
    """The first line of an error, with its type unless it is one of ours."""
    kind = "" if isinstance(error, TrimtabError) else f"{type(error).__name__}: "
    return kind + str(error).partition("\n")[0]


def nearest(name: object, valid: Iterable[object]) -> str | None:
    """The valid name that `name` misspells, shortens, or gives the initials of, as `lr` does."""
    given, names = str(name).lower(), {str(each).lower(): str(each) for each in valid}
    close = (key for key in difflib.get_close_matches(given, names, n=5) if _means(given, key))
    initials = (key for key in names if "_" in key and _initials(key) == given)
    return next((names[key] for key in itertools.chain(close, initials)), None)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name)


def _initials(name: str) -> str:
    return "".join(word[0] for word in _words(name))


def _means(given: str, valid: str) -> bool:
    """A word that `valid` has nothing like, as in `action_repeat` for `action`, is no slip."""

    def is_like(word: str, other: str) -> bool:
        similarity = difflib.SequenceMatcher(None, word, other).ratio()
        return word in other or (abs(len(word) - len(other)) <= 2 and similarity > 0.65)

    words, others = _words(re.sub(r"[(\[].*", "", given)), _words(valid)
    letters, other_letters = "".join(words), "".join(others)
    if difflib.SequenceMatcher(None, letters, other_letters).ratio() > 0.9:
        return True
    return all(
        word in _FILLERS or any(is_like(word, other) for other in [*others, other_letters])
        for word in words
    )


def suggest(name: object, valid: Iterable[object]) -> str:
    """A sentence that gives the valid name nearest to `name`, or else all of them."""
    names = [str(candidate) for candidate in valid]
    if (near := nearest(name, names)) is not None:
        return f"Did you mean {near!r}?"
    return f"Choose from: {', '.join(names)}."
