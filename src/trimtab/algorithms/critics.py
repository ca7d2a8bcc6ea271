"""An ensemble of Q(s, a) critics, as SAC, DDPG and TD3 use it."""

from functools import reduce
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from trimtab.algorithms.interface import Builder, Loss, Network, Observation, Part, Transitions
from trimtab.maths.bounds import lesser
from trimtab.maths.losses import squared_error
from trimtab.maths.random import Random

if TYPE_CHECKING:
    from trimtab.algorithms.sac import SAC
    from trimtab.algorithms.td3 import TD3

Critics = tuple[Network, ...]


def check_critics(settings: "SAC | TD3") -> None:
    if settings.critic:
        settings._refuse_idle("on a `critic` of your own", "layer_norm", "dropout")
    if not settings.hidden:
        settings._refuse_idle("without hidden layers", "layer_norm", "dropout")


def critics_part(settings: "SAC | TD3", build: Builder, target_every: int = 1) -> Part:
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
