"""Everything that commands print. Text is never read as markup, since users' names are in it."""

import itertools
import os
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from rich.console import Console
from rich.text import Text

from trimtab.cli import launch
from trimtab.errors import TrimtabError, reason_of

_LABEL_WIDTH = 13
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
# Control characters, those that reverse the direction of text, and bytes that were not text.
_OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# With the spaces round it. What is in backticks is meant to be copied, and so is one word.
_WORD = re.compile(r"\s*(?:`[^`]*`|\S)+\s*")
_warned: set[str] = set()
_shared: list[Console] = []


class _Output:
    """A stream whose failure is noted and not raised, so that a run can save before it ends."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            launch.output_lost = True
            # What is still buffered, and whatever the environment prints, must not fail too.
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


def console(*, stderr: bool = False) -> Console:
    # Open MPI gives each rank a terminal, even when the job's output goes to a file.
    terminal = False if launch.launched_ranks() > 1 else None
    own = Console(
        stderr=stderr,
        force_terminal=terminal,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
    )
    file: Any = _Output(own.file)
    own.file = file
    return _shared[-1] if _shared and own.is_terminal else own


@contextmanager
def sharing(live: Console) -> Iterator[None]:
    """Print through the console that is drawing a bar or a spinner, so that lines go above it."""
    _shared.append(live)
    try:
        yield
    finally:
        _shared.pop()


def plain(text: object) -> str:
    """`text` without anything that a terminal would obey."""
    return _OBEYED.sub("?", _COLOUR_CODE.sub("", str(text)))


def show(label: str, text: object, style: str = "") -> None:
    """One entry of a command's account of itself. A log gets it on one line."""
    to = console()
    _show_lines(to, label, _fitted(to, _one_line(text), _LABEL_WIDTH), style)


def show_command(label: str, command: str) -> None:
    """Never broken, so that it can be copied."""
    _show_lines(console(), label, [_one_line(command)])


def show_list(label: str, items: Iterable[str]) -> None:
    """A list that goes on in further lines, and breaks within an item only if it must."""
    room = (to := console()).width - _LABEL_WIDTH
    parts = (item.split(", ") if len(item) >= room else [item] for item in map(_one_line, items))
    *pieces, last = itertools.chain(*parts)
    _show_lines(to, label, _filled([*(f"{piece}, " for piece in pieces), last], room))


def _one_line(text: object) -> str:
    return plain(text).replace("\n", "\\n")


def _fitted(to: Console, line: str, indent: int) -> list[str]:
    """A terminal would break a long line in the middle of a word."""
    return _filled(_WORD.findall(line), to.width - indent) if to.is_terminal else [line]


def _filled(pieces: Iterable[str], room: int) -> list[str]:
    lines = [""]
    for piece in pieces:
        if lines[-1] and len(lines[-1] + piece.rstrip()) > room:
            lines.append("")
        lines[-1] += piece
    return [line.rstrip() for line in lines]


def _show_lines(to: Console, label: str, lines: Iterable[str], style: str = "") -> None:
    for number, line in enumerate(lines):
        heading = "" if number else _one_line(label)
        _print(to, (f"{heading:<{_LABEL_WIDTH - 1}} ", "dim"), (line, style))


def _print(to: Console, *parts: tuple[str, str]) -> None:
    """Texts with their styles. A batch job's log may be in an encoding that lacks a character."""
    text = Text.assemble(*parts)
    text.plain = text.plain.encode(to.encoding, "replace").decode(to.encoding)
    to.print(text)


@contextmanager
def busy(doing: str) -> Iterator[None]:
    """A spinner, on a terminal only, that leaves no trace."""
    if not (terminal := console()).is_terminal:
        yield
        return
    with terminal.status(f"[dim]{doing}", refresh_per_second=4), sharing(terminal):
        yield


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """A stand-in for `warnings.showwarning`, without the source line."""
    text = plain(message).removeprefix("WARN: ")
    if text not in _warned:  # Gymnasium repeats itself for each copy of an environment.
        _warned.add(text)
        _complain("warning: ", "bold yellow", text)


def show_error(error: Exception) -> None:
    lines = [_account_of(error), *getattr(error, "__notes__", ())]
    _complain("error: ", "bold red", plain("\n".join(lines)))


def _account_of(error: Exception) -> str:
    if isinstance(error, TrimtabError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    caller = next(frame for frame in reversed(frames) if "pathlib" not in frame.filename)
    # A mistyped path fails wherever we first look at it.
    if Path(caller.filename).is_relative_to(Path(__file__).parents[1]):
        if isinstance(error, OSError) and error.filename:
            return f"cannot use {error.filename}: {reason_of(error)}."
        if frames[-1].name == "expanduser":
            return "a path starts with ~ and the name of no user. Your home folder is ~/."
    # Most likely a fault in the user's environment.
    return (
        f"{type(error).__name__}: {error}\nRaised at {frames[-1].filename}, "
        f"line {frames[-1].lineno}. Set TRIMTAB_TRACEBACK=1 to see the traceback."
    )


def _complain(heading: str, style: str, text: str) -> None:
    to = console(stderr=True)
    lines = [part for line in text.split("\n") for part in _fitted(to, line, len(heading))]
    gap = "\n" + " " * len(heading) * to.is_terminal
    _print(to, (heading, style), (gap.join(lines), ""))
