"""Soft actor-critic (Haarnoja et al., 2018), with a learned temperature.

The policy may be a mixture of Gaussians. Its losses then sum over the components exactly, so the
mixture's weights get a gradient with no sampling noise. Departures: actor and critics step from
the same weights, entropy is measured on actions scaled to [-1, 1], and an n-step target holds the
entropy of its last state only.
"""

import math
from typing import Annotated, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, model_validator

from trimtab.algorithms.base import Mode
from trimtab.algorithms.batches import Transitions
from trimtab.algorithms.critics import ContinuousControl, CriticLearner, critics_part, lowest_q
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
from trimtab.maths.bounds import clip
from trimtab.maths.distributions import LOG_SIGMA_RANGE, SquashedMixture
from trimtab.maths.random import Random
from trimtab.nets.inputs import Observation
from trimtab.nets.network import Builder, Network
from trimtab.settings import Count, NonNegative, Positive, Real


class SAC(ContinuousControl):
    """Soft actor-critic, for bounded continuous actions.

    Attributes:
        temperature: The weight of entropy. None learns it, from `initial_temperature`, so that
            the entropy meets `target_entropy`, which is by default -1 for each action value.
        state_dependent_sigma: If false, σ is one learned number for each action value.
        initial_sigma: The spread of the first policy, before tanh.
        components: Gaussians in the policy, for problems with several right answers.
    """

    name: ClassVar[str] = "sac"

    temperature: NonNegative | None = None
    initial_temperature: Positive = 1.0
    target_entropy: Real | None = None
    state_dependent_sigma: bool = True
    initial_sigma: Annotated[Real, Field(ge=1e-8, le=7)] = 1.0  # Inside LOG_SIGMA_RANGE.
    components: Annotated[Count, Field(le=1000)] = 1

    @model_validator(mode="after")
    def _check_temperature(self) -> Self:
        if self.temperature is not None:
            self._refuse_idle("with a fixed `temperature`", "initial_temperature", "target_entropy")
        return self

    def learner(self, builder: Builder) -> Learner:
        return _Learner(self, builder)


class _Learner(CriticLearner):
    def __init__(self, settings: SAC, builder: Builder) -> None:
        self._settings = settings
        components, size = self._shape = (settings.components, builder.problem.code.size)
        self._target_entropy = -size if settings.target_entropy is None else settings.target_entropy
        # Means, then log σ if it depends on the state, then the logits of a mixture.
        outputs = components * (size * (1 + settings.state_dependent_sigma) + (components > 1))
        actor: dict[str, object] = {
            "network": builder.network(
                "actor",
                settings.hidden,
                settings.activation,
                outputs,
                gain=0.01,
                own=("actor", settings.actor),
            )
        }
        if not settings.state_dependent_sigma:
            actor["log_sigma"] = np.zeros(self._shape, np.float32)
        self.parts = {"actor": Part(actor, acts=True), "critics": critics_part(settings, builder)}
        if settings.temperature is None:
            start = np.array(math.log(settings.initial_temperature), np.float32)
            self.parts["log_temperature"] = Part(start)
        steered = tuple(name for name in self.parts if name != "critics")
        self.objectives = (
            Objective(("critics",), self.critic_loss),
            Objective(steered, self._actor_loss, settings.policy_delay),
        )

    def _policy(
        self, nets: Nets, obs: Observation, random: Random | None = None
    ) -> SquashedMixture:
        (components, size), settings = self._shape, self._settings
        outputs = nets["actor"]["network"](obs, None, random)
        shape, width = (*outputs.shape[:-1], components, size), components * size
        mean = outputs[..., :width].reshape(shape)
        if settings.state_dependent_sigma:
            log_sigma = outputs[..., width : 2 * width].reshape(shape)
        else:
            log_sigma = jnp.broadcast_to(nets["actor"]["log_sigma"], shape)
        log_sigma = clip(log_sigma + math.log(settings.initial_sigma), *LOG_SIGMA_RANGE)
        if components == 1:
            return SquashedMixture(jnp.zeros(shape[:-1], jnp.float32), mean, log_sigma)
        # Components that started alike would learn alike.
        mean = mean + np.linspace(-1, 1, components, dtype=np.float32)[:, None]
        return SquashedMixture(jax.nn.log_softmax(outputs[..., -components:]), mean, log_sigma)

    def greedy(self, nets: Nets, obs: Observation) -> Array:
        return self._policy(nets, obs).mode()

    def act(
        self, nets: Nets, obs: Observation, carry: Array, mode: Mode, context: Context
    ) -> Choice:
        policy = self._policy(nets, obs)
        code = policy.mode() if mode == "greedy" else policy.sample(context.random)
        return Choice(with_warm_up(code, mode, context), carry)

    def _temperature(self, nets: Nets) -> Array:
        if self._settings.temperature is not None:
            return jnp.asarray(self._settings.temperature, jnp.float32)
        return jnp.exp(jax.lax.stop_gradient(nets["log_temperature"]))

    def _q_and_entropy(
        self, nets: Nets, critics: tuple[Network, ...], obs: Observation, random: Random
    ) -> tuple[Array, Array]:
        """Estimates of E[Q(s, a)] and -E[log π(a|s)] under the policy."""
        policy = self._policy(nets, obs, random)
        actions, log_density = policy.draw_each(random)
        q = [lowest_q(critics, obs, actions[..., k, :], random) for k in range(self._shape[0])]
        weight = jnp.exp(policy.log_weight)
        return (weight * jnp.stack(q, axis=-1)).sum(axis=-1), -(weight * log_density).sum(axis=-1)

    def next_value(self, nets: Nets, next_obs: Observation, context: Context) -> Array:
        q, entropy = self._q_and_entropy(nets, context.targets["critics"], next_obs, context.random)
        return q + self._temperature(nets) * entropy

    def _actor_loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        q, entropy = self._q_and_entropy(nets, nets["critics"], batch.obs, context.random)
        temperature = self._temperature(nets)
        loss = -(q + temperature * entropy)
        metrics = {
            "actor_loss": loss,
            "entropy": entropy,
            "temperature": jnp.full_like(q, temperature),
        }
        if "log_temperature" in nets:
            surplus = jax.lax.stop_gradient(entropy) - self._target_entropy
            loss = loss + nets["log_temperature"] * surplus
        return Loss(loss, metrics)
