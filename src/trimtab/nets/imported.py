"""A PyTorch module as a part of a network: its graph, and its weights by their own names."""

import copy
import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.errors import ConfigError
from trimtab.graphs.evaluation import Evaluation
from trimtab.graphs.graph import Captured
from trimtab.maths.random import Random
from trimtab.nets import inputs
from trimtab.nets.encoders import Branch
from trimtab.nets.inputs import Observation
from trimtab.nets.packing import Paced, Statistics, nodes_of
from trimtab.nets.shared import whole
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Array as HostArray
from trimtab.spaces.spec import KeyPath, Leaf

if TYPE_CHECKING:
    from trimtab.pytorch.sources import Source

_WIDEST_SAMPLED = 1e6


class Slot(NamedTuple):
    """Where a user's module stands.

    Attributes:
        setting: The one that holds it: "actor", "critic", "encoder" or "encoder/PATH".
        positions: The leaves that it sees.
        root: The part of the observation that it is handed.
        outputs: How many it must give, or None for any.
        gives_log_sigma: Whether an actor's means are followed by their log σ.
    """

    problem: Problem
    setting: str
    positions: tuple[int, ...]
    root: KeyPath = ()
    outputs: int | None = None
    action_size: int = 0
    gives_log_sigma: bool = False

    @property
    def leaves(self) -> list[Leaf]:
        return [self.problem.observation.leaves[position] for position in self.positions]

    @property
    def signature(self) -> str:
        """Equal wherever one graph serves, as in a team and in one agent's policy from it."""
        frames, start = self.problem.frame_stack, len(self.root)
        given = [(leaf.path[start:], frames, inputs.feature_shape(leaf)) for leaf in self.leaves]
        return json.dumps([given, self.action_size, self.outputs], default=str)

    def nest(self, arrays: Sequence[Any]) -> Any:
        """The observation at `root`, with None for the leaves that it does not see."""
        values: list[Any] = [None] * len(self.problem.observation.leaves)
        for position, x in zip(self.positions, arrays, strict=True):
            values[position] = x
        return reduce(lambda tree, key: tree[key], self.root, self.problem.observation.nest(values))


class _Frozen(Paced):
    learning_rate: Any = eqx.field(static=True)
    values: dict[str, Any]


class ImportedModule(Branch):
    weights: dict[str, Any]
    frozen: _Frozen
    statistics: Statistics | None
    captured: Captured = eqx.field(static=True)
    setting: str = eqx.field(static=True)
    leaves: tuple[Leaf, ...] = eqx.field(static=True)
    first: Leaf = eqx.field(static=True)

    def __init__(self, captured: Captured, values: Mapping[str, Any] | None, slot: Slot) -> None:
        """Without `values` it waits for a checkpoint's."""
        by_role: dict[str, dict[str, Any]] = {"trained": {}, "frozen": {}, "statistic": {}}
        for name, weight in captured.weights.items():
            value = np.zeros(weight.shape, np.float32) if values is None else values[name]
            by_role[weight.role][name] = value
        self.weights, self.frozen = by_role["trained"], _Frozen(0, by_role["frozen"])
        self.statistics = Statistics(values=by_role["statistic"]) if by_role["statistic"] else None
        self.captured, self.setting, self.positions = captured, slot.setting, slot.positions
        self.leaves, self.first = tuple(slot.leaves), slot.problem.observation.leaves[0]
        self.size = captured.acting.nodes[-1].shape[1]

    @property
    def values(self) -> dict[str, Any]:
        running = {} if self.statistics is None else self.statistics.values
        return self.weights | self.frozen.values | running

    def shuffled(self, rng: np.random.Generator) -> Self:
        """With each trained array's entries in another order, as if they were drawn afresh."""
        other = copy.copy(self)
        weights = {name: rng.permuted(x) if x.ndim else x for name, x in self.weights.items()}
        object.__setattr__(other, "weights", weights)
        return other

    def __call__(
        self, obs: Observation, random: Random | None, action: Array | None = None
    ) -> Array:
        leading = inputs.leading_shape(self.first, obs[0])
        given = list(map(self._input, self.leaves, (obs[i] for i in self.positions)))
        count = math.prod(leading)
        flat = [x.reshape(count, *x.shape[len(leading) :]) for x in given]
        flat = [x[:, 0] if x.shape[1] == 1 else x for x in flat]
        flat += [] if action is None else [action.reshape(count, action.shape[-1])]
        by_batch = self.statistics is not None and self.statistics.is_descended
        in_training = by_batch or random is not None
        graph = (in_training and self.captured.training) or self.captured.acting
        evaluation = Evaluation(graph, self.values, jnp, random, by_batch=by_batch)
        outputs = evaluation.outputs(flat, count).astype(jnp.float32)
        if self.statistics is not None and by_batch:
            outputs = self.statistics.moving(outputs, evaluation.moves)
        return jnp.reshape(outputs, (*leading, self.size))

    def _input(self, leaf: Leaf, x: Array) -> Array:
        if leaf.kind == "categorical" and self.captured.takes_indices:
            return whole(x).astype(jnp.int32)
        return inputs.features(leaf, x)


