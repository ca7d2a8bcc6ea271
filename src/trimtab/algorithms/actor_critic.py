"""A stochastic policy and a state-value critic for any action space: REINFORCE, A2C and PPO's."""

import math
from functools import partial
from typing import Annotated, Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import model_validator

from trimtab.algorithms.interface import (
    Builder,
    Choice,
    Context,
    Loss,
    Nets,
    Network,
    Observation,
    OnPolicy,
    Part,
    Rollout,
)
from trimtab.algorithms.neural import HostOnly, MemoryKind
from trimtab.encoders import Activation, Custom, OwnNetwork
from trimtab.errors import ConfigError
from trimtab.maths.bounds import clip
from trimtab.maths.distributions import LOG_SIGMA_RANGE, ActionDistribution
from trimtab.maths.random import Random
from trimtab.nets.layers import Weight
from trimtab.schedules import Scheduled
from trimtab.settings import Count, FixedByWeights, NonNegative, Positive
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.problem import Problem


class ActorCritic(OnPolicy):
    """What REINFORCE, A2C and PPO share: all but their losses.

    Attributes:
        critic_learning_rate: The critic's learning rate. If None, `learning_rate`.
        entropy_coef: The weight of the discrete entries' entropy, or with none, of the Gaussian's.
        gaussian_entropy_coef: The weight of the continuous entries' entropy.
        value_coef: The weight of the critic's loss.
        initial_sigma: The spread of the first policy. With a `baseline` the default is smaller.
        state_dependent_sigma: The actor gives log σ too. Otherwise σ is a weight of its own.
        squash: Pass bounded entries through tanh, in place of clipping them.
        shared_encoder: Actor and critic are two heads on one trunk. An `actor` of your own is
            then that trunk, and its last output is the value.
        memory: "gru" or "lstm", for a recurrent core in each network.
        memory_size: The width of that core.
        sequence_length: The steps that it is trained on at once.
        actor, critic: Your own network, in place of the built-in one.
    """

    masks = True

    activation: Activation = "tanh"
    max_grad_norm: Positive | None = 0.5
    critic_learning_rate: Annotated[Scheduled | None, HostOnly] = None
    entropy_coef: Scheduled = 0.01
    gaussian_entropy_coef: Scheduled | None = None
    value_coef: NonNegative = 0.5
    initial_sigma: Positive = 1.0
    state_dependent_sigma: Annotated[bool, FixedByWeights] = False
    squash: Annotated[bool, FixedByWeights] = False
    shared_encoder: bool = False
    memory: MemoryKind = None
    memory_size: Count = 64
    sequence_length: Count = 16
    actor: OwnNetwork = None
    critic: OwnNetwork = None

    @property
    def scales_rewards(self) -> bool:
        return True

    @property
    def _own_critic(self) -> Custom | None:
        return self.actor if self.shared_encoder else self.critic

    @model_validator(mode="after")
    def _check_networks(self) -> Self:
        if not self.memory:
            self._refuse_idle("without `memory`", "memory_size", "sequence_length")
        if self.shared_encoder and self.critic:
            reason = "it cannot be shared by whole networks of your own. Use `encoder`."
            raise ConfigError(reason, ("shared_encoder",))
        if self.shared_encoder and self.actor:
            self._refuse_idle("where the `actor` gives the value too", "critic_learning_rate")
        if self.squash:
            self._refuse_action_units(self.actor)
        return self

    def adapted(self, problem: Problem) -> Self:
        """With no discrete part `entropy_coef` weighs the Gaussian, and its default is 0."""
        try:
            self._check_actions(problem.code)
        except ConfigError as error:
            raise error.under("algorithm") from None
        defaults = {"entropy_coef": self.entropy_coef if problem.code.discrete else 0.0}
        near = {"initial_sigma": problem.near_sigma} if problem.corrects else {}
        return self.with_sizes(defaults | near)

    def _check_actions(self, code: ActionCode) -> None:
        if not code.bounded.any():
            self._refuse_idle("without a bounded continuous action", "squash")
        if not code.continuous:
            self._refuse_idle(
                "without a continuous action", "initial_sigma", "state_dependent_sigma"
            )
            if self.gaussian_entropy_coef:
                self._refuse_idle("without a continuous action", "gaussian_entropy_coef")
        if not code.discrete and self.entropy_coef and self.gaussian_entropy_coef is not None:
            self._refuse_idle("beside `gaussian_entropy_coef` on these actions", "entropy_coef")

    def to_data(self) -> dict[str, Any]:
        """Without an `entropy_coef` that still waits for the actions."""
        data = super().to_data()
        if self.unset("entropy_coef"):
            del data["entropy_coef"]
        return data

    @property
    def sequence(self) -> int | None:
        return self.sequence_length if self.memory else None

    def parts(self, build: Builder) -> dict[str, Part]:
        reals = build.reals * (1 + self.state_dependent_sigma)
        outputs, shared = sum(build.choices) + reals, {}
        build.reserve_notes(build.reals)
        policy = partial(Actor, build.problem.code, self.initial_sigma, self.state_dependent_sigma)
        memory: dict[str, Any] = {"memory": self.memory, "memory_size": self.memory_size}
        if self.shared_encoder and self.actor:
            whole = build.network(outputs + 1, own="actor", **memory)
            return {"actor": Part(policy(whole, is_trunk=True), acts=True)}
        if self.shared_encoder:
            trunk = build.network(None, **memory)
            shared["trunk"] = Part(trunk, acts=True)
            actor = build.network(outputs, trunk=trunk, hidden=(), gain=0.01)
            # Critic-only leaves bypass the trunk, so they need a hidden layer of their own.
            hidden = self.hidden[-1:] if build.problem.critic_only else ()
            critic = build.network(1, trunk=trunk, hidden=hidden, critic=True)
        else:
            actor = build.network(outputs, gain=0.01, own="actor", **memory)
            critic = build.network(1, critic=True, own="critic", **memory)
        return shared | {
            "actor": Part(policy(actor), acts=True),
            "critic": Part(critic, rate="critic_learning_rate"),
        }

    def act(self, nets: Nets, obs: Observation, explore: bool, context: Context) -> Choice:
        """A draw from the policy, or its mode.

        The notes are the continuous entries as drawn. A ratio of two densities at one point is the
        same before and after tanh, so those serve both forms. The host clips what is out of bounds.
        """
        policy, code = nets["actor"](obs, _trunk(nets, obs)), nets["actor"].code
        draw = policy.sample(context.random) if explore else policy.mode()
        choices, reals = jnp.split(draw, [code.discrete], axis=-1)
        applied = jnp.where(code.bounded, jnp.tanh(reals), reals) if self.squash else reals
        action = jnp.concatenate([choices, applied], axis=-1)
        return Choice(action, log_probability=policy.log_prob(draw), notes=reals)

    def value(self, nets: Nets, obs: Observation) -> Array:
        return _value(nets, obs, _trunk(nets, obs))

    def _imitation_loss(self, nets: Nets, batch: Rollout, context: Context) -> Array:
        policy, code = nets["actor"](batch.obs, _trunk(nets, batch.obs)), nets["actor"].code
        squashed = code.bounded & self.squash
        return jnp.asarray(policy.imitation_loss(batch.action, squashed, context._near_sigma))


