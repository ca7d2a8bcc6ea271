"""Gradient steps as compiled programs: many in one call, or one in two halves for MPI."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from struct import Struct
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from trimtab.engines.xla.bundles import Bundling
from trimtab.engines.xla.program_cache import ProgramCache
from trimtab.engines.xla.scalars import KEY_SIZE, draw_key
from trimtab.learning.descent import Gradients, State
from trimtab.learning.transition_cache import Columns
from trimtab.maths.random import Random
from trimtab.nets.packing import Packed
from trimtab.spaces.plain import bytes_of
from trimtab.spaces.spec import Array, Shape

# A call's tally is one array: these three counts, then the sum and the weight of each metric.
TAKEN, SKIPPED, STREAK, METRICS = range(4)


class Held(NamedTuple):
    """A `State` between calls. Nests cost time at each crossing, so the rest is bundled."""

    weights: dict[str, Packed]
    rest: Any
    """A list of arrays, or None in an engine that has only acted."""


class RowsPacket:
    """One agent's minibatches and scalars in one array, which is filled again for each call."""

    def __init__(self, program: Callable[..., Any], shape: Shape, width: int, scalars: int) -> None:
        self._program, self.shape, size = program, shape, math.prod(shape) * width
        self._array = np.zeros(size + scalars, np.float32)
        self._rows = self._array[:size].reshape(*shape, width)
        self._pack = partial(Struct(f"{scalars}f").pack_into, bytes_of(self._array[size:]), 0)

    def run(self, held: Held, table: Array, slots: Array, scalars: tuple[float, ...]) -> Any:
        table.take(slots, 0, self._rows, "clip")  # The default mode would go by way of a copy.
        self._pack(*scalars)
        return self._program(held, self._array)


