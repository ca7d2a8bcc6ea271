"""The compiled call that explores and steps an environment, for a block of steps."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.algorithms.learner import Context
from trimtab.engines.xla.program_cache import ProgramCache
from trimtab.learning.bundle import Bundle
from trimtab.learning.normalizers import network_input
from trimtab.learning.simulator import Simulator, World, narrowed, where_rows
from trimtab.maths.random import Random
from trimtab.streams.blocks import Block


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


def block_bundle(blueprint: ProgramCache, simulator: Simulator) -> Bundle:
    """The fields of a `Block`. Each table is one more write in every turn of the loop."""
    problem, learner = blueprint.problem, blueprint.learner
    decision = (problem.code.size + learner.carry_size + learner.notes_size,), np.dtype(np.float32)
    action = [(leaf.shape, narrowed(leaf.dtype)) for leaf in problem.action.leaves]
    return Bundle([decision, action, *simulator.forms])


def scheduled_names(blueprint: ProgramCache) -> tuple[str, ...]:
    return (*blueprint.algorithm.at(0), "warm_up")


def run_block(
    blueprint: ProgramCache,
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
    problem, learner, nets = blueprint.problem, blueprint.learner, blueprint.unpack(weights)
    bundle, names = block_bundle(blueprint, simulator), scheduled_names(blueprint)
    read: set[str] = set()

    def step(time: Any, state: Any) -> Any:
        world, stacks, carry, tables = state
        given = jax.lax.dynamic_index_in_dim(scalars, time, 0, False, allow_negative_indices=False)
        now = _Noting({name: given[2 + i] for i, name in enumerate(names)}, read)
        obs = tuple(
            network_input(leaf, stack, scalings.get(position), jnp)
            for position, (leaf, stack) in enumerate(
                zip(problem.observation.leaves, stacks, strict=True)
            )
        )
        choice = learner.act(nets, obs, carry, "explore", Context(now, Random(given[:2]), {}))
        notes = [choice.notes] if learner.notes_size else []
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
