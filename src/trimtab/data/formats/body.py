"""The lines below a table's header, in blocks, and which of them are rows of data."""

import csv
import re
from array import array
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple

from trimtab.data.formats.cells import (
    TOTAL,
    has_data,
    is_missing,
    is_numeric,
    is_spoilt,
    is_total,
    may_be_unit,
    number,
)
from trimtab.data.formats.header import (
    Header,
    Row,
    is_blank,
    is_commented,
    split,
    with_whole_vectors,
)
from trimtab.data.formats.options import NESTED
from trimtab.errors import ContractError
from trimtab.files.text import decoded

_BLOCK_CHARACTERS, _LAST_LINES = 2**17, 20
_BLANK_OR_TOTAL = re.compile(rf'\n[ \t",;|]*+(?:\n|{TOTAL}\b)')


class Block(NamedTuple):
    numbers: Sequence[int]
    """Of its lines in the file."""
    lines: list[str]
    text: str
    is_last: bool


class Body:
    """`places` has, for each role, the places of its cells in a row."""

    def __init__(self, path: Path, header: Header, places: Mapping[str, set[int]]) -> None:
        self._path, self._header, self._separator = path, header, header.separator
        self.numeric = {
            place for role in (*NESTED, "rewards", "costs") for place in places.get(role, ())
        }
        used = set().union(*places.values())
        self._needed = 1 + max(used)
        self._width = max(place for place, name in enumerate(header.names, 1) if name)
        self._starts_with_label = places.get("episode") == {0}
        self._may_lack_first = 0 in used and not self._starts_with_label
        self._left_out = {
            line: "it is above the header"
            for line, cells in header.above
            if len(cells) == len(header.names) and all(map(is_numeric, cells))
        }
        self.first_row = [""]
        rows = [row for row in header.below if not self._is_comment(*row)]
        units = _units_rows([cells for _, cells in rows], places["observations"])
        self._start = rows[units - 1][0] if units else header.line
        self.first_row = rows[units][1] if rows else [""]

    def error(self, line: int, reason: str) -> ContractError:
        return ContractError(f"{self._path}, line {line}: {reason}")

    def left_out(self) -> str:
        """A sentence on the lines so far that look like data and were not read, if any."""
        if not self._left_out:
            return ""
        first, count = min(self._left_out), len(self._left_out)
        rows = f"{count:,} rows are left out, the first" if count > 1 else "1 row is left out,"
        return f"{rows} on line {first}: {self._left_out[first]}."

    def blocks(self) -> Iterator[Block]:
        """None ends within quotes. The last few lines are a block of their own."""
        start, size = self._start + 1, _BLOCK_CHARACTERS
        held: list[str] = []
        with decoded(self._path.open("rb")) as file:
            next(islice(file, self._start, self._start), None)
            while more := file.readlines(size):
                held += more
                lines = held[:-_LAST_LINES]
                text = "".join(lines)
                if not lines or ('"' in text and text.count('"') % 2):
                    size = max(size, len(text))
                    continue
                numbers: Sequence[int] = range(start, start + len(lines))
                start, size, held = start + len(lines), _BLOCK_CHARACTERS, held[-_LAST_LINES:]
                if "#" in text or "\n" in lines:
                    kept = list(map(self._may_be_row, numbers, lines))
                    numbers = array("q", compress(numbers, kept))
                    lines = list(compress(lines, kept))
                    text = "".join(lines)
                yield Block(numbers, lines, text, False)
        yield Block(range(start, start + len(held)), held, "".join(held), True)

    def _may_be_row(self, line: int, text: str) -> bool:
        """Plain comments and empty lines are left out early, so that NumPy can parse the rest."""
        if text[0] == "#" and '"' not in text and not is_commented(self.first_row[0]):
            return not self._is_comment(line, next(split([text], self._separator))[1])
        return text != "\n"

    def has_only_rows(self, block: Block) -> bool:
        """A quick test that no line is a comment, a total or a row of blanks."""
        text = f"\n{block.text}"
        if is_commented(self.first_row[0]):
            return text.count("\n#") == len(block.lines) and self._separator != " "
        return "#" not in text and not _BLANK_OR_TOTAL.search(text)

    def rows(self, block: Block) -> list[Row]:
        rows = self._without_totals(list(self._split(block)), block.is_last)
        for line, cells in rows:
            self._check_width(line, cells)
            self._check_label(line, cells[0])
        if block.is_last and len(rows) > 1 and rows[-1][0] == block.numbers[-1]:
            self._check_whole(rows, ended=block.text.endswith("\n"))
        return rows

    def _split(self, block: Block) -> Iterator[Row]:
        """A stray quote would swallow the rows after it, so a row of several lines is checked."""
        lines = block.lines
        if "#" in block.text:
            lines = [_without_stray_quotes(line) for line in lines]
        done = 0
        try:
            for last, cells in split(lines, self._separator):
                if last > done + 1:
                    list(split(lines[done:last], self._separator, strict=True))
                if len(cells) > self._width:
                    cells = with_whole_vectors(cells, self._separator)
                if not is_blank(cells) and not self._is_comment(block.numbers[last - 1], cells):
                    yield block.numbers[last - 1], cells
                done = last
        except csv.Error as error:
            raise self.error(block.numbers[done], f"{error}. Is a quote left open?") from None

    def _is_comment(self, line: int, cells: list[str]) -> bool:
        if "#" not in cells[0] or not is_commented(cells[0]):
            return False
        if self._starts_with_label and _form(cells[0]) == _form(self.first_row[0]):
            return False
        values = [cells[place] for place in self.numeric if 0 < place < len(cells)]
        numbers = [is_numeric(cell) for cell in values if not is_missing(cell)]
        is_full = len(cells) >= self._needed and any(numbers) and sum(numbers) >= len(numbers) / 2
        if self._separator == " ":  # A sentence has cells too, and a restart repeats the header.
            is_header = cells[0][1:] in ("Probe", self._header.names[0])
            is_full &= len(cells) == self._width and not is_header
        if is_full and not self._starts_with_label:
            self._left_out[line] = "it starts with '#'. If that is a label, name it as `episode`"
        return not (is_full and self._starts_with_label)

    def _without_totals(self, rows: list[Row], is_last: bool) -> list[Row]:
        """A total has a word of its own in its first cell. The last may have any, or none."""
        firsts = [next(filter(str.strip, cells)).strip() for _, cells in rows]
        end = len(rows)
        if is_last and is_numeric(self.first_row[0]):
            while end > 1 and firsts[end - 1] != firsts[end - 2] and _is_footer(rows[end - 1][1]):
                end -= 1
        if is_last and end > 3 and not self._may_lack_first:
            *above, last = (cells[0].strip() for _, cells in rows[:end])
            end -= all(above) and not last
        are_labels = is_total(self.first_row[0])
        kept = []
        for index, (row, first) in enumerate(zip(rows, firsts, strict=True)):
            is_alone = firsts[max(0, index - 1) : index + 2].count(first) == 1
            if index >= end or (is_alone and not are_labels and is_total(first)):
                start = f"{first!r:.40}" if row[1][0].strip() or is_total(first) else "a blank"
                self._left_out[row[0]] = f"it starts with {start}, as totals and footers do"
            else:
                kept.append(row)
        return kept

    def _check_width(self, line: int, cells: list[str]) -> None:
        width = self._width
        too_many = len(cells) > len(self._header.names) and not is_blank(cells[width:])
        if too_many or len(cells) < (width if self._separator == " " else self._needed):
            comma = too_many and self._separator == ","
            cure = " A decimal comma needs quotes, or another separator." if comma else ""
            cure = cure if too_many else " If it was cut short, remove it."
            raise self.error(line, f"has {len(cells)} cells, and the header {width}.{cure}")

    def _check_label(self, line: int, label: str) -> None:
        """Either all labels start with "#", or a row that does has been commented out."""
        first = self.first_row[0]
        if self._starts_with_label and label.strip() and is_commented(label) != is_commented(first):
            raise self.error(
                line,
                f"the labels {first!r} and {label!r} leave in doubt whether '#' starts a comment. "
                "Remove the rows that are commented out.",
            )

    def _check_whole(self, rows: list[Row], *, ended: bool) -> None:
        """A writer that is stopped may leave a part of a number, which looks like another."""
        *above, (line, cells) = rows
        if len(cells) != self._needed:
            return
        last = cells[-1].strip()
        others = [each[len(cells) - 1].strip() for _, each in above]
        shortest = min(len(other.lstrip("-")) for other in others)
        lacks_cells = all(not is_blank(each[len(cells) :]) for _, each in above)
        lacks_value = not last and shortest > 0 and not is_blank(cells[-2:])
        if len(cells) - 1 in self.numeric:
            lacks_end = len(above) > 1 and shortest >= 4 and 0 < len(last.lstrip("-")) < shortest
        else:
            lacks_end = last not in ("", others[-1]) and others[-1].startswith(last)
        if lacks_cells or (not ended and (lacks_value or lacks_end)):
            whole = "give it all its cells" if lacks_cells else "end it with a line break"
            raise self.error(line, f"seems to be cut short. Remove it, or if it is not, {whole}.")


