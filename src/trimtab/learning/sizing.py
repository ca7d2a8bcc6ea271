"""The sizes that follow from the number of streams and the memory. Nothing here changes state."""

from typing import Any, NamedTuple

from trimtab import machine
from trimtab.algorithms.base import Algorithm
from trimtab.algorithms.table_family import TableAlgorithm
from trimtab.data.ring import Ring
from trimtab.errors import ConfigError
from trimtab.ranks import Ranks

_BUFFER_SIZE = ("algorithm", "buffer_size")
_ROLLOUT_SIZE = ("algorithm", "rollout_size")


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
        # Unlike the machine's memory, this is not shared with the other ranks there.
        left = machine.address_space_left()
        self._address_space = min(ranks.each(left)) if ranks.size > 1 else left
        self._check_batch(frame_stack)
        for column in ring.shared.values():
            column.roomy_bytes = self._memory // 2

    @property
    def _memory(self) -> int:
        return min(self._ranks.memory, self._address_space)

    def _check_batch(self, frame_stack: int) -> None:
        """Nothing asks for a batch's memory until learning starts, which may be hours away."""
        settings: Any = self.declared
        if isinstance(settings, TableAlgorithm):
            return
        # An observation as it is stored and as float32, and each layer's output and its gradient.
        sample = 2 * frame_stack * self._ring.row_bytes + 8 * sum(settings.hidden)
        sizes = {"sequence_length": settings.sequence or 0}
        if settings.off_policy:  # A rollout's minibatch is never larger than the rollout.
            sizes["batch_size"] = 0 if settings.unset("batch_size") else settings.batch_size
        for name, samples in sizes.items():
            if samples * sample > self._memory:
                raise ConfigError(
                    f"a batch of {samples:,} steps needs at least {_size_text(samples * sample)}, "
                    f"and there are {_size_text(self._memory)} of memory.",
                    ("algorithm", name),
                )

    def _row_bytes(self, width: int) -> int:
        """With each row's share of its call's shared leaves."""
        return self._ring.row_bytes - (-self._ring.call_bytes // max(width, 1))

    def _affordable(self, width: int) -> int:
        return self._memory // 4 // self._row_bytes(width)

    def defaults(self, streams: int) -> Algorithm:
        """The declared settings, with the sizes that were left unset."""
        sizes = self.declared.sizes_for(streams)
        if "buffer_size" in sizes:
            each = self._affordable(streams // self._ranks.size)
            rows = min(sizes["buffer_size"], each * self._ranks.size)
            # A default store that is in use never shrinks. Ranks must agree, so each leaves it out.
            in_use = self._ring.capacity if self._ring.head and self._ranks.size == 1 else 1
            sizes["buffer_size"] = max(rows, in_use)
        return self.declared.with_sizes(sizes)

    def fit(self, algorithm: Algorithm, width: int, streams: int, inherited: int) -> Sizes:
        """This rank's share of the store, which drops nothing that is held.

        Rows that were `inherited` come on top of the share, since the other ranks may have none.
        """
        held = self._ring.head - self._ring.oldest
        rows = self.rows(algorithm, width, streams)
        # Only now, with a call's true width, is it known what the shared leaves take.
        self._check_memory(algorithm, rows, self._row_bytes(width) if width else 0)
        roomy = min(rows + inherited, algorithm.capacity or 0)
        return Sizes(algorithm, max(rows, roomy, held))

    def rows(self, algorithm: Algorithm, width: int, streams: int) -> int:
        """This rank's share of the store."""
        least = max(width, 1) * self.rows_per_stream
        if algorithm.capacity is None:
            # The ring grows if a rollout needs more.
            rows = max(2 * (algorithm.rollout or 0) * width // streams, 4 * least)
        elif algorithm.capacity < least:
            raise self._too_small(algorithm.capacity, least, counted(max(width, 1), "stream"))
        else:
            rows = max(algorithm.capacity * width // streams, least)
        self._check_memory(algorithm, rows, self._ring.row_bytes)
        return rows

    def _check_memory(self, algorithm: Algorithm, rows: int, row_bytes: int) -> None:
        """Pages are taken only as rows are written, so the job would be killed hours later."""
        if rows * row_bytes <= self._memory:
            return
        limited = self._memory < self._ranks.memory
        setting = _ROLLOUT_SIZE if algorithm.rollout else ()
        raise ConfigError(
            f"{rows:,} rows of {row_bytes:,} bytes need {_size_text(rows * row_bytes)}, and there "
            f"are {_size_text(self._memory)} of memory"
            + (" left under this process's ulimit." if limited else "."),
            setting if algorithm.capacity is None else _BUFFER_SIZE,
        )

    def grown(self, algorithm: Algorithm, least: int, wanted: int, what: str) -> Sizes:
        """Room for the `least` rows that `what` needs. A default store grows to `wanted`."""
        capacity = self._ring.capacity
        if least <= capacity or algorithm.capacity is None:
            self._check_memory(algorithm, least, self._ring.row_bytes)
            return Sizes(algorithm, max(capacity, least))
        # A rank's share of an explicit size follows its streams, but may grow up to the whole.
        default, width = self.declared.unset("buffer_size"), least // self.rows_per_stream
        most = self._affordable(width) if default else algorithm.capacity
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
            _ROLLOUT_SIZE,
        )


def _size_text(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
