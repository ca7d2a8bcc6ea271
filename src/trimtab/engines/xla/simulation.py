"""An environment of pure functions, compiled and stepped from the host on a device."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.engines.xla.devices import find_device, place
from trimtab.learning import simulator
from trimtab.learning.simulator import Form, Outcome, World, first_clock
from trimtab.spaces.spec import Array, Leaves, Shape


class Simulator(simulator.Simulator):
    """A world is stepped on the device that it lies on."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._bundle = Bundle(self.forms)
        self._begin, self._advance = jax.jit(self.begin), jax.jit(self._bundled)

    def _bundled(self, world: World, action: Leaves) -> tuple[World, list[Any]]:
        world, outcome = self.advance(world, action)
        return world, self._bundle.join(outcome)

    def start(
        self, rng: np.random.Generator, width: int, limit: int | None, device: str | None
    ) -> tuple[World, Leaves]:
        """The first world of `width` copies, and its observation."""
        age, clock = self.place((np.zeros(width, np.uint32), first_clock(rng, limit)), device)
        world, obs = self._begin(age, clock)
        return world, [np.array(leaf) for leaf in obs]

    def step(self, world: World, action: Leaves) -> tuple[World, Outcome]:
        world, tables = self._advance(world, action)
        return world, Outcome._make(self._bundle.split(list(map(np.array, tables))))

    def place(self, world: Any, device: str | None) -> Any:
        return place(world, find_device(device))


class _Field(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    table: int
    columns: slice


class Bundle:
    """Lays values side by side, in tables of `[..., copies, columns]`. Mostly one is enough.

    A compiled call pays for each array that it returns, whatever its size.
    Each of `parts` is a form or a list of them, and the values come and go in that structure.
    """

    def __init__(self, parts: Sequence[Form | list[Form]]) -> None:
        self.widths: dict[np.dtype[Any], int] = {}
        """The columns of each table."""
        self._parts = [
            [self._add(*form) for form in part] if isinstance(part, list) else self._add(*part)
            for part in parts
        ]
        self.row_bytes = sum(dtype.itemsize * width for dtype, width in self.widths.items())

    def _add(self, shape: Shape, dtype: np.dtype[Any]) -> _Field:
        size = math.prod(shape)
        held = np.dtype(np.float32) if dtype == np.bool_ and size == 1 else dtype
        start = self.widths.setdefault(held, 0)
        self.widths[held] += size
        return _Field(shape, dtype, list(self.widths).index(held), slice(start, start + size))

    def join(self, parts: Sequence[Any]) -> list[Any]:
        """Inside a compiled call, from values with a row for each copy."""
        tables: list[list[Any]] = [[] for _ in self.widths]
        for field, values in zip(_flat(self._parts), _flat(parts), strict=True):
            tables[field.table].append(values.reshape(len(values), math.prod(field.shape)))
        return [
            jnp.concatenate(columns, axis=1, dtype=dtype)
            for columns, dtype in zip(tables, self.widths, strict=True)
        ]

    def split(self, tables: Sequence[Array]) -> list[Any]:
        """On the host, with the tables' leading axes. The values may be views."""
        leading = tables[0].shape[:-1]

        def one(field: _Field) -> Array:
            values = tables[field.table][..., field.columns].reshape(leading + field.shape)
            return values if values.dtype is field.dtype else values.astype(field.dtype)

        return [
            list(map(one, part)) if isinstance(part, list) else one(part) for part in self._parts
        ]


def _flat(parts: Sequence[Any]) -> list[Any]:
    return [item for part in parts for item in (part if isinstance(part, list) else [part])]
