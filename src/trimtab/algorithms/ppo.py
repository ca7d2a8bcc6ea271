"""Proximal policy optimisation (Schulman et al., 2017), with generalised advantage estimation.

Departures: advantages are normalised over the whole rollout, not in each minibatch; gradients are
clipped for each network on its own; and a parameterised action's ratio takes only the parameters
of the choice that was made.
"""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from trimtab.algorithms.actor_critic import ActorCritic
from trimtab.algorithms.batches import Rollout
from trimtab.algorithms.families import OnPolicy
from trimtab.algorithms.learner import Context, Learner
from trimtab.maths.bounds import lesser
from trimtab.maths.losses import clipped_surrogate, clipped_value_error, squared_error
from trimtab.nets.network import Builder
from trimtab.schedules import Scheduled, value_at
from trimtab.settings import Count, Positive


class PPO(OnPolicy):
    """Proximal policy optimisation, for any action space.

    Attributes:
        epochs: Passes over each rollout.
        clip: How far the probability ratio may move from 1 and still gain.
        value_clip: How far a value may move from its value at the rollout's end and still gain.
        target_kl: Stop a rollout's epochs once one's mean KL divergence is above this.
    """

    name: ClassVar[str] = "ppo"
    sized: ClassVar[tuple[str, ...]] = ("rollout_size", "batch_size")

    batch_size: Count = 64
    epochs: Count = 4
    clip: Scheduled = 0.2
    value_clip: Positive | None = None
    target_kl: Positive | None = None

    def sizes_for(self, streams: int) -> dict[str, Any]:
        return super().sizes_for(streams) | {"batch_size": self._batch_for(streams)}

    def at(self, steps: int) -> dict[str, float]:
        return super().at(steps) | {"clip": value_at(self.clip, steps)}

    @property
    def passes(self) -> tuple[int, int | None, float | None]:
        return self.epochs, self.batch_size, self.target_kl

    def learner(self, builder: Builder) -> Learner:
        return ActorCritic(self, builder, self._losses)

    def _losses(
        self, log_prob: Array, old_log_prob: Array, value: Array, batch: Rollout, context: Context
    ) -> tuple[Array, Array, dict[str, Array]]:
        # The bound keeps one far-fetched sample from making the whole minibatch infinite.
        log_ratio = lesser(log_prob - old_log_prob, 20.0)
        ratio, clip = jnp.exp(log_ratio), context.now["clip"]
        if self.value_clip:
            value_loss = clipped_value_error(value, batch.value, batch.target, self.value_clip)
        else:
            value_loss = squared_error(value, batch.target)
        metrics = {
            "kl": ratio - 1 - log_ratio,
            "clip_fraction": (jnp.abs(ratio - 1) > clip).astype(jnp.float32),
        }
        return clipped_surrogate(ratio, batch.advantage, clip), value_loss, metrics
