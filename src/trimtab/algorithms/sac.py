"""Soft actor-critic (Haarnoja et al., 2018), with a learned temperature.

The policy may be a mixture of Gaussians. Its losses then sum over the components exactly, so the
mixture's weights get a gradient with no sampling noise. Departures: actor and critics step from
the same weights, entropy is measured on actions scaled to [-1, 1], and an n-step target holds the
entropy of its last state only.
"""

import math
from typing import Annotated, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, model_validator

from trimtab.algorithms.critics import (
    Critics,
    WithCritics,
    critics_part,
    lowest_q,
    regression_loss,
)
from trimtab.algorithms.interface import (
    Builder,
    Context,
    Loss,
    Nets,
    Objective,
    Observation,
    Part,
    Transitions,
)
from trimtab.errors import ConfigError
from trimtab.maths.bounds import clip
from trimtab.maths.distributions import LOG_SIGMA_RANGE, SquashedMixture
from trimtab.maths.losses import imitation_error, td_target
from trimtab.maths.random import Random
from trimtab.settings import Count, NonNegative, Positive, Real
from trimtab.spaces.problem import Problem

_FOR_SCALED_REWARDS = 0.01


class SAC(WithCritics):
    """Soft actor-critic, for bounded continuous actions.

    Attributes:
        temperature: The weight of entropy. None learns it.
        initial_temperature: What a learned temperature starts at. With scaled rewards the
            default is 0.01.
        target_entropy: The entropy that a learned temperature aims for. None is -1 for each
            action value.
        state_dependent_sigma: If false, σ is one learned number for each action value.
        initial_sigma: The spread of the first policy, before tanh. With a `baseline` the default
            is smaller.
        components: Gaussians in the policy, for problems with several right answers.
    """

    name = "sac"

    temperature: NonNegative | None = None
    initial_temperature: Positive = 1.0
    target_entropy: Real | None = None
    state_dependent_sigma: bool = True
    initial_sigma: Annotated[Real, Field(ge=1e-8, le=7)] = 1.0  # Inside LOG_SIGMA_RANGE.
    components: Annotated[Count, Field(le=1000)] = 1

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        if self.temperature is not None:
            self._refuse_idle("with a fixed `temperature`", "initial_temperature", "target_entropy")
        self._refuse_action_units(self.actor)
        return self

    @property
    def scales_rewards(self) -> bool:
        return not self.temperature and self.unset("initial_temperature")

    def with_scaled_rewards(self) -> Self:
        # A step's scaled reward is about 0.01, and a temperature far above that would drown it.
        if self.temperature is None and self.unset("initial_temperature"):
            return self.replace(initial_temperature=_FOR_SCALED_REWARDS)
        return self

    def adapted(self, problem: Problem) -> Self:
        if not problem.corrects:
            return self
        if self.components > 1:
            reason = "with a `baseline` the policy starts from no correction, so it has one."
            raise ConfigError(reason, ("algorithm", "components"))
        return self.with_sizes({"initial_sigma": problem.near_sigma})

    def parts(self, build: Builder) -> dict[str, Part]:
        # Means, then log σ if it depends on the state, then the logits of a mixture.
        each = build.reals * (1 + self.state_dependent_sigma) + (self.components > 1)
        network = build.network(self.components * each, gain=0.01, own="actor")
        actor: dict[str, object] = {"network": network}
        if not self.state_dependent_sigma:
            actor["log_sigma"] = np.zeros((self.components, build.reals), np.float32)
        improve = Objective(self.actor_loss, every=self.policy_delay)
        parts = {
            "actor": Part(actor, acts=True, objectives=[improve]),
            "critics": critics_part(self, build),
        }
        if self.temperature is None:
            start = np.array(math.log(self.initial_temperature), np.float32)
            parts["log_temperature"] = Part(start, objectives=[improve])
        return parts

    def act(self, nets: Nets, obs: Observation, explore: bool, context: Context) -> Array:
        policy = self._policy(nets, obs)
        return policy.sample(context.random) if explore else policy.mode()

    def value(self, nets: Nets, obs: Observation) -> Array:
        return self.q_value(nets, obs, self._policy(nets, obs).mode())

    def loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """The critics move towards r + γ (Q' + α H'), where Q' is that of their target copies."""
        targets, random = context.targets["critics"], context.random
        q, entropy = self._q_and_entropy(nets, targets, batch.next_obs, random)
        target = td_target(batch.reward, batch.discount, q + self._temperature(nets) * entropy)
        return regression_loss(nets["critics"], batch, target, random)

    def actor_loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """The actor climbs Q + α H, and α falls while the entropy H is above its target."""
        q, entropy = self._q_and_entropy(nets, nets["critics"], batch.obs, context.random)
        temperature = self._temperature(nets)
        loss = -(q + temperature * entropy)
        metrics = {
            "actor_loss": loss,
            "entropy": entropy,
            "temperature": jnp.full_like(q, temperature),
        }
        if self.temperature is None:
            wanted = -batch.action.shape[-1] if self.target_entropy is None else self.target_entropy
            loss += nets["log_temperature"] * (jax.lax.stop_gradient(entropy) - wanted)
        return Loss(loss, metrics=metrics)

    def _imitation_loss(self, nets: Nets, batch: Transitions, context: Context) -> Array:
        policy, action = self._policy(nets, batch.obs), jnp.clip(batch.action, -1, 1)
        modes = jnp.tanh(policy.mean)
        wanted = jnp.broadcast_to(action[..., None, :], modes.shape)
        errors = imitation_error(modes, wanted, policy.log_sigma, context._near_sigma)
        return errors.sum(axis=-1).mean(axis=-1)

    def _temperature(self, nets: Nets) -> Array:
        if self.temperature is not None:
            return jnp.asarray(self.temperature, jnp.float32)
        return jnp.exp(jax.lax.stop_gradient(nets["log_temperature"]))

    def _q_and_entropy(
        self, nets: Nets, critics: Critics, obs: Observation, random: Random
    ) -> tuple[Array, Array]:
        """Estimates of E[Q(s, a)] and -E[log π(a|s)] under the policy."""
        policy = self._policy(nets, obs, random)
        actions, log_density = policy.draw_each(random)
        q = [lowest_q(critics, obs, actions[..., k, :], random) for k in range(self.components)]
        weight = jnp.exp(policy.log_weight)
        return (weight * jnp.stack(q, axis=-1)).sum(axis=-1), -(weight * log_density).sum(axis=-1)

    def _policy(
        self, nets: Nets, obs: Observation, random: Random | None = None
    ) -> SquashedMixture:
        outputs, components = nets["actor"]["network"](obs, None, random), self.components
        logits = components if components > 1 else 0
        width = (outputs.shape[-1] - logits) // (1 + self.state_dependent_sigma)
        shape = (*outputs.shape[:-1], components, width // components)
        mean = outputs[..., :width].reshape(shape)
        if self.state_dependent_sigma:
            log_sigma = outputs[..., width : 2 * width].reshape(shape)
        else:
            log_sigma = jnp.broadcast_to(nets["actor"]["log_sigma"], shape)
        log_sigma = clip(log_sigma + math.log(self.initial_sigma), *LOG_SIGMA_RANGE)
        if components == 1:
            return SquashedMixture(jnp.zeros(shape[:-1], jnp.float32), mean, log_sigma)
        # Components that started alike would learn alike.
        mean = mean + np.linspace(-1, 1, components, dtype=np.float32)[:, None]
        return SquashedMixture(jax.nn.log_softmax(outputs[..., -logits:]), mean, log_sigma)
