"""Finds a table's separator and header, below any titles, and what its columns hold."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from trimtab.data.formats.cells import (
    depth,
    has_data,
    is_missing,
    is_numeric,
    is_spoilt,
    number,
    vector,
)
from trimtab.data.formats.options import plain
from trimtab.errors import ContractError
from trimtab.spaces.spec import Array

_SEPARATORS = ",;\t| "
# How far into the file the header may start, not counting OpenFOAM's comment for each probe.
_LINES_SEARCHED, _CHARACTERS_SEARCHED = 200, 100_000
_PROBE = re.compile(r"^# Probe \d+ \(.*", re.MULTILINE)
Row = tuple[int, list[str]]
"""A line's number, and its cells."""


class Header(NamedTuple):
    separator: str
    line: int
    names: list[str]
    above: list[Row]
    below: list[Row]
    """The first of the rows below."""


def split(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[Row]:
    """Blank rows too. A row has the number of its last line, if a quoted cell gives it several."""
    if separator == " ":
        lines = (re.sub(r"^([#%!])\s+", r"\1", line.strip().expandtabs(1)) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, cells) for cells in reader)


def with_whole_vectors(cells: list[str], separator: str) -> list[str]:
    """Joins the cells that a separator within brackets has parted."""
    if not re.search(r"[(\[{]", "".join(cells)):
        return cells
    joined: list[str] = []
    start = level = 0
    for end, cell in enumerate(cells, 1):
        if (level := max(0, level + depth(cell))) == 0:
            joined.append(separator.join(cells[start:end]))
            start = end
    return joined + cells[start:]


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def is_commented(cell: str) -> bool:
    """A spreadsheet's error values start with the same mark, and must not pass for comments."""
    return cell.lstrip().startswith("#") and not is_spoilt(cell)


def find_header(file: Iterable[str], wanted: set[str]) -> Header:
    """The row that shows the most of the wanted names, or else that best fits the data below."""
    text = "".join(_first_lines(file))
    if "\0" in text[:_CHARACTERS_SEARCHED].rstrip("\0"):
        raise ContractError("this is not a table of text, nor any other format that Trimtab reads.")
    text = re.sub(r'(?m)^\((".*")\)$', r"\1", text)  # Fluent's names are in brackets.
    lines = re.findall(r".*\n|.+", _with_probes_named(text))
    wanted = wanted | {re.split(r"[.\[]", name)[0] for name in wanted}
    candidates = [each for mark in _SEPARATORS for each in _candidates(lines, mark, wanted)]
    if not candidates:
        raise ContractError("it starts with no table." if text.strip() else "the file is empty.")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def is_data(header: Header, wanted: set[str], *, serves: bool) -> bool:
    """Whether the best header is only a row of data. It `serves` if it has the names asked for."""
    names = list(filter(None, header.names))
    words = [name for name in names if not is_numeric(name)]
    if serves:  # Columns may be named by their numbers.
        counts = ([str(n) for n in range(first, first + len(names))] for first in (0, 1))
        return not words and names not in counts
    # A row of data may have flags and one label.
    others = [word for word in words if number(word, ".") is None]
    is_named = any(plain(word) in {"time", *wanted} for word in words)
    return len(others) < 2 <= len(names) - len(words) and not is_named


def _first_lines(file: Iterable[str]) -> Iterator[str]:
    lines = characters = beyond = 0
    for line in file:
        yield line
        if not _PROBE.match(line):
            lines, characters = lines + 1, characters + len(line)
        beyond += lines > _LINES_SEARCHED or characters > _CHARACTERS_SEARCHED
        if beyond > 3:  # Enough for a long header to be followed by units and data.
            return


