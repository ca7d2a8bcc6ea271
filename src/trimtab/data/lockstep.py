"""The fast writer, for streams whose rows are consecutive: one copy of bytes for each column."""

from collections.abc import Iterable, Sequence
from struct import Struct

from trimtab import undo
from trimtab.data.ring import Ring
from trimtab.spaces.plain import Bytes, bytes_of
from trimtab.spaces.spec import Array


class Lockstep:
    """`Ring.advance` for `size` streams, for as long as the ring's layout lasts.

    Values are the bytes of all the streams, in their column's dtype.
    """

    def __init__(self, ring: Ring, size: int) -> None:
        self._ring, self._size = ring, size
        self._pack = Struct(f"{size}q").pack
        self._links = bytes_of(ring.previous).cast("q")
        self._next = bytes_of(ring.next)
        self._frame_columns = _columns([*ring.observations, ring.previous, ring.next])
        self._step_columns = _columns(
            [*ring.actions, ring.reward, ring.terminated, ring.truncated, ring.next]
        )
        self._extras = dict(zip(ring.extras, _columns(ring.extras.values()), strict=True))
        self._frame_columns += self._extras.values()
        self._blanks = [bytes(size * width) for _, width in self._extras.values()]

    def rows(self, first: int) -> bytes:
        """The ids of the streams' rows."""
        return self._pack(*range(first, first + self._size))

    def reach(self, row: int, depth: int) -> int:
        """As `Ring.reach`, except that a broken stack may give any row below the oldest."""
        while depth > 1 and row >= self._ring.oldest:
            row, depth = self._links[row % self._ring.capacity], depth - 1
        return row

    def has_room(self, first: int, needed: int) -> bool:
        """Whether the rows from `first` can be completed, and begun too if that is the head.

        It must take no growth and no wrapping round, and spare every row from `needed` on.
        """
        ring, size = self._ring, self._size
        head, capacity = ring.head, ring.capacity
        written = 2 * size if first == head else size
        overwritten = head + written - capacity
        if needed < ring.oldest or needed < overwritten:
            return False
        if overwritten > ring.oldest and ring.oldest_after(written) < overwritten:
            return False  # Those rows are pinned.
        return size == 1 or max(first % capacity + size, head % capacity + written) <= capacity

    def write(
        self, first: int, seen: Sequence[Bytes] | None, step: Sequence[Bytes], obs: Sequence[Bytes]
    ) -> bytes:
        """Store the steps of the rows from `first`, and return the rows of their successors.

        Args:
            seen: What the steps were chosen on, if they start episodes and so have no rows yet.
            step: The action's leaves, the reward and both flags.
        """
        ring, size = self._ring, self._size
        rows = self._pack(*range(first, first + size))
        if seen is not None:
            self._write(self._frame_columns, ring.claim(size), (*seen, rows, rows, *self._blanks))
        head = ring.claim(size)
        successors = self._pack(*range(head, head + size))
        self._write(self._frame_columns, head, (*obs, rows, successors, *self._blanks))
        start = 8 * (first % ring.capacity)
        undo.note(self._next, slice(start, start + 8 * size), rows)
        self._write(self._step_columns, first, (*step, successors))
        return successors

    def annotate(self, first: int, name: str, values: Bytes) -> None:
        if name in self._extras:
            self._write([self._extras[name]], first, [values])

    def _write(
        self, columns: Sequence[tuple[memoryview, int]], first: int, values: Sequence[Bytes]
    ) -> None:
        start = first % self._ring.capacity
        stop = start + self._size
        for position, (column, width) in enumerate(columns):
            column[start * width : stop * width] = values[position]


def _columns(arrays: Iterable[Array]) -> list[tuple[memoryview, int]]:
    """The bytes of each, and how many of them make a row."""
    return [(bytes_of(array), array[:1].nbytes) for array in arrays]
