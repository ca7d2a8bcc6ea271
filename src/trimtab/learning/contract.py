"""Holds an algorithm to its interface. Results are checked as they are traced, at no cost later."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from trimtab.algorithms.base import scheduled_settings
from trimtab.algorithms.interface import Builder, Choice, Loss, Objective, Part
from trimtab.algorithms.neural import Neural
from trimtab.errors import ConfigError, ContractError, suggest
from trimtab.nets.network import networks_in


class Explained(dict[str, Any]):
    """A dict whose missing key says how to get it."""

    def __init__(self, items: Mapping[str, Any], cure: str) -> None:
        super().__init__(items)
        self._cure = cure

    def __missing__(self, key: str) -> Any:
        raise ContractError(f"{self._cure}, and {key!r} is not one.")


def checked_parts(algorithm: Neural, parts: Any, build: Builder) -> dict[str, Part]:
    """The parts, each with its `rate` and `tau` as they take effect."""
    if not isinstance(parts, Mapping) or not all(isinstance(p, Part) for p in parts.values()):
        raise refusal(algorithm, "must return a dict of tt.extend.Part")
    if not any(part.acts for part in parts.values()):
        raise refusal(algorithm, "has none with acts=True, so `act` would get no weights")
    if build.problem.critic_only and not build._has_critic:
        raise refusal(algorithm, "builds no network with critic=True for the `critic_only` leaves")
    if bool(build._builder.memory_size) != algorithm.remembers:
        reason = "must build a network with `memory` exactly when `sequence` is not None"
        raise refusal(algorithm, reason)
    if algorithm.off_policy and build._notes is not None:
        raise refusal(algorithm, "reserves notes, which only OnPolicy has")
    if not (_is_count(build._carry, least=0) and _is_count(build._notes or 0, least=0)):
        raise refusal(algorithm, "must reserve a whole number of values, from 0 up")
    checked = {name: _checked_part(algorithm, name, part) for name, part in parts.items()}
    if algorithm.off_policy and not any(part.target for part in parts.values()):
        try:
            algorithm._refuse_idle(f"in {type(algorithm).__name__}, which has no target", "tau")
        except ConfigError as error:
            raise error.under("algorithm") from None
    return checked


def refusal(algorithm: object, reason: str) -> ConfigError:
    return ConfigError(f"{type(algorithm).__name__}.parts {reason}.", ("algorithm",))


def _checked_part(algorithm: Any, name: str, part: Part) -> Part:
    kind: Any = type(algorithm)
    if not isinstance(name, str) or not name.isidentifier():
        raise refusal(algorithm, f"must be named as Python variables are, unlike {name!r}")
    if part.rate not in (rates := scheduled_settings(kind)):
        reason = f"{part.rate!r}, the rate of {name!r}, is not a `Scheduled` setting."
        hint = suggest(part.rate, rates)
        raise ConfigError(f"{kind.__name__}: {reason} {hint}", ("algorithm",))
    # A user's module in a network's place may be fixed, as a known critic is.
    arrays = jax.tree.leaves(eqx.filter(part.weights, eqx.is_inexact_array))
    if not (arrays or networks_in(part.weights)):
        raise refusal(algorithm, f"has no float array in {name!r}, so it could never learn")
    if part.target and not algorithm.off_policy:
        raise refusal(algorithm, f"asks for a target of {name!r}, which only OffPolicy has")
    if not part.target and (part.tau is not None or part.target_every != 1):
        raise refusal(algorithm, f"says how a target of {name!r} moves, without target=True")
    if not isinstance(part.objectives, list | tuple) or not all(
        isinstance(each, Objective) and callable(each.loss) for each in part.objectives
    ):
        raise refusal(algorithm, f"must give {name!r} its objectives as [Objective(method), ...]")
    if not all(map(_is_count, (part.target_every, *(each.every for each in part.objectives)))):
        raise refusal(algorithm, f"must give {name!r} delays that are whole numbers from 1 up")
    if not all(share is None or 0 < share <= 1 for share in (part.tau, part.average)):
        raise refusal(algorithm, f"must give {name!r} a `tau` or `average` above 0 and up to 1")
    if part.project is not None and _form(part.project, part.weights) != _form(None, part.weights):
        raise refusal(algorithm, f"has a `project` that changes the form of {name!r}")
    rate = "learning_rate" if getattr(algorithm, part.rate) is None else part.rate
    return replace(part, rate=rate, tau=(part.tau or algorithm.tau) if part.target else None)


def _is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def _form(function: Any, weights: Any) -> Any:
    shapes = eqx.filter_eval_shape(function or (lambda same: same), weights)
    return jax.tree.structure(shapes), [getattr(x, "shape", x) for x in jax.tree.leaves(shapes)]


def shaped(value: Any, shape: tuple[int, ...], what: str) -> Array:
    """Nothing broadcasts: `[batch, 1]` against `[batch]` is a loss's commonest bug."""
    if (got := getattr(value, "shape", type(value).__name__)) != shape:
        expected = ", ".join(["batch", *map(str, shape[1:])])
        raise ContractError(f"{what}: expected shape [{expected}], here {shape}; got {got}.")
    return jnp.asarray(value, jnp.float32)


def as_choice(chosen: Any, on_policy: bool, what: str) -> Choice:
    """Any of the forms that `act` may return."""
    if isinstance(chosen, Choice):
        return chosen
    if not on_policy:
        return Choice(chosen)
    if not isinstance(chosen, tuple) or len(chosen) != 2:
        raise ContractError(f"{what} must return the action and its log-probability.")
    return Choice(chosen[0], log_probability=chosen[1])


def checked_loss(loss: Any, shape: tuple[int, ...], owner: str, name: str, errors: bool) -> Loss:
    """With all that it reports among its metrics. `errors` is whether it must have those."""
    what, error = f"{owner}.{name}", None
    if not isinstance(loss, Loss):
        raise ContractError(f"{what} must return a tt.extend.Loss.")
    value = shaped(loss.value, shape, what)
    metrics = {key: shaped(x, shape, f"{what}, metric {key}") for key, x in loss.metrics.items()}
    if errors or getattr(loss.error, "shape", None) == shape:
        error = shaped(loss.error, shape, f"{what}, `error` for `prioritized` or `errors_after`")
    return Loss(value, metrics=({name: value} if loss.report else {}) | metrics, error=error)
