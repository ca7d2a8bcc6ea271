"""TD3 (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2016) as the case without its fixes.

Noise goes on the actions or on the actor's weights (Plappert et al., 2018), and is independent or
Ornstein-Uhlenbeck. Departures: actor and critics step from the same weights, and parameter noise
changes at every step, with a size that follows its schedule and is not adapted.
"""

import math
from functools import partial
from itertools import accumulate
from typing import Annotated, Any, ClassVar, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, model_validator

from trimtab.algorithms.base import Mode
from trimtab.algorithms.batches import Transitions
from trimtab.algorithms.critics import (
    ContinuousControl,
    CriticLearner,
    critics_part,
    each_q,
    lowest_q,
)
from trimtab.algorithms.learner import (
    Choice,
    Context,
    Learner,
    Loss,
    Nets,
    Objective,
    Part,
    with_warm_up,
)
from trimtab.maths.random import Random
from trimtab.nets.inputs import Observation
from trimtab.nets.network import Builder, Network
from trimtab.schedules import Scheduled, value_at
from trimtab.settings import ANY_CASE, Count, Fraction, NonNegative, Positive


class Deterministic(ContinuousControl):
    """The settings of DDPG and TD3. Noise on actions is in units of half their range.

    Attributes:
        noise: "gaussian" is drawn afresh at each step. "ou" keeps 1 - `noise_theta` of the last
            step's, and is drawn afresh for each episode.
        noise_sigma: Its standard deviation, which is the same for both.
        noise_on: "actions", or "parameters" for the actor's weights.
        target_noise: The standard deviation of the noise that smooths the target's action.
        target_noise_clip: The limit on that noise.
    """

    deterministic: ClassVar[bool] = True

    noise: Annotated[Literal["gaussian", "ou"], ANY_CASE] = "gaussian"
    noise_on: Annotated[Literal["actions", "parameters"], ANY_CASE] = "actions"
    noise_sigma: Scheduled = 0.1
    noise_theta: Annotated[Positive, Fraction] = 0.15
    target_noise: NonNegative = 0.2
    target_noise_clip: Positive | None = 0.5

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if self.noise != "ou":
            self._refuse_idle("unless `noise` is 'ou'", "noise_theta")
        if not self.target_noise and self.target_noise_clip:
            self._refuse_idle("while `target_noise` is 0", "target_noise_clip")
        return self

    def at(self, steps: int) -> dict[str, float]:
        return super().at(steps) | {"noise_sigma": value_at(self.noise_sigma, steps)}

    def learner(self, builder: Builder) -> Learner:
        return _Learner(self, builder)


class TD3(Deterministic):
    """Twin delayed DDPG, for bounded continuous actions."""

    name: ClassVar[str] = "td3"

    policy_delay: Count = 2


class DDPG(Deterministic):
    """Deep deterministic policy gradient, for bounded continuous actions."""

    name: ClassVar[str] = "ddpg"

    critics: Annotated[Count, Field(le=1000)] = 1
    target_noise: NonNegative = 0.0


class _Learner(CriticLearner):
    """The carry is the stream's unit Ornstein-Uhlenbeck noise, if that is the kind."""

    def __init__(self, settings: Deterministic, builder: Builder) -> None:
        self._settings, size, delay = settings, builder.problem.code.size, settings.policy_delay
        actor = builder.network(
            "actor",
            settings.hidden,
            settings.activation,
            size,
            gain=0.01,
            own=("actor", settings.actor),
        )
        self.parts = {
            "actor": Part(actor, acts=True, tau=settings.tau, target_every=delay),
            "critics": critics_part(settings, builder, target_every=delay),
        }
        self.objectives = (
            Objective(("critics",), self.critic_loss),
            Objective(("actor",), self._actor_loss, delay),
        )
        weights = sum(leaf.size for leaf in _weights_of(actor)[0])
        self._noise_size = size if settings.noise_on == "actions" else weights
        self.carry_size = self._noise_size if settings.noise == "ou" else 0

    def greedy(self, nets: Nets, obs: Observation) -> Array:
        return jnp.tanh(nets["actor"](obs))

    def act(
        self, nets: Nets, obs: Observation, carry: Array, mode: Mode, context: Context
    ) -> Choice:
        if mode == "greedy":
            return Choice(self.greedy(nets, obs), carry)
        noise = context.random.normal((len(carry), self._noise_size))
        if self.carry_size and mode == "explore":
            noise = carry = ornstein_uhlenbeck(carry, noise, self._settings.noise_theta)
        noise = noise * context.now["noise_sigma"]
        if self._settings.noise_on == "actions":
            code = self.greedy(nets, obs) + noise
        else:
            code = jnp.tanh(jax.vmap(partial(_shaken, nets["actor"]))(obs, noise))
        return Choice(with_warm_up(code, mode, context), carry)

    def next_value(self, nets: Nets, next_obs: Observation, context: Context) -> Array:
        action = self._smoothed(self.greedy(context.targets, next_obs), context.random)
        return lowest_q(context.targets["critics"], next_obs, action, context.random)

    def _smoothed(self, action: Array, random: Random) -> Array:
        sigma, limit = self._settings.target_noise, self._settings.target_noise_clip or math.inf
        if not sigma:
            return action
        noise = jnp.clip(sigma * random.normal(action.shape), -limit, limit)
        return jnp.clip(action + noise, -1, 1)

    def _actor_loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        action = jnp.tanh(nets["actor"](batch.obs, None, context.random))
        [q] = each_q(nets["critics"][:1], batch.obs, action, context.random)
        return Loss(-q, {"actor_loss": -q})


def ornstein_uhlenbeck(last: Array, normal: Array, theta: float) -> Array:
    """One step of the process with variance 1. All zeros marks a start, which is drawn afresh."""
    kept = jnp.where((last == 0).all(axis=-1, keepdims=True), 0.0, 1 - theta)
    return kept * last + jnp.sqrt(1 - kept**2) * normal


def _weights_of(network: Network) -> tuple[list[Array], Any]:
    return jax.tree.flatten(eqx.filter(network, eqx.is_inexact_array))


def _shaken(network: Network, obs: Observation, noise: Array) -> Array:
    """One stream's output, with `noise` added to the weights."""
    leaves, tree = _weights_of(network)
    pieces = jnp.split(noise, list(accumulate(leaf.size for leaf in leaves))[:-1])
    changes = [piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
    shaken: Network = eqx.apply_updates(network, tree.unflatten(changes))
    return shaken(obs)
