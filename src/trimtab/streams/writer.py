"""The general writer: turns steps that have passed their checks into rows, and counts them."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from trimtab import undo
from trimtab.data.ring import COST, LOST, Ring, Steps
from trimtab.learning.normalizers import Normalizers
from trimtab.learning.progress import Progress
from trimtab.maths.returns import discounted_sums
from trimtab.spaces.spec import Array, Leaves
from trimtab.streams.index import Call
from trimtab.streams.streams import CLOSED, OPEN, Streams


class StepWriter:
    def __init__(
        self, streams: Streams, ring: Ring, normalizers: Normalizers, progress: Progress
    ) -> None:
        self._streams, self._ring = streams, ring
        self._normalizers, self._progress = normalizers, progress
        self.pins = progress.algorithm.learns_once
        """Whether the ring keeps every step until the algorithm has learned from it."""
        self.chooses = True
        """Whether the steps are of the agent's own choosing."""
        self.postponed: list[Callable[[], None]] | None = None
        """If it is a list, the normalisers' work goes there, to be done before the next call."""

    def write(
        self,
        call: Call,
        steps: Steps,
        lost: Array | None,
        carry: Array,
        notes: Array,
        shown: Leaves | None = None,
    ) -> None:
        """Store one step of the call's streams, or many, with time and streams on one axis.

        Args:
            lost: Where the final observation was not given. The one before it stands in.
            shown: For many steps, what each but the first was chosen on.
        """
        ring, streams, slots, width = self._ring, self._streams, call.slots, call.size
        streams.keep(slots)
        obs, ended = streams.newest(call), steps.terminated | steps.truncated
        starts = preceding = None
        if shown is not None:
            obs = [np.concatenate(frames) for frames in zip(obs, shown, strict=True)]
            starts = np.concatenate([np.zeros(width, bool), ended[:-width]])
            preceding = np.where(starts, -1, np.maximum(np.arange(len(starts)) - width, -1))
        if lost is not None:
            for final, last in zip(steps.next_obs[: streams.given], obs, strict=False):
                final[lost] = last[lost]
        self.account([obs], steps.reward, call, preceding)

        if (costs := self._normalizers.costs) is not None and steps.cost is not None:
            streams.tables[COST][slots] += steps.cost
            # Episodes that another policy played say nothing of this one's cost.
            costs.see(steps.reward, steps.cost, streams.tables[COST][slots][ended & self.chooses])

        rows = self._linked_rows(call)
        if starts is None:
            successors = ring.begin(steps.next_obs, rows)
            streams.push(call, steps.next_obs)
        else:
            rows, successors = self._begin_many(rows, obs, steps.next_obs, starts)
            for first in range(max(len(starts) - streams.depth * width, 0), len(starts), width):
                step = slice(first, first + width)
                streams.start(call, [frames[step] for frames in obs], starts[step])
                streams.push(call, [frames[step] for frames in steps.next_obs])
        ring.complete(rows, steps, successors, notes)
        if carry.size:
            ring.annotate(successors, "memory", carry)
            streams.carry[slots] = carry[-width:]
        streams.index.commit(call)
        streams.tables["row"][slots], streams.tables["stepped"][slots] = successors[-width:], True
        streams.phase[slots] = OPEN + (CLOSED - OPEN) * ended[-width:].view(np.int8)
        for column in ring.shared.values():
            column.warn_if_large()

    def account(
        self,
        obs: Iterable[Leaves],
        reward: Array,
        call: Call | None = None,
        preceding: Array | None = None,
    ) -> None:
        """Feed the normalisers, and count the steps of a `call`. Every stored reward comes here.

        Args:
            obs: What the steps were chosen on, in batches.
            call: The streams whose episodes the first steps continue. None for imported steps.
            preceding: Each step's position of the step before it, or -1, if any has one here.
        """
        if self.postponed is None:
            self._feed(obs, reward, call, preceding)
        else:
            seen = [[x.copy() if type(x) is np.ndarray else x for x in frames] for frames in obs]
            undo.note(self, "postponed", self.postponed)
            self.postponed = [*self.postponed, partial(self._feed, seen, reward, call, preceding)]
        if call is not None:
            self._progress.count(len(reward))

    def _feed(
        self, obs: Iterable[Leaves], reward: Array, call: Call | None, preceding: Array | None
    ) -> None:
        normalizers, progress = self._normalizers, self._progress
        for frames in obs:
            normalizers.see(frames)
            if not normalizers.leaves:  # One batch shows whether float32 erases a leaf.
                break
        if normalizers.returns is not None:
            gamma, returns = progress.algorithm.discount, normalizers.returns.ordinary(reward)
            so_far = self._streams.tables["return"]
            if call is not None:
                returns[: call.size] += gamma * so_far[call.slots]
            if preceding is not None:
                returns = discounted_sums(returns, preceding, gamma)
            if call is not None:
                undo.keep_items(so_far, call.slots)
                so_far[call.slots] = returns[-call.size :]
            normalizers.returns.count(returns)

    def _linked_rows(self, call: Call) -> Array:
        """Each stream's row, written now if it is new or the ring has lost its frames."""
        ring, streams, depth = self._ring, self._streams, self._streams.depth
        rows = streams.tables["row"][call.slots]
        reach = ring.reach(rows, depth)
        unlinked = reach < ring.oldest_after(call.size)
        if count := np.count_nonzero(unlinked):
            stepped = streams.tables["stepped"][call.slots]
            written = int(count + (depth - 1) * np.count_nonzero(stepped & unlinked))
            if np.count_nonzero(reach < ring.oldest_after(call.size + written)) > count:
                # Those rows push out further streams' frames, and so on: allow for the worst.
                unlinked = reach < ring.oldest_after(call.size * (1 + depth))
        if self.pins:
            ring.pin(int(reach.min(initial=ring.head, where=~unlinked)))
        if not count:
            return rows
        rows, stacks = rows.copy(), streams.stacks(call)
        if len(new := np.flatnonzero(unlinked & ~stepped)):
            rows[new] = ring.begin([stack[new, -1] for stack in stacks])
        if (idle := unlinked & stepped).any():
            rows[idle] = LOST
            for age in range(depth):
                rows[idle] = ring.begin([stack[idle, age] for stack in stacks], rows[idle])
            ring.annotate(rows[idle], "memory", streams.carry[call.only(idle)])
        return rows

    def _begin_many(
        self, rows: Array, obs: Leaves, next_obs: Leaves, starts: Array
    ) -> tuple[Array, Array]:
        """Each step's row and its successor's, given the `rows` of the first step.

        They come in the order of step calls: at each step any first rows, and then the successors.
        """
        ring, width = self._ring, len(rows)
        written = np.ones((len(starts) // width, 2, width), bool)
        written[:, 0] = starts.reshape(-1, width)
        places = np.cumsum(written).reshape(written.shape) - 1
        first, following = places[:, 0].ravel()[starts], places[:, 1].ravel()
        successors = ring.head + following
        rows = np.concatenate([rows, successors[:-width]])
        rows[starts] = ring.head + first

        def merged(at_starts: Array, at_successors: Array) -> Array:
            values = np.empty((following[-1] + 1, *at_starts.shape[1:]), at_starts.dtype)
            values[first], values[following] = at_starts[starts], at_successors
            return values

        ring.begin(list(map(merged, obs, next_obs)), merged(rows, rows))
        return rows, successors
