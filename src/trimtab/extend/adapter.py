"""A user's algorithm as a `Learner`, which leaves that interface free to change.

What the user's functions return is checked while they are traced, so the checks cost nothing.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.algorithms import batches, learner
from trimtab.algorithms.base import Mode
from trimtab.algorithms.learner import Choice, Nets
from trimtab.errors import ConfigError, ContractError, suggest
from trimtab.extend.networks import Builder, Observation, Part
from trimtab.extend.values import Context, Loss, Rollout, Transitions
from trimtab.maths import choices
from trimtab.maths.distributions import any_action
from trimtab.maths.random import Random
from trimtab.nets import network
from trimtab.nets.inputs import Observation as Leaves
from trimtab.nets.inputs import legal_actions


class _Explained(dict[str, Any]):
    """A dict whose missing key says how to get it."""

    def __init__(self, items: Mapping[str, Any], cure: str) -> None:
        super().__init__(items)
        self._cure = cure

    def __missing__(self, key: str) -> Any:
        raise ContractError(f"{self._cure}, and {key!r} is not one.")


class _Adapter(learner.Learner):
    def __init__(self, settings: Any, builder: network.Builder) -> None:
        self._settings, self._problem = settings, builder.problem
        self._name = type(settings).__name__
        build = Builder(builder, settings)
        parts = settings.parts(build)
        if not isinstance(parts, Mapping) or not all(isinstance(p, Part) for p in parts.values()):
            raise self._refusal("must return a dict of tt.extend.Part")
        if not any(part.acts for part in parts.values()):
            raise self._refusal("has none with acts=True, so `act` would get no weights")
        if self._problem.critic_only and not build._has_critic:
            raise self._refusal("builds no network with critic=True for the `critic_only` leaves")
        self.parts = {name: self._part(name, part) for name, part in parts.items()}
        self._acting = [name for name, part in parts.items() if part.acts]
        self.objectives = (learner.Objective(tuple(self.parts), self._loss),)

    def _refusal(self, reason: str) -> ConfigError:
        return ConfigError(f"{self._name}.parts {reason}.", ("algorithm",))

    def _part(self, name: str, part: Part) -> learner.Part:
        if not isinstance(name, str) or not name.isidentifier():
            raise self._refusal(f"must be named as Python variables are, unlike {name!r}")
        if part.rate not in (rates := self._settings.at(0)):
            reason = f"{part.rate!r}, the rate of {name!r}, is not a `Scheduled` setting."
            raise ConfigError(f"{self._name}: {reason} {suggest(part.rate, rates)}", ("algorithm",))
        if not any(map(eqx.is_inexact_array, jax.tree.leaves(part.weights))):
            raise self._refusal(f"has no float array in {name!r}, so it could never learn")
        if part.target and not self._settings.off_policy:
            raise self._refusal(f"asks for a target of {name!r}, which only OffPolicy has")
        tau = self._settings.tau if part.target else None
        return learner.Part(part.weights, part.rate, part.acts, tau)

    def _shaped(self, value: Any, shape: tuple[int, ...], what: str) -> Array:
        """Nothing broadcasts: `[batch, 1]` against `[batch]` is a loss's commonest bug."""
        if (got := getattr(value, "shape", type(value).__name__)) != shape:
            expected = ", ".join(["batch", *map(str, shape[1:])])
            raise ContractError(
                f"{self._name}.{what}: expected shape [{expected}], here {shape}; got {got}."
            )
        return jnp.asarray(value, jnp.float32)

    def _observation(self, obs: Leaves) -> Observation:
        return Observation(obs, legal_actions(self._problem, obs))

    def _context(self, context: learner.Context) -> Context:
        now = {name: context.now[name] for name in self._settings.at(0)}
        return Context(
            _Explained(now, f"{self._name}: context.now has the `Scheduled` settings"),
            context.random,
            _Explained(context.targets, f"{self._name}: `loss` gets the parts with target=True"),
            self._problem.code.counts,
        )

    def _choose(self, nets: Nets, obs: Leaves, mode: Mode, context: learner.Context) -> Any:
        acting = {name: nets[name] for name in self._acting}
        acting = _Explained(acting, f"{self._name}: `act` gets the parts with acts=True")
        explore = mode != "greedy"
        return self._settings.act(acting, self._observation(obs), explore, self._context(context))

    def value(self, nets: Nets, obs: Leaves, carry: Array) -> tuple[Array, Array]:
        value = self._settings.value(nets, self._observation(obs))
        return self._unless_stuck(obs, self._shaped(value, (len(carry),), "value")), carry

    def _unless_stuck(self, obs: Leaves, values: Array) -> Array:
        """0 where the mask leaves no action, as it may in a final observation."""
        if (legal := legal_actions(self._problem, obs)) is None:
            return values
        return jnp.where(any_action(legal, self._problem.code.counts), values, 0.0)

    def q_value(self, nets: Nets, obs: Leaves, carry: Array, action: Array) -> tuple[Array, Array]:
        value = self._settings.q_value(nets, self._observation(obs), action)
        return self._shaped(value, (len(carry),), "q_value"), carry

    def action_values(self, nets: Nets, obs: Leaves, carry: Array) -> tuple[Array, Array]:
        values = self._settings.action_values(nets, self._observation(obs))
        shape = (len(carry), sum(self._problem.code.counts))
        return self._shaped(values, shape, "action_values"), carry

    @abstractmethod
    def _batch(self, batch: Any) -> Transitions | Rollout: ...

    def _loss(self, nets: Nets, batch: Any, context: learner.Context) -> learner.Loss:
        loss = self._settings.loss(nets, self._batch(batch), self._context(context))
        if not isinstance(loss, Loss):
            raise ContractError(f"{self._name}.loss must return a tt.extend.Loss.")
        shape, error = batch.weight.shape, None
        value = self._shaped(loss.value, shape, "loss")
        metrics = {k: self._shaped(x, shape, f"loss, metric {k}") for k, x in loss.metrics.items()}
        if self._settings.draws_by_priority:
            error = jnp.abs(self._shaped(loss.error, shape, "loss, `error` for `prioritized`"))
        return learner.Loss(value, {"loss": value} | metrics, error)


