"""A user's own module: finding it, building it, checking it and calling it."""

import inspect
import math
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple
from jax import Array

from trimtab.encoders import Custom, Imported, is_torch_file
from trimtab.errors import ConfigError, summary_of
from trimtab.maths.random import Random
from trimtab.nets import inputs
from trimtab.nets.encoders import Branch
from trimtab.nets.imported import ImportedModule, Slot, import_module
from trimtab.nets.inputs import Observation
from trimtab.spaces.spec import KeyPath, Shape, children
from trimtab.user_code import find


class UserModule(Branch):
    """Calls an Equinox `module(obs)` or `module(obs, action)` on one sample at a time.

    `obs` has the structure of the space at its slot's root, and holds the leaves as
    float32 features. Each has a first axis of frames only if frames are stacked.
    """

    module: Any
    slot: Slot = eqx.field(static=True)

    def __init__(self, module: Any, slot: Slot) -> None:
        self.module, self.slot, self.positions = module, slot, slot.positions
        outputs = slot.outputs
        shape = self._output_shape()
        fits = len(shape) == 1 if outputs is None else shape == (outputs,)
        if not fits and (shape, outputs) != ((), 1):
            expected = {None: "a vector", 1: "one number"}.get(outputs, f"shape ({outputs},)")
            raise ConfigError(
                f"{type(self.module).__name__} must return {expected} for one sample, "
                f"but returns shape {shape}."
            )
        self.size = math.prod(shape)

    def _output_shape(self) -> Shape:
        frames, name = self.slot.problem.frame_stack, type(self.module).__name__
        leaves, action_size = self.slot.leaves, self.slot.action_size
        sample = [jnp.zeros((frames, *inputs.feature_shape(leaf)), jnp.float32) for leaf in leaves]
        action = jnp.zeros(action_size, jnp.float32) if action_size else None
        try:
            output = jax.eval_shape(lambda: self._one(sample, action, None))
        except Exception as error:
            given = jax.tree.map(lambda x: list(x.shape), self._tree(sample))
            also = f" and an action of shape ({action_size},)" if action_size else ""
            raise ConfigError(
                f"{name} fails on one observation of shape {given}{also}: {summary_of(error)}"
            ) from error
        if not isinstance(output, jax.ShapeDtypeStruct) or output.dtype.kind != "f":
            raise ConfigError(f"{name} must return one real array, but returns {output}.")
        return tuple(output.shape)

    def _tree(self, sample: Sequence[Array]) -> Any:
        return self.slot.nest([x if self.slot.problem.frame_stack > 1 else x[0] for x in sample])

    def _one(self, sample: Sequence[Array], action: Array | None, key: Array | None) -> Any:
        module = eqx.nn.inference_mode(self.module, value=key is None)
        arguments = [self._tree(sample)] + ([] if action is None else [action])
        takes_key = "key" in inspect.signature(module.__call__).parameters
        return module(*arguments, **({"key": key} if takes_key else {}))

    def __call__(
        self, obs: Observation, random: Random | None, action: Array | None = None
    ) -> Array:
        leaves = self.slot.problem.observation.leaves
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


class ModuleBuilder:
    """Builds a user's module afresh for each network that has it."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._used: list[tuple[str, Any]] = []

    def build(self, custom: Custom, slot: Slot) -> UserModule | ImportedModule:
        seed = int(self._rng.integers(2**31))
        _check_units(custom, slot)
        if isinstance(custom, Imported) and custom.is_stored:
            if slot.signature not in custom.graphs:
                raise ConfigError("its graph was made for other inputs or outputs than these.")
            return ImportedModule(custom.graphs[slot.signature], None, slot)
        source = custom.source
        if isinstance(source, str) and not is_torch_file(source):
            source = find(source)
        is_built = isinstance(source, eqx.Module) or _is_torch(source)
        if is_built and custom.arguments:
            raise ConfigError("the module is already built, so it takes none.", ("arguments",))
        module = source if is_built else _built(source, custom.arguments, slot, seed)
        # Encoders that start alike part ways under their heads. Whole networks never would.
        is_again = slot.outputs is not None and self._is_used(slot.setting, module)
        if _is_torch(module):
            imported = _imported(module, custom, slot)
            return imported.shuffled(self._rng) if is_again else imported
        if is_again and is_built:
            raise ConfigError(
                "several networks would start as copies of one module, and stay equal. "
                "Pass its class, or a function of `key` that builds it."
            )
        if custom.action_units:
            raise ConfigError("it is for PyTorch modules only.", ("action_units",))
        return UserModule(_checked(module), slot)

    def _is_used(self, setting: str, source: Any) -> bool:
        before = any(name == setting and used is source for name, used in self._used)
        self._used.append((setting, source))
        return before


def _is_torch(source: Any) -> bool:
    """Nothing is PyTorch's until that has been imported."""
    if is_torch_file(source) or "torch" not in sys.modules:
        return is_torch_file(source)
    from trimtab.pytorch.sources import is_module

    return is_module(source)


def _check_units(custom: Custom, slot: Slot) -> None:
    has_actions = slot.action_size or (slot.setting == "actor" and slot.problem.code.continuous)
    if custom.action_units and not has_actions:
        reason = "it has no effect on a network that neither takes nor gives a continuous action."
        raise ConfigError(reason, ("action_units",))
    if custom.action_units and slot.problem.actuator is not None:
        reason = "with a `baseline` the networks deal in corrections, which have no such units."
        raise ConfigError(reason, ("action_units",))


def _imported(module: Any, custom: Custom, slot: Slot) -> ImportedModule:
    from trimtab.pytorch.sources import source_of

    imported = import_module(source_of(module), slot, action_units=custom.action_units)
    graphs = custom.graphs if isinstance(custom, Imported) else {}
    if graphs.setdefault(slot.signature, imported.captured) != imported.captured:
        raise ConfigError("it builds another network each time. Only its weights may differ.")
    return imported


def _built(source: Any, arguments: Mapping[str, Any], slot: Slot, seed: int) -> Any:
    problem, shown = slot.problem, {leaf.path for leaf in slot.leaves}
    offered = {
        "key": jax.random.key(seed),
        "observation_space": _visible(
            space_at(problem.observation.space, slot.root), slot.root, shown
        ),
        "action_space": problem.action.space,
        "outputs": slot.outputs,
    }
    try:
        named = inspect.signature(source).parameters
        build = partial(
            source, **{k: v for k, v in offered.items() if k in named} | dict(arguments)
        )
        # If it is the first to import PyTorch, it is built again, from the agent's seed.
        if "torch" not in sys.modules and not _is_torch(module := build()):
            return module
        from trimtab.pytorch.sources import seeded

        return seeded(build, seed)
    except Exception as error:
        name = getattr(source, "__name__", source)
        raise ConfigError(f"cannot build {name}: {summary_of(error)}") from error


def _checked(module: Any) -> Any:
    if not isinstance(module, eqx.Module) or not callable(module):
        raise ConfigError(
            f"expected a PyTorch module or a callable Equinox module, got {type(module).__name__}."
        )
    if any(np.iscomplexobj(leaf) for leaf in jax.tree.leaves(module) if eqx.is_array(leaf)):
        raise ConfigError(
            f"{type(module).__name__} has complex weights. "
            "Hold their real and imaginary parts as two real arrays."
        )
    return module
