"""A stochastic policy and a state-value critic, for any action space.

REINFORCE, A2C and PPO share all of this, and differ in two losses.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.algorithms.base import Mode
from trimtab.algorithms.batches import Rollout
from trimtab.algorithms.families import OnPolicy
from trimtab.algorithms.learner import Choice, Context, Learner, Loss, Nets, Objective, Part
from trimtab.maths.bounds import clip
from trimtab.maths.distributions import LOG_SIGMA_RANGE, ActionDistribution, any_action
from trimtab.maths.random import Random
from trimtab.nets.inputs import Observation, legal_actions
from trimtab.nets.network import Builder, Memory

Losses = Callable[[Array, Array, Array, Rollout, Context], tuple[Array, Array, dict[str, Array]]]
"""From new and old log-probabilities and values, to policy loss, value loss and metrics."""


class ActorCritic(Learner):
    """A step's notes are its raw continuous draw and the log-probability of the whole action.

    The carry is the actor's memory and then the critic's. With a shared encoder it is that one's.
    """

    def __init__(self, settings: OnPolicy, builder: Builder, losses: Losses) -> None:
        self._settings, self._problem, self._losses = settings, builder.problem, losses
        code = self._code = builder.problem.code
        hidden, activation = settings.hidden, settings.activation
        core = settings.memory and (settings.memory, settings.memory_size)
        outputs = sum(code.counts) + code.continuous
        self.parts = {}
        if settings.shared_encoder:
            trunk = builder.network("actor", hidden, activation, None, core=core)
            self.parts["trunk"] = Part(trunk, acts=True)
            actor = builder.network("nothing", (), activation, outputs, gain=0.01, extra=trunk.size)
            # Critic-only leaves bypass the trunk, so they need a hidden layer of their own.
            private = hidden[-1:] if builder.problem.critic_only else ()
            critic = builder.network("critic_only", private, activation, 1, extra=trunk.size)
            self._actor_state = trunk.state_size
        else:
            actor = builder.network(
                "actor",
                hidden,
                activation,
                outputs,
                gain=0.01,
                core=core,
                own=("actor", settings.actor),
            )
            critic = builder.network(
                "critic", hidden, activation, 1, core=core, own=("critic", settings.critic)
            )
            self._actor_state = actor.state_size
        start, (low, high) = math.log(settings.initial_sigma), LOG_SIGMA_RANGE
        # Beyond its limits σ has no gradient, so they must leave room around its start.
        self._log_sigma_range = (low + min(start, 0), high + max(start, 0))
        log_sigma = np.full(code.continuous, start, np.float32)
        own_weight = code.discrete or settings.gaussian_entropy_coef is not None
        self._gaussian_coef = "gaussian_entropy_coef" if own_weight else "entropy_coef"
        self.parts["actor"] = Part({"network": actor, "log_sigma": log_sigma}, acts=True)
        self.parts["critic"] = Part(critic, "critic_learning_rate")
        self.objectives = (Objective(tuple(self.parts), self._loss),)
        self.carry_size = self._actor_state + critic.state_size
        self.notes_size = code.continuous + 1

    def _actor(
        self, nets: Nets, obs: Observation, memory: Memory, random: Random | None = None
    ) -> tuple[ActionDistribution, Array | None, Array]:
        """The policy, the shared features if there are any, and the actor's new memory."""
        own = memory._replace(state=memory.state[..., : self._actor_state])
        network, shared = nets["actor"]["network"], None
        if "trunk" in nets:
            shared, state = nets["trunk"].recall(obs, own, random)
            outputs = network(obs, shared)
        else:
            outputs, state = network.recall(obs, own, random)
        logits, mean = jnp.split(outputs, [sum(self._code.counts)], axis=-1)
        log_sigma = clip(nets["actor"]["log_sigma"], *self._log_sigma_range)
        legal = legal_actions(self._problem, obs)
        return ActionDistribution(self._code, logits, legal, mean, log_sigma), shared, state

    def _both(
        self, nets: Nets, obs: Observation, memory: Memory, random: Random | None = None
    ) -> tuple[ActionDistribution, Array, Array]:
        """The policy, the value and the new carry. The compiler drops whatever goes unused."""
        policy, shared, state = self._actor(nets, obs, memory, random)
        if shared is not None:
            return policy, nets["critic"](obs, shared, random)[..., 0], state
        own = memory._replace(state=memory.state[..., self._actor_state :])
        value, critic_state = nets["critic"].recall(obs, own, random)
        return policy, value[..., 0], jnp.concatenate([state, critic_state], axis=-1)

    def value(self, nets: Nets, obs: Observation, carry: Array) -> tuple[Array, Array]:
        _, value, carry = self._both(nets, obs, Memory(carry))
        if (legal := legal_actions(self._problem, obs)) is not None:
            value = jnp.where(any_action(legal, self._code.counts), value, 0.0)
        return value, carry

    def act(
        self, nets: Nets, obs: Observation, carry: Array, mode: Mode, context: Context
    ) -> Choice:
        if mode == "explore" and self.carry_size > self._actor_state:
            policy, _, carry = self._both(nets, obs, Memory(carry))
        else:
            policy, _, state = self._actor(nets, obs, Memory(carry))
            carry = carry.at[..., : self._actor_state].set(state)
        raw = policy.mode() if mode == "greedy" else policy.sample(context.random)
        discrete, reals = jnp.split(raw, [self._code.discrete], axis=-1)
        # A ratio of two densities at one point is the same before and after tanh, so the raw
        # draw serves both forms. The host clips whatever is left outside the bounds.
        notes = jnp.concatenate([reals, policy.log_prob(raw)[..., None]], axis=-1)
        if self._settings.squash:
            reals = jnp.where(self._code.bounded, jnp.tanh(reals), reals)
        return Choice(jnp.concatenate([discrete, reals], axis=-1), carry, notes)

    def _loss(self, nets: Nets, batch: Rollout, context: Context) -> Loss:
        policy, value, _ = self._both(nets, batch.obs, batch.memory, context.random)
        raw = jnp.concatenate([batch.action[..., : self._code.discrete], batch.notes[..., :-1]], -1)
        policy_loss, value_loss, metrics = self._losses(
            policy.log_prob(raw), batch.notes[..., -1], value, batch, context
        )
        discrete, gaussian = policy.discrete_entropy(), policy.gaussian_entropy()
        bonus = context.now["entropy_coef"] * discrete + context.now[self._gaussian_coef] * gaussian
        loss = policy_loss + self._settings.value_coef * value_loss - bonus
        metrics |= {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": discrete + gaussian,
        }
        return Loss(loss, metrics)
