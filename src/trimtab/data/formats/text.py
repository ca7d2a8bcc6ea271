"""A log in CSV, or in another table of text with a header row."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import numpy as np

from trimtab.data.formats.cells import decimal_mark, number
from trimtab.data.formats.flat import ring_from_table
from trimtab.data.formats.options import LogOptions, names_in, plain
from trimtab.data.ring import Ring
from trimtab.errors import ContractError, warn
from trimtab.spaces.spec import Array

_SEPARATORS = ",;\t| "
# How far into the file the header may start.
_LINES_SEARCHED, _CHARACTERS_SEARCHED = 200, 100_000
Row = tuple[int, list[str]]
"""A line's number, and its cells."""


def read_text(path: Path, options: LogOptions) -> Ring:
    text = _decoded(path.read_bytes())
    if "\0" in text:
        raise ContractError("this is not a table of text, nor any other format that Trimtab reads.")
    table = _Table(path, io.StringIO(text, newline=None).readlines(), options)
    try:
        return ring_from_table(table.roles, table.fetch, options)
    except ContractError as error:
        raise table.placed(error) from None


def _decoded(content: bytes) -> str:
    if (encoding := json.detect_encoding(content)) != "utf-8":
        return content.decode(encoding, "replace")
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")  # What Excel writes on a Western Windows.


def _rows(lines: list[str], separator: str, *, strict: bool = False) -> Iterator[Row]:
    """Blank rows too. A row has the number of its last line, if a quoted cell gives it several."""
    if separator == " ":
        lines = [re.sub(r"^[#%!]\s+", "#", line.strip().expandtabs(1)) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, cells) for cells in reader)


def _is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def _find_header(lines: list[str], wanted: set[str]) -> tuple[str, Row]:
    """The separator and the row that show the most of the wanted names, or else the most cells."""
    lengths = accumulate(map(len, lines[:_LINES_SEARCHED]))
    start = lines[: 1 + sum(length < _CHARACTERS_SEARCHED for length in lengths)]
    candidates = []
    for separator in _SEPARATORS:
        with suppress(csv.Error):  # Under the wrong separator, a long line is too large a cell.
            for line, cells in _rows(start, separator):
                if not _is_blank(cells):
                    candidates.append((separator, (line, cells)))
    if not candidates:
        raise ContractError("the file is empty, or starts with no table.")

    def merit(candidate: tuple[str, Row]) -> tuple[int, bool, int]:
        separator, (_, cells) = candidate
        found = len(
            wanted & {plain(cell).partition("/")[0] for cell in cells}.union(map(plain, cells))
        )
        return found, separator != " " and len(cells) > 1, 0 if found else len(cells)

    return max(candidates, key=merit)


