"""The sizes that follow from the number of streams and the memory. Nothing here changes state."""

from typing import NamedTuple

from trimtab.agent.ranks import Ranks
from trimtab.algorithms.base import Algorithm
from trimtab.data.ring import Ring
from trimtab.errors import ConfigError

_BUFFER_SIZE = ("algorithm", "buffer_size")


class Sizes(NamedTuple):
    algorithm: Algorithm
    """The settings, with every size filled in."""
    rows: int
    """The capacity of this rank's ring."""


class Sizer:
    """Works out sizes from the `declared` settings, or refuses with a `ConfigError`.

    A `width` counts this rank's streams, and `streams` those of all ranks.
    """

    def __init__(self, declared: Algorithm, ring: Ring, frame_stack: int, ranks: Ranks) -> None:
        self.declared, self._ring, self._ranks = declared, ring, ranks
        self.rows_per_stream = frame_stack + declared.window
        """Room for a frame stack and the steps that follow it."""
        self._affordable = ranks.memory // 4 // ring.row_bytes

    def defaults(self, streams: int) -> Algorithm:
        """The declared settings, with the sizes that were left unset."""
        sizes = self.declared.sizes_for(streams)
        if "buffer_size" in sizes:
            rows = min(sizes["buffer_size"], self._affordable * self._ranks.size)
            # A default store that is in use never shrinks. Ranks must agree, so each leaves it out.
            in_use = self._ring.capacity if self._ring.head and self._ranks.size == 1 else 1
            sizes["buffer_size"] = max(rows, in_use)
        return self.declared.with_sizes(sizes)

    def fit(self, algorithm: Algorithm, width: int, streams: int) -> Sizes:
        """This rank's share of the store, which drops nothing that is held."""
        held = self._ring.head - self._ring.oldest
        return Sizes(algorithm, max(self.rows(algorithm, width, streams), held))

    def rows(self, algorithm: Algorithm, width: int, streams: int) -> int:
        """This rank's share of the store."""
        least = max(width, 1) * self.rows_per_stream
        if algorithm.capacity is None:
            # The ring grows if a rollout needs more.
            return max(2 * (algorithm.rollout or 0) * width // streams, 4 * least)
        if algorithm.capacity < least:
            raise self._too_small(algorithm.capacity, least, counted(max(width, 1), "stream"))
        rows, row_bytes = max(algorithm.capacity * width // streams, least), self._ring.row_bytes
        if rows * row_bytes > self._ranks.memory:
            raise ConfigError(
                f"{rows:,} rows of {row_bytes:,} bytes need {rows * row_bytes / 2**30:,.1f} GiB, "
                f"and there are {self._ranks.memory / 2**30:,.1f} GiB of memory.",
                _BUFFER_SIZE,
            )
        return rows

    def grown(self, algorithm: Algorithm, least: int, wanted: int, what: str) -> Sizes:
        """Room for the `least` rows that `what` needs. A default store grows to `wanted`."""
        capacity = self._ring.capacity
        if least <= capacity or algorithm.capacity is None:
            return Sizes(algorithm, max(capacity, least))
        # A rank's share of an explicit size follows its streams, but may grow up to the whole.
        most = self._affordable if self.declared.unset("buffer_size") else algorithm.capacity
        if least > most:
            raise self._too_small(max(most, capacity), least, what)
        rows = max(least, min(wanted, most))
        # The settings are the same on every rank, so one rank's growth stays out of them.
        solo = self._ranks.size == 1
        return Sizes(algorithm.replace(buffer_size=rows) if solo else algorithm, rows)

    def _too_small(self, rows: int, least: int, what: str) -> ConfigError:
        default = ", a quarter of the memory" if self.declared.unset("buffer_size") else ""
        return ConfigError(
            f"the store has {counted(rows, 'row')}{default}. "
            f"For {what} it needs at least {least:,}.",
            _BUFFER_SIZE,
        )


def check_rollout(algorithm: Algorithm, width: int) -> None:
    if algorithm.rollout is not None and algorithm.rollout < width:
        raise ConfigError(
            f"{algorithm.rollout:,} transitions are fewer than one step of {width:,} streams. "
            f"It counts over all streams: leave it unset, or try {16 * width:,}.",
            ("algorithm", "rollout_size"),
        )


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