def _without_stray_quotes(line: str) -> str:
    return line.replace('"', "") if line.lstrip().startswith("#") and line.count('"') % 2 else line


def _form(label: str) -> str:
    return re.sub(r"\d+", "0", label)


def _is_footer(cells: list[str]) -> bool:
    """For a table whose rows start with a number."""
    is_words = cells[0].lstrip()[:1].isalpha() or is_blank(cells[1:])
    is_part_of_value = re.match(r"[^a-zA-Z]*\d|\S*\(", cells[0])
    return is_words and number(cells[0], ".") is None and not is_part_of_value


def _units_rows(rows: list[list[str]], observed: Collection[int]) -> int:
    """How many rows come first that have no number but 1, and text where observations are."""

    def count_observed(cells: list[str]) -> int:
        return sum(place < len(cells) and is_numeric(cells[place]) for place in observed)

    def are_units(cells: list[str], data: list[str]) -> bool:
        has_text = count_observed(cells) < count_observed(data)
        in_brackets = all(re.fullmatch(r"\s*([(\[].*[)\]])?\s*", cell) for cell in cells)
        has_unit = any(may_be_unit(cell) and not is_numeric(cell) for cell in cells)
        return (has_text or in_brackets) and has_unit and not any(map(is_spoilt, cells))

    if (data := next(filter(has_data, rows), None)) is None:
        return 0
    return next(n for n, cells in enumerate(rows) if cells is data or not are_units(cells, data))
