"""How far training has come, and the sizes that are in force."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from trimtab.algorithms.base import Algorithm
from trimtab.data.ring import Ring
from trimtab.errors import warn
from trimtab.learning.sizing import Sizer, Sizes, check_rollout, counted
from trimtab.ranks import Ranks
from trimtab.spaces.problem import Problem

Source = Literal["act", "add"]

# How far a call's width may be from the first's before the sizes no longer suit it.
_WIDTH_TOLERANCE = 16
_FOREVER = 2**62


class Plan(NamedTuple):
    """What a call of `width` streams will change, if it goes through."""

    source: Source
    width: int
    sizes: Sizes


class Progress:
    """Counts are global as of the last `share`, plus this rank's own since then."""

    algorithm: Algorithm
    """The settings, with the sizes as they now stand."""
    _good_until: int
    """The last count of steps at which the scheduled values in hand still hold."""

    def __init__(self, algorithm: Algorithm, ring: Ring, problem: Problem, ranks: Ranks) -> None:
        self.steps = self.updates = 0
        self.seeded = 0
        """Transitions from `add_store`. They shorten the warm-up, and move no schedule."""
        self.random_warm_up = True
        """False for an agent that starts from `weights`: they act from the first step."""
        self.guided_from: int | None = None
        """The updates at which the agent last had a policy that worked, to be explored near."""
        self._sigma = problem.near_sigma
        self.inherited = 0
        """The rows that this rank took over from a run on another number of ranks."""
        self.unshared = self._unshared_seeded = 0
        self._ring, self._ranks = ring, ranks
        self._sizer = Sizer(algorithm, ring, problem.frame_stack, ranks)
        self._widths = {"act": 0, "add": 0}  # Of the first call of each kind.
        self._streams = 0  # Over all ranks, as of the last `share`. On one process it stays 0.
        self._warned = False
        self._resize(Sizes(algorithm, self._sizer.rows(self._sizer.defaults(1), 1, ranks.size)))

    def guide(self, since: int) -> None:
        self.guided_from, self.random_warm_up = since, False
        self._use(self.algorithm)

    def at(self, algorithm: Algorithm, steps: int) -> dict[str, float]:
        now = algorithm.at(steps)
        return now if self.guided_from is None else algorithm._narrowed(now, self._sigma)

    def scheduled(self) -> Mapping[str, float]:
        """The value of each scheduled setting."""
        if self.steps > self._good_until:
            self._scheduled = self.at(self.algorithm, self.steps)
            self._after_warm_up = {**self._scheduled, "warm_up": False}
            # Every schedule is monotonic, so once all are at their ends none will move again.
            self._good_until = _FOREVER if self._scheduled == self._final else self.steps
        return self._scheduled

    def now(self, plan: Plan | None = None) -> Mapping[str, float]:
        """The scheduled settings and `warm_up`, as they will be under `plan`."""
        if plan is None and self._warm_up <= self.steps <= self._good_until:
            return self._after_warm_up
        algorithm = self.algorithm if plan is None else plan.sizes.algorithm
        values = self.scheduled() if plan is None else self.at(algorithm, self.steps)
        warm_up = self._warm_up if plan is None else algorithm.warm_up
        return {**values, "warm_up": self.random_warm_up and self.steps + self.seeded < warm_up}

    def _use(self, algorithm: Algorithm) -> None:
        self.algorithm, self._warm_up = algorithm, algorithm.warm_up
        self._scheduled = self._final = self.at(algorithm, _FOREVER)
        self._after_warm_up, self._good_until = dict[str, float](), -1

    def count(self, steps: int) -> None:
        self.steps += steps
        self.unshared += steps

    def make_room(self, rows: int) -> None:
        """Before a store of `rows` rows is added: grow for it, or refuse it."""
        wanted = rows + self._ring.capacity
        self._resize(self._sizer.grown(self.algorithm, rows, wanted, "this store"))

    def count_imported(self, steps: int) -> None:
        self.seeded += steps
        self._unshared_seeded += steps

    def share(self) -> int:
        """Add up the ranks' counts. Returns the transitions that are new since the last time."""
        fresh = self.unshared
        if self._ranks.size > 1:
            local = [fresh, self._unshared_seeded, self._widths["act"], self._widths["add"]]
            fresh, seeded, acting, adding = self._ranks.sum(np.array(local)).tolist()
            if (streams := acting or adding) != self._streams:
                width = min(self.width, streams)  # A rank that only adds may be wider than all.
                with self._ranks.together():
                    sizes = self._sizer.fit(
                        self._sizer.defaults(streams), width, streams, self.inherited
                    )
                self._resize(sizes)
                self._streams = streams
            self.steps += fresh - self.unshared
            self.seeded += seeded - self._unshared_seeded
        self.unshared = self._unshared_seeded = 0
        return fresh

    def gathered(self) -> int:
        """Transitions seen or seeded on all ranks, shared or not. Collective."""
        own = self.unshared + self._unshared_seeded
        return self.steps + self.seeded - own + sum(self._ranks.each(own))

    # Sizes

    @property
    def width(self) -> int:
        # Batches that are only added say little about the loop, so acting overrules them.
        return self._widths["act"] or self._widths["add"]

    def plan(self, width: int, source: Source, *, ragged: bool) -> Plan | None:
        """Before a call of `width` streams: what must change for it, if anything; or refuse it."""
        first, least = self._widths[source], width * self._sizer.rows_per_stream
        if first and width != first and source == "act":
            self._check_width(width, first, ragged)
        if first and least <= self._ring.capacity:
            return None
        if first or self._widths["act"]:
            what = f"a call of {counted(width, 'stream')}"
            return Plan(source, width, self._sizer.grown(self.algorithm, least, 100 * width, what))
        # Under MPI the number of streams is a guess, which lasts until the next `share`.
        streams = self._streams + width if self._streams else width * self._ranks.size
        algorithm = self.algorithm if self._streams else self._sizer.defaults(streams)
        if source == "act":
            check_rollout(algorithm, width)
        return Plan(source, width, self._sizer.fit(algorithm, width, streams, self.inherited))

    def adopt(self, plan: Plan | None) -> None:
        if plan is not None:
            self._resize(plan.sizes)
            self._widths = self._widths | {plan.source: self._widths[plan.source] or plan.width}

    def widen(self, streams: int) -> None:
        """Let the default sizes follow the most streams that were ever under way at once."""
        if streams > self._widths["act"]:
            self._resize(self._sizer.fit(self._sizer.defaults(streams), streams, streams, 0))
            self._widths = self._widths | {"act": streams}

    def _resize(self, sizes: Sizes) -> None:
        self._ring.resize(sizes.rows)
        self._use(sizes.algorithm)

    def _check_width(self, width: int, first: int, ragged: bool) -> None:
        # Named streams often dwindle to a few, and that is no mistake.
        narrow = not ragged and width * _WIDTH_TOLERANCE < first
        if self._warned or not (narrow or width > first * _WIDTH_TOLERANCE):
            return
        declared = self._sizer.declared
        if unset := [name for name in declared.sized if declared.unset(name)]:
            warn(
                f"this call has {counted(width, 'stream')}, but the defaults of "
                f"{', '.join(unset)} follow the first call's {first:,}. "
                "Set them yourself if that one was not typical."
            )
        self._warned = True

    def resize_store(self) -> None:
        """Apply a `buffer_size` that was overridden on loading. This may drop the oldest rows."""
        width = self.width or 1
        streams = self._streams or width * self._ranks.size
        self._ring.resize(self._sizer.rows(self.algorithm, width, streams))

    # Checkpoints

    def state(self) -> dict[str, Any]:
        """The counts that all ranks agree on."""
        algorithm, data = self.algorithm, self.algorithm.to_data()
        return {
            "steps": self.steps - self.unshared,
            "updates": self.updates,
            "seeded": self.seeded - self._unshared_seeded,
            "streams": self._streams,
            "guided_from": self.guided_from,
            "random_warm_up": self.random_warm_up,
            "sizes": {name: data[name] for name in algorithm.sized if not algorithm.unset(name)},
        }

    def local_state(self) -> dict[str, Any]:
        counts = {"steps": self.unshared, "seeded": self._unshared_seeded}
        return counts | {"widths": self._widths, "inherited": self.inherited}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.steps, self.updates, self.seeded = state["steps"], state["updates"], state["seeded"]
        self._use(self._sizer.declared.with_sizes(state["sizes"]))
        self.random_warm_up &= bool(state.get("random_warm_up", True))
        if (since := state.get("guided_from")) is not None:
            self.guide(since)

    def add_local(self, state: Mapping[str, Any]) -> None:
        self.count(state["steps"])
        self.count_imported(state["seeded"])

    def restore_widths(self, state: Mapping[str, Any], local: Mapping[str, Any]) -> None:
        self._streams, self._widths = state["streams"], dict(local["widths"])
        self.inherited = local.get("inherited", 0)
