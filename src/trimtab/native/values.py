"""Observations, actions and results, between the host's arrays and the agent's values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from trimtab.errors import ContractError, suggest
from trimtab.native.memory import Layout, View, overlap_text, view_at
from trimtab.spaces.narrowing import bounds_within
from trimtab.spaces.notation import shape_text
from trimtab.spaces.padded import Ignored, parts_of
from trimtab.spaces.spec import Array, Leaf, Shape, Spec

Views = list[View | None]
"""The host's array for each leaf of a space, where it gave one."""

_ONE_STREAM = ((), (1,))


class Port:
    """Where the values of one space come in and go out."""

    def __init__(self, space: Space[Any], label: str, shared: Sequence[str] = ()) -> None:
        self.spec = Spec(space, label)
        self._leaves = self.spec.leaves
        self._positions = {leaf.name: position for position, leaf in enumerate(self._leaves)}
        self.nested = bool(self._leaves[0].path)
        parts = parts_of(space).items()
        self._ignored = tuple(f"{path}/" for path, part in parts if isinstance(part, Ignored))
        self._shared = {position for name in shared for position in self.spec.select(name)}
        # A loop passes the same arrays again and again, and they need checking only once.
        self._approved: list[tuple[Layout, Shape] | None] = [None] * len(self._leaves)
        self.limits: list[Array | None] = [None] * len(self._leaves)
        """What to clip each leaf to, if rounding to the approved array could cross a bound."""

    def views(self, address: int) -> Views:
        label = self.spec.label
        if (view := view_at(address, label)) is None:
            return [None] * len(self._leaves)
        group = view.layout.kind == "g"
        if not self.nested:
            if group:
                raise ContractError(f"{label}: expected one array, got named arrays.")
            return [view]
        views: Views = [None] * len(self._leaves)
        for member in view.members(label) if group else [view]:
            if not (name := member.layout.name):
                raise ContractError(
                    f"{label}: expected the named arrays {list(self._positions)}, got an array "
                    "with no name. Name each with trimtab_named."
                )
            if name not in self._positions:
                if f"{name}/".startswith(self._ignored):
                    continue
                raise ContractError(
                    f"{label}: has no leaf {name!r}. {suggest(name, self._positions)}"
                )
            if views[self._positions[name]] is not None:
                raise ContractError(f"{label}: two arrays are named {name!r}.")
            views[self._positions[name]] = member
        return views

    def value(self, views: Views) -> Any:
        """The value as a Python caller would pass it."""
        if self.nested:
            return self.spec.nest([view and view.values() for view in views])
        return views[0] and views[0].values()

    def read(self, address: int) -> Any:
        return self.value(self.views(address))

    def leading(self, views: Views) -> Shape | None:
        """The leading axes, or None for a value that the agent is sure to refuse."""
        for position, (leaf, view) in enumerate(zip(self._leaves, views, strict=True)):
            if view is not None and position not in self._shared:
                shape = view.layout.shape
                rank = len(shape) - len(leaf.shape)
                return shape[:rank] if rank >= 0 and shape[rank:] == leaf.shape else None
        # Only a space of empty leaves gets by with no array at all.
        return None if any(leaf.size for leaf in self._leaves) and not self._shared else ()

    def check_outputs(self, views: Views, leading: Shape) -> None:
        """Refuse arrays that could not take every value of the space."""
        for position, view in enumerate(views):
            if view is None or self._approved[position] != (view.layout, leading):
                leaf = self._leaves[position]
                if view is not None or leaf.size:
                    where, bounds = (
                        self.spec.where(leaf),
                        np.array([leaf.low, leaf.high], leaf.dtype),
                    )
                    layout = _check_output(view, where, leading, leaf.shape, bounds)
                    self.limits[position] = _limits(layout, where, bounds)
                    self._approved[position] = layout, leading

    def write(self, views: Views, value: Any) -> None:
        """Write to arrays that have passed `check_outputs`."""
        for leaf, view, limits in zip(self._leaves, views, self.limits, strict=True):
            if view is not None:
                view.array[...] = clipped(_part(value, leaf), limits)

    def check_and_write(self, address: int, value: Any) -> None:
        views, leaf = self.views(address), self._leaves[0]
        shape = np.shape(_part(value, leaf))
        self.check_outputs(views, shape[: len(shape) - len(leaf.shape)])
        self.write(views, value)