def imported_in(tree: Any) -> list[ImportedModule]:
    return nodes_of(ImportedModule, tree)


def import_module(source: "Source", slot: Slot, *, action_units: bool) -> ImportedModule:
    from trimtab.pytorch.calling import Convention, Units
    from trimtab.pytorch.capture import capture

    if not slot.positions:
        raise ConfigError("the observation has nothing for it to see.")
    code, units = slot.problem.code, None
    if action_units:
        reals = slice(code.discrete, None)
        units = Units(
            code.centre[reals], code.radius[reals], sum(code.counts), slot.gives_log_sigma
        )
    convention = Convention(slot.nest, slot.action_size > 0, slot.outputs, units)
    samples: Callable[[bool, int], list[HostArray]] = partial(
        _samples, slot, np.random.default_rng(0)
    )
    has_categories = any(leaf.kind == "categorical" for leaf in slot.leaves)
    captured, values = capture(source, convention, samples, has_categories=has_categories)
    return ImportedModule(captured, values, slot)


def _samples(slot: Slot, rng: np.random.Generator, as_indices: bool, count: int) -> list[HostArray]:
    frames = slot.problem.frame_stack
    leading = (count, frames) if frames > 1 else (count,)
    samples = [sample_of(leaf, leading, rng) for leaf in slot.leaves]
    for place, (leaf, x) in enumerate(zip(slot.leaves, samples, strict=True)):
        if leaf.kind == "categorical":
            index = x.astype(np.int64) - leaf.low.astype(np.int64)
            hot = index[..., None] == np.arange(inputs.feature_shape(leaf)[-1])
            samples[place] = index if as_indices else hot.astype(np.float32)
        else:
            pairs = np.stack([x.real, x.imag], -1) if leaf.kind == "complex" else x
            samples[place] = (pairs * inputs.scale_of(leaf, x.dtype)).astype(np.float32)
    action = rng.uniform(-1, 1, (count, slot.action_size)).astype(np.float32)
    return [*samples, action] if slot.action_size else samples


def sample_of(leaf: Leaf, leading: tuple[int, ...], rng: np.random.Generator) -> HostArray:
    """Within its bounds, since a module may well take the logarithm of a pressure."""
    shape = (*leading, *leaf.shape)
    if leaf.kind == "complex":
        return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(leaf.dtype)
    low, high = leaf.low.astype(float), leaf.high.astype(float)
    start = np.where(low > -_WIDEST_SAMPLED, low, np.minimum(high - 4, -2))
    stop = np.where(high < start + 2 * _WIDEST_SAMPLED, high, np.maximum(start + 4, 2))
    values = rng.uniform(start, stop, shape)
    return (values if leaf.dtype.kind == "f" else values.round()).astype(leaf.dtype)
