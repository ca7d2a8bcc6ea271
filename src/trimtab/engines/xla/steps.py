"""Gradient steps as compiled programs: many in one call, or one in two halves for MPI."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from trimtab.engines.xla.bundles import Bundling, Columns, Rows
from trimtab.engines.xla.program_cache import ProgramCache
from trimtab.engines.xla.scalars import Scalars
from trimtab.learning.descent import Descent, Gradients, State
from trimtab.maths.random import Random
from trimtab.nets.packing import Packed
from trimtab.spaces.spec import Shape

# A call's tally is one array: these three counts, then the sum and the weight of each metric.
TAKEN, SKIPPED, STREAK, METRICS = range(4)


class Held(NamedTuple):
    """A `State` between calls. Nests cost time at each crossing, so the rest is bundled."""

    weights: dict[str, Packed]
    rest: list[Any]


class GradientSteps:
    """Equal agents share one of these, so it holds nothing of any agent."""

    def __init__(self, blueprint: ProgramCache, errors: bool) -> None:
        """With `errors`, the programs also return each sample's TD error."""
        self.descent = Descent(blueprint.learner, blueprint.algorithm, blueprint.packings)
        scheduled = [*blueprint.algorithm.at(0), *self.descent.scheduled(0)]
        # The counters have names that no setting can have.
        self.scalars = Scalars(scheduled, ("#turn", "#count", "#streak"))
        self.metric_names: tuple[str, ...] = ()
        """In the order of the tally. Known once a program has been traced."""
        self._errors = errors
        self._compile = partial(blueprint.compile, large="large update")
        self._rest: Bundling
        self._by_shape: dict[Shape, tuple[Bundling, Callable[..., Any]]] = {}
        self._for_rows: dict[Shape, Callable[..., Any]] = {}
        self._gradients_by_size: dict[int, Callable[..., Any]] = {}
        self._unravel: Callable[[Any], Gradients]
        self.apply = self._compile(self._apply, donate=True, rows=1)

    def hold(self, state: State) -> Held:
        """Of host arrays."""
        self._rest = Bundling(state[1:])
        return Held(state.weights, self._rest.join(state[1:]))

    def _hold(self, state: State) -> Held:
        return Held(state.weights, self._rest.join_traced(state[1:]))

    def state(self, held: Held) -> State:
        return State(held.weights, *self._rest.split(held.rest))

    def several(self, held: Held, batches: Any, scalars: Any) -> Any:
        """Step on stacked minibatches. Returns the new state, the tally and the TD errors."""
        shape, given = batches.weight.shape, (batches, scalars)
        if shape not in self._by_shape:
            # A block's arrays cross once for many steps, so bundling would only add kernels.
            bundling = Bundling(given) if shape[0] == 1 else Bundling(given, most_values=-1)
            traced = partial(self._from_bundles, bundling)
            program = self._compile(traced, donate=True, rows=batches.weight[0].size)
            self._by_shape[shape] = bundling, program
        bundling, program = self._by_shape[shape]
        return program(held, *bundling.join(given))

    def several_rows(self, held: Held, rows: Rows, scalars: Any) -> Any:
        """The same, for minibatches that are one array already."""
        values, columns = rows
        if (program := self._for_rows.get(values.shape)) is None:
            traced = partial(self._from_rows, columns)
            program = self._compile(traced, donate=True, rows=values.shape[1])
            self._for_rows[values.shape] = program
        return program(held, values, scalars)

    def gradients(self, held: Held, batch: Any, scalars: Any) -> Any:
        """The sums over one minibatch, as one array for the ranks to add up, and its TD errors."""
        if (size := batch.weight.size) not in self._gradients_by_size:
            self._gradients_by_size[size] = self._compile(self._gradients, rows=size)
        return self._gradients_by_size[size](held, batch, scalars)

    def _from_bundles(self, bundling: Bundling, held: Held, *arrays: Any) -> Any:
        return self._several(held, *bundling.split(arrays))

    def _from_rows(self, columns: Columns, held: Held, values: Any, scalars: Any) -> Any:
        return self._several(held, columns.split(values), scalars)

    def _several(self, held: Held, batches: Any, scalars: Any) -> Any:
        key, now = self.scalars.unpack(scalars)

        def step(i: Any, state: State, counts: Any) -> Any:
            turn = (now["#turn"] - counts[SKIPPED]).astype(jnp.int32) + i
            batch = jax.tree.map(lambda x: x[i], batches)
            gradients, error = self.descent.gradients(state, batch, now, Random(key, i), turn)
            return *self._advance(state, counts, gradients, now, turn), error

        # So that learning the tally's length costs no second trace.
        traced_once: Any = jax.jit(step)

        def again(i: Any, carry: Any) -> Any:
            state, counts, sums, errors = carry
            state, counts, metrics, error = traced_once(i, state, counts)
            return state, counts, sums + metrics, errors.at[i].set(error) if self._errors else None

        state, counts = self.state(held), _first_counts(now)
        if len(batches.weight) == 1:
            state, counts, sums, errors = step(0, state, counts)
            errors = errors[None] if self._errors else None
        else:
            sums = jnp.zeros_like(traced_once.eval_shape(jnp.int32(0), state, counts)[2])
            start = (state, counts, sums, jnp.zeros_like(batches.weight) if self._errors else None)
            state, counts, sums, errors = jax.lax.fori_loop(
                jnp.int32(0), now["#count"].astype(jnp.int32), again, start
            )
        return self._hold(state), jnp.concatenate([counts, sums]), errors

    def _gradients(self, held: Held, batch: Any, scalars: Any) -> Any:
        key, now = self.scalars.unpack(scalars)
        turn = now["#turn"].astype(jnp.int32)
        gradients, errors = self.descent.gradients(self.state(held), batch, now, Random(key), turn)
        flat, self._unravel = ravel_pytree(gradients)
        return flat, errors

    def _apply(self, held: Held, flat: Any, scalars: Any) -> Any:
        _, now = self.scalars.unpack(scalars)
        turn = now["#turn"].astype(jnp.int32)
        state, counts, metrics = self._advance(
            self.state(held), _first_counts(now), self._unravel(flat), now, turn
        )
        return self._hold(state), jnp.concatenate([counts, metrics])

    def _advance(self, state: State, counts: Any, gradients: Gradients, now: Any, turn: Any) -> Any:
        state, finite, taken = self.descent.apply(state, gradients, now, turn)
        self.metric_names = tuple(sorted(gradients.metrics))
        metrics = [gradients.metrics[name] for name in self.metric_names]
        change = jnp.stack([taken, ~finite, jnp.where(finite, -counts[STREAK], 1)])
        joined = jnp.concatenate([jnp.zeros(0, jnp.float32), *metrics])
        return state, counts + change, jnp.where(finite, joined, 0.0)


def _first_counts(now: Mapping[str, Any]) -> Any:
    return jnp.stack([jnp.float32(0), jnp.float32(0), now["#streak"]])
