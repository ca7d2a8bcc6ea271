"""Everything that commands print. Text is never read as markup, since users' names are in it."""

import re
import traceback
from contextlib import AbstractContextManager, nullcontext

from rich.console import Console
from rich.text import Text

from trimtab.cli.launch import launched_ranks
from trimtab.errors import TrimtabError

_LABEL_WIDTH = 13
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_warned: set[str] = set()


def console(*, stderr: bool = False) -> Console:
    # Open MPI gives each rank a terminal, even when the job's output goes to a file.
    terminal = False if launched_ranks() > 1 else None
    return Console(
        stderr=stderr,
        force_terminal=terminal,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
    )


def plain(text: object) -> str:
    """`text` without anything that a terminal would obey."""
    return _CONTROL.sub("?", _COLOUR_CODE.sub("", str(text)))


def show(label: str, text: object, style: str = "") -> None:
    """One line of a command's account of itself."""
    console().print(Text.assemble((label.ljust(_LABEL_WIDTH), "dim"), (plain(text), style)))


def busy(doing: str) -> AbstractContextManager[object]:
    """A spinner, on a terminal only, that leaves no trace."""
    terminal = console()
    if not terminal.is_terminal:
        return nullcontext()
    return terminal.status(Text(doing, "dim"), refresh_per_second=4)


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """A stand-in for `warnings.showwarning`, without the source line."""
    text = plain(message).removeprefix("WARN: ")
    if text not in _warned:  # Gymnasium repeats itself for each copy of an environment.
        _warned.add(text)
        console(stderr=True).print(Text.assemble(("warning: ", "bold yellow"), text))


def show_error(error: Exception) -> None:
    lines = [str(error)]
    if not isinstance(error, TrimtabError):  # Most likely a fault in the user's environment.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        lines = [
            f"{type(error).__name__}: {error}",
            f"Raised at {frame.filename}, line {frame.lineno}. "
            "Set TRIMTAB_TRACEBACK=1 to see the traceback.",
        ]
    text = plain("\n".join([*lines, *getattr(error, "__notes__", ())]))
    console(stderr=True).print(Text.assemble(("error: ", "bold red"), text))
