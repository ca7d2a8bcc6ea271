"""A column of a shared leaf: an index for each row, into a pool that holds each value once."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab import undo
from trimtab.errors import warn
from trimtab.spaces.shared import INDEX, Shared
from trimtab.spaces.spec import Array, Leaf

_OVERHEAD = 128
"""About what the lookup takes for each value, in bytes."""


class SharedColumn(Shared):
    """Writing finds a value by its content, so the same one is never kept twice.

    When the pool is full, the places that no row points to are reused. So a `Shared` that was
    read from here is good until the rows that it came from are overwritten. The owner holds
    `index` among its other columns, and may replace it.
    """

    def __init__(self, leaf: Leaf, index: Array) -> None:
        super().__init__(np.zeros((1, *leaf.shape), leaf.dtype), index)
        self.roomy_bytes = sys.maxsize
        """A pool that outgrows this earns one warning."""
        self._name = leaf.name
        self._places: dict[int, int] | None = None
        self._free: list[int] = []
        self._latest: int | None = None  # Mostly asked for again, and found without hashing.

    @property
    def value_bytes(self) -> int:
        """What each distinct value takes, with its share of the room that is kept free."""
        return math.ceil(1.25 * self.values[:1].nbytes) + _OVERHEAD

    def __setitem__(self, key: Any, new: Any) -> None:
        undo.keep_items(self.index, key)
        if isinstance(new, Shared) and new.values is self.values:
            self.index[key] = new.index
            return
        if isinstance(new, Shared):
            new = new if len(new.values) == 1 and new.index.size else new.compact()
            values, index = new.values, new.index
        else:
            leading = new.shape[: new.ndim - self.values.ndim + 1]
            values = new.reshape(math.prod(leading), *self.values.shape[1:])
            index = np.arange(len(values)).reshape(leading)
        places: list[int] = []
        for value in values.astype(self.dtype, copy=False):
            places.append(self._place(value, places))
        self.index[key] = places[0] if len(places) == 1 else np.array(places, INDEX)[index]

    def move_to(self, index: Array) -> None:
        """The owner has replaced its column."""
        undo.note(self, "index", self.index)
        self.index = index

    def warn_if_large(self) -> None:
        if self.values.nbytes > self.roomy_bytes:
            self.roomy_bytes = sys.maxsize
            warn(
                f"the stored values of the shared leaf {self._name!r} take "
                f"{self.values.nbytes / 2**20:,.0f} MiB, over half of the memory. Each call brings "
                "one, so narrow calls fit more of them in the store. Lower `buffer_size`."
            )

    def _place(self, value: Array, promised: list[int]) -> int:
        if self._places is None:
            self._places = {hash(held.tobytes()): i for i, held in enumerate(self.values)}
        content = value.tobytes()
        if self._latest is not None and self.values[self._latest].tobytes() == content:
            return self._latest
        place = self._places.get(key := hash(content))
        if place is None or self.values[place].tobytes() != content:
            # An undone call's lookup is made anew.
            undo.note(self, vars, vars(self) | {"_places": None, "_free": [], "_latest": None})
            if not self._free:
                self._make_room(promised)
            self._places[key] = place = self._free.pop()
            undo.keep_items(self.values, place)
            self.values[place] = value
        self._latest = place
        return place

    def _make_room(self, promised: list[int]) -> None:
        """A pass over every row, which buys room for at least an eighth as many values again."""
        assert self._places is not None
        used = np.zeros(len(self.values), bool)
        index = self.index.reshape(-1)
        # Rows of one call lie together, so few differ from the one before.
        used[index[:1]] = used[index[1:][index[1:] != index[:-1]]] = used[promised] = True
        count = int(np.count_nonzero(used))
        if len(used) < count + count // 8 + 4:
            grown = np.zeros((count + count // 4 + 8, *self.values.shape[1:]), self.dtype)
            grown[: len(used)] = self.values
            self.values, used = grown, np.append(used, np.zeros(len(grown) - len(used), bool))
        kept = used.tolist()
        self._places = {key: place for key, place in self._places.items() if kept[place]}
        self._free = np.flatnonzero(~used)[::-1].tolist()

    def adopt(self, values: Array) -> None:
        """Take `values` as the pool that `index` points into. Raises ValueError if it does not."""
        if values.shape[1:] != self.values.shape[1:] or values.dtype != self.dtype:
            raise ValueError(f"a shared leaf's values are {values.dtype} {values.shape}")
        if not len(values):
            values = np.zeros((1, *values.shape[1:]), values.dtype)
        if self.index.size and not 0 <= self.index.min() <= self.index.max() < len(values):
            raise ValueError(f"a shared leaf has {len(values)} values, and rows point beyond them")
        self.values, self._places, self._free, self._latest = values, None, [], None


class Runs:
    """Reads many episodes' runs of a column, without a copy of the values for each.

    `slots` are those of all rows, oldest first, so that an episode's values mostly lie in a row.
    """

    def __init__(self, column: Shared, slots: Array) -> None:
        in_order = column[slots].compact()
        self._values, self._index = in_order.values, np.zeros_like(column.index)
        self._values.flags.writeable, self._index[slots] = False, in_order.index
        self._scattered: dict[bytes, Array] = {}

    def take(self, slots: Array) -> Array:
        index = self._index[slots]
        if (np.diff(index) == 1).all():
            return self._values[index[0] : index[-1] + 1]
        if (run := self._scattered.get(key := index.tobytes())) is None:
            self._scattered[key] = run = self._values[index]
            run.flags.writeable = False
        return run


def packed(
    columns: Mapping[str, Array], shared: Mapping[str, SharedColumn]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """For saving: the columns with their indices renumbered, and just the values in use."""
    compact = {name: Shared(pool.values, columns[name]).compact() for name, pool in shared.items()}
    indices = {name: column.index for name, column in compact.items()}
    return {**columns, **indices}, {name: column.values for name, column in compact.items()}
