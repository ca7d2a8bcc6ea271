"""A log in CSV, or in another table of text with a header row, such as OpenFOAM writes.

NumPy parses each block of lines. One that it cannot is read cell by cell, which also shows the
columns that NumPy needs a converter for in the blocks that follow.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from trimtab.data.formats import cells
from trimtab.data.formats.body import Block, Body
from trimtab.data.formats.ends import is_counter, is_mark
from trimtab.data.formats.flat import ring_from_table
from trimtab.data.formats.header import Header, Row, columns_of, find_header, is_data
from trimtab.data.formats.options import FLAGS, NESTED, LogOptions, names_in, plain
from trimtab.data.ring import Ring
from trimtab.errors import ContractError, warn
from trimtab.files.text import decoded
from trimtab.spaces.spec import Array

_NO_PROBE = -1e300
Parser = Callable[[str], Any]


def read_text(path: Path, options: LogOptions) -> Ring:
    with decoded(path.open("rb")) as file:
        header = find_header(file, options.wanted())
    table = _Table(path, header, options)
    try:
        return ring_from_table(table.roles, table.fetch, options, list(filter(None, header.names)))
    except ContractError as error:
        raise table.placed(error) from None


class _Table:
    def __init__(self, path: Path, header: Header, options: LogOptions) -> None:
        self._path, self._header, self._separator = path, header, header.separator
        columns = columns_of(header, options.wanted())
        self._cells = columns[: len(header.names)]
        self._width = sum(cell.entries.size for cell in self._cells)
        self._columns = {column.name: column for column in columns}
        self.roles = self._roles([column.name for column in columns if column.name], options)
        places = {role: self._places(names) for role, names in self.roles.items()}
        self._body = Body(path, header, places)
        self._mark = options.decimal or self._find_mark(self._body.numeric)
        groups = [(role, group) for role, names in self.roles.items() for group in _groups(names)]
        groups += self._possible_marks()
        # A column with several roles is parsed for the first.
        self._role_at = {
            place: role for role, group in reversed(groups) for place in self._places(group)
        }
        self._lines: list[Sequence[int]] = []
        self._values = self._read({group for _, group in groups})
        left_out = self._body.left_out()
        if not any(self._lines):
            raise self._body.error(header.line, f"no rows follow the header. {left_out}".strip())
        if left_out:
            warn(f"{path}: {left_out}")

    def _roles(self, names: list[str], options: LogOptions) -> dict[str, Any]:
        try:
            roles = options.roles(names)
        except ContractError as error:
            if self._path.suffix.lower() in (".yaml", ".yml", ".json"):
                raise ContractError("this seems to be a config, and not a log.") from None
            roles, reason = {}, str(error)
        if is_data(self._header, options.wanted(), serves=bool(roles)):
            reason = "the table has no header. Add a line above this one that names the columns."
        elif roles:
            return roles
        raise ContractError(f"{self._path}, line {self._header.line}: {reason}")

    def _places(self, names: Any) -> set[int]:
        return {self._columns[name].place for name in names_in(names)}

    def _possible_marks(self) -> Iterator[tuple[str, tuple[str]]]:
        """The columns that `ring_from_table` may fetch to check where the episodes end."""
        for (name, _, entries), first in zip(self._cells, self._body.first_row, strict=False):
            if is_mark(name) and not entries.ndim:
                yield "mark", (name,)
            elif is_counter(name) and cells.is_numeric(first) and not entries.ndim:
                yield "counter", (name,)

    def _find_mark(self, places: set[int]) -> str:
        """The decimal mark that the first number to allow only one of them shows."""
        doubt = None
        signs = {",": '"', ";": ".,"}.get(self._separator, ",")
        for index, block in enumerate(self._body.blocks()):
            if index and not any(sign in block.text for sign in signs):
                continue
            for line, row in self._body.rows(block):
                for place in (place for place in places if re.search("[.,]", row[place])):
                    point, comma = (cells.number(row[place], mark) for mark in ".,")
                    if (point is None) != (comma is None):
                        return "." if comma is None else ","
                    if point != comma and ("," in row[place] or self._separator == ";"):
                        doubt = doubt or self._cell_error(
                            (line, row),
                            place,
                            "may hold a decimal mark or a thousands separator. "
                            'Set `decimal` to "." or ","',
                        )
        if doubt:
            raise doubt
        return "."

    def _read(self, groups: set[tuple[str, ...]]) -> dict[tuple[str, ...], Array]:
        """The values of each group of names, side by side, in one pass over the file."""
        entries = {
            group: np.hstack([self._columns[name].entries for name in group]) for group in groups
        }
        parsers = {place: self._parser(place, self._mark) for place in sorted(self._role_at)}
        converters = self._converters([self._body.first_row])
        # These grow in place, where joining the blocks would take the memory twice.
        buffers = {group: bytearray() for group in groups}
        for block in self._body.blocks():
            lines: Sequence[int] = block.numbers
            if (table := self._parse_block(block, converters)) is None:
                rows = self._body.rows(block)
                table, lines = self._parse_cells(rows, parsers), [line for line, _ in rows]
                converters = self._converters(row for _, row in rows)
            self._lines.append(lines)
            for group, buffer in buffers.items():
                buffer += table.take(entries[group], axis=1).data.cast("B") if lines else b""
        return {
            group: np.frombuffer(buffer).reshape(-1, len(entries[group]))
            for group, buffer in buffers.items()
        }

    def _parser(self, place: int, mark: str) -> Parser:
        if (entries := self._cells[place].entries).ndim:
            return partial(cells.read_vector, entries.size)
        if (role := self._role_at.get(place)) is None:
            return len  # Any number will do for a column that is never fetched.
        if role == "episode":
            return lru_cache(1)(cells.Labels(mark).read)
        if role in FLAGS:
            return lru_cache(64)(partial(cells.read_flag, mark))
        if role == "mark":
            return lru_cache(64)(partial(cells.read_any, mark))
        if role == "counter":
            return partial(cells.number, mark=mark)
        return partial(cells.read_number, mark)

    def _converters(self, rows: Iterable[list[str]]) -> dict[Any, Parser]:
        """A parser for each column in which these rows have a cell that NumPy cannot parse.

        They take decimal points, since `_parse_block` has replaced any decimal commas.
        """
        columns = zip(self._cells, zip_longest(*rows, fillvalue=""), strict=False)
        return {
            int(entries): self._parser(place, ".")
            for (_, place, entries), texts in columns
            if not entries.ndim and not all(cells.is_plain(text, self._mark) for text in texts)
        }

    def _parse_block(self, block: Block, converters: dict[Any, Parser]) -> Array | None:
        """The numbers of each line, or None if there is anything unusual about one of them."""
        text, lines, separator = block.text, block.lines, self._separator
        if block.is_last or not text.strip():
            return None
        if converters and not self._body.has_only_rows(block):  # They would take a total for data.
            return None
        if self._body.first_row[len(self._cells) :] == [""]:
            text = text.replace(f"{separator}\n", "\n")
        if self._mark == ",":
            if "." in text or separator == ",":
                return None
            text = text.replace(",", ".")
        if any(cell.entries.ndim for cell in self._cells):
            text = cells.without_brackets(text).replace('"', " ").replace(",", " ")
            text, separator = text.replace(separator, " "), " "
        if text is not block.text:
            lines = text[:-1].split("\n")
        delimiter = None if separator == " " else separator
        try:
            table = np.loadtxt(lines, float, None, delimiter, converters, ndmin=2, quotechar='"')
        except ValueError:
            return None
        if table.shape != (len(lines), self._width):
            return None
        for place, role in self._role_at.items():
            if role in (*FLAGS, "episode"):
                values = table[:, (entry := self._cells[place].entries.flat[0])]
                valid = _is_whole(values) if role == "episode" else (values == 0) | (values == 1)
                if entry not in converters and not valid.all():
                    return None
        return table

    def _parse_cells(self, rows: list[Row], parsers: Mapping[int, Parser]) -> Array:
        table = np.empty((len(rows), self._width))
        for place, parse in parsers.items():
            values = []
            for row in rows:
                try:
                    values.append(parse(row[1][place] if place < len(row[1]) else ""))
                except ValueError as error:
                    raise self._cell_error(row, place, str(error)) from None
            entries = self._cells[place].entries
            table[:, entries] = np.array(values, float).reshape(len(rows), *entries.shape)
        return table

    def _cell_error(self, row: Row, place: int, fault: str) -> ContractError:
        cell, name = row[1][place], self._header.names[place]
        if plain(cell) == plain(name):
            fault = "repeats the header. Remove this line, and mark the end of the episode above it"
        return self._body.error(row[0], f"{cell!r:.200} in column {name!r} {fault}.")

    def fetch(self, role: str, names: str | list[str]) -> Array:
        values = self._values[tuple(names_in(names))]
        if (np.isfinite(values[0]) & (values[0] <= _NO_PROBE)).any():
            reason = f"{role} hold the value that OpenFOAM gives a probe outside the mesh."
            raise self._body.error(self._line_of(0), reason)
        if role not in NESTED and values.shape[1] > 1:
            reason = f"{role}: {names!r} is a vector. Name one of its numbers, as '{names}[0]'."
            raise self._body.error(self._header.line, reason)
        if isinstance(names, str) and not self._columns[names].entries.ndim:
            values = values[:, 0]
        if role == "episode":
            return _filled_down(values.ravel())
        if role in FLAGS and np.signbit(values).all():
            warn(f"{self._path}: column {names!r} is blank, and is read as false in every row.")
        # Text does not tell 1 from 1.0, so the values decide whether a column is discrete.
        if role == "actions" or (role in NESTED and values.ndim == 1):
            return _discrete_if_whole(values)
        return values

    def placed(self, error: ContractError) -> ContractError:
        """An error about a row of the log, as one about a line of the file."""
        message = str(error)
        pattern = r",? (?:at )?row (\d+)"
        # Final observations are counted by episode, so their positions are not rows.
        if not message.startswith("final_observations"):
            pattern += r"| at \[(\d+)[^]]*\]"
        if message.startswith(str(self._path)) or not (found := re.search(pattern, message)):
            return error
        if (row := int(found[found.lastindex or 0])) >= sum(map(len, self._lines)):
            return error  # The words were part of a column's name.
        if found.lastindex == 2:
            message = message.replace(found[0], "").replace("got nan,", "got a blank or nan,")
        return self._body.error(self._line_of(row), message)

    def _line_of(self, row: int) -> int:
        return next(islice(chain.from_iterable(self._lines), row, None))


def _groups(names: Any) -> Iterator[tuple[str, ...]]:
    if isinstance(names, Mapping):
        for item in names.values():
            yield from _groups(item)
    else:
        yield tuple(names_in(names))


def _is_whole(values: Array) -> Array:
    """Whether each is an integer that a float holds exactly."""
    return np.asarray((values == np.floor(values)) & (np.abs(values) < 2**53))


def _filled_down(labels: Array) -> Array:
    """A blank repeats the label above it, as a spreadsheet's merged cells do."""
    if not (blank := np.isnan(labels)).any():
        return labels
    return np.nan_to_num(labels[np.maximum.accumulate(np.arange(len(labels)) * ~blank)], nan=0.5)


def _discrete_if_whole(values: Array) -> Array:
    """Integers, with None for a row that lacks one, which is an error only if it is used."""
    for sample in (values[:100], values):
        if not (_is_whole(sample) | np.isnan(sample)).all():
            return values
    missing = np.isnan(values).reshape(len(values), -1).any(axis=1)
    if not missing.any():
        return values.astype(np.int64)
    integers, rows = np.nan_to_num(values).astype(np.int64), np.full(len(values), None, object)
    for row in np.flatnonzero(~missing):
        rows[row] = integers[row]
    return rows
