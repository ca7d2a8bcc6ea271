"""The compiled path: blocks of steps in one call each, into the agent's own store."""

from typing import Any, cast

import numpy as np

from trimtab.agent.agent import Agent, core_of
from trimtab.engines.xla.block_program import block_bundle, run_block, scheduled_names
from trimtab.engines.xla.networks import Networks
from trimtab.engines.xla.scalars import WORD
from trimtab.envs.adapters.pure import PureAdapter
from trimtab.errors import ConfigError
from trimtab.learning.normalizers import Running
from trimtab.maths.shapes import bucket
from trimtab.spaces.spec import Array
from trimtab.streams.blocks import Block, BlockRecorder, Opening

# Checking and storing a block has the fixed cost of about this many step calls.
_FEWEST_STEPS = 8
# A warm-up that is the only use for blocks must be this long to repay their compilation.
_LONG_WARM_UP = 2**13
# Longer blocks are no faster, and a run can be stopped only between two.
_MOST_STEPS = 2**11
_MOST_BYTES = 2**25
# A block's room is paid for on every call. This little costs nothing, and shortens a warm-up.
_FREE_BYTES = 2**13


def steps_between_updates(algorithm: Any, streams: int) -> int:
    """Of all streams at once, with the defaults that so many streams get."""
    sized = algorithm.with_sizes(algorithm.sizes_for(streams))
    return -(-int(sized.rollout or sized.train_every) // streams)


def gains_from_blocks(algorithm: Any, streams: int) -> bool:
    """Whether it does once learning has started."""
    return steps_between_updates(algorithm, streams) >= _FEWEST_STEPS


class Collector:
    """Takes a network-based agent through blocks of steps. Updating is up to the caller.

    `streams` counts the copies of all ranks.
    """

    def __init__(self, agent: Agent, adapter: PureAdapter, streams: int) -> None:
        self._core = core = core_of(agent)
        self._model = model = cast(Networks, core.model)
        self._adapter, self._streams = adapter, streams
        adapter.place = model.place
        self._recorder = BlockRecorder(core)
        self._bundle = block_bundle(model.blueprint, adapter.simulator)
        self._program = model.blueprint.compiled(
            run_block, adapter.simulator, rows=adapter.width, own_code=False
        )
        self._parts = model.acting_parts("explore")
        self._names = scheduled_names(model.blueprint)
        self._read = frozenset(self._names)

        self._always = gains_from_blocks(agent.algorithm, streams)
        usual = steps_between_updates(agent.algorithm, streams) if self._always else _MOST_STEPS
        step_bytes = adapter.width * self._bundle.row_bytes
        wanted = bucket(max(usual, _FREE_BYTES // step_bytes))
        self._room = max(min(wanted, _MOST_STEPS, _MOST_BYTES // step_bytes), 1)

    @property
    def wanted(self) -> bool:
        """Whether blocks beat step calls now. All ranks agree, and once false it stays so."""
        progress = self._core.progress
        warm_up = progress.algorithm.warm_up - progress.seeded
        return self._always or max(progress.steps + 1, _LONG_WARM_UP * self._streams) <= warm_up

    def ready(self) -> int:
        """The most steps that the next block may have. It ends where learning falls due."""
        core, width = self._core, self._adapter.width
        try:
            # The first step settles the sizes, on which everything below depends.
            if core.progress.plan(width, "act", ragged=False) is not None:
                return 1
        except ConfigError:  # `collect` raises it, where every rank gets to hear of it.
            return 1
        trainer: Any = core.trainer
        steps = min(-(-int(trainer.due_in()) // self._streams), self._room)
        # A step writes up to two rows for each copy, and a block must not lap the store.
        fits = steps if core.acting.pins else core.ring.capacity // (2 * width)
        return max(min(steps, fits), 1)

    def collect(self, steps: int, last: int) -> None:
        """Take `steps` steps, the last of them in only `last` copies. A refusal changes nothing."""
        adapter, model, bits = self._adapter, self._model, self._core.rng.bit_generator
        opening = self._recorder.open(adapter.observation, adapter.ids)
        untouched = bits.state
        try:
            world, tables, self._read = self._program(
                {name: model.weights[name] for name in self._parts},
                {place: _scaling(running) for place, running in model.normalizers.leaves.items()},
                self._scalars(opening, steps),
                adapter.world,
                opening.stacks,
                opening.carry if model.carry_size else None,
            )
            block = Block._make(self._bundle.split([np.asarray(x)[:steps] for x in tables]))
            self._recorder.record(opening, block, last)
        except Exception:
            bits.state = untouched
            raise
        ended = np.logical_or(block.terminated, block.truncated)
        next_obs, shown = ([leaf[-1] for leaf in obs] for obs in (block.next_obs, block.shown))
        adapter.moved(world, next_obs, shown, block.reward, ended, last)

    def _scalars(self, opening: Opening, steps: int) -> Array:
        """For each step, the key and the settings that `act` would have had."""
        progress, now = self._core.progress, opening.now
        algorithm = progress.algorithm if opening.plan is None else opening.plan.sizes.algorithm
        scalars = np.empty((self._room, 3 + len(self._names)), np.float32)
        scalars[:] = [0, 0, *[now[name] for name in self._names], steps]
        bits = self._core.rng.bit_generator.random_raw(steps)
        scalars[:steps, 0], scalars[:steps, 1] = bits % WORD, bits // WORD % WORD
        if steps == 1:
            return scalars
        counts = progress.steps + self._streams * np.arange(steps)
        if now["warm_up"]:
            scalars[:steps, -2] = counts + progress.seeded < algorithm.warm_up
        # Every schedule is monotonic, so one that ends where it starts has not moved.
        final = algorithm.at(int(counts[-1]))
        if any(final[name] != now[name] for name in self._read & final.keys()):
            settings = map(algorithm.at, counts.tolist())
            scalars[:steps, 2:-2] = [[at[name] for name in self._names[:-1]] for at in settings]
        return scalars


def _scaling(running: Running) -> Array:
    """The scale, and the mean in two parts: in one, float32 could lose a small variation."""
    mean = running.mean.astype(np.float32)
    return np.array([running.scale, mean, running.mean - mean], np.float32)
