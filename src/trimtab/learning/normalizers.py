"""From stored values to what a network is given. Scaling comes before the cast to float32."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from trimtab.learning.cost_price import CostPrice
from trimtab.learning.leaf_watch import LeafWatch
from trimtab.learning.outliers import LOOSE, Outliers, usual_distance
from trimtab.maths.moments import (
    Moments,
    merge,
    moments_of,
    moments_of_repeats,
    no_moments,
    over_ranks,
)
from trimtab.ranks import Ranks
from trimtab.spaces.problem import Problem
from trimtab.spaces.shared import Shared, distinct
from trimtab.spaces.spec import Array, Leaf, Leaves, Shape
from trimtab.spaces.wide import LongRows, along_a_row, extremes, is_wide

LIMIT = 10.0
"""Normalised observations are clipped to this many standard deviations."""
_OUTLIER_MEMORY = 4096
"""Far observations that come less often than 32 in this many would be clipped in any case."""
_LARGE = 30.0
"""A reward is large from this many times the usual size, which is the square of the mean root."""


class Running:
    """Statistics in use, and this rank's samples that `settle` has not yet merged into them."""

    fixed = False
    """Whether the statistics stay as they are, for an encoder that was trained with them."""

    def __init__(self, shape: Shape, memory: float = _OUTLIER_MEMORY) -> None:
        self.pending, self.outliers = no_moments(shape), Outliers(shape, memory)
        self.use(no_moments(shape))

    def use(self, moments: Moments) -> None:
        self.settled, self.mean, self._usual = moments, moments.mean, usual_distance(moments)
        # The floor is relative, so that a signal of any magnitude survives.
        deviation = np.maximum(np.sqrt(moments.variance), 1e-13 * np.abs(self.mean) + 1e-30)
        self.scale: Array = 1 / deviation if moments.samples > 1 else np.ones_like(self.mean)

    def add(self, batch: Array, counts: Array | None = None) -> None:
        """All but the outliers. `counts` says how often each sample occurred, if not once."""
        if self.fixed:
            return
        if batch.dtype.itemsize > 1 and not self._is_plainly_usual(batch):
            known = merge(self.settled, self.pending)
            far = self.outliers.find(batch, known, counts)
            if known.samples:
                batch = np.where(far, known.mean, batch)
            else:  # There is no mean yet to stand in.
                whole = ~far.reshape(len(far), -1).any(axis=1)
                batch, counts = batch[whole], None if counts is None else counts[whole]
        if len(batch):
            self.count(batch, counts)

    def _is_plainly_usual(self, batch: Array) -> bool:
        if is_wide(batch, self.mean.size):
            batch = extremes(batch, self.mean.size).reshape(-1, *self.mean.shape)
        return not np.count_nonzero(np.abs(batch - self.mean) > self._usual)

    def count(self, batch: Array, counts: Array | None = None) -> None:
        moments = moments_of(batch) if counts is None else moments_of_repeats(batch, counts)
        self.pending = merge(self.pending, moments)

    def settle(self, ranks: Ranks) -> None:
        if self.fixed:
            return
        if (fresh := over_ranks(self.pending, ranks)).samples:
            self.use(merge(self.settled, fresh))
            self.pending = no_moments(fresh.mean.shape)

    def local_state(self) -> dict[str, Any]:
        return self.pending._asdict() | {"outliers": self.outliers.state()}

    def add_local(self, state: Mapping[str, Any]) -> None:
        self.pending = merge(self.pending, Moments(*(state[field] for field in Moments._fields)))
        if "outliers" in state:  # The first release's files have none.
            self.outliers.restore(state["outliers"])


