"""metrics.csv and its like: a row for each report, with the steps so far in the first column."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from trimtab.errors import TrimtabError
from trimtab.files.replacing import replace_bytes
from trimtab.files.text import printable
from trimtab.runs.progress import Report

Row = dict[str, float]
Cells = dict[str, str]


class MetricsLog:
    """Appends rows as they come, so that the file is of use while the run goes on.

    A write that fails raises `OSError`, and leaves the file as it was.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns: dict[str, None] = {}

    def add(self, cells: Mapping[str, str]) -> None:
        row = {_plain_text(name): cell for name, cell in cells.items()}
        if not self.path.exists():
            self._columns = {}
        if not row.keys() <= self._columns.keys():  # Losses come only once learning has started.
            self._rewrite([*(_read(self.path) if self._columns else []), row])
            return
        size = self.path.stat().st_size
        try:
            with self.path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self._columns).writerow(row)
        except OSError:
            with suppress(OSError):
                os.truncate(self.path, size)
            raise

    def resume(self, steps: int) -> Row:
        """Drop the rows after `steps`, and give the last that is left, or else an empty one."""
        rows = _read(self.path) if self.path.exists() else []
        if kept := [row for row in rows if float(row["steps"]) <= steps]:
            self._rewrite(kept)
            return _numbers(kept[-1])
        self.path.unlink(missing_ok=True)
        return {}

    def sync(self) -> None:
        """Before a checkpoint, so that a crash of the machine cannot leave a gap."""
        if self._columns:
            with self.path.open("ab") as file:
                os.fsync(file.fileno())

    def _rewrite(self, rows: list[Cells]) -> None:
        columns = {name: None for row in rows for name in row}
        text = io.StringIO()
        text.write(",".join(map(_quoted, columns)) + "\r\n")
        csv.DictWriter(text, columns).writerows(rows)
        replace_bytes(self.path, text.getvalue().encode())
        self._columns = columns


def read_metrics(path: Path) -> list[Row]:
    """The rows of a metrics.csv, with NaN for an empty cell."""
    return [_numbers(row) for row in _read(path)]


def _numbers(row: Cells) -> Row:
    return {name: _number(cell) for name, cell in row.items()}


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


def _read(path: Path) -> list[Cells]:
    """Whole rows only: a kill may have cut the last one short, or a crash padded it with zeros."""
    text = path.read_bytes().decode("utf-8-sig", "replace").rstrip("\0")
    # A spreadsheet may have saved the file again, in the manner of its own country.
    separator = ";" if text.startswith("steps;") else ","
    try:
        lines = [line for line in csv.reader(io.StringIO(text, ""), delimiter=separator) if line]
    except csv.Error as error:
        raise TrimtabError(f"{path} is not a table of metrics: {error}.") from None
    if not lines:
        return []
    header, *rows = lines
    if "steps" not in header:
        raise TrimtabError(f"{path} is not a table of metrics: it has no column `steps`.")
    if rows and len(rows[-1]) < len(header):
        rows.pop()
    table = [dict(zip(header, _with_points(row), strict=False)) for row in rows]
    for number, (row, cells) in enumerate(zip(rows, table, strict=True), 2):
        if len(row) != len(header) or not math.isfinite(_number(cells["steps"])):
            raise TrimtabError(f"{path}, row {number}: this is damaged. Mend the row or remove it.")
    return table


def _with_points(cells: Iterable[str]) -> list[str]:
    return [cell.replace(",", ".") for cell in cells]


def report_cells(report: Report) -> Cells:
    ended, returns = len(report.returns) > 0, report.returns
    row = {
        "steps": str(report.steps),
        "episodes": str(report.episodes),
        "return_mean": f"{returns.mean():.7g}" if ended else "",
        "return_min": f"{returns.min():.7g}" if ended else "",
        "return_max": f"{returns.max():.7g}" if ended else "",
        "length_mean": f"{report.lengths.mean():.7g}" if ended else "",
        "updates": str(report.updates),
        "seconds": f"{report.seconds:.3f}",
        "steps_per_second": f"{report.steps_per_second:.1f}",
    }
    for name, value in report.metrics.items():
        row[f"agent_{name}" if name in row else name] = f"{value:.7g}"
    return row


def _plain_text(name: str) -> str:
    """One line that no spreadsheet takes for a formula, whatever it splits the line at."""
    return re.sub(r"(^|;)(?=\s*[=+\-@])", r"\1'", printable(name))


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""')) if re.search('[,;"]', name) else name