def write_result(address: int, where: str, result: Any, own_rank: int = 0) -> None:
    """Write an array that belongs to no space. Its last `own_rank` axes do not count streams."""
    array, view = np.asarray(result), view_at(address, where)
    rank = array.ndim - own_rank
    _check_output(view, where, array.shape[:rank], array.shape[rank:], array)
    assert view is not None
    view.array[...] = array


def clipped(value: Any, limits: Array | None) -> Any:
    return value if limits is None else np.minimum(np.maximum(value, limits[0]), limits[1])


def _limits(layout: Layout, where: str, bounds: Array) -> Array | None:
    if bounds.dtype.kind not in "fc":
        return None
    # An action without bounds has the range of the networks' float32, or of its own type.
    if not np.isfinite(bounds).all() and layout.dtype.itemsize < min(4, bounds.dtype.itemsize):
        raise ContractError(
            f"{where}: an array of {layout.type_name} cannot hold an action without bounds. "
            "Use a wider type, or give the space bounds."
        )
    if bounds.dtype.kind == "c":
        return None
    limits = bounds_within(bounds, min(bounds.dtype, np.finfo(layout.dtype).dtype))
    if (limits[0] > limits[1]).any():
        raise ContractError(
            f"{where}: an array of {layout.type_name} has no value between the action's bounds. "
            f"Use {bounds.dtype}."
        )
    # The networks' float32 cannot overflow a type that is as wide, so that needs no clipping.
    unbounded = np.isinf(bounds) & (limits.itemsize >= 4)
    return None if ((limits == bounds) | unbounded).all() else limits


def _part(value: Any, leaf: Leaf) -> Any:
    for key in leaf.path:
        value = value[key]
    return value


def _check_output(
    view: View | None, where: str, leading: Shape, own: Shape, extremes: Array
) -> Layout:
    """`extremes` has the result's dtype, and holds its least and greatest values."""
    if view is None or view.layout.kind == "g":
        got = "none" if view is None else "named arrays"
        raise ContractError(f"{where}: expected an array to write the result to, got {got}.")
    layout = view.layout
    allowed = [axes + own for axes in (_ONE_STREAM if leading in _ONE_STREAM else [leading])]
    if layout.shape not in allowed:
        raise ContractError(
            f"{where}: expected an array of shape {shape_text(leading + own)} to write the result "
            f"to, got {shape_text(layout.shape)}."
        )
    if layout.strides and view.array.size and _overlaps(layout, layout.strides):
        raise ContractError(f"{where}: {overlap_text(layout.strides)}")
    if extremes.size and not _holds(layout, extremes):
        values = f"{extremes.dtype} values"
        if extremes.dtype.kind in "biu":
            values = f"whole numbers from {extremes.min()} to {extremes.max()}"
        raise ContractError(
            f"{where}: an array of {layout.type_name} cannot hold the result, {values}."
        )
    return layout


def _overlaps(layout: Layout, strides: Shape) -> bool:
    reach = layout.dtype.itemsize
    for step, size in sorted(zip(map(abs, strides), layout.shape, strict=True)):
        if size > 1 and step < reach:
            return True
        reach += step * (size - 1)
    return False


def _holds(layout: Layout, extremes: Array) -> bool:
    """A real may be rounded, but a whole number may not."""
    if extremes.dtype.kind in "fc":
        if layout.kind not in (extremes.dtype.kind, "c"):
            return False
        sizes = np.abs(extremes)
        return bool(sizes[np.isfinite(sizes)].max(initial=0) <= np.finfo(layout.dtype).max)
    if layout.kind == "b":
        least, most = 0, 1
    elif layout.kind in "fc":
        most = 2 ** (int(np.finfo(layout.dtype).nmant) + 1)
        least = -most
    else:
        least, most = np.iinfo(layout.dtype).min, np.iinfo(layout.dtype).max
    return least <= int(extremes.min()) and int(extremes.max()) <= most
