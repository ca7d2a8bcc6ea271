"""An ensemble of Q(s, a) critics, as SAC, DDPG and TD3 use it."""

from abc import abstractmethod
from functools import reduce
from typing import Annotated, Self

import jax.numpy as jnp
from jax import Array
from pydantic import Field, model_validator

from trimtab.algorithms.base import needs_bounded_reals
from trimtab.algorithms.batches import Transitions
from trimtab.algorithms.families import Replay, actor_critic_rates
from trimtab.algorithms.learner import Context, Learner, Loss, Nets, Part
from trimtab.encoders import OwnNetwork
from trimtab.maths.bounds import lesser
from trimtab.maths.losses import squared_error, td_target
from trimtab.maths.random import Random
from trimtab.nets.inputs import Observation
from trimtab.nets.network import Builder, Network
from trimtab.schedules import Scheduled
from trimtab.settings import Count, Fraction, Positive
from trimtab.spaces.problem import Problem


class ContinuousControl(Replay):
    """Algorithms whose actor climbs the gradient of its critics."""

    batch_size: Count = 128
    max_grad_norm: Positive | None = None
    critic_learning_rate: Scheduled | None = None
    critics: Annotated[Count, Field(le=1000)] = 2
    policy_delay: Count = 1
    layer_norm: bool = False
    dropout: Annotated[Fraction, Field(lt=1)] = 0.0
    actor: OwnNetwork = None
    critic: OwnNetwork = None

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.critic:
            self._refuse_idle("on a `critic` of your own", "layer_norm", "dropout")
        if not self.hidden:
            self._refuse_idle("without hidden layers", "layer_norm", "dropout")
        return self

    @classmethod
    def objection(cls, problem: Problem) -> str | None:
        return needs_bounded_reals(problem)

    def at(self, steps: int) -> dict[str, float]:
        return actor_critic_rates(self.learning_rate, self.critic_learning_rate, steps)


def critics_part(settings: ContinuousControl, builder: Builder, target_every: int = 1) -> Part:
    critics = tuple(
        builder.network(
            "critic",
            settings.hidden,
            settings.activation,
            1,
            gain=0.1,
            extra=builder.problem.code.size,
            layer_norm=settings.layer_norm,
            dropout=settings.dropout,
            own=("critic", settings.critic),
        )
        for _ in range(settings.critics)
    )
    return Part(critics, "critic_learning_rate", tau=settings.tau, target_every=target_every)


def each_q(
    critics: tuple[Network, ...], obs: Observation, action: Array, random: Random | None = None
) -> list[Array]:
    return [critic(obs, action, random)[..., 0] for critic in critics]


def lowest_q(
    critics: tuple[Network, ...], obs: Observation, action: Array, random: Random | None = None
) -> Array:
    return reduce(lesser, each_q(critics, obs, action, random))


class CriticLearner(Learner):
    """The critics' half of an algorithm. Its actor supplies the rest."""

    @abstractmethod
    def greedy(self, nets: Nets, obs: Observation) -> Array: ...

    @abstractmethod
    def next_value(self, nets: Nets, next_obs: Observation, context: Context) -> Array: ...

    def value(self, nets: Nets, obs: Observation, carry: Array) -> tuple[Array, Array]:
        return self.q_value(nets, obs, carry, self.greedy(nets, obs))

    def q_value(
        self, nets: Nets, obs: Observation, carry: Array, action: Array
    ) -> tuple[Array, Array]:
        return lowest_q(nets["critics"], obs, action), carry

    def critic_loss(self, nets: Nets, batch: Transitions, context: Context) -> Loss:
        next_value = self.next_value(nets, batch.next_obs, context)
        target = td_target(batch.reward, batch.discount, next_value)
        values = each_q(nets["critics"], batch.obs, batch.action, context.random)
        loss = reduce(jnp.add, [squared_error(q, target) for q in values]) / 2
        metrics = {"critic_loss": loss / len(values), "q": values[0]}
        return Loss(loss, metrics, jnp.sqrt(2 * loss / len(values)))
