"""metrics.csv: one row for each report."""

import csv
import math
from pathlib import Path

from trimtab.runs.progress import Report

Row = dict[str, float]


class MetricsLog:
    """Appends rows as they come, so that the file is of use while the run goes on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._columns: dict[str, None] = {}

    def add(self, report: Report) -> None:
        row = _row(report)
        if not row.keys() <= self._columns.keys():
            self._widen(row)
        with self._path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self._columns).writerow(row)

    def _widen(self, row: dict[str, str]) -> None:
        """Losses get their columns only once learning has started."""
        earlier = _read(self._path) if self._columns else []
        self._columns |= dict.fromkeys(row)
        widened = self._path.with_name(f".{self._path.name}.partial")
        with widened.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self._columns)
            writer.writeheader()
            writer.writerows(earlier)
        widened.replace(self._path)


def read_metrics(path: Path) -> list[Row]:
    """The rows of a metrics.csv, with NaN for an empty cell."""
    return [{key: float(cell or math.nan) for key, cell in row.items()} for row in _read(path)]


def _read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _row(report: Report) -> dict[str, str]:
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
        row[_plain_text(f"agent_{name}" if name in row else name)] = f"{value:.7g}"
    return row


def _plain_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name