class Returns(Running):
    """The size of the discounted return, which rewards are divided by."""

    def __init__(self) -> None:
        super().__init__((), memory=math.inf)  # A reward that comes again matters, however rare.
        self._roots = np.zeros(2)  # How many rewards were not 0, and the sum of their roots.

    def use(self, moments: Moments) -> None:
        super().use(moments)
        about_zero = _about_zero(moments)
        self._usual = usual_distance(about_zero)
        self.unit = float(np.sqrt(about_zero.variance)) or 1.0
        """The root mean square, or 1. Unlike a deviation it is 0 only if every reward is, so a
        constant reward is not blown up."""

    def ordinary(self, reward: Array) -> Array:
        """The rewards as they count towards the unit.

        An outlier counts as 0, or it would echo through the later returns. A rare large reward,
        such as the penalty for a shutdown, counts in part, so that it does not drown the others.
        """
        if not len(size := np.abs(reward)):
            return reward
        if np.count_nonzero(size > self._usual):
            known = _about_zero(merge(self.settled, self.pending))
            size = np.where(self.outliers.find(reward, known), 0.0, size)
        roots = np.sqrt(size)
        # Each is judged by those up to it, so it does not matter how steps are grouped in calls.
        count, total = self._roots[0] + np.cumsum(size > 0), self._roots[1] + np.cumsum(roots)
        self._roots = np.array([count[-1], total[-1]])
        # Beyond the limit, it counts as the geometric mean of its size and the limit.
        limit = math.sqrt(_LARGE) * total / np.maximum(count, 1)
        counted: Array = np.copysign(np.minimum(size, limit * roots), reward)
        return counted

    def local_state(self) -> dict[str, Any]:
        return super().local_state() | {"roots": self._roots}

    def add_local(self, state: Mapping[str, Any]) -> None:
        super().add_local(state)
        self._roots = self._roots + state.get("roots", 0.0)  # Older files have none.

    def scaled(self, reward: Array) -> Array:
        """In units, and with an outlier cut to a size that a gradient can bear."""
        most = max(LOOSE * self.unit, float(self.outliers.reach))
        return np.minimum(np.maximum(reward, -most), most) / self.unit


def _about_zero(moments: Moments) -> Moments:
    samples, mean, spread = moments
    return Moments(samples, np.zeros(()), spread + samples * np.square(mean))


def _as_real(leaf: Leaf, values: Any, xp: Any = np) -> Any:
    return xp.stack([values.real, values.imag], axis=-1) if leaf.kind == "complex" else values


def network_input(leaf: Leaf, values: Any, scaling: Sequence[Any] | None, xp: Any = np) -> Any:
    """`scaling` is the scale, then the mean: whole, or in float32 parts that add up to it."""
    if leaf.kind == "categorical":
        if xp is np:
            return np.subtract(values, leaf.low, dtype=np.int64).astype(np.int32)
        return values.astype(np.int32) - leaf.low.astype(np.int32)
    values = _as_real(leaf, values, xp)
    if scaling is None:
        return values if values.dtype.itemsize == 1 else values.astype(np.float32, copy=False)
    scale, *mean = scaling
    if xp is np and is_wide(values, scale.size) and np.can_cast(values.dtype, np.float64):
        long = LongRows(values, scale.size)
        for part in mean:
            long.rows -= along_a_row(part)
        long.rows *= along_a_row(scale)
        np.clip(long.rows, -LIMIT, LIMIT, out=long.rows)
        return long.batch().astype(np.float32)
    for part in mean:
        values = values - part
    return xp.minimum(xp.maximum(values * scale, -LIMIT), LIMIT).astype(np.float32)