class Actor(eqx.Module):
    """Its network gives the logits of the discrete entries, then the means of the others.

    Without a `log_sigma` of its own, that follows them. If it `is_trunk`, the value is last.
    """

    log_sigma: Weight | None
    network: Network
    code: ActionCode = eqx.field(static=True)
    start: float = eqx.field(static=True)
    is_trunk: bool = eqx.field(static=True)

    def __init__(
        self,
        code: ActionCode,
        sigma: float,
        by_state: bool,
        network: Network,
        *,
        is_trunk: bool = False,
    ) -> None:
        self.network, self.code, self.start = network, code, math.log(sigma)
        self.is_trunk = is_trunk
        self.log_sigma = None if by_state else np.full(code.continuous, self.start, np.float32)

    def __call__(
        self, obs: Observation, features: Any, random: Random | None = None
    ) -> ActionDistribution:
        outputs = features[..., :-1] if self.is_trunk else self.network(obs, features, random)
        logits, mean = jnp.split(outputs, [sum(self.code.counts)], axis=-1)
        if (log_sigma := self.log_sigma) is None:
            mean, log_sigma = jnp.split(mean, 2, axis=-1)
            log_sigma += self.start
        # Beyond its limits σ has no gradient, so they must leave room around its start.
        low, high = LOG_SIGMA_RANGE
        log_sigma = clip(log_sigma, low + min(self.start, 0), high + max(self.start, 0))
        return ActionDistribution(self.code, logits, obs.legal, mean, log_sigma)


def evaluate(nets: Nets, batch: Rollout, random: Random) -> tuple[ActionDistribution, Array, Array]:
    """The present policy, its log-probability of each action as drawn, and the present value."""
    features = _trunk(nets, batch.obs, random)
    policy = nets["actor"](batch.obs, features, random)
    values = _value(nets, batch.obs, features, random)
    choices = batch.action[..., : nets["actor"].code.discrete]
    return policy, policy.log_prob(jnp.concatenate([choices, batch.notes], axis=-1)), values


def total_loss(
    policy: ActionDistribution,
    context: Context,
    value_coef: float,
    policy_loss: Array,
    value_loss: Array,
    **metrics: Array,
) -> Loss:
    """The policy's loss and the critic's, less a bonus for entropy."""
    discrete, gaussian = policy.discrete_entropy(), policy.gaussian_entropy()
    coef = context.now["entropy_coef"]
    gaussian_coef = context.now.get("gaussian_entropy_coef", 0.0 if context.choices else coef)
    loss = policy_loss + value_coef * value_loss - (coef * discrete + gaussian_coef * gaussian)
    terms = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": discrete + gaussian}
    return Loss(loss, metrics=metrics | terms, report=False)


def _trunk(nets: Nets, obs: Observation, random: Random | None = None) -> Array | None:
    if nets["actor"].is_trunk:
        return jnp.asarray(nets["actor"].network(obs, None, random))
    return nets["trunk"](obs, None, random) if "trunk" in nets else None


def _value(nets: Nets, obs: Observation, features: Any, random: Random | None = None) -> Array:
    outputs: Array = nets["critic"](obs, features, random) if "critic" in nets else features
    return outputs[..., -1]