def _with_probes_named(text: str) -> str:
    """The headers of older OpenFOAM probe files in today's form, "# Time 0 1", on the same line."""

    def numbered(coordinates: re.Match[str]) -> str:
        return "\n\n\n# Time " + " ".join(map(str, range(len(coordinates[1].split()))))

    time = r"\n#[ \t]*Time[ \t]*$"
    text = _PROBE.sub("", text)
    text = re.sub(rf"(?m)^#[ \t]*Probe(\s.*){time}", r"\n# Time\1", text)
    return re.sub(rf"(?m)^#[ \t]*x\s.*\n#[ \t]*y\s.*\n#[ \t]*z(\s.*){time}", numbered, text)


def _candidates(
    lines: list[str], separator: str, wanted: set[str]
) -> Iterator[tuple[tuple[int, ...], Header]]:
    """Each row as the header, with its merit."""
    rows = []
    with suppress(csv.Error):  # Under the wrong separator, a long line is too large a cell.
        for line, cells in split(lines, separator):
            if not is_blank(cells):
                rows.append((line, with_whole_vectors(cells, separator)))
    data_line, width = len(lines) + 1, 0
    for index, (line, cells) in reversed(list(enumerate(rows))):
        names = [re.sub(r"^\s*#\s*(?=\S)", "", cell).strip() for cell in cells]
        if separator == " " and len(names) > width > 0:  # Units, as in "Time [s]".
            names = [name for name in names if not re.fullmatch(r"[(\[].*[)\]]", name)]
        words = (word for name in names for word in (name, name.split("/")[0], *_parts(name)))
        found = len(wanted.intersection(map(plain, words)))
        fits = len(names) == width > 1
        texts = sum(bool(name) and not is_numeric(name) for name in names)
        delimited = separator != " " and len(names) > 1
        merit = found, fits, delimited, -data_line, texts, line if found else -line
        yield merit, Header(separator, line, names, rows[:index], rows[index + 1 :])
        if not is_commented(cells[0]) and any(map(is_numeric, cells)):
            data_line, width = line, len(cells)


def _parts(name: str) -> list[str]:
    """The words of OpenFOAM's "forces(pressure viscous)" or "(total_x total_y total_z)"."""
    found = re.fullmatch(r"(\w*)\((\w+(?: \w+)*)\)", name)
    return [found[1], *found[2].split()] if found else []


class Column(NamedTuple):
    name: str
    place: int
    """Which cell of a row holds it."""
    entries: Array
    """Which of a row's numbers it is, with vectors laid end to end. It has no axis for a scalar."""


def columns_of(header: Header, wanted: set[str]) -> list[Column]:
    """A column for each cell, and then for the named or wanted parts of those that are vectors."""
    data = [cells for _, cells in header.below if len(cells) >= len(header.names)]
    data = list(dropwhile(lambda cells: not has_data(cells), data))
    data = [cells for cells in data if not is_commented(cells[0])] or data
    wholes, parts, start = [], [], 0
    for place, name in enumerate(header.names):
        first = next((cells[place] for cells in data if not is_missing(cells[place])), "")
        # A spreadsheet may write a negative number in this way.
        negative = r"\([\d.,]+\)" if header.separator == ";" else r"\([\d.]+\)"
        in_doubt = header.separator != " " and re.fullmatch(negative, first.strip())
        values = None if in_doubt else vector(first)
        entries = np.array(start) if values is None else start + np.arange(len(values))
        wholes.append(Column(name, place, entries))
        start += entries.size
        if values and (words := _parts(name)) and len(values) % len(words[1:]) == 0:
            group, *members = words
            parts += [Column(group, place, entries)] if group else []
            for member, share in zip(members, np.split(entries, len(members)), strict=True):
                parts.append(Column(f"{group}.{member}".lstrip("."), place, share.squeeze()))
    components = [
        Column(f"{name}[{index}]", place, np.array(entry))
        for name, place, entries in wholes + parts
        for index, entry in enumerate(entries if entries.ndim else ())
        if plain(f"{name}[{index}]") in wanted
    ]
    return wholes + parts + components
