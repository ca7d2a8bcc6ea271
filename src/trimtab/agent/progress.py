"""How far training has come, and the sizes that follow from the number of streams."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from trimtab.agent.ranks import Ranks
from trimtab.algorithms.base import Algorithm
from trimtab.data.ring import Ring
from trimtab.errors import ConfigError, warn
from trimtab.settings import Settings

Source = Literal["act", "add"]

# How far a call's width may be from the first's before the sizes no longer suit it.
_WIDTH_TOLERANCE = 16


class Progress:
    """Counts are global as of the last `share`, plus this rank's own since then."""

    def __init__(self, algorithm: Algorithm, ring: Ring, frame_stack: int, ranks: Ranks) -> None:
        self.algorithm = self._declared = algorithm
        """The settings, with the sizes as they now stand."""
        self.steps = self.updates = 0
        self.seeded = 0
        """Transitions from `add_store`. They shorten the warm-up, and move no schedule."""
        self.unshared = 0
        self._unshared_seeded = 0
        self._ring, self._frame_stack, self._ranks = ring, frame_stack, ranks
        self._widths = {"act": 0, "add": 0}
        self._streams = 0
        self._suits = range(0)
        self._warned = False
        ring.resize(self._capacity(self._fitted(1), 1, ranks.size))

    def now(self) -> dict[str, float]:
        """The value of each scheduled setting."""
        values = self.algorithm.at(self.steps)
        values["warm_up"] = self.steps + self.seeded < self.algorithm.warm_up
        return values

    def count(self, steps: int) -> None:
        self.steps += steps
        self.unshared += steps

    def share(self) -> int:
        """Add up the ranks' counts. Returns the transitions that are new since the last time."""
        fresh = self.unshared
        if self._ranks.size > 1:
            local = [fresh, self._unshared_seeded, self._widths["act"], self._widths["add"]]
            fresh, seeded, acting, adding = self._ranks.sum(np.array(local)).tolist()
            self.steps += fresh - self.unshared
            self.seeded += seeded - self._unshared_seeded
            if (streams := acting or adding) and streams != self._streams:
                algorithm = self._fitted(streams)
                with self._ranks.together():
                    rows = self._capacity(algorithm, self._width, streams)
                self._adopt(algorithm, rows)
                self._streams = streams
        self.unshared = self._unshared_seeded = 0
        return fresh

    @property
    def _width(self) -> int:
        # Batches that are only added say little about the loop, so acting overrules them.
        return self._widths["act"] or self._widths["add"]

    def make_room(self, width: int, source: Source, *, ragged: bool) -> None:
        """Before a call of `width` streams: size the agent for it, or refuse it."""
        if width in self._suits and self._widths[source]:
            return
        solo = self._ranks.size == 1
        if not self._widths[source] and not self._widths["act"]:
            # Under MPI this is a guess, which lasts until the next `share`.
            streams = (
                self._streams + width if self._streams and not solo else width * self._ranks.size
            )
            algorithm = self.algorithm if self._streams and not solo else self._fitted(streams)
            if source == "act":
                _check_rollout(algorithm, width)
            self._adopt(algorithm, self._capacity(algorithm, width, streams))
            self._streams = streams if solo else self._streams
        else:
            self._grow_to(self._least_rows(width), f"a call of {width:,} streams", 100 * width)
        self._widths[source] = self._widths[source] or width
        low = 1 if ragged else -(-self._width // _WIDTH_TOLERANCE)
        suits = range(low, self._width * _WIDTH_TOLERANCE + 1)
        if source == "act" and width not in suits and not self._warned:
            self._warn_of_width(width)
        fits = self._ring.capacity // self._least_rows(1)
        self._suits = range(1, fits + 1) if self._warned else range(low, min(suits.stop, fits + 1))

    def _warn_of_width(self, width: int) -> None:
        self._warned = True
        if unset := [name for name in self._declared.sized if self._declared.unset(name)]:
            warn(
                f"this call has {width:,} streams, but {', '.join(unset)} were sized for the "
                f"first call's {self._width:,}. Set them yourself if that one was not typical."
            )

    def seed(self, rows: int, steps: int) -> None:
        """Before a store of `rows` rows is added: make room for it, or refuse it."""
        self._grow_to(rows, "this store", rows + self._ring.capacity)
        self.seeded += steps
        self._unshared_seeded += steps

    def _fitted(self, streams: int) -> Algorithm:
        sizes = self._declared.sizes_for(streams)
        if "buffer_size" in sizes:
            held = (self._ring.head - self._ring.oldest) * (self._ranks.size == 1)
            sizes["buffer_size"] = max(min(sizes["buffer_size"], self._default_rows), held, 1)
        return self._declared.with_sizes(sizes)

    @property
    def _default_rows(self) -> int:
        return self._ranks.size * (self._ranks.memory // 4 // self._ring.row_bytes)

    def _least_rows(self, width: int) -> int:
        """Room for each stream's frame stack and the steps that follow it."""
        algorithm: Any = self._declared
        steps = getattr(algorithm, "n_step", 1) + getattr(algorithm, "lead_in", 0)
        return width * (self._frame_stack + steps)

    def _capacity(self, algorithm: Any, width: int, streams: int) -> int:
        """This rank's rows, when it has `width` of all `streams`."""
        least = self._least_rows(max(width, 1))
        if not hasattr(algorithm, "buffer_size"):
            # The ring grows if a rollout needs more.
            return max(2 * getattr(algorithm, "rollout_size", 0) * width // streams, 4 * least)
        if algorithm.buffer_size < least:
            raise self._too_small(algorithm.buffer_size, least, f"{max(width, 1):,} streams")
        rows = max(algorithm.buffer_size * width // streams, least)
        if (needed := rows * self._ring.row_bytes) > self._ranks.memory:
            raise ConfigError(
                f"{rows:,} rows of {self._ring.row_bytes:,} bytes need {needed / 2**30:,.1f} GiB, "
                f"and there are {self._ranks.memory / 2**30:,.1f} GiB of memory.",
                ("algorithm", "buffer_size"),
            )
        return int(rows)

    def _grow_to(self, least: int, what: str, wanted: int) -> None:
        if least <= self._ring.capacity:
            return
        if hasattr(self._declared, "buffer_size"):
            wanted = min(wanted, self._default_rows // self._ranks.size)
            if not self._declared.unset("buffer_size") or wanted < least:
                raise self._too_small(self._ring.capacity, least, what)
            if self._ranks.size == 1:
                self.algorithm = self.algorithm.replace(buffer_size=wanted)
            least = wanted
        self._ring.resize(least)

    def _too_small(self, rows: int, least: int, what: str) -> ConfigError:
        default = (
            ", which is a quarter of the memory" if self._declared.unset("buffer_size") else ""
        )
        return ConfigError(
            f"the store has {rows:,} rows{default}. For {what} it needs at least {least:,}.",
            ("algorithm", "buffer_size"),
        )

    def _adopt(self, algorithm: Algorithm, rows: int) -> None:
        self.algorithm = algorithm
        # Sizing never drops what is stored.
        self._ring.resize(max(rows, self._ring.head - self._ring.oldest))
        self._suits = range(0)

    def state(self) -> dict[str, Any]:
        """The counts that all ranks agree on."""
        sizes = {name: getattr(self.algorithm, name) for name in self.algorithm.sized}
        return {
            "steps": self.steps - self.unshared,
            "updates": self.updates,
            "seeded": self.seeded - self._unshared_seeded,
            "streams": self._streams,
            "sizes": {
                name: size.to_data() if isinstance(size, Settings) else size
                for name, size in sizes.items()
                if not self.algorithm.unset(name)
            },
        }

    def local_state(self) -> dict[str, Any]:
        return {"steps": self.unshared, "seeded": self._unshared_seeded, "widths": self._widths}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.steps, self.updates, self.seeded = state["steps"], state["updates"], state["seeded"]
        self.algorithm = self._declared.with_sizes(state["sizes"])

    def add_local(self, state: Mapping[str, Any]) -> None:
        self.count(state["steps"])
        self.seeded += state["seeded"]
        self._unshared_seeded += state["seeded"]

    def restore_widths(self, state: Mapping[str, Any], local: Mapping[str, Any]) -> None:
        self._streams, self._widths = state["streams"], dict(local["widths"])

    def resize_store(self) -> None:
        """Apply a `buffer_size` that was overridden on loading."""
        width = self._width or 1
        self._ring.resize(
            self._capacity(self.algorithm, width, self._streams or width * self._ranks.size)
        )


def _check_rollout(algorithm: Any, width: int) -> None:
    if getattr(algorithm, "rollout_size", width) < width:
        raise ConfigError(
            f"{algorithm.rollout_size:,} transitions are fewer than one step of {width:,} streams. "
            f"It counts over all streams: leave it unset, or try {16 * width:,}.",
            ("algorithm", "rollout_size"),
        )
