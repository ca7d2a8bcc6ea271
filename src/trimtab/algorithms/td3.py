"""TD3 (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2016) as the case without its fixes.

Noise goes on the actions or on the actor's weights (Plappert et al., 2018), and is independent or
Ornstein-Uhlenbeck. Departures: actor and critics step from the same weights, and parameter noise
changes at every step, with a size that follows its schedule and is not adapted.
"""

import math
from functools import partial
from itertools import accumulate
from typing import Annotated, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, model_validator

from trimtab.algorithms.critics import WithCritics, critics_part, lowest_q, regression_loss
from trimtab.algorithms.interface import (
    Builder,
    Choice,
    Context,
    Loss,
    Nets,
    Network,
    Objective,
    Observation,
    Part,
    Transitions,
)
from trimtab.maths.bounds import clip
from trimtab.maths.losses import td_target
from trimtab.schedules import Scheduled
from trimtab.settings import ANY_CASE, Count, Fraction, NonNegative, Positive


class TD3(WithCritics):
    """Twin delayed DDPG, for bounded continuous actions.

    Attributes:
        policy_delay: The actor and all targets move once in this many steps of the critics.
        noise: The kind of exploring noise. "gaussian" is drawn afresh at each step. "ou" follows
            from the last step's, and is drawn afresh for each episode.
        noise_on: What the noise is added to: "actions", or "parameters" for the actor's weights.
        noise_sigma: The noise's standard deviation. On actions, 1 is half their range.
        noise_theta: The share of "ou" noise that fades at each step.
        target_noise: The standard deviation of the noise that smooths the target's action.
        target_noise_clip: The limit on the target's noise.
    """

    name = "td3"
    deterministic = True

    policy_delay: Count = 2
    noise: Annotated[Literal["gaussian", "ou"], ANY_CASE] = "gaussian"
    noise_on: Annotated[Literal["actions", "parameters"], ANY_CASE] = "actions"
    noise_sigma: Scheduled = 0.1
    noise_theta: Annotated[Positive, Fraction] = 0.15
    target_noise: NonNegative = 0.2
    target_noise_clip: Positive | None = 0.5

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        if self.noise != "ou":
            self._refuse_idle("unless `noise` is 'ou'", "noise_theta")
        if not self.target_noise and self.target_noise_clip:
            self._refuse_idle("while `target_noise` is 0", "target_noise_clip")
        return self

    def parts(self, build: Builder) -> dict[str, Part]:
        actor, delay = build.network(build.reals, gain=0.01, own="actor"), self.policy_delay
        if self.noise == "ou":
            build.reserve_carry(self._noise_size(actor))
        improve = Objective(self.actor_loss, every=delay)
        return {
            "actor": Part(actor, acts=True, target=True, target_every=delay, objectives=[improve]),
            "critics": critics_part(self, build, target_every=delay),
        }

    def act(self, nets: Nets, obs: Observation, explore: bool, context: Context) -> Choice:
        actor, carry = nets["actor"], None
        if not explore:
            return Choice(self._bounded(actor(obs)))
        noise = context.random.normal((len(context.carry), self._noise_size(actor)))
        if self.noise == "ou":
            noise = carry = ornstein_uhlenbeck(context.carry, noise, self.noise_theta)
        noise *= context.now["noise_sigma"]
        if self.noise_on == "actions":
            return Choice(self._bounded(actor(obs)) + noise, carry=carry)
        return Choice(self._bounded(jax.vmap(partial(_shaken, actor))(obs, noise)), carry=carry)

    def value(self, nets: Nets, obs: Observation) -> Array:
        return self.q_value(nets, obs, self._bounded(nets["actor"](obs)))

    def loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """The critics move towards r + γ Q'(s', π'(s') + noise), by the target copies."""
        targets, random = context.targets, context.random
        action = self._bounded(targets["actor"](batch.next_obs))
        if self.target_noise:
            limit = self.target_noise_clip or math.inf
            noise = jnp.clip(self.target_noise * random.normal(action.shape), -limit, limit)
            action = jnp.clip(action + noise, -1, 1)
        next_value = lowest_q(targets["critics"], batch.next_obs, action, random)
        target = td_target(batch.reward, batch.discount, next_value)
        return regression_loss(nets["critics"], batch, target, random)

    def actor_loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """The actor climbs the first critic."""
        action = self._bounded(outputs := nets["actor"](batch.obs, None, context.random))
        loss = -nets["critics"][0](batch.obs, action, context.random)[..., 0]
        if self._clips:  # Beyond a bound the critic gives no gradient, so this draws it back.
            loss += jnp.square(outputs - action).sum(axis=-1)
        return Loss(loss)

    @property
    def _clips(self) -> bool:
        """Whether the actor gives the action itself."""
        return self.actor is not None and self.actor.action_units

    def _bounded(self, outputs: Array) -> Array:
        return clip(outputs, -1, 1) if self._clips else jnp.tanh(outputs)

    def _noise_size(self, actor: Network) -> int:
        if self.noise_on == "actions":
            return actor.size
        return sum(leaf.size for leaf in jax.tree.leaves(eqx.filter(actor, eqx.is_inexact_array)))


class DDPG(TD3):
    """Deep deterministic policy gradient, for bounded continuous actions.

    It has the settings of `TD3`. By default it has one critic, no delay and no target noise.
    """

    name = "ddpg"

    critics: Annotated[Count, Field(le=1000)] = 1
    policy_delay: Count = 1
    target_noise: NonNegative = 0.0


def ornstein_uhlenbeck(last: Array, normal: Array, theta: float) -> Array:
    """One step of the process with variance 1. All zeros marks a start, which is drawn afresh."""
    kept = jnp.where((last == 0).all(axis=-1, keepdims=True), 0.0, 1 - theta)
    return kept * last + jnp.sqrt(1 - kept**2) * normal


def _shaken(network: Network, obs: Observation, noise: Array) -> Array:
    """One stream's output, with `noise` added to the weights."""
    leaves, tree = jax.tree.flatten(eqx.filter(network, eqx.is_inexact_array))
    pieces = jnp.split(noise, list(accumulate(leaf.size for leaf in leaves))[:-1])
    changes = [piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
    shaken: Network = eqx.apply_updates(network, jax.tree.unflatten(tree, changes))
    return shaken(obs)
