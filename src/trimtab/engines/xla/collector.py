"""The compiled call that explores and steps an environment, for a block of steps."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.engines.xla.devices import refuse_if_forked
from trimtab.engines.xla.forward import acting_settings
from trimtab.engines.xla.program_cache import ProgramCache
from trimtab.engines.xla.scalars import KEY_SIZE, key_of
from trimtab.engines.xla.simulation import Bundle
from trimtab.learning.engine import Collector
from trimtab.learning.model import Block
from trimtab.learning.normalizers import Normalizers, Running, network_input
from trimtab.learning.programs import Weights
from trimtab.learning.simulator import Simulator, World, narrowed, where_rows
from trimtab.maths.random import Random
from trimtab.spaces.spec import Array, Leaves


@jax.tree_util.register_static
class Names(frozenset[str]):
    """What tracing found out. It comes back from every call, at no cost."""


class _Noting(Mapping[str, Any]):
    """Notes which of its values are read."""

    def __init__(self, values: Mapping[str, Any], read: set[str]) -> None:
        self._values, self._read = values, read

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class XlaCollector(Collector):
    def __init__(
        self,
        cache: ProgramCache,
        weights: Callable[[], Weights],
        normalizers: Normalizers,
        simulator: Simulator,
        width: int,
    ) -> None:
        self._weights, self._normalizers = weights, normalizers
        self._bundle = _block_bundle(cache, simulator)
        self._program = cache.compiled(_run_block, simulator, rows=width, own_code=False)
        self.step_bytes = width * self._bundle.row_bytes
        self.reads = frozenset(cache.programs.scheduled)

    def __call__(
        self,
        world: World,
        stacks: Leaves,
        carry: Array,
        now: Array,
        room: int,
        rng: np.random.Generator,
    ) -> tuple[World, Block]:
        refuse_if_forked()
        steps = len(now)
        scalars = np.zeros((room, KEY_SIZE + now.shape[1] + 1), np.float32)
        # The keys that so many calls of `act` would have drawn.
        bits = rng.bit_generator.random_raw(steps)
        scalars[:steps, 0], scalars[:steps, 1] = key_of(bits)
        scalars[:steps, KEY_SIZE:-1], scalars[0, -1] = now, steps
        scalings = {place: _scaling(each) for place, each in self._normalizers.leaves.items()}
        world, tables, self.reads = self._program(
            self._weights(), scalings, scalars, world, stacks, carry if carry.size else None
        )
        return world, Block._make(self._bundle.split([np.asarray(x)[:steps] for x in tables]))


def _scaling(running: Running) -> Array:
    """The scale, and the mean in two parts: in one, float32 could lose a small variation."""
    mean = running.mean.astype(np.float32)
    return np.array([running.scale, mean, running.mean - mean], np.float32)


def _block_bundle(cache: ProgramCache, simulator: Simulator) -> Bundle:
    """The fields of a `Block`. Each table is one more write in every turn of the loop."""
    programs, problem = cache.programs, cache.programs.problem
    width = problem.code.size + programs.carry_size + programs.notes_size
    action = [(leaf.shape, narrowed(leaf.dtype)) for leaf in problem.action.leaves]
    return Bundle([((width,), np.dtype(np.float32)), action, *simulator.forms])


def _run_block(
    cache: ProgramCache,
    simulator: Simulator,
    weights: Any,
    scalings: Mapping[int, Any],
    scalars: Any,
    world: World,
    stacks: list[Any],
    carry: Any,
) -> tuple[World, list[Any], Names]:
    """Returns the new world, the block's tables, and which scheduled settings exploring reads.

    `scalars` has a row for each step that there is room for: its random key, the scheduled
    settings, and how many steps to take. That number is data, so one program serves any length.
    """
    programs, problem = cache.programs, cache.programs.problem
    bundle, names = _block_bundle(cache, simulator), acting_settings(cache)
    read: set[str] = set()

    def step(time: Any, state: Any) -> Any:
        world, stacks, carry, tables = state
        given = jax.lax.dynamic_index_in_dim(scalars, time, 0, False, allow_negative_indices=False)
        now = _Noting({name: given[KEY_SIZE + i] for i, name in enumerate(names)}, read)
        obs = tuple(
            network_input(leaf, stack, scalings.get(position), jnp)
            for position, (leaf, stack) in enumerate(
                zip(problem.observation.leaves, stacks, strict=True)
            )
        )
        choice = programs.act(weights, obs, carry, "explore", now, Random(given[:KEY_SIZE]))
        notes = [choice.notes] if programs.notes_size else []
        chosen: Any = [jnp.asarray(x, jnp.float32) for x in (choice.code, choice.carry, *notes)]
        code, carry = chosen[:2]
        action = problem.code.decode(code, jnp)
        world, outcome = simulator.advance(world, action)
        decision: Any = jnp.concatenate(chosen, axis=-1)
        rows = bundle.join(Block(decision, action, *outcome))
        tables = [
            jax.lax.dynamic_update_index_in_dim(table, row, time, 0, allow_negative_indices=False)
            for table, row in zip(tables, rows, strict=True)
        ]
        # An episode's first frame fills its whole stack, and its carry is zero.
        ended = world.age == 0
        stacks = [_pushed(*pair, ended) for pair in zip(stacks, outcome.shown, strict=True)]
        return world, stacks, where_rows(ended, 0.0, carry), tables

    room, copies = len(scalars), len(world.age)
    if carry is None:
        carry = jnp.zeros((copies, 0), jnp.float32)
    empty = [jnp.zeros((room, copies, width), dtype) for dtype, width in bundle.widths.items()]
    start = world, stacks, carry, empty
    world, *_, tables = jax.lax.fori_loop(0, scalars[0, -1].astype(jnp.int32), step, start)
    return world, tables, Names(read)


def _pushed(stack: Any, frame: Any, starting: Any) -> Any:
    frame = frame.astype(stack.dtype)[:, None]
    if stack.shape[1] == 1:
        return frame
    return where_rows(starting, frame, jnp.concatenate([stack[:, 1:], frame], axis=1))
