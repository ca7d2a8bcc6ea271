"""Numbers, vectors, flags and labels, as spreadsheets and simulators write them.

Each `read_` function raises a `ValueError` whose message goes on from "This cell ...".
"""

import math
import re
from decimal import Decimal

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
_BRACKETS = str.maketrans("()[]{}", " " * 6)
# What the `repr` of an array, a tensor or a NumPy scalar adds to its numbers.
_CALLS = re.compile(r"(?i)\b[a-z][\w.]{0,40}(?=\()|\b(?:dtype|device|grad_fn)=[^,)]*")
TOTAL = r"(?i:(?:[^\s,;|]++ )?(?:sub)?totals?|sum|mean|average|avg|median|std|min|max)"


def number(cell: str, mark: str) -> float | None:
    """The value under this decimal mark: NaN if the cell holds none, None if it is no number."""
    text = cell.strip().lower().replace("−", "-")
    if not _PLAIN[mark].fullmatch(text):
        if text in _MISSING:
            return math.nan
        if text in _TRUTH:
            return _TRUTH[text]
        if _GROUPED[mark].fullmatch(text):
            text = re.sub(rf"[^\d+\-{mark}]", "", text)
        elif not _PLAIN[mark].fullmatch(text := _EXPONENT.sub("e", text)):
            return None
    return float(text.replace(mark, "."))


def vector(cell: str) -> list[float] | None:
    """The numbers in brackets, however they are nested, or None if the cell is anything else."""
    text = _CALLS.sub("", cell).strip()
    if not text.startswith(("(", "[", "{")) or depth(text):
        return None
    # Where blanks or semicolons part the numbers, a comma within one is its decimal mark.
    mark = "," if re.search(r"\d,\d", text) and re.search(r"\d[\s;]+[-+]?\d", text) else "."
    parts = re.findall(r"[^\s;]+" if mark == "," else r"[^\s;,]+", without_brackets(text))
    values = [value for part in parts if (value := number(part, mark)) is not None]
    return values if values and len(values) == len(parts) else None


def depth(text: str) -> int:
    """How many brackets are left open."""
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))


def without_brackets(text: str) -> str:
    return text.translate(_BRACKETS)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_plain(cell: str, mark: str) -> bool:
    """Whether a cell holds a number in the form that NumPy parses."""
    return _PLAIN[mark].fullmatch(cell.strip().lower()) is not None


def is_numeric(cell: str) -> bool:
    """Whether a cell holds a number or a vector, as a name, a unit or a flag's word does not."""
    if is_missing(cell) or cell.strip().lower() in _TRUTH:
        return False
    if any(number(cell, mark) is not None for mark in ".,"):
        return True
    return re.search(r"\d", cell) is not None and vector(cell) is not None


def has_data(cells: list[str]) -> bool:
    """Whether a row has a number other than 1, which may be a unit."""
    return any(cell.strip(" ()[]") != "1" and is_numeric(cell) for cell in cells)


def may_be_unit(cell: str) -> bool:
    """Single letters may, and so may "-". What stands for a flag or a missing number may not."""
    return len(text := cell.strip()) == 1 or number(text, ".") is None


def is_spoilt(cell: str) -> bool:
    """Whether it is a spreadsheet's error value, or a number too wide for its place."""
    return re.fullmatch(r"#(N/A|[A-Z/0]+[!?]|#+)|\*+", cell.strip()) is not None


def is_total(cell: str) -> bool:
    return re.fullmatch(f"{TOTAL}:?", cell.strip()) is not None


def read_number(mark: str, cell: str) -> float:
    try:
        if mark == "." and "_" not in cell:  # Several times quicker, for the usual cell.
            return float(cell)
    except ValueError:
        pass
    if (value := number(cell, mark)) is not None:
        return value
    if any(number(cell, other) is not None for other in ".,"):
        raise ValueError(f"does not have the file's decimal mark, {mark!r}")
    if set(cell.strip()) == {"*"}:
        raise ValueError("is a number that did not fit its Fortran format")
    if "..." in cell and "[" in cell:
        raise ValueError("is an array that was printed without all of its numbers")
    raise ValueError("is not a number")


def read_vector(size: int, cell: str) -> list[float]:
    values = [math.nan] * size if is_missing(cell) else vector(cell)
    if values is None or len(values) != size:
        raise ValueError(f"is not a vector of {size} numbers, as the column's first is")
    return values


def read_flag(mark: str, cell: str) -> float:
    value = number(cell, mark) if cell.strip() else -0.0  # False, and yet not a written 0.
    if value is None or value not in (0, 1):
        raise ValueError("is neither true nor false")
    return value


def read_any(mark: str, cell: str) -> float:
    """The cell's number, or else one that stands for its text."""
    return hash(cell.strip()) if (value := number(cell, mark)) is None else value


class Labels:
    """Reads a column's labels as numbers that are equal where the labels are. A blank is NaN."""

    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._text, self._value = "", math.nan

    def read(self, cell: str) -> float:
        # Parsing whole blocks may have changed a label's commas and brackets.
        text = without_brackets(cell).strip().replace(",", "." if self._mark == "," else ",")
        if text and text != self._text:
            value = self._value_of(text)
            if value == self._value and value % 1:
                raise ValueError(f"may or may not be the label above it, {self._text!r}")
            self._text, self._value = text, value
        return self._value if text else math.nan

    @staticmethod
    def _value_of(text: str) -> float:
        """A number is itself, unless a float would lose some of its digits."""
        if is_plain(text, ".") and len(text) < 40:
            if abs(value := float(text)) < 2**53:
                return value
            text = str(Decimal(text).normalize()) if math.isfinite(value) else text
        return float(2**53 + 2 * (hash(text) % 2**52))
