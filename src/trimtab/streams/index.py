"""Which streams a call is about: by their positions, or by the ids that the caller gives."""

import math
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from trimtab import undo
from trimtab.errors import ContractError
from trimtab.spaces.arguments import read_ids
from trimtab.spaces.notation import first_index, index_text, shape_text
from trimtab.spaces.spec import Array, Shape


class Call(NamedTuple):
    """One call's streams. `slots` indexes the tables that hold their state."""

    slots: slice | Array
    size: int
    leading: Shape
    ids: Array | None

    def only(self, flags: Array) -> Array:
        """The slots where `flags` is true."""
        return np.flatnonzero(flags) if isinstance(self.slots, slice) else self.slots[flags]

    def name(self, flags: Array) -> str:
        """The first stream where `flags` is true, as a message's subject."""
        others = np.count_nonzero(flags) - 1
        more = f" (and {others} more)" if others else ""
        if self.ids is not None:
            return f"stream id {self.ids[flags][0]}{more}"
        if self.size == 1:
            return "the stream"
        return f"stream {index_text(first_index(flags.reshape(self.leading)))}{more}"


def same_streams(one: Shape | None, other: Shape | None) -> bool:
    """Of leading axes. One sample and a batch of one are the same stream."""
    return one == other or {one, other} == {(), (1,)}


def check_ids(ids: Any, leading: Shape) -> Array | None:
    if ids is None:
        return None
    checked = read_ids(ids)
    if len(leading) > 1 or len(checked) != math.prod(leading):
        named = "1 is" if len(checked) == 1 else f"{len(checked)} are"
        raise ContractError(
            f"ids: {named} named, so the observation needs one leading axis of that size. "
            f"It has {shape_text(leading)}."
        )
    return checked


class StreamIndex:
    """`restart` is the call that frees the leading shape, for messages."""

    def __init__(self, restart: str) -> None:
        self._restart = restart
        self.clear()

    def clear(self) -> None:
        undo.keep(self)
        self.leading: Shape | None = None
        self._named = False
        self._enrol(np.zeros(0, np.int64))

    def _enrol(self, ids: Array) -> None:
        undo.keep(self)
        self._ids = ids
        self._order = np.argsort(ids, kind="stable")
        self._sorted = ids[self._order]

    def accepts(self, leading: Shape, named: bool) -> bool:
        if named:
            return self.leading is None
        return not self._named and (self.leading is None or same_streams(self.leading, leading))

    def call(self, leading: Shape, ids: Any, is_open: Array) -> Call:
        """A new id takes over the slot of an ended stream, which is no change that anyone sees."""
        size = math.prod(leading)
        if self._named and self._is_everyone(ids, leading):
            return Call(slice(0, size), size, leading, self._ids)
        ids = check_ids(ids, leading)
        if size and not self.accepts(leading, ids is not None):
            raise ContractError(self._refusal(leading, ids is not None))
        return Call(
            slice(0, size) if ids is None else self._slots(ids, is_open), size, leading, ids
        )

    def _is_everyone(self, ids: Any, leading: Shape) -> bool:
        """Whether these are all the known ids in their first order, as most calls' are."""
        plain = type(ids) is np.ndarray and ids.dtype.kind == "i"
        return plain and ids.shape == leading == self._ids.shape and bool((ids == self._ids).all())

    def _refusal(self, leading: Shape, named: bool) -> str:
        if self.leading is None:
            return f"earlier calls named their streams. Pass ids=, or call {self._restart} first."
        fixed = f"earlier calls fixed the leading axes as {shape_text(self.leading)}"
        if named:
            return f"ids: {fixed}. Pass ids= on every call, or call {self._restart} first."
        return (
            f"observation: {fixed}, and this one has {shape_text(leading)}. To change them, call "
            f"{self._restart} first. For streams that come and go, pass ids= on every call."
        )

    def _lookup(self, ids: Array) -> tuple[Array, Array]:
        if not len(self._ids):
            return np.zeros(len(ids), np.int64), np.zeros(len(ids), bool)
        found = np.minimum(self._sorted.searchsorted(ids), len(self._ids) - 1)
        return self._order[found], self._sorted[found] == ids

    def _slots(self, ids: Array, is_open: Array) -> Array:
        slots, known = self._lookup(ids)
        if wanted := len(ids) - np.count_nonzero(known):
            busy = is_open[: len(self._ids)] != 0
            busy[slots[known]] = True
            free = np.flatnonzero(np.append(~busy, np.ones(wanted, bool)))[:wanted]
            enrolled = np.resize(self._ids, max(len(self._ids), free[-1] + 1))
            enrolled[free], slots[~known] = ids[~known], free
            self._enrol(enrolled)
        return slots

    def commit(self, call: Call) -> None:
        """The call went through, so later ones must be of its kind."""
        if self.leading is None and not self._named:
            undo.keep(self)
            self._named = call.ids is not None
            self.leading = None if self._named else call.leading

    def known(self, ids: Any) -> Call | None:
        """The streams with these ids, or all that have none. None if any is not known."""
        if self.leading is not None and ids is None:
            size = math.prod(self.leading)
            return Call(slice(0, size), size, self.leading, None)
        if ids is None and self._named:
            raise ContractError(self._refusal((), False))
        if ids is None or len(slots := self.find(ids)) < len(wanted := read_ids(ids)):
            return None
        has_axis = isinstance(ids, Set) or np.ndim(ids)
        return Call(slots, len(slots), wanted.shape if has_axis else (), wanted)

    def find(self, ids: Any) -> Array:
        """The slots of the streams with these ids, or with these numbers in C order."""
        wanted = read_ids(ids)
        if self.leading is None:
            slots, known = self._lookup(wanted)
            return slots[known]
        size = math.prod(self.leading)
        if (outside := wanted[(wanted < 0) | (wanted >= size)]).size:
            raise ContractError(f"ids: there is no stream {outside[0]}. They are 0 to {size - 1}.")
        return wanted

    @property
    def ids(self) -> Array:
        """The id in each slot, whether its stream has ended or not."""
        return self._ids

    @property
    def size(self) -> int:
        return len(self._ids)

    def state(self) -> dict[str, Any]:
        return {"leading": self.leading, "named": self._named, "ids": self._ids}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.leading = None if state["leading"] is None else tuple(state["leading"])
        self._named = state["named"]
        self._enrol(state["ids"])