class OffPolicyLearner(_Adapter):
    def __init__(self, settings: Any, builder: network.Builder) -> None:
        super().__init__(settings, builder)
        if all(part.tau is None for part in self.parts.values()):
            try:
                settings._refuse_idle(f"in {self._name}, which has no target", "tau")
            except ConfigError as error:
                raise error.under("algorithm") from None

    def act(
        self, nets: Nets, obs: Leaves, carry: Array, mode: Mode, context: learner.Context
    ) -> Choice:
        shape = (len(carry), self._problem.code.size)
        code = self._shaped(self._choose(nets, obs, mode, context), shape, "act")
        if mode == "explore":
            uniform = self._random_action(obs, len(carry), context.random)
            code = jnp.where(context.now["warm_up"] > 0, uniform, code)
        return Choice(code, carry)

    def _random_action(self, obs: Leaves, size: int, random: Random) -> Array:
        code = self._problem.code
        scores = random.uniform((size, sum(code.counts)))
        scores = choices.only_legal(scores, legal_actions(self._problem, obs))
        runs = jnp.split(scores, np.cumsum(code.counts, dtype=int), axis=-1)[:-1]
        picks = [run.argmax(axis=-1, keepdims=True).astype(jnp.float32) for run in runs]
        return jnp.concatenate([*picks, 2 * random.uniform((size, code.continuous)) - 1], axis=-1)

    def _batch(self, batch: batches.Transitions) -> Transitions:
        obs, next_obs = self._observation(batch.obs), self._observation(batch.next_obs)
        discount = self._unless_stuck(batch.next_obs, batch.discount)
        return Transitions(obs, batch.action, batch.reward, discount, next_obs, batch.weight)


class OnPolicyLearner(_Adapter):
    def __init__(self, settings: Any, builder: network.Builder) -> None:
        super().__init__(settings, builder)
        self.notes_size = builder.problem.code.size + 1

    def act(
        self, nets: Nets, obs: Leaves, carry: Array, mode: Mode, context: learner.Context
    ) -> Choice:
        chosen = self._choose(nets, obs, mode, context)
        if not isinstance(chosen, tuple) or len(chosen) != 2:
            raise ContractError(f"{self._name}.act must return the action and its log-probability.")
        code = self._shaped(chosen[0], (len(carry), self._problem.code.size), "act")
        log_probability = self._shaped(chosen[1], (len(carry),), "act, log-probability")
        return Choice(code, carry, jnp.concatenate([code, log_probability[:, None]], axis=-1))

    def _batch(self, batch: batches.Rollout) -> Rollout:
        return Rollout(
            self._observation(batch.obs),
            batch.notes[:, :-1],
            batch.notes[:, -1],
            batch.advantage,
            batch.value,
            batch.target,
            batch.weight,
        )
