"""P-DQN (Xiong et al., 2018) and its multi-pass form, MP-DQN (Bester et al., 2019).

An actor proposes the parameters of every choice at once, and a critic values each choice given
them. In a single pass, each choice's value sees the parameters of all the others. Multi-pass runs
the critic once for each choice, with the parameters that it does not own set to zero.

The actor has no tanh. Its gradient is scaled by the room left towards the bound that it points to
(Hausknecht and Stone, 2016). Departures: the target is double-Q, there is no dueling head, the
actor climbs the legal choices only, and a random choice comes with random parameters.
"""

from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.algorithms.base import needs_bounds, needs_no_critic_only
from trimtab.algorithms.interface import (
    Builder,
    Context,
    Loss,
    Nets,
    Network,
    Objective,
    Observation,
    OffPolicy,
    Part,
    Transitions,
)
from trimtab.algorithms.neural import HostOnly, exploration_for
from trimtab.encoders import OwnNetwork
from trimtab.maths import choices
from trimtab.maths.losses import choice_error, squared_error, td_target
from trimtab.maths.random import Random
from trimtab.schedules import Linear, Scheduled, ScheduledProbability
from trimtab.settings import Count, FixedByWeights
from trimtab.spaces.problem import Problem


class PDQN(OffPolicy):
    """Parameterised deep Q-learning, for a `tt.spaces.Parameterized` action with bounds.

    Attributes:
        multi_pass: Show each choice's value only that choice's parameters (MP-DQN).
        epsilon: The chance of a random choice with uniformly random parameters.
        noise_sigma: Gaussian noise on the other steps' parameters, in units of half their range.
        critic_learning_rate: The critic's learning rate. If None, `learning_rate`.
        actor, critic: Your own network, in place of the built-in one.
    """

    name = "pdqn"
    actions = "bounded"  # After one choice: see `objection`.
    masks = True
    deterministic = True
    sized = (*OffPolicy.sized, "epsilon")
    random_warm_up: ClassVar[bool] = False  # ε sees to that.

    batch_size: Count = 128
    buffer_size: Count = 50_000
    critic_learning_rate: Annotated[Scheduled | None, HostOnly] = None
    multi_pass: Annotated[bool, FixedByWeights] = False
    epsilon: Annotated[ScheduledProbability, HostOnly] = Linear(start=1.0, end=0.05, steps=10_000)
    noise_sigma: Scheduled = 0.1
    actor: OwnNetwork = None
    critic: OwnNetwork = None

    @property
    def scales_rewards(self) -> bool:
        return True

    @classmethod
    def objection(cls, problem: Problem) -> str | None:
        code = problem.code
        owned = code.ownerships[0].matrix.shape[1] if code.ownerships else 0
        if code.discrete != 1 or not owned or owned != code.continuous:
            return (
                f"needs one tt.spaces.Parameterized action with parameters, and got "
                f"{problem.action.space}. Parameterized.from_ownership wraps a Tuple(Discrete, Box)"
            )
        return needs_bounds(problem) or needs_no_critic_only(problem)

    def sizes_for(self, streams: int) -> dict[str, Any]:
        return super().sizes_for(streams) | {"epsilon": exploration_for(streams, self.epsilon)}

    def parts(self, build: Builder) -> dict[str, Part]:
        actor = build.network(build.reals, gain=0.01, own="actor")
        network = build.network(build.choices[0], gain=0.1, extra=build.reals, own="critic")
        ownership = build.problem.code.ownerships[0].matrix.astype(bool)
        critic = Critic(network, ownership, self.multi_pass)
        return {
            "actor": Part(actor, acts=True, objectives=[Objective(self.actor_loss)]),
            "critic": Part(critic, acts=True, target=True, rate="critic_learning_rate"),
        }

    def act(self, nets: Nets, obs: Observation, explore: bool, context: Context) -> Array:
        parameters, q = _propose(nets, obs)
        if explore:
            random, shape = context.random, parameters.shape
            at_random = random.uniform((len(q), 1)) < context.now["epsilon"]
            choice = choices.epsilon_greedy(q, obs.legal, at_random.astype(jnp.float32), random)
            noisy = parameters + context.now["noise_sigma"] * random.normal(shape)
            parameters = jnp.where(at_random, 2 * random.uniform(shape) - 1, noisy)
        else:
            choice = choices.greedy(q, obs.legal)
        return jnp.concatenate([choices.as_code(choice, q)[..., None], parameters], axis=-1)

    def action_values(self, nets: Nets, obs: Observation) -> Array:
        return _propose(nets, obs)[1]

    def value(self, nets: Nets, obs: Observation) -> Array:
        q = self.action_values(nets, obs)
        return choices.pick(q, choices.greedy(q, obs.legal))

    def q_value(self, nets: Nets, obs: Observation, action: Array) -> Array:
        critic: Critic = nets["critic"]
        return critic.taken(obs, action)

    def loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """The critic moves towards r + γ Q'(s', a'), where the online networks choose a'."""
        parameters, scores = jax.lax.stop_gradient(_propose(nets, batch.next_obs))
        choice = choices.greedy(scores, batch.next_obs.legal)
        best = jnp.concatenate([choice[..., None], parameters], axis=-1)
        next_value = context.targets["critic"].taken(batch.next_obs, best)
        target = td_target(batch.reward, batch.discount, next_value)
        q = nets["critic"].taken(batch.obs, batch.action, context.random)
        loss = squared_error(q, target) / 2
        return Loss(loss, metrics={"critic_loss": loss, "q": q}, error=q - target, report=False)

    def actor_loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        """The actor climbs the sum of the legal choices' values."""
        parameters = _kept_in_bounds(nets["actor"](batch.obs, None, context.random))
        q, legal = nets["critic"](batch.obs, parameters), batch.obs.legal
        return Loss(-(q if legal is None else jnp.where(legal, q, 0.0)).sum(axis=-1))

    def _imitation_loss(self, nets: Nets, batch: Transitions, context: Context) -> Array:
        choice, wanted = batch.action[..., 0], batch.action[..., 1:]
        critic: Critic = nets["critic"]
        parameters = nets["actor"](batch.obs)
        q = critic(batch.obs, jax.lax.stop_gradient(jnp.clip(parameters, -1, 1)))
        errors = squared_error(parameters, wanted) * critic.owned_by(choice)
        return errors.sum(axis=-1) + choice_error(q, batch.obs.legal, choice)