class _Table:
    def __init__(self, path: Path, lines: list[str], options: LogOptions) -> None:
        self._path = path
        separator, (header_line, header) = _find_header(lines, options.wanted())
        self._names = [cell.strip() for cell in header]
        try:
            self.roles = options.roles([name for name in self._names if name])
        except ContractError as error:
            raise self._error(header_line, str(error)) from None
        self._rows = list(self._read_below(header_line, lines, separator))
        if not self._rows:
            raise self._error(header_line, "no rows follow the header.")
        self._check_widths(separator)
        self._mark = options.decimal or self._find_mark(separator)

    def _read_below(self, header_line: int, lines: list[str], separator: str) -> Iterator[Row]:
        """A stray quote would swallow the rows after it, so a row of several lines is checked."""
        body = [
            line.replace('"', "") if line.lstrip().startswith("#") else line
            for line in lines[header_line:]
        ]
        done = 0
        try:
            for last, cells in _rows(body, separator):
                if last > done + 1:
                    list(_rows(body[done:last], separator, strict=True))
                if not _is_blank(cells) and not _is_comment(cells[0]):
                    yield header_line + last, cells
                done = last
        except csv.Error as error:
            raise self._error(header_line + done + 1, f"{error}. Is a quote left open?") from None

    def _check_widths(self, separator: str) -> None:
        width = max(place for place, name in enumerate(self._names, 1) if name)
        needed = 1 + max(map(self._names.index, names_in(self.roles)))
        for line, cells in self._rows:
            too_many = len(cells) > len(self._names) and not _is_blank(cells[width:])
            if too_many or len(cells) < (width if separator == " " else needed):
                comma = too_many and separator == ","
                cure = " A decimal comma needs quotes, or another separator." if comma else ""
                raise self._error(line, f"has {len(cells)} cells, and the header {width}.{cure}")

    def _cells(self, name: str) -> Iterator[tuple[int, str]]:
        place = self._names.index(name)
        return ((line, cells[place]) for line, cells in self._rows)

    def _find_mark(self, separator: str) -> str:
        names = list(names_in({**self.roles, "episode": None}))
        if mark := decimal_mark(cell for name in names for _, cell in self._cells(name)):
            return mark
        for name in names:
            for line, cell in self._cells(name):
                doubtful = "," in cell or ("." in cell and separator == ";")
                if doubtful and number(cell, ".") not in (None, number(cell, ",")):
                    raise self._error(
                        line,
                        f"{cell!r} in column {name!r} may hold a decimal mark or a thousands "
                        'separator. Set `decimal` to "." or ",".',
                    )
        return "."

    def fetch(self, role: str, names: str | list[str]) -> Array:
        if role == "episode":
            return self._labels(str(names))
        if role in ("terminated", "truncated"):
            return self._flags(str(names))
        if isinstance(names, str):
            values = self._numbers(names)
        else:
            values = np.column_stack([self._numbers(name) for name in names])
        # Text does not tell 1 from 1.0, so the values decide whether a column is discrete.
        if role == "actions" or (role != "rewards" and isinstance(names, str)):
            known = values[~np.isnan(values)]
            if (np.abs(known) < 2**53).all() and not (known % 1).any():
                return _whole_numbers(values)
        return values

    def _numbers(self, name: str) -> Array:
        values = []
        for line, cell in self._cells(name):
            if (value := number(cell, self._mark)) is None:
                raise self._error(line, f"{cell!r} in column {name!r} {self._fault(cell, name)}.")
            values.append(value)
        return np.array(values)

    def _fault(self, cell: str, name: str) -> str:
        if plain(cell) == plain(name):
            return "repeats the header. Remove this line, and mark the end of the episode above it"
        if any(number(cell, mark) is not None for mark in ".,"):
            return f"does not have the file's decimal mark, {self._mark!r}"
        if set(cell.strip()) == {"*"}:
            return "is a number that did not fit its Fortran format"
        return "is not a number"

    def _flags(self, name: str) -> Array:
        if not any(cell.strip() for _, cell in self._cells(name)):
            warn(f"{self._path}: column {name!r} is blank, and is read as false in every row.")
        flags = []
        for line, cell in self._cells(name):
            if (value := number(cell, self._mark) if cell.strip() else 0) not in (0, 1):
                raise self._error(line, f"{cell!r} in column {name!r} is neither true nor false.")
            flags.append(value)
        return np.array(flags, bool)

    def _labels(self, name: str) -> Array:
        """A blank repeats the label above it, as a spreadsheet's merged cells do."""
        labels = np.array([cell.strip() for _, cell in self._cells(name)])
        filled: Array = labels[np.maximum.accumulate(np.arange(len(labels)) * (labels != ""))]
        return filled

    def placed(self, error: ContractError) -> ContractError:
        """An error about a row of the log, as one about a line of the file."""
        message = str(error)
        pattern = r",? (?:at )?row (\d+)"
        # Final observations are counted by episode, so their positions are not rows.
        if not message.startswith("final_observations"):
            pattern += r"| at \[(\d+)[^]]*\]"
        if message.startswith(str(self._path)) or not (found := re.search(pattern, message)):
            return error
        if (row := int(found[found.lastindex or 0])) >= len(self._rows):
            return error  # The words were part of a column's name.
        line, _ = self._rows[row]
        if found.lastindex == 2:
            message = message.replace(found[0], "").replace("got nan,", "got a blank or nan,")
        return self._error(line, message)

    def _error(self, line: int, reason: str) -> ContractError:
        return ContractError(f"{self._path}, line {line}: {reason}")


def _is_comment(cell: str) -> bool:
    """A spreadsheet's error values start with the same mark, and must not pass for comments."""
    spoilt = re.fullmatch(r"#(N/A|[A-Z/0]+[!?]|#+)", cell.strip())
    return cell.lstrip().startswith("#") and not spoilt


def _whole_numbers(values: Array) -> Array:
    """Integers, with None for a row that lacks one, which is an error only if it is used."""
    missing = np.isnan(values).reshape(len(values), -1).any(axis=1)
    integers = np.nan_to_num(values).astype(np.int64)
    if not missing.any():
        return integers
    rows = np.full(len(values), None, object)
    for row in np.flatnonzero(~missing):
        rows[row] = integers[row]
    return rows