class Normalizers:
    def __init__(
        self,
        problem: Problem,
        *,
        observations: bool | str,
        rewards: bool,
        cost_limit: float | None = None,
        hindsight: bool = False,
    ) -> None:
        self._counted_by, self._goals = problem.counted_by, problem.goals if hindsight else None
        self.costs = None if cost_limit is None else CostPrice(cost_limit)
        self._spec, self._encoded_once = problem.observation, sorted(problem.encoded_once)
        self.leaves: dict[int, Running] = {}
        self.returns = Returns() if rewards else None
        self._watches: dict[int, LeafWatch] = {}
        normalized = problem.normalized(observations)
        for position in problem.normalized(True):
            leaf = self._spec.leaves[position]
            if position in normalized:
                # All the items of a sequence share their statistics, or their order would count.
                shape = leaf.shape[position in self._counted_by :]
                self.leaves[position] = Running(_as_real(leaf, np.zeros(shape)).shape)
            elif observations == "auto" and position not in problem.images and leaf.size:
                self._watches[position] = LeafWatch(self._spec.where(leaf), for_torch=True)
            elif not np.can_cast(leaf.dtype, np.complex64) and leaf.size:
                self._watches[position] = LeafWatch(self._spec.where(leaf), for_torch=False)
        self.active = bool(self.leaves or self._watches or rewards)
        """Whether they need to see the steps at all."""

    def inputs(self, obs: Leaves) -> tuple[Array, ...]:
        """Leaves with any leading axes, in the form that `trimtab.nets.inputs` describes."""
        if self._encoded_once and isinstance(obs[self._encoded_once[0]], Shared):
            return self._inputs_once(obs)
        return tuple([self._input(position, values) for position, values in enumerate(obs)])

    def only_casts(self, position: int) -> bool:
        """Whether a leaf's input has the leaf's own values."""
        return position not in self.leaves and self._spec.leaves[position].dtype.kind == "f"

    def _input(self, position: int, values: Array) -> Any:
        running = self.leaves.get(position)
        scaling = None if running is None else (running.scale, running.mean)
        return network_input(self._spec.leaves[position], np.asarray(values), scaling)

    def _inputs_once(self, obs: Sequence[Any]) -> tuple[Any, ...]:
        """The large shared leaves as their distinct stacks of frames, under one index."""
        *leading, depth = obs[self._encoded_once[0]].index.shape
        stacks = {i: obs[i].reshape(-1, *obs[i].shape[len(leading) :]) for i in self._encoded_once}
        first, index = distinct([x.index[:, age] for x in stacks.values() for age in range(depth)])
        return tuple(
            Shared(self._input(i, stacks[i][first]), index.reshape(leading))
            if i in stacks
            else self._input(i, values)
            for i, values in enumerate(obs)
        )

    @property
    def reward_unit(self) -> float:
        unit = 1.0 if self.returns is None else self.returns.unit
        return unit if self.costs is None else unit * self.costs.dilution

    @property
    def price(self) -> float:
        """What each unit of a step's cost takes off its reward."""
        return 0.0 if self.costs is None else self.costs.price

    def rewards(self, reward: Array) -> Array:
        """As the networks learn from them."""
        reward = reward if self.costs is None else reward / self.costs.dilution
        return reward if self.returns is None else self.returns.scaled(reward)

    def see(self, obs: Leaves) -> None:
        """Take in observations that were acted on. A final one may be a blow-up, and never is."""
        for position, running in self.leaves.items():
            if (counter := self._counted_by.get(position)) is None:
                running.add(*self._samples(position, obs[position]))
            elif (real := np.arange(obs[position].shape[1]) < obs[counter][:, None]).any():
                running.add(obs[position][real])
            # What is achieved is replayed as desired.
            if self._goals and position == self._goals[1]:
                running.add(*self._samples(position, obs[self._goals[0]]))
        for position in list(self._watches):
            if self._watches[position].see(self._samples(position, obs[position])[0]):
                del self._watches[position]
                self.active = bool(self.leaves or self._watches or self.returns)

    def _samples(self, position: int, batch: Any) -> tuple[Array, Array | None]:
        """Real values; and for a shared leaf, how many streams saw each."""
        leaf = self._spec.leaves[position]
        if not isinstance(batch, Shared):
            return _as_real(leaf, batch), None
        batch = batch.compact()
        return _as_real(leaf, batch.values), np.bincount(batch.index)

    def named(self) -> dict[str, Running]:
        named = {
            f"observation/{self._spec.leaves[position].name}".rstrip("/"): running
            for position, running in self.leaves.items()
        }
        return named if self.returns is None else named | {"return": self.returns}

    def settle(self, ranks: Ranks) -> None:
        for running in self.leaves.values():
            running.settle(ranks)
        if self.returns is not None:
            self.returns.settle(ranks)

    @property
    def blank(self) -> bool:
        """Whether a leaf has no statistics yet."""
        return any(not running.settled.samples for running in self.leaves.values())

    def frozen(self) -> Self:
        frozen = copy.copy(self)
        frozen.leaves = {position: copy.copy(running) for position, running in self.leaves.items()}
        frozen.returns = copy.copy(self.returns)
        return frozen

    def state(self) -> dict[str, Any]:
        return {name: running.settled._asdict() for name, running in self.named().items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        if state.keys() != self.named().keys():
            raise ValueError("it was trained with other normalisers than are asked for")
        for name, running in self.named().items():
            running.use(Moments(**state[name]))

    def local_state(self) -> dict[str, Any]:
        return {name: running.local_state() for name, running in self.named().items()}

    def add_local(self, state: Mapping[str, Any]) -> None:
        for name, running in self.named().items():
            running.add_local(state[name])
