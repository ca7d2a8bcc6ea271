"""The `log` section of a config file."""

from typing import Any

from trimtab.data.formats.options import LogOptions
from trimtab.settings import Count, FileName, Fraction, Settings


class LogSettings(Settings):
    """Recorded steps that a new agent starts from. They are read in the agent's own spaces.

    Attributes:
        path: A file or folder that `Store.load` reads.
        convention, columns, decimal: As for `Store.load`.
        imitate: Fit the policy to the logged actions first.
        updates: The gradient steps of that fit. By default they follow the size of the log.
        share: The log's share of every batch, as in `Agent.add_store`. With 0 it has none. By
            default that is 0.5, or 0 for an algorithm that is on-policy.
    """

    path: FileName | None = None
    convention: str | None = None
    columns: dict[str, Any] | None = None
    decimal: str | None = None
    imitate: bool = False
    updates: Count | None = None
    share: Fraction | None = None

    @property
    def options(self) -> LogOptions:
        return LogOptions.parse(
            {key: getattr(self, key) for key in ("convention", "columns", "decimal")}
        )
