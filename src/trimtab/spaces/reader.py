"""Check a caller's value against a spec, and copy it into flat batches."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from trimtab.errors import ContractError
from trimtab.spaces.arguments import check_flag_shape
from trimtab.spaces.leaf_reader import LeafReader, SharedReader, Sharing
from trimtab.spaces.notation import shape_text
from trimtab.spaces.spec import Array, Leaves, Shape, Spec
from trimtab.spaces.structure import Structure


class Reading(NamedTuple):
    leading: Shape
    arrays: Leaves
    """Fresh copies in the declared dtypes, with the leading axes flattened into one."""
    lost: Array | None = None
    """The excused positions that held no usable value, if there were any."""


class Reader:
    """Checks structure, shape, dtype, finiteness and range.

    `optional` leaves may be left out, and then read as their lower bound or zero. `as_float32`
    leaves go into a network unscaled, so they must fit in float32. `shared` leaves come once for
    all leading positions, and read as `Shared`. `limits` are the largest magnitudes accepted.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        optional: Collection[int] = (),
        as_float32: Collection[int] = (),
        shared: Collection[int] = (),
        limits: Mapping[int, float] | None = None,
    ) -> None:
        paths = frozenset(spec.leaves[position].path for position in optional)
        self._structure = Structure(spec.space, spec.label, paths)
        self._leaves = [
            (SharedReader if position in shared else LeafReader)(
                leaf,
                spec.where(leaf),
                position in optional,
                position in as_float32,
                (limits or {}).get(position, math.inf),
            )
            for position, leaf in enumerate(spec.leaves)
        ]
        self._spec, self._shared = spec, frozenset(shared)

    def quiet_range(self, position: int) -> tuple[Array, Array]:
        """Values of this leaf, in its dtype, need no second look between these. It only widens."""
        leaf = self._leaves[position]
        return leaf.low, leaf.high

    def read(self, value: Any, excused: Array | None = None, sharing: Sharing = "once") -> Reading:
        """Read `value`. It may be None or non-finite where `excused` (one flag, or one each)."""
        if len(self._leaves) == 1 and (quick := self._leaves[0].read_plain(value)) is not None:
            return Reading(quick[0], [quick[1]])
        raws = self._structure.split(value)
        arrays = [leaf.gather(raw) for leaf, raw in zip(self._leaves, raws, strict=True)]
        leading = self._common_leading(arrays, excused)
        size = math.prod(leading)
        if excused is not None:
            excused = np.broadcast_to(check_flag_shape(excused, leading, "terminated"), leading)
        batches, lost = [], None
        for leaf, array in zip(self._leaves, arrays, strict=True):
            if isinstance(leaf, SharedReader):
                batch, missing = leaf.convert_once(array, leading, excused, sharing)
            else:
                batch, missing = leaf.convert(array, leading, excused)
            batches.append(batch.reshape(size, *leaf.shape))
            if missing is not None:
                lost = missing if lost is None else lost | missing
        reading = Reading(leading, batches, None if lost is None else lost.reshape(size))
        if reason := self._spec.stray_link(batches, reading.lost):
            raise ContractError(reason)
        return reading

    def _common_leading(self, arrays: list[Array | None], excused: Array | None) -> Shape:
        found = [
            (leaf, leaf.leading(array))
            for position, (leaf, array) in enumerate(zip(self._leaves, arrays, strict=True))
            if array is not None and position not in self._shared
        ]
        if not found:
            return () if excused is None else excused.shape
        first, leading = found[0]
        for leaf, other in found[1:]:
            if other != leading:
                raise ContractError(
                    f"{leaf.where}: expected shape {shape_text(leading + leaf.shape)}, got "
                    f"{shape_text(other + leaf.shape)}. Every leaf needs the same leading axes, "
                    f"and {first.where} has {shape_text(leading)}."
                )
        return leading
