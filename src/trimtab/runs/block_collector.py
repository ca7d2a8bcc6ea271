"""The compiled path: blocks of steps in one call each, into the agent's own store."""

from typing import Any, cast

import numpy as np

from trimtab import undo
from trimtab.agent.agent import Agent, core_of
from trimtab.envs.adapters.pure import PureAdapter
from trimtab.errors import ConfigError
from trimtab.learning.neural_model import NeuralModel
from trimtab.maths.shapes import bucket
from trimtab.spaces.spec import Array
from trimtab.streams.blocks import BlockRecorder, Opening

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
        model = cast(NeuralModel, core.model)
        self._adapter, self._streams = adapter, streams
        self._recorder = BlockRecorder(core.problem, core.checker, core.acting, core.progress)
        self._names = model.engine.programs.scheduled
        collector = model.engine.collector(adapter.simulator, adapter.width, model.normalizers)
        assert collector is not None
        self._run = collector

        self._always = gains_from_blocks(agent.algorithm, streams)
        usual = steps_between_updates(agent.algorithm, streams) if self._always else _MOST_STEPS
        step_bytes = collector.step_bytes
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
        steps = min(-(-int(trainer.cadence.due_in()) // self._streams), self._room)
        # A step writes up to two rows for each copy, and a block must not lap the store.
        fits = steps if core.acting.writer.pins else core.ring.capacity // (2 * width)
        return max(min(steps, fits), 1)

    def collect(self, steps: int, last: int) -> None:
        """Take `steps` steps, the last of them in only `last` copies: all of them, or none."""
        self._core.calls.run(self._collect, steps, last)

    def _collect(self, steps: int, last: int) -> None:
        adapter, rng = self._adapter, self._core.rng
        opening = self._recorder.open(adapter.observation, adapter.ids)
        undo.keep_generator(rng)
        now = self._scheduled(opening, steps)
        world, block = self._run(adapter.world, opening.stacks, opening.carry, now, self._room, rng)
        self._recorder.record(opening, block, last)
        ended = np.logical_or(block.terminated, block.truncated)
        next_obs, shown = ([leaf[-1] for leaf in obs] for obs in (block.next_obs, block.shown))
        adapter.moved(world, next_obs, shown, block.reward, ended, last)

    def _scheduled(self, opening: Opening, steps: int) -> Array:
        """For each step, the settings that `act` would have had, and then `warm_up`."""
        progress, now, names = self._core.progress, opening.now, self._names
        algorithm = progress.algorithm if opening.plan is None else opening.plan.sizes.algorithm
        table = np.empty((steps, len(names) + 1), np.float32)
        table[:] = [now[name] for name in (*names, "warm_up")]
        if steps == 1:
            return table
        counts = progress.steps + self._streams * np.arange(steps)
        if now["warm_up"]:
            table[:, -1] = counts + progress.seeded < algorithm.warm_up
        # Every schedule is monotonic, so one that ends where it starts has not moved.
        final = progress.at(algorithm, int(counts[-1]))
        if any(final[name] != now[name] for name in self._run.reads & final.keys()):
            settings = (progress.at(algorithm, count) for count in counts.tolist())
            table[:, :-1] = [[at[name] for name in names] for at in settings]
        return table
