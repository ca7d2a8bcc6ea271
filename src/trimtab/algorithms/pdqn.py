"""P-DQN (Xiong et al., 2018) and its multi-pass form, MP-DQN (Bester et al., 2019).

An actor proposes the parameters of every choice at once, and a critic values each choice given
them. In a single pass, each choice's value sees the parameters of all the others. Multi-pass runs
the critic once for each choice, with the parameters that it does not own set to zero.

The actor has no tanh. Its gradient is scaled by the room left towards the bound that it points to
(Hausknecht and Stone, 2016). Departures: the target is double-Q, the actor climbs the legal
choices only, and a random choice comes with random parameters.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trimtab.algorithms.base import Mode, needs_bounds, needs_no_critic_only
from trimtab.algorithms.batches import Transitions
from trimtab.algorithms.families import Replay, actor_critic_rates, exploration_for
from trimtab.algorithms.learner import Choice, Context, Learner, Loss, Nets, Objective, Part
from trimtab.encoders import OwnNetwork
from trimtab.maths import choices
from trimtab.maths.losses import squared_error, td_target
from trimtab.maths.random import Random
from trimtab.nets.inputs import Observation, legal_actions
from trimtab.nets.network import Builder, Network
from trimtab.schedules import Linear, Scheduled, ScheduledProbability, value_at
from trimtab.settings import Count
from trimtab.spaces.problem import Problem


class PDQN(Replay):
    """Parameterised deep Q-learning, for a `tt.spaces.Parameterized` action with bounds.

    Attributes:
        multi_pass: Show each choice's value only that choice's parameters (MP-DQN).
        epsilon: The chance of a random choice with uniformly random parameters.
        noise_sigma: Gaussian noise on the other steps' parameters, in units of half their range.
        learning_rate: The actor's, and the critic's unless `critic_learning_rate` is set.
    """

    name: ClassVar[str] = "pdqn"
    deterministic: ClassVar[bool] = True
    sized: ClassVar[tuple[str, ...]] = (*Replay.sized, "epsilon")

    batch_size: Count = 128
    buffer_size: Count = 50_000
    critic_learning_rate: Scheduled | None = None
    multi_pass: bool = False
    epsilon: ScheduledProbability = Linear(start=1.0, end=0.05, steps=10_000)
    noise_sigma: Scheduled = 0.1
    actor: OwnNetwork = None
    critic: OwnNetwork = None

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

    def at(self, steps: int) -> dict[str, float]:
        return actor_critic_rates(self.learning_rate, self.critic_learning_rate, steps) | {
            "epsilon": value_at(self.epsilon, steps),
            "noise_sigma": value_at(self.noise_sigma, steps),
        }

    def learner(self, builder: Builder) -> Learner:
        return _Learner(self, builder)


class _Learner(Learner):
    def __init__(self, settings: PDQN, builder: Builder) -> None:
        self._settings, self._problem = settings, builder.problem
        self._ownership = builder.problem.code.ownerships[0].matrix.astype(np.float32)
        count, size = self._ownership.shape
        layers = (settings.hidden, settings.activation)
        actor = builder.network("actor", *layers, size, gain=0.01, own=("actor", settings.actor))
        critic = builder.network(
            "actor", *layers, count, gain=0.1, extra=size, own=("critic", settings.critic)
        )
        self.parts = {
            "actor": Part(actor, acts=True),
            "critic": Part(critic, "critic_learning_rate", acts=True, tau=settings.tau),
        }
        self.objectives = (
            Objective(("critic",), self._critic_loss),
            Objective(("actor",), self._actor_loss),
        )

    def q(
        self, critic: Network, obs: Observation, parameters: Array, random: Random | None = None
    ) -> Array:
        """The value of each choice, on the last axis."""
        if not self._settings.multi_pass:
            return critic(obs, parameters, random)

        def one_pass(owned: Any) -> Array:
            return critic(obs, parameters * owned, random)

        passes = jax.vmap(one_pass, out_axes=-2)(self._ownership)
        diagonal: Array = jnp.diagonal(passes, axis1=-2, axis2=-1)
        return diagonal

    def _propose(self, nets: Nets, obs: Observation) -> tuple[Array, Array]:
        parameters = jnp.clip(nets["actor"](obs), -1, 1)
        return parameters, self.q(nets["critic"], obs, parameters)

    def action_values(self, nets: Nets, obs: Observation, carry: Array) -> tuple[Array, Array]:
        return self._propose(nets, obs)[1], carry

    def value(self, nets: Nets, obs: Observation, carry: Array) -> tuple[Array, Array]:
        _, q = self._propose(nets, obs)
        return choices.greedy_value(q, q, legal_actions(self._problem, obs)), carry

    def q_value(
        self, nets: Nets, obs: Observation, carry: Array, action: Array
    ) -> tuple[Array, Array]:
        return self._taken(nets["critic"], obs, action), carry

    def _taken(
        self, critic: Network, obs: Observation, action: Array, random: Random | None = None
    ) -> Array:
        """Q of the choice that was made, which takes one pass in either form."""
        choice, parameters = action[..., 0], action[..., 1:]
        if self._settings.multi_pass:
            parameters = parameters * jnp.asarray(self._ownership)[choice.astype(jnp.int32)]
        return choices.pick(critic(obs, parameters, random), choice)

    def act(
        self, nets: Nets, obs: Observation, carry: Array, mode: Mode, context: Context
    ) -> Choice:
        (parameters, q), legal = self._propose(nets, obs), legal_actions(self._problem, obs)
        if mode == "greedy":
            choice = choices.greedy(q, legal)
        else:
            random, shape = context.random, parameters.shape
            explore = random.uniform((len(q), 1)) < context.now["epsilon"]
            choice = choices.epsilon_greedy(q, legal, explore.astype(jnp.float32), random)
            noisy = parameters + context.now["noise_sigma"] * random.normal(shape)
            parameters = jnp.where(explore, 2 * random.uniform(shape) - 1, noisy)
        code = choices.as_code(choice, q)[..., None]
        return Choice(jnp.concatenate([code, parameters], axis=-1), carry)

    def _critic_loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        parameters, scores = jax.lax.stop_gradient(self._propose(nets, batch.next_obs))
        legal = legal_actions(self._problem, batch.next_obs)
        best = jnp.concatenate([choices.greedy(scores, legal)[..., None], parameters], axis=-1)
        next_value = self._taken(context.targets["critic"], batch.next_obs, best)
        if legal is not None:
            next_value = jnp.where(legal.any(axis=-1), next_value, 0.0)
        target = td_target(batch.reward, batch.discount, next_value)
        taken = self._taken(nets["critic"], batch.obs, batch.action, context.random)
        loss = squared_error(taken, target) / 2
        return Loss(loss, {"critic_loss": loss, "q": taken}, jnp.abs(taken - target))

    def _actor_loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        parameters = _kept_in_bounds(nets["actor"](batch.obs, None, context.random))
        q = self.q(nets["critic"], batch.obs, parameters)
        legal = legal_actions(self._problem, batch.obs)
        loss = -(q if legal is None else jnp.where(legal, q, 0.0)).sum(axis=-1)
        return Loss(loss, {"actor_loss": loss})


@jax.custom_vjp
def _kept_in_bounds(x: Array) -> Array:
    """Clips to [-1, 1]. Its gradient fades towards a bound, and turns round beyond it."""
    return jnp.clip(x, -1, 1)


def _invert_gradient(x: Array, gradient: Array) -> tuple[Array]:
    rises = gradient < 0
    return (gradient * jnp.where(rises, 1 - x, 1 + x) / 2,)


_kept_in_bounds.defvjp(lambda x: (jnp.clip(x, -1, 1), x), _invert_gradient)