class Critic(eqx.Module):
    """`ownership` is `[choices, parameters]`. With `multi_pass` a value sees only what it owns."""

    _network: Network
    ownership: Any
    multi_pass: bool = eqx.field(static=True)

    def __call__(self, obs: Observation, parameters: Array) -> Array:
        """The value of each choice, on the last axis."""
        if not self.multi_pass:
            return self._network(obs, parameters)

        def one_pass(owned: Array) -> Array:
            return self._network(obs, parameters * owned)

        passes = jax.vmap(one_pass, out_axes=-2)(self.ownership.astype(np.float32))
        diagonal: Array = jnp.diagonal(passes, axis1=-2, axis2=-1)
        return diagonal

    def taken(self, obs: Observation, action: Array, random: Random | None = None) -> Array:
        """The value of the choice that was made, which takes one pass in either form."""
        choice, parameters = action[..., 0], action[..., 1:]
        if self.multi_pass:
            parameters *= self.owned_by(choice)
        return choices.pick(self._network(obs, parameters, random), choice)

    def owned_by(self, choice: Array) -> Array:
        return jnp.asarray(self.ownership, jnp.float32)[choice.astype(jnp.int32)]


def _propose(nets: Nets, obs: Observation) -> tuple[Array, Array]:
    """The parameters of every choice, and each choice's value with them."""
    parameters = jnp.clip(nets["actor"](obs), -1, 1)
    return parameters, nets["critic"](obs, parameters)


@jax.custom_vjp
def _kept_in_bounds(x: Array) -> Array:
    """Clips to [-1, 1]. Its gradient fades towards a bound, and turns round beyond it."""
    return jnp.clip(x, -1, 1)


def _invert_gradient(x: Array, gradient: Array) -> tuple[Array]:
    rises = gradient < 0
    return (gradient * jnp.where(rises, 1 - x, 1 + x) / 2,)


_kept_in_bounds.defvjp(lambda x: (jnp.clip(x, -1, 1), x), _invert_gradient)