class GradientSteps:
    """Equal agents share one of these, so it holds nothing of any agent."""

    def __init__(self, cache: ProgramCache) -> None:
        self._programs, self.descent = cache.programs, cache.programs.descent
        self._scheduled = cache.programs.step_settings
        self._period = min(self.descent.period, 2**23)  # A turn must be exact in float32.
        self.metric_names: tuple[str, ...] = ()
        """In the order of the tally. Known once a program has been traced."""
        self._compile = partial(cache.compile, large="large update")
        self._rest: Bundling
        self._by_shape: dict[tuple[Shape, bool], tuple[Bundling, Callable[..., Any]]] = {}
        self._for_rows: dict[Shape, Callable[..., Any]] = {}
        self._gradients_by_size: dict[int, Callable[..., Any]] = {}
        self._unravel: Callable[[Any], Gradients]
        self.apply = self._compile(self._apply, rows=1)
        self.measure = cache.compile(self._measure)

    def scalars(
        self, now: Mapping[str, float], rng: np.random.Generator | None, turn: int, count: int
    ) -> tuple[float, ...]:
        """A call's single numbers, which cross as one array."""
        key, values = draw_key(rng) if rng else (0, 0), map(now.__getitem__, self._scheduled)
        return *key, *values, turn % self._period, count

    def _unpack(self, scalars: Any) -> tuple[Any, dict[str, Any], Any, Any]:
        now = {name: scalars[KEY_SIZE + i] for i, name in enumerate(self._scheduled)}
        turn, count = (scalars[i].astype(jnp.int32) for i in (-2, -1))
        return scalars[:KEY_SIZE], now, turn, count

    def hold(self, state: State) -> Held:
        """Of host arrays."""
        self._rest = Bundling(state[1:])
        return Held(state.weights, self._rest.join(state[1:]))

    def _hold(self, state: State) -> Held:
        return Held(state.weights, self._rest.join_traced(state[1:]))

    def state(self, held: Held) -> State:
        return State(held.weights, *self._rest.split(held.rest))

    def on_rows(self, shape: Shape, columns: Columns) -> Callable[..., Any]:
        """`several`, of the state and one array: gathered `Rows` of this shape, then scalars."""
        if shape not in self._for_rows:
            traced = partial(self._from_rows, shape, columns)
            self._for_rows[shape] = self._compile(traced, rows=shape[1], steady=True)
        return self._for_rows[shape]

    def several(self, held: Held, batches: Any, scalars: Any, errors: bool) -> Any:
        """Step on stacked minibatches. Returns the new state, the tally and the TD errors."""
        key, given = (batches.weight.shape, errors), (batches, scalars)
        if key not in self._by_shape:
            # A block's arrays cross once for many steps, so bundling would only add kernels.
            single = len(batches.weight) == 1
            bundling = Bundling(given) if single else Bundling(given, most_values=-1)
            traced = partial(self._from_bundles, bundling, errors)
            self._by_shape[key] = bundling, self._compile(traced, rows=batches.weight[0].size)
        bundling, program = self._by_shape[key]
        return program(held, *bundling.join(given))

    def gradients(self, held: Held, batch: Any, scalars: Any) -> Any:
        """The sums over one minibatch, as one array for the ranks to add up, and its TD errors."""
        if (size := batch.weight.size) not in self._gradients_by_size:
            self._gradients_by_size[size] = self._compile(self._gradients, rows=size)
        return self._gradients_by_size[size](held, batch, scalars)

    def _from_bundles(self, bundling: Bundling, errors: bool, held: Held, *arrays: Any) -> Any:
        return self._several(errors, held, *bundling.split(arrays))

    def _from_rows(self, shape: Shape, columns: Columns, held: Held, packet: Any) -> Any:
        values, scalars = jnp.split(packet, [math.prod(shape) * columns.width])
        return self._several(False, held, columns.split(values.reshape(*shape, -1)), scalars)

    def _several(self, with_errors: bool, held: Held, batches: Any, scalars: Any) -> Any:
        key, now, first_turn, count = self._unpack(scalars)

        def step(i: Any, state: State, counts: Any) -> Any:
            turn = first_turn - counts[SKIPPED].astype(jnp.int32) + i
            batch = jax.tree.map(lambda x: x[i], batches)
            gradients, error = self.descent.gradients(state, batch, now, Random(key, i), turn)
            return *self._advance(state, counts, gradients, now, turn), error

        # So that learning the tally's length costs no second trace.
        traced_once: Any = jax.jit(step)

        def again(i: Any, carry: Any) -> Any:
            state, counts, sums, errors = carry
            state, counts, metrics, error = traced_once(i, state, counts)
            return state, counts, sums + metrics, errors.at[i].set(error) if with_errors else None

        state, counts = self.state(held), jnp.zeros(METRICS, jnp.float32)
        if len(batches.weight) == 1:
            state, counts, sums, errors = step(0, state, counts)
            errors = errors[None] if with_errors else None
        else:
            sums = jnp.zeros_like(traced_once.eval_shape(jnp.int32(0), state, counts)[2])
            start = (state, counts, sums, jnp.zeros_like(batches.weight) if with_errors else None)
            state, counts, sums, errors = jax.lax.fori_loop(jnp.int32(0), count, again, start)
        return self._hold(state), jnp.concatenate([counts, sums]), errors

    def _gradients(self, held: Held, batch: Any, scalars: Any) -> Any:
        key, now, turn, _ = self._unpack(scalars)
        gradients, errors = self.descent.gradients(self.state(held), batch, now, Random(key), turn)
        flat, self._unravel = ravel_pytree(gradients)
        return flat, errors

    def _apply(self, held: Held, flat: Any, scalars: Any) -> Any:
        _, now, turn, _ = self._unpack(scalars)
        state, counts, metrics = self._advance(
            self.state(held), jnp.zeros(METRICS, jnp.float32), self._unravel(flat), now, turn
        )
        return self._hold(state), jnp.concatenate([counts, metrics])

    def _measure(self, held: Held, batch: Any, scalars: Any) -> Any:
        key, now, _, _ = self._unpack(scalars)
        return self._programs.measure(self.state(held), batch, now, Random(key))

    def _advance(self, state: State, counts: Any, gradients: Gradients, now: Any, turn: Any) -> Any:
        state, finite, taken = self.descent.apply(state, gradients, now, turn)
        self.metric_names = tuple(sorted(gradients.metrics))
        metrics = [gradients.metrics[name] for name in self.metric_names]
        change = jnp.stack([taken, ~finite, jnp.where(finite, -counts[STREAK], 1)])
        joined = jnp.concatenate([jnp.zeros(0, jnp.float32), *metrics])
        return state, counts + change, jnp.where(finite, joined, 0.0)
