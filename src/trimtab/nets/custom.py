"""A user's own Equinox module: finding it, building it, checking it and calling it."""

import importlib
import importlib.util
import inspect
import math
import sys
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple
from jax import Array

from trimtab.encoders import Custom
from trimtab.errors import ConfigError
from trimtab.maths.random import Random
from trimtab.nets import inputs
from trimtab.nets.encoders import Branch
from trimtab.nets.inputs import Observation
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import KeyPath, Shape, children


class UserModule(Branch):
    """Calls `module(obs)` or `module(obs, action)` on one sample at a time.

    `obs` has the structure of the space at `root`, and holds the leaves at `positions` as
    float32 features. Each has a first axis of frames only if frames are stacked.
    """

    module: Any
    problem: Problem = eqx.field(static=True)
    root: KeyPath = eqx.field(static=True)

    def __init__(
        self,
        custom: Custom,
        problem: Problem,
        positions: Sequence[int],
        rng: np.random.Generator,
        *,
        root: KeyPath = (),
        outputs: int | None = None,
        action_size: int = 0,
    ) -> None:
        """With `outputs` None, the module may return a vector of any size."""
        self.problem, self.positions, self.root = problem, tuple(positions), root
        shown = {problem.observation.leaves[position].path for position in positions}
        offered = {
            "key": jax.random.key(int(rng.integers(2**31))),
            "observation_space": _visible(space_at(problem.observation.space, root), root, shown),
            "action_space": problem.action.space,
            "outputs": outputs,
        }
        self.module = _build(custom, offered)
        shape = self._output_shape(action_size)
        fits = len(shape) == 1 if outputs is None else shape == (outputs,)
        if not fits and (shape, outputs) != ((), 1):
            expected = {None: "a vector", 1: "one number"}.get(outputs, f"shape ({outputs},)")
            raise ConfigError(
                f"{type(self.module).__name__} must return {expected} for one sample, "
                f"but returns shape {shape}."
            )
        self.size = math.prod(shape)

    def _output_shape(self, action_size: int) -> Shape:
        frames, name = self.problem.frame_stack, type(self.module).__name__
        leaves = [self.problem.observation.leaves[position] for position in self.positions]
        sample = [jnp.zeros((frames, *inputs.feature_shape(leaf)), jnp.float32) for leaf in leaves]
        action = jnp.zeros(action_size, jnp.float32) if action_size else None
        try:
            output = jax.eval_shape(lambda: self._one(sample, action, None))
        except Exception as error:
            given = jax.tree.map(lambda x: list(x.shape), self._tree(sample))
            also = f" and an action of shape ({action_size},)" if action_size else ""
            raise ConfigError(
                f"{name} fails on one observation of shape {given}{also}: {_summary(error)}"
            ) from error
        if not isinstance(output, jax.ShapeDtypeStruct) or output.dtype.kind != "f":
            raise ConfigError(f"{name} must return one real array, but returns {output}.")
        return tuple(output.shape)

    def _tree(self, sample: Sequence[Array]) -> Any:
        values: list[Any] = [None] * len(self.problem.observation.leaves)
        for position, x in zip(self.positions, sample, strict=True):
            values[position] = x if self.problem.frame_stack > 1 else x[0]
        return reduce(lambda tree, key: tree[key], self.root, self.problem.observation.nest(values))

    def _one(self, sample: Sequence[Array], action: Array | None, key: Array | None) -> Any:
        module = eqx.nn.inference_mode(self.module, value=key is None)
        arguments = [self._tree(sample)] + ([] if action is None else [action])
        takes_key = "key" in inspect.signature(module.__call__).parameters
        return module(*arguments, **({"key": key} if takes_key else {}))

    def __call__(
        self, obs: Observation, random: Random | None, action: Array | None = None
    ) -> Array:
        leaves = self.problem.observation.leaves
        leading = inputs.leading_shape(leaves[0], obs[0])
        count = math.prod(leading)
        samples, action = jax.tree.map(
            lambda x: x.reshape(count, *x.shape[len(leading) :]),
            ([inputs.features(leaves[i], obs[i]) for i in self.positions], action),
        )
        keys = None if random is None else random.keys(count)
        outputs: Array = jax.vmap(self._one, axis_size=count)(samples, action, keys)
        return outputs.reshape(*leading, self.size).astype(jnp.float32)


def space_at(space: Space[Any], path: KeyPath) -> Space[Any]:
    for key in path:
        space = dict(children(space) or ())[key]
    return space


def _visible(space: Space[Any], path: KeyPath, shown: set[KeyPath]) -> Space[Any] | None:
    """The space of the `shown` leaves. What a Tuple loses leaves an empty one in its place."""
    if not any(leaf[: len(path)] == path for leaf in shown):
        return None
    if isinstance(space, Dict):
        members = [(key, _visible(item, (*path, key), shown)) for key, item in space.items()]
        return Dict([(key, item) for key, item in members if item is not None])
    if isinstance(space, Tuple):
        items = [_visible(item, (*path, i), shown) for i, item in enumerate(space.spaces)]
        kept = [Tuple(()) if item is None else item for item in items]
        return space if kept == list(space.spaces) else Tuple(kept)
    return space


def _build(custom: Custom, offered: Mapping[str, Any]) -> Any:
    source = find(custom.source) if isinstance(custom.source, str) else custom.source
    module = source
    if is_built(source) and custom.arguments:
        raise ConfigError("the module is already built, so it takes none.", ("arguments",))
    if not is_built(source):
        try:
            named = inspect.signature(source).parameters
            module = source(**{k: v for k, v in offered.items() if k in named} | custom.arguments)
        except Exception as error:
            name = getattr(source, "__name__", source)
            raise ConfigError(f"cannot build {name}: {_summary(error)}") from error
    if not isinstance(module, eqx.Module) or not callable(module):
        raise ConfigError(f"expected a callable Equinox module, got {type(module).__name__}.")
    if any(np.iscomplexobj(leaf) for leaf in jax.tree.leaves(module) if eqx.is_array(leaf)):
        raise ConfigError(
            f"{type(module).__name__} has complex weights. "
            "Hold their real and imaginary parts as two real arrays."
        )
    return module


def is_built(source: Any) -> bool:
    return isinstance(source, eqx.Module)


def find(source: str) -> Any:
    place, _, name = source.rpartition(":")
    try:
        module = _run_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
        return reduce(getattr, name.split("."), module)
    except Exception as error:
        raise ConfigError(f"cannot load {source}: {_summary(error)}") from error


def _run_file(path: Path) -> Any:
    """Run a file once for each version of it."""
    path = path.expanduser().resolve()
    name = f"trimtab_user_{abs(hash((path, path.read_bytes())))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        # Dataclasses look their module up while they are being defined.
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
