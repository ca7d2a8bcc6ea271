"""Numbers and flags, as spreadsheets and simulators write them."""

import re
from collections.abc import Iterable

_TRUTH = {
    **dict.fromkeys(("true", "t", ".true.", "yes", "y"), 1.0),
    **dict.fromkeys(("false", "f", ".false.", "no", "n"), 0.0),
}
_MISSING = {"", "-", "na", "n/a", "#n/a", "none", "null"}
# Fortran writes D for E, and leaves the letter out before an exponent of three digits.
_EXPONENT = re.compile(r"(?<=[\d.,])(?:d|(?=[+-]\d{3}$))(?=[+-]?\d+$)")
_PLAIN = {
    mark: re.compile(rf"[+-]?(?:(?:\d+\{mark}?\d*|\{mark}\d+)(?:e[+-]?\d+)?|nan|inf|infinity)")
    for mark in ".,"
}
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{other}'’ \xa0\u202f]\d{{3}})+(?:\{mark}\d*)?")
    for mark, other in (".,", ",.")
}


def number(cell: str, mark: str) -> float | None:
    """The value under this decimal mark: NaN if the cell holds none, None if it is no number."""
    text = cell.strip().lower().replace("−", "-")
    if not _PLAIN[mark].fullmatch(text):
        if text in _MISSING:
            return float("nan")
        if text in _TRUTH:
            return _TRUTH[text]
        if _GROUPED[mark].fullmatch(text):
            text = re.sub(rf"[^\d+\-{mark}]", "", text)
        elif not _PLAIN[mark].fullmatch(text := _EXPONENT.sub("e", text)):
            return None
    return float(text.replace(mark, "."))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the first cell to allow only one of them shows, if there is such a cell."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in ".," if number(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None
