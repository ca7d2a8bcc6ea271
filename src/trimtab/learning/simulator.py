"""One copy's pure functions, checked against the spaces, and run for many copies at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from trimtab.errors import ContractError
from trimtab.maths.random import Random
from trimtab.spaces.notation import shape_text
from trimtab.spaces.spec import Array, Shape, Spec
from trimtab.spaces.structure import Structure

Reset = Callable[[Any], tuple[Any, Any]]
Step = Callable[[Any, Any, Any], tuple[Any, Any, Any, Any, Any]]
Form = tuple[Shape, np.dtype[Any]]
"""The shape and dtype of one copy's value."""

_NO_LIMIT = 2**32 - 1
_RETURNS = {
    "reset": ("state", "observation"),
    "step": ("state", "observation", "reward", "terminated", "truncated"),
}


class World(NamedTuple):
    """All that the copies carry from one step to the next."""

    state: list[Any]
    """The leaves of the state, with a row for each copy."""
    age: Any
    """The steps of each copy's episode."""
    clock: Any
    """Two words of seed, the steps so far, and the step limit."""


class Outcome(NamedTuple):
    """One step of all copies. Observations are lists of leaves."""

    next_obs: list[Any]
    """The true successor, which is the final observation where the episode ends."""
    reward: Any
    terminated: Any
    truncated: Any
    shown: list[Any]
    """What the next action is chosen on: the successor, or a new episode's first observation."""


