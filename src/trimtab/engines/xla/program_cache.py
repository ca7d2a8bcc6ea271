"""What a compiled program depends on, so that equal agents trace and compile once between them."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import jax

from trimtab.algorithms.families import Neural
from trimtab.algorithms.learner import Learner
from trimtab.engines.xla.devices import Kind, compiled, options
from trimtab.engines.xla.shared_leaves import with_shared_leaves
from trimtab.nets.custom import UserModule
from trimtab.nets.encoders import Grid
from trimtab.nets.packing import Packed, Packing
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.description import describe_space
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Spec

_MOST_BLUEPRINTS = 16
_MOST_PROGRAMS = 32
_SMALL_PRODUCT = 2**21  # In multiplications.

HOST_SETTINGS = frozenset(
    {
        *("learning_rate", "critic_learning_rate", "gae_lambda", "target_kl", "epochs"),
        *("batch_size", "buffer_size", "rollout_size", "learning_starts", "train_every"),
        *("gradient_steps", "prioritized", "priority_alpha", "priority_beta"),
        *("gamma", "n_step", "epsilon", "normalize_advantages"),
    }
)
"""Settings that reach a program only as its arguments, so no learner may read them."""

_recent: OrderedDict[Hashable, "ProgramCache"] = OrderedDict()
_lock = threading.Lock()


class ProgramCache:
    """An agent's networks without their weights. It refers to no agent, and so keeps none alive."""

    def __init__(self, algorithm: Neural, problem: Problem, learner: Learner, device: Any) -> None:
        self.algorithm = algorithm
        """As the first of the agents that share this had it: do not read `HOST_SETTINGS`."""
        self.problem, self.learner, self.device = problem, learner, device
        self.packings = {name: Packing(part.module) for name, part in learner.parts.items()}
        modules = [part.module for part in learner.parts.values()]
        built_in = all(type(x).__module__.startswith("trimtab.") for x in (algorithm, learner))
        self.is_ours = built_in and not _holds(modules, (UserModule,))
        """Whether neither the algorithm nor any module is a user's."""
        self.convolves = any(getattr(leaf, "ndim", 0) > 2 for leaf in jax.tree.leaves(modules))
        self._largest: float = math.inf  # Unknown, where a weight may meet every site of a grid.
        if not _holds(modules, (Grid, UserModule)):
            self._largest = max(getattr(leaf, "size", 0) for leaf in jax.tree.leaves(modules))
        self._programs: OrderedDict[Hashable, Any] = OrderedDict()

    def unpack(self, weights: Mapping[str, Packed]) -> dict[str, Any]:
        return {name: self.packings[name].unpack(packed) for name, packed in weights.items()}

    def compiled(
        self,
        function: Callable[..., Any],
        *fixed: Hashable,
        donate: bool = False,
        rows: int | None = None,
        own_code: bool = True,
    ) -> Callable[..., Any]:
        """`function(blueprint, *fixed, ...)`, compiled. It must depend on its arguments alone.

        With `donate`, the memory of the first argument after `fixed` is reused for the result.
        `rows` is how many samples go through the networks at once, if that never varies.
        `own_code` is false if the program runs more than the networks, as an environment.
        """
        chosen = options(self.device, self._kind(rows))

        def build() -> Any:
            return self.compile(
                partial(function, self, *fixed), donate=donate, rows=rows, own_code=own_code
            )

        return self.keep((function, fixed, donate, own_code, *chosen.items()), build)  # type: ignore[no-any-return]

    def compile(
        self,
        function: Callable[..., Any],
        *,
        donate: bool = False,
        rows: int | None = None,
        large: Kind = "large",
        own_code: bool = True,
    ) -> Callable[..., Any]:
        """A new program for this device, whose arguments may hold observations."""
        kind = self._kind(rows, large)
        barriers = own_code and self.is_ours
        jit = partial(compiled, device=self.device, donate=donate, kind=kind, barriers=barriers)
        return with_shared_leaves(function, jit) if self.problem.encoded_once else jit(function)

    def _kind(self, rows: int | None, large: Kind = "large") -> Kind:
        return "small" if rows is not None and rows * self._largest <= _SMALL_PRODUCT else large

    def keep(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """What `build` returned the first time that `key` was asked for."""
        return _kept(self._programs, key, build, _MOST_PROGRAMS)


def programs_for(
    algorithm: Neural, problem: Problem, learner: Learner, device: Any
) -> tuple[ProgramCache, dict[str, Packed]]:
    """Take a new learner's weights out of it, and find the blueprint of an equal one if any.

    A user's module or algorithm may read anything when it is traced, so it shares with no other.
    """
    blueprint = ProgramCache(algorithm, problem, learner, device)
    modules = {name: part.module for name, part in learner.parts.items()}
    weights = {name: blueprint.packings[name].pack(module) for name, module in modules.items()}
    learner.parts = {name: part._replace(module=None) for name, part in learner.parts.items()}
    if not blueprint.is_ours:
        return blueprint, weights
    return _kept(_recent, _identity(blueprint), lambda: blueprint, _MOST_BLUEPRINTS), weights


def _holds(modules: Any, kinds: tuple[type, ...]) -> bool:
    nodes = jax.tree.leaves(modules, is_leaf=lambda node: isinstance(node, kinds))
    return any(isinstance(node, kinds) for node in nodes)


def _identity(blueprint: ProgramCache) -> Hashable:
    algorithm, problem = blueprint.algorithm, blueprint.problem
    description = (
        {name: value for name, value in algorithm if name not in HOST_SETTINGS},
        list(algorithm.at(0)),
        [describe_space(spec.space) for spec in (problem.observation, problem.action)],
        {name: x for name, x in vars(problem).items() if not isinstance(x, Spec | ActionCode)},
        # Encoders are known by what was built, since a file that one names may have changed.
        {name: packing.layout for name, packing in blueprint.packings.items()},
    )
    return type(algorithm), blueprint.device, repr(description)


def _kept(
    cache: OrderedDict[Hashable, Any], key: Hashable, build: Callable[[], Any], most: int
) -> Any:
    with _lock:
        if key in cache:
            cache.move_to_end(key)
            return cache[key]
    built = build()
    with _lock:
        built = cache.setdefault(key, built)
        if len(cache) > most:
            cache.popitem(last=False)
    return built
