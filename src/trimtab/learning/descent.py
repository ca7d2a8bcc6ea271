"""The one gradient step: differentiate an algorithm's objectives, then apply the result.

On one process the two halves fuse into one compiled call. Under MPI the sum over ranks sits
between them, which is why `Gradients` holds sums and their weights, never means.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from trimtab.algorithms.interface import Context, Objective, Part
from trimtab.algorithms.optimizer import Optimizer
from trimtab.errors import ContractError
from trimtab.maths.random import Random
from trimtab.nets.packing import Packed, Packing
from trimtab.schedules import value_at

AVERAGING = "averaging"
"""The key in `now` of the share of the way that weights move towards their leaders."""


class State(NamedTuple):
    """Everything that a gradient step changes, by part."""

    weights: dict[str, Packed]
    targets: dict[str, Packed]
    optimizers: dict[str, Any]
    accumulated: dict[str, tuple[Packed, Array]]
    averages: dict[str, Packed]
    leaders: dict[str, Packed]
    """What descends in place of a part whose `weights` are only its moving average."""
    anchors: dict[str, Packed]
    """The weights that some parts started with."""


class Gradients(NamedTuple):
    parts: dict[str, Packed]
    loss: Array
    weight: Array
    metrics: dict[str, Array]
    """Each is its weighted sum and its weight, which is 0 if its objective was not due."""


def _transformation(settings: Optimizer) -> Any:
    """Everything but the learning rate, which is scheduled on the host."""
    if settings.type == "sgd":
        momentum = settings.momentum
        scale = optax.trace(momentum, settings.nesterov) if momentum else optax.identity()
    else:
        adam = optax.scale_by_amsgrad if settings.amsgrad else optax.scale_by_adam
        scale = adam(settings.beta1, settings.beta2, settings.eps)
    decoupled = settings.type == "adamw"
    rate = 0.01 * decoupled if settings.weight_decay is None else settings.weight_decay
    decay = optax.add_decayed_weights(rate) if rate else optax.identity()
    return optax.chain(scale, decay) if decoupled else optax.chain(decay, scale)


def _where(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), new, old)


def _followed(copy: Packed, weights: Packed, share: Any, due: Array) -> Packed:
    """`copy`, moved `share` of the way to `weights`. Where they are equal it stays exactly."""
    whole = not isinstance(share, Array) and share == 1
    moved = weights if whole else jax.tree.map(lambda c, w: c + share * (w - c), copy, weights)
    followed: Packed = _where(due, moved, copy)
    return followed


class Descent:
    def __init__(
        self,
        parts: Mapping[str, Part],
        objectives: Mapping[Objective, Sequence[str]],
        settings: Any,
        packings: Mapping[str, Packing],
        led: Sequence[str] = (),
        anchored: Sequence[str] = (),
    ) -> None:
        """`objectives` gives the parts that descend each. The first may have TD errors."""
        self._led, self._anchored = list(led), list(anchored)
        self._parts, self._objectives = parts, objectives
        self._packings = packings
        self._max_norm = settings.max_grad_norm
        self._accumulate: int = settings.optimizer.accumulate
        self._optimizer = _transformation(settings.optimizer)
        self._schedules = {
            f"{name}/{i}": rate
            for name, packing in packings.items()
            for i, rate in enumerate(packing.own_rates)
            if callable(rate)
        }

    def start(self, weights: Mapping[str, Packed]) -> State:
        """The first state, as NumPy arrays that share no memory."""

        def zeros(tree: Any) -> Any:
            return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), tree)

        def copies(names: list[str]) -> dict[str, Packed]:
            return {name: jax.tree.map(np.copy, weights[name]) for name in names}

        return State(
            dict(weights),
            copies([name for name in weights if self._parts[name].target]),
            # Every optimiser here starts from zeros, and building those in JAX would compile.
            {name: zeros(jax.eval_shape(self._optimizer.init, w)) for name, w in weights.items()},
            {n: zeros((w, np.float32(0))) for n, w in weights.items() if self._accumulate > 1},
            copies([name for name in weights if self._parts[name].average is not None]),
            copies(self._led),
            copies(self._anchored),
        )

    def scheduled(self, steps: int) -> dict[str, float]:
        """What `now` must hold beside the algorithm's settings: modules' own scheduled rates."""
        return {name: value_at(rate, steps) for name, rate in self._schedules.items()}

    @property
    def period(self) -> int:
        """What a step does depends only on its `turn` modulo this."""
        steps = [objective.every for objective in self._objectives]
        copies = [part.target_every for part in self._parts.values()]
        return self._accumulate * math.lcm(*steps, *copies)

    def _is_due(self, turn: Array, every: int) -> Array:
        return (turn // self._accumulate + 1) % every == 0

    def gradients(
        self, state: State, batch: Any, now: Mapping[str, Array], random: Random, turn: Array
    ) -> tuple[Gradients, Array | None]:
        """The gradients of one minibatch, and its TD errors if the algorithm has any."""
        nets, targets, averages, anchors = (
            {name: self._packings[name].unpack(packed) for name, packed in group.items()}
            for group in (
                state.weights | state.leaders,
                state.targets,
                state.averages,
                state.anchors,
            )
        )
        context = Context(now, random, targets, (), averages, _anchors=anchors)
        parts: dict[str, Packed] = {}
        metrics: dict[str, Array] = {}
        total, errors = jnp.zeros((), jnp.float32), []
        for objective in self._objectives:
            run = partial(self._differentiate, objective, nets, batch, context)
            if objective.every == 1:
                outcome = run()
            else:
                nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(run))
                outcome = jax.lax.cond(
                    self._is_due(turn, objective.every), run, lambda x=nothing: x
                )
            gradients, loss, measured, error = outcome
            if twice := sorted(metrics.keys() & measured.keys()):
                raise ContractError(f"two objectives report the metric {twice[0]!r}. Rename one.")
            for name, gradient in gradients.items():
                parts[name] = optax.tree.add(parts[name], gradient) if name in parts else gradient
            metrics, total = metrics | measured, total + loss
            errors.append(error)
        return Gradients(parts, total, batch.weight.sum(), metrics), errors[0]

    def _differentiate(
        self, objective: Objective, nets: dict[str, Any], batch: Any, context: Context
    ) -> tuple[dict[str, Packed], Array, dict[str, Array], Array | None]:
        def total(trained: dict[str, Any]) -> tuple[Array, Any]:
            held = {name: self._packings[name].held(net) for name, net in trained.items()}
            loss = objective.loss(nets | held, batch, context)
            return jnp.sum(loss.value * batch.weight), (loss.value, loss.metrics, loss.error)

        trained = {name: nets[name] for name in self._objectives[objective]}
        differentiated: Any = eqx.filter_grad(total, has_aux=True)
        gradients, (loss, metrics, error) = differentiated(trained)
        packed = {name: self._packings[name].pack(gradients[name]) for name in trained}
        # One product makes all the sums, where each would compile to kernels of its own.
        rows = jnp.stack([jnp.ones_like(batch.weight), loss, *metrics.values()])
        sums = jnp.tensordot(rows, batch.weight, batch.weight.ndim, precision="highest")
        weight, value, *measured = jnp.unstack(sums)
        metrics = {k: jnp.stack([v, weight]) for k, v in zip(metrics, measured, strict=True)}
        return packed, value, metrics, error

    def apply(
        self, state: State, gradients: Gradients, now: Mapping[str, Array], turn: Array
    ) -> tuple[State, Array, Array]:
        """The new state, whether the gradients were finite, and whether a step was taken."""
        finite = jnp.isfinite(gradients.loss + sum(map(optax.tree.norm, gradients.parts.values())))
        steps = finite & ((turn + 1) % self._accumulate == 0)
        new, followers = State({}, {}, {}, {}, {}, {}, state.anchors), state.weights
        state = state._replace(weights=state.weights | state.leaders)
        for name, summed in gradients.parts.items():
            delays = {each.every for each, parts in self._objectives.items() if name in parts}
            due = reduce(jnp.logical_or, [self._is_due(turn, every) for every in sorted(delays)])
            packing, weight = self._packings[name], gradients.weight
            if self._accumulate > 1:
                held = state.accumulated[name]
                both = _where(finite & due, optax.tree.add(held, (summed, weight)), held)
                new.accumulated[name] = _where(steps, optax.tree.zeros_like(both), both)
                summed, weight = both
            slope = packing.without_moves(summed)
            norm = optax.tree.norm(slope)
            # Dividing by the larger of the two takes the mean and clips it in one go.
            divisor = jnp.maximum(weight, norm / self._max_norm) if self._max_norm else weight
            mean = optax.tree.scale(1 / divisor, slope)
            self._step(name, state, new, mean, self._rates(name, now), steps & due)
            new.weights[name] = packing.with_moves(new.weights[name], summed, steps & due)
        for name, target in state.targets.items():
            part = self._parts[name]
            due = steps & self._is_due(turn, part.target_every)
            new.targets[name] = _followed(target, new.weights[name], part.tau, due)
        for name, average in state.averages.items():
            share = self._parts[name].average
            new.averages[name] = _followed(average, new.weights[name], share, steps)
        for name in self._led:
            new.leaders[name] = leader = new.weights[name]
            new.weights[name] = _followed(followers[name], leader, now[AVERAGING], steps)
        return new, finite, steps

    def _rates(self, name: str, now: Mapping[str, Array]) -> Packed:
        packing = self._packings[name]
        own = [
            now[rate] if isinstance(rate, str) else now.get(f"{name}/{i}", rate)
            for i, rate in enumerate(packing.own_rates)
        ]
        return packing.rates(now[self._parts[name].rate], own)

    def _step(
        self, name: str, state: State, new: State, gradient: Packed, rates: Packed, take: Array
    ) -> None:
        def move(weights: Array, direction: Array, rate: Array | None) -> Array:
            return weights if rate is None else weights - rate * direction

        def accept(weights: Array, moved: Array, rate: Array | None) -> Array:
            if rate is None:
                return weights
            return jnp.where(take & jnp.isfinite(moved), moved, weights)

        weights, optimizer = state.weights[name], state.optimizers[name]
        direction, advanced = self._optimizer.update(gradient, optimizer, weights)
        moved = jax.tree.map(move, weights, direction, rates)
        if (project := self._parts[name].project) is not None:
            moved = self._packings[name].pack(project(self._packings[name].unpack(moved)))
        new.weights[name] = jax.tree.map(accept, weights, moved, rates)
        new.optimizers[name] = _where(take, advanced, optimizer)


def state_to_names(state: State, packings: Mapping[str, Packing]) -> dict[str, Any]:
    """Host copies of all but the weights, by field and weight's path, never by position."""
    saved: dict[str, Any] = {}

    def save(group: str, part: str, field: str, value: Any) -> None:
        named = packings[part].to_names(value) if isinstance(value, Packed) else np.array(value)
        saved.setdefault(group, {}).setdefault(part, {})[field] = named

    _by_name(state, save)
    return saved


def state_from_names(
    start: State, saved: Mapping[str, Any], packings: Mapping[str, Packing]
) -> State:
    """What `saved` lacks, such as the arrays of another optimiser, stays as in `start`."""

    def load(group: str, part: str, field: str, value: Any) -> Any:
        found = saved.get(group, {}).get(part, {}).get(field)
        if found is None:
            return value
        if isinstance(value, Packed):
            return packings[part].from_names(found)
        return np.asarray(found, value.dtype).reshape(value.shape)

    return _by_name(start, load)


def _by_name(state: State, convert: Callable[[str, str, str, Any], Any]) -> State:
    """The state with each array that is not a weight passed through `convert`."""

    def each(group: str, part: str, tree: Any) -> Any:
        def one(path: Any, value: Any) -> Any:
            last = path[-1] if path else None
            field = getattr(last, "name", None) or str(getattr(last, "idx", "weights"))
            return convert(group, part, field, value)

        return jax.tree.map_with_path(one, tree, is_leaf=lambda x: isinstance(x, Packed))

    groups = {
        group: {part: each(group, part, tree) for part, tree in trees.items()}
        for group, trees in state._asdict().items()
        if group != "weights"
    }
    return State(state.weights, **groups)
