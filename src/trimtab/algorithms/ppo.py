"""Proximal policy optimisation (Schulman et al., 2017), with generalised advantage estimation.

Departures: advantages are normalised over the whole rollout, not in each minibatch; gradients are
clipped for each network on its own; and a parameterised action's ratio takes only the parameters
of the choice that was made.
"""

from typing import Annotated

import jax.numpy as jnp

from trimtab.algorithms.actor_critic import ActorCritic, evaluate, total_loss
from trimtab.algorithms.interface import Context, Loss, Nets, Rollout
from trimtab.algorithms.neural import HostOnly
from trimtab.maths.bounds import lesser
from trimtab.maths.losses import clipped_surrogate, clipped_value_error, squared_error
from trimtab.schedules import Scheduled
from trimtab.settings import Positive


class PPO(ActorCritic):
    """Proximal policy optimisation, for any action space.

    Attributes:
        clip: How far the probability ratio may move from 1 and still gain.
        value_clip: How far a value may move from its value at the rollout's end and still gain.
        target_kl: Stop a rollout's epochs once one's mean KL divergence is above this.
    """

    name = "ppo"

    clip: Scheduled = 0.2
    value_clip: Positive | None = None
    target_kl: Annotated[Positive | None, HostOnly] = None

    @property
    def scales_rewards(self) -> bool:
        return self.value_clip is None

    @property
    def passes(self) -> tuple[int, int | None, float | None]:
        return self.epochs, self.batch_size, self.target_kl

    def loss(self, nets: Nets, batch: Rollout, context: Context) -> Loss:
        """-min(ρ A, clip(ρ, 1 - ε, 1 + ε) A), where ρ is the new probability over the old."""
        policy, log_probability, value = evaluate(nets, batch, context.random)
        # The bound keeps one far-fetched sample from making the whole minibatch infinite.
        log_ratio = lesser(log_probability - batch.log_probability, 20.0)
        ratio, clip = jnp.exp(log_ratio), context.now["clip"]
        if self.value_clip:
            value_loss = clipped_value_error(value, batch.value, batch.target, self.value_clip)
        else:
            value_loss = squared_error(value, batch.target)
        return total_loss(
            policy,
            context,
            self.value_coef,
            policy_loss=clipped_surrogate(ratio, batch.advantage, clip),
            value_loss=value_loss,
            kl=ratio - 1 - log_ratio,
            clip_fraction=(jnp.abs(ratio - 1) > clip).astype(jnp.float32),
        )