class Simulator:
    """Building one traces both functions, and refuses a wrong structure, shape or dtype.

    A step's random keys follow from the seed and the number of the step alone, so it makes no
    difference how steps are grouped into calls.
    """

    def __init__(
        self, reset: Reset, step: Step, observation_space: Space[Any], action_space: Space[Any]
    ) -> None:
        self._reset, self._step = reset, step
        self.observation = Spec(observation_space, "observation")
        self.action = Spec(action_space, "action")
        self._structure = Structure(observation_space, "observation")
        self._survey()
        shapes = [leaf.shape for leaf in self.observation.leaves]
        obs = list(zip(shapes, self._observation_dtypes, strict=True))
        self.forms: list[Form | list[Form]] = [obs, *[((), t) for t in self._outcome_dtypes], obs]
        """Of the fields of an `Outcome`."""

    def _survey(self) -> None:
        """Settle the state's structure, and dtypes that hold what both functions return."""

        def first_step(bits: Any, action: list[Any]) -> Any:
            key = jax.random.wrap_key_data(bits, impl="threefry2x32")
            state, first = self._call("reset", self._reset, key)
            state = _as_arrays("reset", state)
            after, obs, *rest = self._call("step", self._step, key, state, self.action.nest(action))
            shown = self._leaves("reset", first), self._leaves("step", obs)
            return state, _as_arrays("step", after), shown, _outcome(*rest)

        action = [_form(leaf.shape, leaf.dtype) for leaf in self.action.leaves]
        first, after, shown, outcome = jax.eval_shape(first_step, _form((2,), np.uint32), action)
        self._tree: Any = jax.tree.structure(first)
        self._state_dtypes = _common_state(first, after)
        self._outcome_dtypes: list[Any] = [value.dtype for value in outcome]
        self._observation_dtypes: list[Any] = []
        for leaf, *given in zip(self.observation.leaves, *shown, strict=True):
            dtype, declared = jnp.result_type(*given), narrowed(leaf.dtype)
            if dtype.kind == "c" and leaf.kind != "complex":
                where = self.observation.where(leaf)
                raise ContractError(f"{where}: expected {leaf.dtype}, got {dtype}.")
            # A cast that might lose something is left to the host, which sees the values.
            exact = np.can_cast(dtype, declared) or dtype.kind not in "biufc"
            self._observation_dtypes.append(declared if exact else dtype)

    def _call(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        with _traceable(name):
            result = function(*arguments)
        names = _RETURNS[name]
        if not isinstance(result, tuple | list) or len(result) != len(names):
            many = isinstance(result, tuple | list)
            got = f"{len(result)} values" if many else "one value"
            raise ContractError(f"{name}: expected it to return ({', '.join(names)}), got {got}.")
        return result

    def _leaves(self, name: str, obs: Any) -> list[Any]:
        spec, order = self.observation, f"It must return ({', '.join(_RETURNS[name])})."
        try:
            raws = self._structure.split(obs)
        except ContractError as error:
            raise ContractError(f"{name}: {error} {order}") from None
        arrays = []
        for leaf, raw in zip(spec.leaves, raws, strict=True):
            arrays.append(array := _as_array(raw, f"{name}: {spec.where(leaf)}", order))
            if array.shape != leaf.shape:
                raise ContractError(
                    f"{name}: {spec.where(leaf)}: expected shape {shape_text(leaf.shape)}, got "
                    f"{shape_text(array.shape)}. The functions are for one copy. {order}"
                )
        return arrays

    # One copy. Keys in the state travel as their bits, so that every leaf is a plain array.

    def _reset_one(self, key: Any) -> tuple[list[Any], list[Any]]:
        state, obs = self._reset(key)
        return self._flatten(state), self._observed("reset", obs)

    def _step_one(self, key: Any, leaves: list[Any], action: list[Any]) -> tuple[Any, ...]:
        state = self._tree.unflatten(map(_with_keys, leaves, self._state_dtypes))
        state, obs, *rest = self._step(key, state, self.action.nest(action))
        outcome = map(jnp.astype, _outcome(*rest), self._outcome_dtypes)
        return self._flatten(state), self._observed("step", obs), *outcome

    def _flatten(self, state: Any) -> list[Any]:
        return [
            jax.random.key_data(leaf) if _is_key(dtype) else jnp.asarray(leaf).astype(dtype)
            for leaf, dtype in zip(jax.tree.leaves(state), self._state_dtypes, strict=True)
        ]

    def _observed(self, name: str, obs: Any) -> list[Any]:
        return list(map(jnp.astype, self._leaves(name, obs), self._observation_dtypes))

    # All copies

    def begin(self, age: Any, clock: Any) -> tuple[World, list[Any]]:
        """The first world and its observation. `age` is a zero for each copy."""
        state, obs = jax.vmap(self._reset_one)(Random(clock[:2], clock[2]).keys(len(age)))
        return World(state, age, _ticked(clock)), obs

    def advance(self, world: World, action: list[Any]) -> tuple[World, Outcome]:
        """Step every copy, and start a new episode in those whose own has ended."""
        clock, age = world.clock, world.age + 1
        random = Random(clock[:2], clock[2])
        action = [
            values.astype(narrowed(leaf.dtype))
            for leaf, values in zip(self.action.leaves, action, strict=True)
        ]
        state, obs, reward, terminated, truncated = jax.vmap(self._step_one)(
            random.keys(len(age)), world.state, action
        )
        truncated = jnp.where(age >= clock[3], True, truncated)
        ended = (terminated != 0) | (truncated != 0)

        def restart(*going: Any) -> Any:
            fresh = *jax.vmap(self._reset_one)(random.keys(len(ended))), jnp.zeros_like(world.age)
            return jax.tree.map(lambda new, old: where_rows(ended, new, old), fresh, going)

        # Most steps end no episode, and a reset may cost far more than a step.
        state, shown, age = jax.lax.cond(ended.any(), restart, lambda *x: x, state, obs, age)
        return World(state, age, _ticked(clock)), Outcome(obs, reward, terminated, truncated, shown)


def first_clock(rng: np.random.Generator, limit: int | None) -> Array:
    """A `World.clock`, with a seed from `rng`."""
    words = rng.integers(2**32, size=2)
    return np.array([*words, 0, min(limit or _NO_LIMIT, _NO_LIMIT)], np.uint32)


def narrowed(dtype: Any) -> np.dtype[Any]:
    """`dtype` as JAX holds it: in 32 bits, unless the user has turned on 64."""
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def where_rows(flags: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the rows where `flags` is true, and `other` in the rest."""
    return jnp.where(flags.reshape(-1, *[1] * (other.ndim - 1)), chosen, other)


def _ticked(clock: Any) -> Any:
    return clock + np.array([0, 0, 1, 0], np.uint32)


def _form(shape: tuple[int, ...], dtype: Any) -> Any:
    return jax.ShapeDtypeStruct(shape, narrowed(dtype))  # type: ignore[no-untyped-call,unused-ignore]


def _is_key(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jax.dtypes.prng_key))


def _with_keys(leaf: Any, dtype: Any) -> Any:
    return jax.random.wrap_key_data(leaf, dtype=dtype) if _is_key(dtype) else leaf


@contextmanager
def _traceable(name: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ContractError(
            f"{name}: it does not run under jax.jit. Use jax.numpy, and jnp.where in place of "
            f"`if`.\n{error}"
        ) from error


def _as_array(value: Any, where: str, cure: str = "") -> Any:
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError, OverflowError):
        got = "None" if value is None else f"a {type(value).__name__}"
        raise ContractError(f"{where}: expected numbers, got {got}. {cure}".rstrip()) from None


def _as_arrays(name: str, state: Any) -> Any:
    return jax.tree.map_with_path(
        lambda path, leaf: _as_array(leaf, f"{name}: state{jax.tree_util.keystr(path)}"), state
    )


def _outcome(*values: Any) -> list[Any]:
    arrays, order = [], f"It must return ({', '.join(_RETURNS['step'])})."
    for name, value in zip(_RETURNS["step"][2:], values, strict=True):
        array = _as_array(value, f"step: {name}", order)
        if array.shape or array.dtype.kind == "c":
            raise ContractError(
                f"step: {name}: expected one real number, got {array.dtype} of shape "
                f"{shape_text(array.shape)}."
            )
        # A flag that is a number stays one until the host has seen that it is 0 or 1.
        kept = array.dtype == np.float64 or (array.dtype == bool and name != "reward")
        arrays.append(array if kept else array.astype(np.float32))
    return arrays


def _common_state(first: Any, after: Any) -> list[Any]:
    """The dtype of each leaf of the state. A count that starts as 0 may go on as 0.5."""
    ours, theirs = jax.tree.structure(first), jax.tree.structure(after)
    if ours != theirs:  # type: ignore[operator,unused-ignore]
        raise ContractError(f"step: it returns the state as {theirs}, and reset as {ours}.")
    dtypes = []
    for (path, one), other in zip(
        jax.tree.leaves_with_path(first), jax.tree.leaves(after), strict=True
    ):
        if one.shape != other.shape or _is_key(one.dtype) != _is_key(other.dtype):
            raise ContractError(
                f"step: it returns state{jax.tree_util.keystr(path)} as {other.dtype} of shape "
                f"{shape_text(other.shape)}, and reset as {one.dtype} of shape "
                f"{shape_text(one.shape)}. A state keeps its shape."
            )
        dtypes.append(one.dtype if _is_key(one.dtype) else jnp.result_type(one, other))
    return dtypes
