"""An ensemble of Q(s, a) critics, as SAC, DDPG and TD3 use it."""

from functools import reduce
from typing import Annotated, Self

import jax.numpy as jnp
from jax import Array
from pydantic import Field, model_validator

from trimtab.algorithms.interface import (
    Builder,
    Loss,
    Nets,
    Network,
    Observation,
    OffPolicy,
    Part,
    Transitions,
)
from trimtab.algorithms.neural import HostOnly
from trimtab.encoders import OwnNetwork
from trimtab.maths.bounds import lesser
from trimtab.maths.losses import squared_error
from trimtab.maths.random import Random
from trimtab.schedules import Scheduled
from trimtab.settings import Count, Fraction, Positive

Critics = tuple[Network, ...]


class WithCritics(OffPolicy):
    """What SAC, DDPG and TD3 share.

    Attributes:
        critic_learning_rate: The critics' learning rate. If None, `learning_rate`.
        critics: How many Q networks there are. The lowest of their values counts.
        policy_delay: The actor steps once in this many steps of the critics.
        layer_norm: Normalise the critics' hidden layers.
        dropout: The share of the critics' hidden units that are dropped in training.
        actor, critic: Your own network, in place of the built-in one.
    """

    actions = "bounded"

    batch_size: Count = 128
    max_grad_norm: Positive | None = None
    critic_learning_rate: Annotated[Scheduled | None, HostOnly] = None
    critics: Annotated[Count, Field(le=1000)] = 2
    policy_delay: Count = 1
    layer_norm: bool = False
    dropout: Annotated[Fraction, Field(lt=1)] = 0.0
    actor: OwnNetwork = None
    critic: OwnNetwork = None

    @property
    def scales_rewards(self) -> bool:
        return True

    @model_validator(mode="after")
    def _check_critics(self) -> Self:
        if self.critic:
            self._refuse_idle("on a `critic` of your own", "layer_norm", "dropout")
        if not self.hidden:
            self._refuse_idle("without hidden layers", "layer_norm", "dropout")
        return self

    def q_value(self, nets: Nets, obs: Observation, action: Array) -> Array:
        return lowest_q(nets["critics"], obs, action)


def critics_part(settings: WithCritics, build: Builder, target_every: int = 1) -> Part:
    critics = tuple(
        build.network(
            1,
            extra=build.reals,
            critic=True,
            gain=0.1,
            layer_norm=settings.layer_norm,
            dropout=settings.dropout,
            own="critic",
        )
        for _ in range(settings.critics)
    )
    return Part(critics, rate="critic_learning_rate", target=True, target_every=target_every)


def lowest_q(
    critics: Critics, obs: Observation, action: Array, random: Random | None = None
) -> Array:
    return reduce(lesser, [critic(obs, action, random)[..., 0] for critic in critics])


def regression_loss(critics: Critics, batch: Transitions, target: Array, random: Random) -> Loss:
    """Half of each critic's squared distance from `target`, summed."""
    values = [critic(batch.obs, batch.action, random)[..., 0] for critic in critics]
    loss = reduce(jnp.add, [squared_error(q, target) for q in values]) / 2
    metrics = {"critic_loss": loss / len(values), "q": values[0]}
    return Loss(loss, metrics=metrics, error=jnp.sqrt(2 * loss / len(values)), report=False)
